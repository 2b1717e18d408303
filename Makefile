PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH_VENV ?= .venv-bench
FOLDERS := proto ops transforms net

.PHONY: demo test test-generic test-simulated test-bounds test-arm test-windows
.PHONY: bench bench-models bench-scaling lint format reference schema clean

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

# The tests start hundreds of Pythons, which must find bytecode even where Python is told not to write any.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q $(FOLDERS)
	$(BIN)/pytest -q -n auto --dist worksteal

# The kernel tests again: with the 128-bit vectors of an unknown CPU; with AVX-512's or NEON's vectors and int8 products
# on any CPU; and with every index checked.
test-generic: $(VENV)/.test
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= $(BIN)/pytest -q -n auto --dist worksteal tests/ops

test-simulated: $(VENV)/.test
	for cpu in avx512 neon; do PYTHONPATH=tests $(BIN)/pytest -q -n auto --dist worksteal -p targets --simulate=$$cpu tests/ops || exit; done

test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto --dist worksteal tests/ops

# A slice of the tests on 64-bit ARM, under qemu.
test-arm:
	PYTHON=$(PYTHON) tests/platforms/arm64 -m pytest -q @tests/platforms/slice.txt

# A slice of the tests on a Windows Python. It needs wine and micromamba.
test-windows:
	PYTHON=$(PYTHON) tests/platforms/windows -m pytest -q @tests/platforms/slice.txt

# The peers are large, so they get a venv of their own. BENCH_FLAGS takes --threads, --rounds, --seconds, --caffe2-python.
bench:
	$(MAKE) VENV=$(BENCH_VENV) $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python benchmarks/compare.py --json build/bench.json $(BENCH_FLAGS)
	$(BENCH_VENV)/bin/python benchmarks/report.py build/bench.json --chart build/bench.svg
	$(BENCH_VENV)/bin/python benchmarks/runtime.py $(BENCH_FLAGS)

# Four of these download models from Hugging Face. The last two keep their ONNX exports, 1.4 GB, in build/models.
bench-models:
	$(MAKE) VENV=$(BENCH_VENV) $(BENCH_VENV)/.bench
	for name in eager int8 minilm detection; do $(BENCH_VENV)/bin/python benchmarks/$$name.py $(BENCH_FLAGS) || exit; done
	$(BENCH_VENV)/bin/python benchmarks/resnet18.py
	for name in models perplexity; do $(BENCH_VENV)/bin/python benchmarks/$$name.py $(BENCH_FLAGS) || exit; done

# For a machine with many cores. BENCH_FLAGS also takes workloads, and --engines.
bench-scaling:
	$(MAKE) VENV=$(BENCH_VENV) $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python benchmarks/scaling.py $(BENCH_FLAGS)

lint: $(VENV)/.lint build/src/netbrew
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

reference: $(VENV)/.test
	$(BIN)/python -X utf8 -m netbrew.ops.reference > build/operators.md
	mv build/operators.md docs/operators.md

# The descriptors and the stubs are committed. proto/_pool.py makes the classes from the descriptors.
schema: | build/src/netbrew
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.62.3 setuptools
	cd build/src && ../protoc/bin/python -m grpc_tools.protoc -I. --pyi_out=. \
		--descriptor_set_out=netbrew/proto/_schema/descriptors.binpb netbrew/proto/_schema/*.proto
	for stub in proto/_schema/*.pyi; do echo '# mypy: disable-error-code="type-arg"' >> $$stub; done

clean:
	rm -rf $(VENV) $(BENCH_VENV) build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml, so that the demo doesn't wait for the test tools.
$(VENV)/.%: pyproject.toml | $(BIN)/python build/src/netbrew
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

# mypy and editors can't follow the package-dir mapping, so they read these links.
build/src/netbrew:
	mkdir -p $@
	for folder in $(FOLDERS); do ln -s ../../../$$folder $@/$$folder; done
