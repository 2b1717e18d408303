"""Broadcasting in every layout, and the corners of the elementwise operators that their samples leave out."""

import numpy as np
import pytest
from calls import apply, assert_close, holding
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from netbrew import ops
from netbrew.net import core

NAN, INF = np.nan, np.inf


def run(net, **feeds):
    workspace = holding(**feeds)
    workspace.run(net.Proto())
    return lambda blob: workspace.fetch_blob(str(blob))


def channels_last(net, name, array):
    """A 1x1 pooling hands on an image unchanged, but stored channels-last."""
    is_image = 3 <= array.ndim <= 4 and array.size
    return net.MaxPool(name, f"{name}_last", kernels=[1] * (array.ndim - 2)) if is_image else name


def summed_to(full, like):
    padded = (1,) * (full.ndim - like.ndim) + like.shape
    return full.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(like.shape)


SLOPES = {
    "Add": (np.add, lambda a, b: (1, 1)),
    "Sub": (np.subtract, lambda a, b: (1, -1)),
    "Mul": (np.multiply, lambda a, b: (b, a)),
    "Div": (np.divide, lambda a, b: (1 / b, -a / b**2)),
    "Pow": (np.power, lambda a, b: (b * a ** (b - 1), a**b * np.log(a))),
}


@settings(max_examples=120)
@given(
    name=st.sampled_from(sorted(SLOPES)),
    shapes=st.lists(st.sampled_from([2, 3, 2, 3, 1, 17, 0]), min_size=3, max_size=4).flatmap(
        lambda sizes: st.tuples(
            *[st.tuples(st.integers(0, len(sizes)), st.tuples(*(st.sampled_from([n, n, 1]) for n in sizes)))] * 2
        )
    ),
    last=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_broadcasting_and_its_gradient_in_any_layout(eager_threads, name, shapes, last):
    rng = np.random.default_rng(0)
    a, b = (np.asarray(rng.uniform(1, 2, shape[skip // 2 :]), np.float32) for skip, shape in shapes)
    seed = np.asarray(rng.uniform(1, 2, np.broadcast_shapes(a.shape, b.shape)), np.float32)
    feeds = {"a": a, "b": b, "seed": seed}
    net = core.Net("broadcast")
    A, B, dC = (channels_last(net, *feed) if move else feed[0] for feed, move in zip(feeds.items(), last, strict=True))
    gradients = net.AddGradientOperators({getattr(net, name)([A, B], "c"): dC})
    fetch = run(net, **feeds)
    value, slopes = SLOPES[name]
    assert_close(fetch("c"), value(a, b), rtol=1e-6, atol=0)
    for blob, like, slope in zip((A, B), (a, b), slopes(a, b), strict=True):
        assert_close(fetch(gradients[blob]), summed_to(seed * slope, like), rtol=1e-5, atol=0)


@given(shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=6, min_side=0, max_side=3))
def test_broadcasting_at_any_rank(shapes):
    a, b = (np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape) for shape in shapes.input_shapes)
    np.testing.assert_array_equal(apply("Sub", a, b), a - b, strict=True)


@pytest.mark.parametrize("shape", [(2, 16, 16, 3), (262, 5), (257, 2)])
def test_a_short_row_repeats_along_a_long_tensor(eager_threads, shape):
    rng = np.random.default_rng(0)
    image, mean = rng.random(shape, np.float32), rng.random(shape[-1], np.float32)
    np.testing.assert_array_equal(apply("Sub", image, mean, broadcast=1), image - mean)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [({"axis": 1, "axis_str": "C"}, "both"), ({"axis_str": "CH"}, "letter"), ({"axis": -2}, "from axis -2")],
)
def test_a_wrong_axis_is_refused(arguments, says):
    with pytest.raises(ops.NetError, match=says):
        apply("Add", np.ones((3, 3)), np.ones(3), broadcast=1, **arguments)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    least = np.iinfo(dtype).min
    assert apply("Div", dtype([least, 7, -7, 7]), dtype([-1, -1, 2, -2])).tolist() == [least, -7, -3, -3]
    assert apply("Mod", dtype([least, 5]), divisor=-1).tolist() == [0, 0]
    with pytest.raises(ops.DataError, match=r'"in1".*by zero'):
        apply("Div", dtype([1, 2]), dtype([0]))


def test_a_remainder_that_cannot_fit_is_refused():
    assert apply("Mod", np.int32([-5]), divisor=2**40) == -5
    with pytest.raises(ops.OperatorError, match="don't fit"):
        apply("Mod", np.int32([-5]), divisor=2**40, sign_follow_divisor=1)


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 3, 2.5])
def test_pow_agrees_with_libm_on_special_values(exponent):
    x = np.float32([-INF, -2, -0.0, 0, 3, INF, NAN])
    with np.errstate(all="ignore"):
        expected = np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(apply("Pow", x, exponent=exponent), expected, rtol=1e-6)


