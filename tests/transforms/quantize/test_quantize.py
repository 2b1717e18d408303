"""The quantize pass: its nets stay near the float ones, in the form that Caffe2's Int8 operators take."""

import tracemalloc

import numpy as np
import pytest
from quantizing import Model

from netbrew.net import core
from netbrew.ops import BlobError, DataError, NetError
from netbrew.proto import quantization_of
from netbrew.transforms import Arguments, Pipeline, TransformError, passes
from netbrew.transforms._quantize.ranges import Histogram, type_for


def resnet(order):
    m = Model(order, x=(3, 10, 8))
    x = m.Relu(m.norm(m.conv("x", 3, 8, to="stem"), 8, to="stem_bn"), to="stem_bn")
    x = m.MaxPool(x, kernel=3, stride=2, pad=1, order=order)
    y = m.norm(m.conv(m.conv(x, 8, 8, type="ConvRelu"), 8, 8), 8)
    y = m.Relu(m.Sum(y, x, to=y), to=y)
    m.Softmax(m.fc(m.AveragePool(y, global_pooling=1, order=order), 8, 5, to="scores"))
    return m


def mobilenet(order):
    m = Model(order, x=(4, 6, 6))
    x = m.conv("x", 4, 8, 1)
    y = m.Clip(m.conv(x, 8, 16, 1, gain=2), min=0.0, max=6.0)
    y = m.ReluN(m.norm(m.conv(y, 16, 16, group=16), 16), n=2.0)
    y = m.ReduceMean(m.Add(m.conv(y, 16, 8, 1), x), axes=[2, 3] if order == "NCHW" else [1, 2], keepdims=0)
    m.fc(y, 8, 5)
    return m


def lenet(order):
    m = Model(order, x=(2, 8, 6))
    x = m.Relu(m.MaxPool(m.conv("x", 2, 5), kernel=2, stride=2, order=order))
    x = m.Dropout(m.Reshape(x, shape=[0, -1], to=["flat", "old_shape"]), is_test=1, to=["dropped", "mask"])
    m.Add(m.MatMul(m.Relu(m.fc(x, 60, 12)), m.drawn(12, 4)), m.drawn(4), broadcast=1)
    return m


def unet(order):
    m = Model(order, x=(4, 8, 8))
    skip = m.LeakyRelu(m.conv("x", 4, 4), alpha=0.1)
    low = m.Relu(m.conv(m.AveragePool(skip, kernel=2, stride=2, order=order), 4, 4, dilation=2, pad=2))
    w = m.drawn(4, 6, 2, 2) if order == "NCHW" else m.drawn(4, 2, 2, 6)
    spread = m.Relu(m.ConvTranspose(low, w, m.drawn(6), kernel=2, stride=2, order=order))
    wide = m.ResizeNearest(low, height_scale=2.0, width_scale=2.0, order=order)
    joined = m.Concat(skip, spread, wide, order=order, to=["joined", "sizes"])
    m.conv(m.ChannelShuffle(joined, group=2, kernel=1, order=order), 14, 4, group=2)
    return m


def recommender():
    def ids(*shape):
        return lambda rng, size: rng.integers(50, size=(size * shape[0], *shape[1:]))

    def lengths(rng, size):
        return np.full(size, 3, np.int32)

    m = Model(ids=ids(3), lengths=lengths, words=ids(1, 2), shares=lambda rng, size: rng.random(3 * size, "f"))
    table = m.drawn(50, 32)
    bags = m.SparseLengthsSum(table, "ids", "lengths"), m.SparseLengthsMean(table, "ids", "lengths")
    weighted = m.SparseLengthsWeightedSum(table, "shares", "ids", "lengths")
    words = m.Flatten(m.Gather(m.drawn(50, 32), "words"))
    m.fc(m.Concat(*bags, weighted, words, axis=1, to=["features", "sizes"]), 160, 4)
    return m


def sequences():
    m = Model(x=(7, 6))
    x = m.fc(m.Relu(m.fc("x", 6, 12, axis=2)), 12, 6, axis=-1)
    m.Tanh(x)
    return m


