"""The Int8 layers, bit for bit. Scales are powers of two, so that float32 and the reference round alike."""

import itertools

import numpy as np
import pytest
from calls import apply, make, run
from hypothesis import example, given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.ops._cpu import integer_contraction
from netbrew.ops._schema.call import Call
from netbrew.proto import quantized_type

sizes = st.one_of(st.integers(1, 70), st.sampled_from([1, 4, 16, 49, 64, 65, 129, 257]))
zero_points = st.tuples(*[st.sampled_from([0, 128, 255, 77])] * 3)


@pytest.fixture(params=["uint8", "int16"])
def item(request, monkeypatch):
    """Both forms of the microkernel. Where the CPU has no dot product of bytes, plain instructions stand for it."""
    monkeypatch.setattr(integer_contraction, "_ITEM", np.dtype(request.param))


def quantized(values, zero_point, storage=np.uint8):
    return np.asarray(values, storage).view(quantized_type(1, zero_point, storage))


def layer(type, *arrays, **arguments):
    """The operator, and its output's integers."""
    names = "x", "w", "b", "scales"
    op = make(type, " ".join(names[: len(arrays)]), **arguments)
    return op, run(op, **dict(zip(names, arrays, strict=False))).fetch_blob("y").view(np.uint8)


def check_layer(type, x_shape, w_shape, units, zeros, per_channel, **arguments):
    rng = np.random.default_rng([*x_shape, *w_shape])
    x, w = quantized(rng.integers(0, 256, x_shape), zeros[0]), quantized(rng.integers(0, 256, w_shape), zeros[1])
    arrays = [x, w, quantized(rng.integers(-9999, 9999, units), 5, np.int32)]
    arrays += [np.float32(2.0 ** rng.integers(-2, 2, units))] * per_channel
    scale = 2 ** int(np.log2(w.size // units * 100))
    op, found = layer(type, *arrays, Y_scale=scale, Y_zero_point=zeros[2], **arguments)
    (expected,) = Call(op).apply(Call(op).operator.reference, arrays)
    np.testing.assert_array_equal(found, expected.view(np.uint8), strict=True)


@settings(max_examples=60)
@example(rows=260, features=700, units=270, zeros=(77, 77, 128), per_channel=False, threads=2)
@given(sizes, sizes, sizes, zero_points, st.booleans(), st.integers(1, 4))
def test_fc(item, eager_threads, rows, features, units, zeros, per_channel, threads):
    ops.set_num_threads(threads)
    type = "Int8FCPerChannel" if per_channel else "Int8FC"
    check_layer(type, (rows, features), (units, features), units, zeros, per_channel)


@st.composite
def windows(draw):
    """The sizes of the input and the kernel, and the arguments."""
    rank = draw(st.sampled_from([1, 2, 2, 2, 3]))

    def numbers(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, dilations, pads = numbers(1, 5 - rank), numbers(1, 2), numbers(0, 2, 2 * rank)
    image = [
        (taps - 1) * gap + 1 + more for taps, gap, more in zip(kernel, dilations, numbers(0, 8 - rank), strict=True)
    ]
    return image, kernel, {"strides": numbers(1, 3), "dilations": dilations, "pads": pads}


# The groups, and each one's channels and units: dense, narrow groups, wide groups, and depthwise.
widths = st.one_of(
    st.tuples(st.just(1), st.integers(1, 20), st.integers(1, 80)),
    st.tuples(st.integers(2, 12), st.integers(1, 4), st.integers(1, 4)),
    st.tuples(st.integers(2, 3), st.integers(1, 9), st.integers(9, 70)),
    st.tuples(st.integers(16, 40), st.just(1), st.just(1)),
)


@settings(max_examples=100)
@given(st.sampled_from(["", "Relu", "Transpose"]), windows(), widths, zero_points, st.booleans(), st.integers(1, 4))
def test_convolutions(item, eager_threads, kind, window, width, zeros, channels_last, threads):
    ops.set_num_threads(threads)
    (image, kernel, arguments), (groups, channels, units) = window, width

    def shape(first, second, spatial):
        return (first, *spatial, second) if channels_last else (first, second, *spatial)

    w_shape = shape(groups * units, channels, kernel)
    if kind == "Transpose":
        w_shape, image = shape(groups * channels, units, kernel), [size + 4 for size in image]
    arguments |= {"group": groups, "order": "NHWC" if channels_last else "NCHW"}
    x_shape = shape(2, groups * channels, image)
    check_layer(f"Int8Conv{kind}", x_shape, w_shape, groups * units, zeros, kind == "Relu", **arguments)


def test_chosen_padding_can_crop_the_image(item):
    x = quantized(np.random.default_rng(0).integers(0, 256, (2, 12, 12, 19)), 9)
    _, y = layer(
        "Int8Conv",
        x,
        quantized(np.full((19, 1, 1, 1), 78), 77),
        group=19,
        order="NHWC",
        stride=4,
        legacy_pad=2,
        Y_zero_point=9,
    )
    np.testing.assert_array_equal(y, x.view(np.uint8)[:, 1::4, 1::4])


def test_extreme_values_do_not_saturate(item):
    """The bias cancels the sum, so that an error of 1 would show."""
    for x, x_zero, w, w_zero in itertools.product([0, 255], [0, 255], [0, 255], [0, 128, 255]):
        bias = quantized(np.arange(37) - 255 * (x - x_zero) * (w - w_zero), 0, np.int32)
        _, y = layer("Int8FC", quantized(np.full((9, 255), x), x_zero), quantized(np.full((37, 255), w), w_zero), bias)
        np.testing.assert_array_equal(y, np.tile(np.arange(37), (9, 1)))


def test_a_sum_beyond_int32_is_refused(item):
    def total(K):
        ones = quantized(np.full((1, K), 255), 0)
        return layer("Int8FC", ones, ones, quantized([0], 0, np.int32), Y_scale=2**24)[1].item()

    assert total(33025) == 128
    with pytest.raises(ops.DataError, match="channel 0 could reach"):
        total(33026)


def test_quantize_and_add_round_ties_to_even():
    x = apply("Int8Quantize", np.float32([0.25, 0.75, -0.25, -9, 900, np.nan]), Y_scale=0.5, Y_zero_point=3)
    assert x.view(np.uint8).tolist() == [3, 5, 3, 0, 255, 0]
    a, b = quantized([1, 2, 0, 255], 0), quantized([10, 11, 0, 255], 10)
    assert apply("Int8Sum", a, b, Y_scale=2, Y_zero_point=7).view(np.uint8).tolist() == [7, 9, 2, 255]
    assert apply("Int8SumRelu", a, b, Y_scale=2, Y_zero_point=7).view(np.uint8).tolist() == [7, 9, 7, 255]


def test_a_table_by_rows_is_within_half_a_step():
    table = np.random.default_rng(0).standard_normal((50, 37), np.float32) * np.logspace(-4, 4, 50, dtype="f")[:, None]
    back = apply("Fused8BitRowwiseQuantizedToFloat", apply("FloatToFused8BitRowwiseQuantized", table))
    assert (abs(back - table).max(1) <= np.ptp(table, axis=1) / 255 * 0.51).all()


def test_a_product_with_no_outputs_takes_no_time_however_many_rows():
    x, w = (np.empty(shape, quantized_type(0.5, 3)) for shape in ((2**50, 0), (0, 0)))
    assert apply("Int8FC", x, w, np.empty(0, quantized_type(0.25, 0, np.int32))).shape == (2**50, 0)
