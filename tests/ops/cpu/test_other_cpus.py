"""What depends on the CPU's features. `make test-generic` runs all kernel tests with none of them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core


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


@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="this is the inner run")
def test_generic_vectors():
    floats = "cpu/test_contraction.py::test_fc_and_its_gradient"
    integers = "library/test_int8.py::test_extreme_values_do_not_saturate[int16]"
    tests = __file__, *(Path(__file__).parents[1] / name for name in (floats, integers))
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run([sys.executable, "-m", "pytest", *tests], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