REGIONS = {
    resnet: "Int8ConvRelu Int8MaxPool Int8ConvRelu Int8Conv Int8SumRelu Int8AveragePool Int8FC Int8Dequantize Softmax",
    mobilenet: "Int8Conv Int8Conv Int8Conv Int8Conv Int8Add Int8AveragePool",
    lenet: "Int8FC Int8FC Int8Dequantize",
    unet: "Int8ConvTranspose Int8Relu Int8ResizeNearest Int8Concat Int8ChannelShuffle Int8Conv Int8Dequantize",
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("build", REGIONS)
def test_a_net_becomes_one_region_and_keeps_its_results(build, order, per_channel):
    m = build(order)
    report = m.quantize(per_channel=per_channel)
    assert REGIONS[build] in m.types.replace("PerChannel", "")
    assert m.types.count("Int8Quantize") == m.types.count("Int8Dequantize") == 1
    assert m.types.count("NHWC") == (order == "NCHW") * (1 + (build is unet))
    assert m.error() < 0.04 and m.error(m.seen[3]) < 0.04
    assert all(0 < error < 0.04 for error in report.errors.values()) and report.errors
    floats = [op.output[0] for op in m.init.op if op.type == "GivenTensorFill"]
    assert all(name.endswith("_scales") for name in floats) and bool(floats) == per_channel


@pytest.mark.parametrize("build", REGIONS)
def test_operators_are_spelt_out_as_caffe2_needs(build):
    m = build("NCHW")
    m.quantize()
    for op in m.net.op:
        if op.type.startswith("Int8") and op.type != "Int8Dequantize":
            assert "Y_scale" in Arguments(op) and "Y_zero_point" in Arguments(op)
        if op.type.startswith("Int8Conv"):
            assert len(op.input) == 3 and Arguments(op)["order"] == "NHWC" and Arguments(op)["kernel"]


@pytest.mark.parametrize("seed", range(20))
def test_random_nets_that_reuse_names_keep_their_results(seed):
    order, rng = ["NCHW", "NHWC"][seed % 2], np.random.default_rng(seed)
    m = Model(order, x=(4, 5, 5))
    moves = [
        lambda a, b, to: m.conv(a, 4, 4, gain=0.7, to=to),
        lambda a, b, to: m.conv(m.Concat(a, b, order=order, to=["both", "sizes"]), 8, 4, 1, gain=0.7, to=to),
        lambda a, b, to: m.norm(a, 4, to=to),
        lambda a, b, to: m.Sum(a, b, a, to=to),
        lambda a, b, to: m.Add(a, b, to=to),
        lambda a, b, to: m.Relu(a, to=to),
        lambda a, b, to: m.Clip(a, min=-1.0, max=2.0, to=to),
        lambda a, b, to: m.MaxPool(a, kernel=3, pad=1, order=order, to=to),
        lambda a, b, to: m.Copy(a, to=to),
        lambda a, b, to: m.Abs(a, to=to),
    ]
    names = [m.conv("x", 4, 4, to=name) for name in "abc"]
    for _ in range(12):
        moves[rng.integers(len(moves))](*map(str, rng.choice(names, 3)))
    m.net.external_output.extend([m.conv("a", 4, 4), "b", m.fc("c", 100, 20)])
    assert m.quantize().applied >= 2 and m.error() < 0.06


def test_tables_are_quantized_by_row_and_only_once():
    m = recommender()
    report = m.quantize()
    assert m.types.count("Fused8BitRowwise") == 4 and m.error() < 0.03
    assert report.float_bytes == 4 * (2 * 50 * 32 + 160 * 4 + 4)
    assert report.bytes == 2 * 50 * (32 + 8) + 160 * 4 + 4 * 4 + 8  # and one int64 of a shape


def test_negative_ids_keep_a_table_in_float():
    m = Model(ids=lambda rng, size: rng.integers(-9, 9, size))
    m.Gather(m.drawn(9, 8), "ids")
    assert "negative ids" in m.quantize().layers[0].reason and m.types == "Gather"


def test_sequences_of_any_length_go_through_a_plain_fc():
    m = sequences()
    m.quantize()
    assert ["axis" in Arguments(op) for op in m.net.op if op.type == "Int8FC"] == [False, False]
    assert m.error({"x": m.rng.standard_normal((3, 11, 6), "f")}) < 0.04


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        (lambda m, x: m.AveragePool(x, kernel=3, pad=1), "would count the padding"),
        (lambda m, x: m.MaxPool(x, kernel=1, stride=2), "one pixel"),
        (lambda m, x: m.LRN(x, size=3, alpha=0.1, beta=0.5), "no Int8 form"),
        (lambda m, x: m.Clip(x, min=0.5, max=2.0), "no Int8 form"),
        (lambda m, x: m.Sigmoid(x), "probabilities"),
        (lambda m, x: m.Conv(x, m.drawn(4, 4, 1, 1), kernel=1, stride=2, legacy_pad=2), "may be negative"),
        (lambda m, x: m.MaxPool(x, kernel=2, stride=3, legacy_pad=2), "may be negative"),
        (lambda m, x: m.MaxPool(x, kernels=[3, 2], strides=[3, 3], legacy_pad=2), "may be negative"),
        (lambda m, x: m.Add(x, m.AveragePool(x, global_pooling=1)), "broadcast"),
        (lambda m, x: m.Concat(m.ReluN(m.conv(x, 4, 2), n=0.5), m.conv(x, 4, 2), to=["y", "sizes"]), "clipped"),
        (lambda m, x: m.conv(m.Relu(m.Negative(m.Abs(x))), 4, 4), "only zeros"),
    ],
)
def test_what_int8_would_get_wrong_stays_in_float(between, reason):
    m = Model(x=(4, 6, 6))
    m.conv(between(m, m.conv("x", 4, 4)), 4, 4)
    report = m.quantize()
    assert reason in str(report) and any(reason in miss.reason for miss in report.misses)
    assert "Int8Conv" in m.types and m.error() < 0.04


