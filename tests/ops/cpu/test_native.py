"""The kernel cache and the thread pool."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops.kit import Fault, Flat, Spec, kernel, operator

PLUGIN = """
import numpy as np
import helpers
from netbrew import ops
from netbrew.ops.kit import Flat, Spec, kernel, operator
from netbrew.proto import caffe2_pb2

assert ops.compiled_kernels() == []

@kernel(split="Y")
def apply(X: Flat, Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop):
        Y[i] = helpers.change(X[i])

@operator(kernel=apply)
def Apply(X: Spec) -> Spec:
    return X.like()

(y,) = ops.evaluate(caffe2_pb2.OperatorDef(type="Apply", input=["x"], output=["y"]), [np.float32([3])])
print(y[0], sum(name.startswith("apply") for name in ops.compiled_kernels()), len(ops.compiled_kernels()) > 0)
"""


def python(code, folder=None, **environment):
    command = [sys.executable, "-B", "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


def test_the_cache_follows_callees_and_constants_in_other_files(tmp_path):
    def run(formula, factor):
        (tmp_path / "numbers_used.py").write_text(f"FACTOR = {factor}")
        (tmp_path / "helpers.py").write_text(
            f"from netbrew.ops.kit import inline\nfrom numbers_used import FACTOR\nchange = inline(lambda x: {formula})"
        )
        return python(PLUGIN, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    output, messages = run("x * FACTOR", 2)
    assert output == ["6.0", "1", "True"] and "compiling" in messages
    assert run("x * FACTOR", 2) == (["6.0", "0", "False"], "")
    assert run("x + FACTOR", 2)[0] == ["5.0", "1", "True"]
    assert run("x + FACTOR", 7)[0] == ["10.0", "1", "True"]


@pytest.fixture
def plugin(tmp_path):
    """Runs the plug-in in a new process. It prints its result, and whether it had to compile."""
    (tmp_path / "helpers.py").write_text("from netbrew.ops.kit import inline\nchange = inline(lambda x: 2 * x)")
    return lambda cache="cache", first="": python(first + PLUGIN, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / cache))


COMPILED, LOADED = ["6.0", "1", "True"], ["6.0", "0", "False"]
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"


@pytest.mark.posix
def test_first_runs_at_once_and_damaged_entries(plugin, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        assert {output[0] for output, _ in threads.map(plugin, ["cache"] * 3)} == {"6.0"}
    assert plugin(first=FULL_DISK) == (LOADED, "")  # a cache needn't be writable to be read
    kernel, executor = sorted((tmp_path / "cache" / "netbrew").iterdir(), key=lambda path: "apply" not in path.name)
    executor.write_bytes(executor.read_bytes()[:100])
    code = bytearray(kernel.read_bytes())
    code[code.index(b"\x7fELF") + 80] ^= 0xFF  # it still unpickles
    kernel.write_bytes(code)
    assert plugin()[0] == COMPILED
    assert plugin() == (LOADED, "")


@pytest.mark.parametrize(("cache", "first"), [("helpers.py/cache", ""), ("cache", FULL_DISK)])
@pytest.mark.posix
def test_an_unwritable_cache_gets_one_warning(plugin, cache, first, tmp_path):
    output, messages = plugin(cache, first)
    assert output == COMPILED and messages.count("can't store its kernels") == 1
    assert not list(tmp_path.glob("cache/*/*"))


def test_kernels_are_compiled_though_the_users_functions_are_not(plugin, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    check = "import atexit, numba; atexit.register(lambda: print(type(numba.njit(lambda: 0)).__name__))"
    assert plugin(first=check)[0] == [*COMPILED, "function"]


def test_thread_count_from_the_environment_and_the_affinity():
    code = "from netbrew import ops; print(ops.get_num_threads())"
    assert python(code, OMP_NUM_THREADS="5")[0] == ["5"]
    if hasattr(os, "sched_setaffinity"):
        pinned = f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); {code}"
        assert python(pinned, OMP_NUM_THREADS="")[0] == ["1"]


def test_thread_count_from_calls():
    workspace.GlobalInit(["caffe2", "--caffe2_log_level=0", "--caffe2_mkl_num_threads=4", "--caffe2_omp_num_threads=3"])
    assert ops.get_num_threads() == 3
    core.GlobalInit(["caffe2", "--caffe2_omp_num_threads=0", "--caffe2_mkl_num_threads", "6"])
    assert ops.get_num_threads() == 6
    with pytest.raises(ValueError, match="from 1 to"):
        ops.set_num_threads(0)
    with pytest.raises(ValueError, match="caffe2_omp_num_threads"):
        workspace.GlobalInit(["caffe2", "--caffe2_omp_num_threads=many"])


def product(seed):
    a = np.random.default_rng(seed).standard_normal((40, 3000)).astype(np.float32)
    return ops.evaluate(core.CreateOperator("MatMul", ["a", "a"], "c", trans_b=1), [a, a])[0], a @ a.T


def test_concurrent_callers_with_more_threads_than_cores_get_the_same_bits():
    ops.set_num_threads(7)
    alone, reference = product(0)
    np.testing.assert_allclose(alone, reference, atol=1e-2)
    results = []
    callers = [threading.Thread(target=lambda: results.extend(product(0)[0] for _ in range(10))) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert len(results) == 40 and all((result == alone).all() for result in results)


@pytest.mark.posix
def test_the_pool_survives_fork():
    code = """
        import os, numpy as np
        from netbrew import ops
        from netbrew.net import core

        def run():
            return ops.evaluate(core.CreateOperator("Relu", "x", "y"), [np.ones(10**6, np.float32)])[0].sum() == 10**6

        run()
        if (child := os.fork()) == 0:
            raise SystemExit(0 if run() else 1)
        print(os.waitpid(child, 0)[1], run())
    """
    assert python(code, OMP_NUM_THREADS="3")[0] == ["0", "True"]


@kernel(split="X", fault="{X} is negative at {0}")
def _copy_positive(X: Flat, Y: Flat, start: int, stop: int) -> Fault:
    for i in range(start, stop):
        if X[i] < 0:
            return i, 0
        Y[i] = X[i]
    return None


def test_the_first_fault_of_any_thread_is_reported(eager_threads):
    @operator(kernel=_copy_positive)
    def CopyPositive(X: Spec) -> Spec:
        return X.like()

    x = np.ones(90, np.float32)
    x[[50, 80]] = -1
    with pytest.raises(ops.DataError, match=r'CopyPositive.*X "x" \(90,\) is negative at 50'):
        ops.evaluate(core.CreateOperator("CopyPositive", "x", "y"), [x])


def test_mistakes_in_a_definition_are_named():
    with pytest.raises(ops.OperatorError, match="already an operator"):
        operator("Relu")(lambda X: X)
    with pytest.raises(TypeError, match="@kernel"):
        operator("Plain", kernel=lambda X, Y: None)(lambda X: X)
    with pytest.raises(TypeError, match="split="):
        kernel(lambda X, start, stop: None)

    @kernel
    def allocates(X: Flat, Y: Flat) -> None:
        Y[0] = np.ones(3)[0]

    operator("Allocates", kernel=allocates)(lambda X: X.like())
    with pytest.raises(ops.OperatorError, match="kernel allocates doesn't compile"):
        ops.evaluate(core.CreateOperator("Allocates", "x", "y"), [np.float32([1])])
