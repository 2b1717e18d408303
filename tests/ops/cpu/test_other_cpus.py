"""What depends on the CPU's features. `make test-generic` and `make test-simulated` run all kernel tests that way."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core
from netbrew.ops._cpu.target import TARGET

TESTS = Path(__file__).parents[2]
HALVES = "ops/cpu/test_other_cpus.py::test_float16_conversions_match_numpys"
FC = "ops/cpu/test_contraction.py::test_fc_and_its_gradient"
EXTREMES = "ops/library/test_int8.py::test_extreme_values_do_not_saturate"
outer_only = pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ or TARGET.is_simulated, reason="this is an inner run")
x86_only = pytest.mark.skipif(TARGET.family != "x86", reason="it names x86's features")


def test_float16_conversions_match_numpys():
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    (wide,) = ops.evaluate(core.CreateOperator("HalfToFloat", "x", "y"), [halves])
    np.testing.assert_array_equal(wide, halves)
    steps = np.sort(wide[np.isfinite(wide)])
    ties = (steps[1:] + steps[:-1]) / 2
    values = np.concatenate(
        [wide, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), np.float32([65519, 65520, 1e9])]
    )
    (narrow,) = ops.evaluate(core.CreateOperator("FloatToHalf", "x", "y"), [values])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(narrow, values.astype(np.float16))


def test_narrow_weights_under_one_row_and_many():
    rng = np.random.default_rng(0)
    w, scales = rng.integers(-128, 128, (150, 48), np.int8), np.float32(2.0 ** rng.integers(-2, 2, (150, 3)))
    op = core.CreateOperator("CompressedFC", ["x", "w", "b", "scales"], "y")
    for rows in 1, 15:
        x, b = np.float32(rng.integers(-3, 4, (rows, 48))), np.float32(rng.integers(-3, 4, 150))
        np.testing.assert_array_equal(ops.evaluate(op, [x, w, b, scales])[0], x @ (w * scales.repeat(16, 1)).T + b)


def python(*arguments, **environment):
    """What a new Python prints, in the folder of the tests."""
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=TESTS, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@outer_only
def test_generic_vectors():
    python("-m", "pytest", HALVES, FC, f"{EXTREMES}[int16]", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@outer_only
def test_the_vectors_and_int8_products_of_avx512():
    winograd = "ops/cpu/test_contraction.py::test_each_method_of_convolving[1-x_shape0-w_shape0-arguments0]"
    narrow = "ops/cpu/test_other_cpus.py::test_narrow_weights_under_one_row_and_many"
    integers = (f"ops/library/test_int8.py::test_{name}[uint8]" for name in ("fc", "convolutions"))
    python("-m", "pytest", "-p", "targets", "--simulate=avx512", FC, winograd, narrow, *integers, f"{EXTREMES}[uint8]")


@outer_only
def test_the_unsigned_int8_products_of_neon():
    python("-m", "pytest", "-p", "targets", "--simulate=neon", f"{EXTREMES}[uint8]")


@x86_only
@outer_only
def test_a_virtual_cpu_on_which_numba_turns_avx_off():
    """qemu's kvm64 can have AVX2 under the name nocona. An AVX2 intrinsic would then abort the process."""
    code = f"""if True:
        import pytest
        from llvmlite import binding

        binding.get_host_cpu_name = lambda: "nocona"
        binding.get_host_cpu_features = lambda: binding.FeatureMap(avx=True, avx2=True, sse2=True)
        raise SystemExit(pytest.main(["{EXTREMES}[int16]"]))
    """
    python("-c", code)


@x86_only
@outer_only
def test_each_target_has_kernels_of_its_own_in_the_cache():
    name = "from netbrew.ops._cpu import jit; print(jit.unique_name('kernel'))"
    names = [
        python("-c", name),
        python("-c", f"import targets; targets.simulate('avx512'); {name}"),
        python("-c", name, NUMBA_CPU_FEATURES="+sse2"),
        python("-c", name, NUMBA_CPU_FEATURES="+sse2", NUMBA_CPU_NAME="generic"),
    ]
    assert len(set(names)) == len(names)