def test_a_layer_whose_sums_could_overflow_stays_in_float():
    m = Model(x=(70_000,))
    m.FC("x", m.given(np.ones((1, 70_000))), m.given([0]))
    assert "overflow" in m.quantize().layers[0].reason and m.types == "FC"


def test_a_layer_that_caffe2_could_not_rescale_stays_in_float():
    m = Model(x=lambda rng, size: np.repeat(rng.standard_normal((size, 1), "f"), 2, 1))
    m.FC("x", m.given([[1000, -999.9]]), m.given([0]))
    assert "too far apart" in m.quantize().layers[0].reason and m.types == "FC"


@pytest.mark.parametrize("leave", ["stem", "stem_bn", "st*"])
def test_a_layer_is_left_by_its_name_or_its_batch_norms(leave):
    m = resnet("NCHW")
    first, *_, last, _ = m.quantize(leave=[leave, "FC"]).layers
    assert [(layer.name, layer.reason) for layer in (first, last)] == [
        ("stem", "it is named in leave"),
        ("scores", "it is named in leave"),
    ]
    assert m.types.count("Int8Conv") == 2 and m.error() < 0.03


def test_naming_what_is_folded_away_leaves_the_layer_that_took_it_in():
    m = Model(x=(4,))
    y = m.Add(m.Scale(m.MatMul("x", m.drawn(4, 6)), scale=2.0, to="doubled"), m.drawn(6), broadcast=1)
    m.fc(m.Relu(y), 6, 3)
    m.quantize(leave=["doubled"])
    assert m.types == "FC Relu Int8Quantize Int8FC Int8Dequantize"


def test_what_calibration_cannot_reach_stays_in_float():
    m = Model(x=(4,))
    near = m.fc(m.fc("x", 4, 4, to="first"), 4, 4)  # it would share a scale with "far"
    m.fc(m.Concat(near, m.fc(m.SomeoneElses(near), 4, 4, to="far"), axis=1, to=["both", "sizes"]), 8, 2)
    reasons = {layer.name: layer.reason for layer in m.quantize().layers}
    assert reasons["first"] is None and "saw no values" in reasons[near] and m.types.count("Int8FC") == 1


def test_kept_blobs_stay_floats_in_their_own_layout():
    m = resnet("NCHW")
    m.quantize(keep=["stem_bn"])
    assert list(m.net.external_output) == [m.floats[1].op[-1].output[0]]
    for net in m.net, m.floats[1]:
        net.external_output[:] = ["stem_bn"]
    assert m.error() < 0.03


def test_layers_that_share_a_weight_share_its_integers():
    m = Model(x=(6,))
    w, b = m.drawn(6, 6), m.drawn(6)
    m.FC(m.Relu(m.FC("x", w, b)), w, b)
    assert m.quantize().bytes == 36 + 2 * 24 and m.error() < 0.04


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dead_channel_keeps_its_bias(per_channel):
    m = Model(x=(3,))
    m.FC("x", m.given([[1, -2, 1], [0, 0, 0], [1e-12, 0, 0]]), m.given([0, 5, -4]))
    assert m.quantize(per_channel=per_channel).applied == 1 and m.error() < 0.02


def test_per_channel_scales_serve_channels_of_unlike_size():
    errors = []
    for per_channel in False, True:
        m = Model(x=(32,))
        w = m.rng.standard_normal((8, 32))
        w[0, 0] = 300  # it meets an input that is always zero
        m.FC(m.Mul("x", m.given(np.arange(32) > 0)), m.given(w), m.drawn(8))
        m.quantize(per_channel=per_channel, max_error=np.inf)
        errors.append(m.error(m.batch(50)))
    assert errors[1] < errors[0] / 2


