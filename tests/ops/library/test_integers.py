"""Integer arithmetic is exact, also beyond what a float64 holds. The references are Python's own integers."""

import numpy as np
import pytest
from calls import apply
from samples import calls, each_operator

from netbrew import ops
from netbrew.net import eager
from netbrew.ops._schema.call import Call

BIG = 2**60 + 1


def test_powers():
    bases, powers = [3, -7, 2**31 + 1, BIG, 0, -1, -1, 1, 5], [39, 21, 2, 1, 0, BIG, -3, -9, -1]
    wanted = [3**39, (-7) ** 21, (2**31 + 1) ** 2, BIG, 1, -1, -1, 1, 0]
    assert apply("Pow", np.int64(bases), np.int64(powers)).tolist() == wanted
    assert apply("Pow", np.int64([3, -3]), exponent=39).tolist() == [3**39, -(3**39)]
    assert apply("Pow", np.int32([3]), exponent=19).tolist() == [3**19]
    assert (eager.Tensor(np.int64([3])) ** eager.Tensor(np.int64([39]))).tolist() == [3**39]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_means_whose_sums_overflow(dtype):
    limits = np.iinfo(dtype)
    X = np.random.default_rng(0).integers(limits.min, limits.max, (40, 7), dtype)
    X[0], X[1], X[2] = limits.min, limits.max, [-1, 0, 0, 0, 0, 0, 0]

    def means(count):
        sums = [sum(row[:count]) for row in X.tolist()]
        return [total // count if total >= 0 else -(-total // count) for total in sums]

    assert apply("ReduceMean", X, axes=[1], keepdims=0).tolist() == means(7)
    assert apply("ReduceFrontMean", X.T).tolist() == means(7)
    assert apply("ReduceBackMean", X, np.full(40, 3)).tolist() == means(3)


def test_buckets():
    assert apply("Bucketize", np.int64([BIG - 1, BIG, BIG + 1]), boundaries=[BIG - 1, BIG]).tolist() == [0, 1, 2]
    edges = [-np.inf, -1e30, -0.5, 2.0**60, 1e30]
    assert apply("Bucketize", np.int64([-(2**63), 0, BIG - 1, BIG]), boundaries=edges).tolist() == [2, 3, 3, 4]


def test_fills_and_casts():
    assert apply("ConstantFill", shape=[99], value=BIG).tolist() == [BIG] * 99
    assert apply("DiagonalFill", shape=[1, 1], value=BIG).item() == BIG
    assert apply("Range", *np.int64([BIG, BIG + 297, 3])).tolist() == list(range(BIG, BIG + 297, 3))
    assert apply("Cast", np.int64([BIG]), to="string").tolist() == [b"%d" % BIG]
    assert apply("Cast", np.int64([2**31 - 1]), to="int32").item() == 2**31 - 1


@each_operator
def test_every_operator_that_takes_integers_for_floats(operator):
    """Its samples, with neighbouring integers that a float64 can't tell apart. NumPy's mean goes through floats."""
    for op, inputs, _ in calls(operator) if operator.reference and "Mean" not in operator.name else ():
        is_float = [isinstance(x, np.ndarray) and x.dtype == np.float32 and np.isfinite(x).all() for x in inputs]
        large = [np.int64(x * 9) + 2**54 if swap else x for x, swap in zip(inputs, is_float, strict=True)]
        call = Call(op)
        if not any(is_float) or call.uses_workspace:
            continue
        try:
            results = ops.evaluate(op, large)
        except ops.NetError:
            continue
        for got, wanted in zip(results, call.apply(operator.reference, large), strict=False):
            if got.dtype.kind in "ib" and np.asarray(wanted).dtype.kind != "f":
                np.testing.assert_array_equal(got, wanted)
