"""The vector functions against NumPy and libm in float64, over the whole range of float32."""

import functools
import math

import numpy as np
import pytest

from netbrew.ops import evaluate
from netbrew.ops._schema.registry import _registry
from netbrew.ops.kit import Flat, Spec, kernel, operator
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import LANES, load, store
from netbrew.proto import caffe2_pb2

# Each function's reference, and the error that it may have in units of the last place.
FUNCTIONS = {
    "exp": (np.exp, 2),
    "expm1": (np.expm1, 3),
    "log": (np.log, 2),
    "log1p": (np.log1p, 2),
    "tanh": (np.tanh, 3),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), 3),
    "softplus": (lambda x: np.logaddexp(0, x), 3),
    "erf": (np.vectorize(math.erf), 2),
    "erfc": (np.vectorize(math.erfc), 6),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "atan": (np.arctan, 2),
}
EDGES = np.float32([0, 1e-45, 1e-40, 1.2e-38, 0.5, 1, 2, 3, 88.7, 88.8, 103.9, 1e6, 2**24 - 1, 3.4e38, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])


@functools.cache
def kernel_of(name):
    function = getattr(vmath, name)

    def unary(X: Flat, Y: Flat) -> None:
        for i in range(0, len(X), LANES):
            store(Y, i, function(load(X, i, len(X) - i)), len(X) - i)

    def binary(X: Flat, E: Flat, Y: Flat) -> None:
        for i in range(0, len(X), LANES):
            store(Y, i, function(load(X, i, len(X) - i), load(E, i, len(X) - i)), len(X) - i)

    return kernel(binary if name == "power" else unary)


def apply(name, *arrays):
    @operator(kernel=kernel_of(name))
    def VectorFunction(X: Spec, E: Spec | None = None) -> Spec:
        return X.like()

    try:
        return evaluate(caffe2_pb2.OperatorDef(type="VectorFunction", input="xe"[: len(arrays)], output="y"), arrays)[0]
    finally:
        del _registry["VectorFunction"]


def assert_within(ulps, found, reference, *arrays):
    with np.errstate(all="ignore"):
        exact = reference(*(array.astype(np.float64) for array in arrays))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        errors = abs(found - exact)[finite] / np.spacing(abs(rounded[finite]))
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert errors.max() <= ulps, [array[finite][errors.argmax()] for array in arrays]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_is_within_a_few_ulps(name):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, 30_000, np.uint32).view(np.float32)
    nearby = [rng.uniform(-reach, reach, 20_000).astype(np.float32) for reach in (2, 11, 110)]
    x = np.concatenate([EDGES, anywhere, *nearby, np.float32(np.arange(1, 2000) * (np.pi / 2))])
    reference, ulps = FUNCTIONS[name]
    assert_within(ulps, apply(name, x), reference, x)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "cos"])
def test_round_values_are_exact(name):
    x, y = {"exp": (0, 1), "log": (1, 0), "tanh": (20, 1), "erf": (-5, -1), "cos": (0, 1)}[name]
    assert apply(name, np.float32([x])) == y


@pytest.mark.parametrize("name", ["sigmoid", "erf", "sin"])
def test_float64_keeps_its_digits(name):
    x = np.random.default_rng(0).uniform(-30, 30, 1001)
    np.testing.assert_allclose(apply(name, x), FUNCTIONS[name][0](x), rtol=1e-14)


def test_power_has_libms_special_cases():
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    assert_within(2, apply("power", x, y), np.power, x, y)


def test_power_stays_accurate_for_large_results():
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.lognormal(0, 2, 50_000)), np.float32(rng.uniform(-40, 40, 50_000))
    assert_within(2, apply("power", x, y), np.power, x, y)