def test_rounding_errors_cancel_on_inputs_that_are_alike():
    m = Model(x=lambda rng, size: np.float32(3 + rng.normal(size=(size, 1)) + 0.05 * rng.normal(size=(size, 40))))
    w = np.full((2, 40), 0.4)
    w[:, :2] = 127, -127  # so the others would all round to zero
    m.FC(m.Mul("x", m.given(np.arange(40) > 1)), m.given(w), m.given([0, 0]))
    m.quantize([m.batch(400)])
    assert m.error(m.batch(50)) < 0.03


def test_the_reported_error_is_that_of_the_first_batch():
    m = lenet("NCHW")
    batches = [m.batch(8), m.batch(3)]
    report = m.quantize(iter(batches))
    assert [*report.errors.values(), report.layers[-1].error] == pytest.approx([m.error(batches[0])] * 2, rel=1e-3)
    assert report.float_bytes == 4 * (5 * 18 + 5 + 60 * 12 + 12 + 12 * 4 + 4)
    assert report.bytes == sum(layer.bytes for layer in report.layers) == 5 * 18 + 60 * 12 + 12 * 4 + 4 * (5 + 12 + 4)


def test_ranges_cope_with_outliers():
    values = np.random.default_rng(0).laplace(size=1_000_000).astype(np.float32)
    values[0] = 100
    seen = Histogram()
    for part in np.split(values, 4):
        seen.add(part)
    reach = {name: 255 * quantization_of(type_for(seen, name)).scale for name in ("minmax", "mse", "percentile")}
    assert reach["minmax"] == pytest.approx(np.ptp(values))
    assert reach["percentile"] == pytest.approx(np.ptp(np.quantile(values, [1e-4, 1 - 1e-4])), rel=0.02)
    assert reach["percentile"] < reach["mse"] < reach["minmax"]


def test_memory_does_not_grow_with_the_batches():
    peaks = []
    for count in 1, 6, 60:  # the trials keep six
        m = Model(x=(4096,))
        m.fc("x", 4096, 2)
        tracemalloc.start()
        m.quantize(m.batch(16) for _ in range(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


GOOD = np.ones((2, 3, 10, 8), np.float32)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"samples": []}, DataError, "no samples"),
        ({"samples": GOOD[:0]}, DataError, '"x" is empty in batch 0'),
        ({"samples": [GOOD, GOOD * np.nan]}, DataError, '"x" has NaN or infinity in batch 1'),
        ({"samples": GOOD * 3e38}, DataError, 'NaN or infinity in "stem_bn'),
        ({"samples": {"xx": GOOD}}, BlobError, '"xx", but that isn\'t an input'),
        ({"samples": (GOOD, GOOD)}, BlobError, "an array for each of"),
        ({"samples": [GOOD, GOOD[:, :2]]}, NetError, "has 2 channels"),
        ({"samples": GOOD.transpose(0, 2, 3, 1)}, NetError, r'don.t fit .* X "x" \(\d+, 10, 8, 3\) has 10 channels'),
        ({"samples": GOOD.astype(np.uint8)}, NetError, "uint8"),
        ({"samples": "x.npy"}, TypeError, "not a str"),
        ({"leave": ["stme"]}, BlobError, 'no layer "stme"'),
        ({"ranges": "entropy"}, TransformError, "ranges must be one of"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, error, message):
    m = resnet("NCHW")
    with pytest.raises(error, match=message):
        m.quantize(**options)
    assert (m.init, m.net) == m.floats


def test_only_an_inference_net_with_known_weights_is_taken():
    m = Model(x=(4,))
    m.init.op.append(core.CreateOperator("XavierFill", [], "w", shape=[2, 4]))
    y = m.FC("x", "w", m.drawn(2))
    with pytest.raises(TransformError, match='draws or loads "w"'):
        m.quantize()
    m.Dropout(y, is_test=0, to=["dropped", "mask"])
    with pytest.raises(TransformError, match=r"Dropout.* is for training"):
        m.quantize()
    with pytest.raises(TransformError, match="needs the init net"):
        passes.quantize(samples=m.batch(2)).apply(m.net)


def test_it_joins_a_pipeline_and_leaves_an_int8_net_alone():
    m = resnet("NCHW")
    assert Pipeline([passes.fuse_activations, passes.quantize(samples=GOOD)]).apply(m.net, init_net=m.init).applied > 5
    assert m.quantize().applied == 0 and m.error() == 0