def test_a_power_of_zero_does_not_change_with_its_exponent():
    net = core.Net("pow")
    gradients = net.AddGradientOperators([net.Pow(["a", "b"], "c")])
    assert run(net, a=np.float32([0]), b=np.float32([2]))(gradients["b"]) == 0


@pytest.mark.parametrize("type", ["Max", "Min"])
def test_extremes_keep_nan_and_share_ties(type):
    assert np.isnan(apply(type, np.float32([NAN, 1]), np.float32([1, NAN]))).all()
    net = core.Net("tie")
    gradients = net.AddGradientOperators([getattr(net, type)(["a", "b"], "c")])
    fetch = run(net, a=np.float32([2]), b=np.float32([2]))
    assert fetch(gradients["a"]) == fetch(gradients["b"]) == 0.5


def test_a_sum_may_overwrite_an_input_that_it_reads_again():
    net = core.Net("again")
    net.Sum(["a", *["b"] * 7, "a"], "a")
    net.WeightedSum(["b", "w", "a", "w", "b", "w"], "b")
    fetch = run(net, a=np.float32([1, 2]), b=np.float32([10, 20]), w=np.float32([2]))
    assert (fetch("a").tolist(), fetch("b").tolist()) == ([72, 144], [184, 368])


def test_weighted_sum_needs_only_equal_sizes():
    a, b = np.random.default_rng(0).random((2, 2, 3, 2, 2), np.float32)
    b = b.reshape(2, 2, 3, 2)
    net = core.Net("sizes")
    net.WeightedSum([channels_last(net, "a", a), "w", channels_last(net, "b", b), "w"], "c")
    np.testing.assert_allclose(run(net, a=a, b=b, w=np.float32([2]))("c"), 2 * (a + b.reshape(a.shape)), rtol=1e-6)


def test_clip_defaults_to_the_range_of_its_type():
    assert apply("Clip", np.float32([INF]), min=0) == np.finfo(np.float32).max
    assert apply("Clip", np.float64([1e300]), min=0) == 1e300


def test_overwritten_inputs_keep_their_gradients():
    product, square = core.Net("product"), core.Net("square")
    by_w = product.AddGradientOperators([product.Mul(["a", "w"], "a")])["w"]
    by_a = square.AddGradientOperators([square.Sqr("a", "a")])["a"]
    assert run(product, a=np.float32([3]), w=np.float32([5]))(by_w) == 3
    assert run(square, a=np.float32([3]))(by_a) == 6


def test_sqr_leaves_its_output_gradient_alone():
    net = core.Net("shared")
    gradients = net.AddGradientOperators([net.Sum([net.Sqr("a"), "b"])])
    fetch = run(net, a=np.float32([3]), b=np.float32([0]))
    assert (fetch(gradients["a"]), fetch(gradients["b"])) == (6, 1)


@pytest.mark.parametrize(
    ("dtype", "expected"), [(np.float64, 6), (np.float16, 6), (np.int32, 0), (np.uint8, 0), (bool, 0)]
)
def test_cast_differentiates_floats_and_stops_at_integers(dtype, expected):
    net = core.Net("cast")
    product = net.Mul([net.Sum([net.Cast("x", to="float"), net.Cast("x", to="float")]), "w"])
    gradients = net.AddGradientOperators([product])
    fetch = run(net, x=np.ones(2, dtype), w=np.float32([3]))
    np.testing.assert_array_equal(fetch(gradients["x"]), np.full(2, expected, dtype), strict=True)
    assert fetch(gradients["w"]) == 4


def test_no_gradient_passes_through_a_cast_to_integers():
    net = core.Net("rounded")
    loss = net.Mul([net.Cast(net.Cast("x", to="int32"), to="float"), "w"])
    assert "x" not in net.AddGradientOperators([loss])


def test_cast_wraps_narrow_integers_and_spells_numbers():
    assert apply("Cast", np.float32([-1.5, 300, -200]), to="uint8").tolist() == [255, 44, 56]
    assert apply("Cast", np.float32([1.5, -INF]), to="string").tolist() == [b"1.500000", b"-inf"]
    assert apply("Cast", np.array([True]), to="string").tolist() == [b"1"]


@pytest.mark.parametrize("type", ["AddGradient", "DivGradient", "MaxGradient", "WeightedSumGradient"])
def test_gradient_operators_refuse_a_mismatch(type):
    op = core.CreateOperator(type, ["a", "b", "c"], ["x", "y"])
    with pytest.raises(ops.ShapeError):
        ops.evaluate(op, [np.ones(99, np.float32), np.ones(2, np.float32), np.ones(1, np.float32)])
