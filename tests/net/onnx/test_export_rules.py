"""Every export rule, run in ONNX Runtime on the samples that stand beside its operator."""

import numpy as np
import onnx
import onnxruntime
import pytest

from netbrew import ops
from netbrew.net import workspace
from netbrew.net.onnx import ConversionError, export_model, import_model
from netbrew.net.onnx._export.families import RULES
from netbrew.ops._library.detection._rois import SAMPLE_ROIS
from netbrew.ops._schema.spec import as_tensor
from netbrew.ops.kit import Refused, Sample
from netbrew.ops.reference import families
from netbrew.proto import quantization_of
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import declare_roles
from netbrew.transforms._graph import fill_operators

# How the inputs after the first arrive, and which axes of the fed ones are free.
MODES = "weights", "fixed", "free"

EVERY, FED = " ".join(MODES), "fixed free"

# The samples that are refused: in which modes, and with which words.
REFUSED = {
    ("BBoxTransform", 2): (EVERY, "rotated=1"),
    ("Cast", 5): (EVERY, "text"),
    ("Conv", 4): ("free", "needs images of a fixed size"),
    ("ConstantFill", 5): ("free", "decides a rank"),
    **{("Dropout", number): (EVERY, "is_test=0") for number in (0, 2)},
    **{("FakeQuantize", number): (EVERY, "is_test=0") for number in (0, 1, 2)},
    ("DeformConv", 10): ("free", "needs images of a fixed size"),
    ("DeformConv", 11): (EVERY, "legacy_pad=2"),
    **{(name, 1): (FED, "scales must be a constant") for name in ("Int8Conv", "Int8ConvRelu")},
    ("Int8FC", 3): ("weights fixed", "empty"),
    ("Int8FCPerChannel", 0): (FED, "scales must be a constant"),
    **{(name, number): (EVERY, "argmaxes") for name in ("RoIPool", "RoIPoolF") for number in (0, 2)},
    **{("SpatialBN", number): (EVERY, "is_test=0") for number in (0, 1, 2, 4, 5)},
    ("RowWiseSparseAdagrad", 1): (EVERY, "counter_halflife=5"),
    **{("SparseAdam", number): (EVERY, "enableRAdam=1") for number in (1, 2)},
    ("Tile", 1): (FED, "along must be a constant"),
}
# ONNX Runtime can't resize an image to nothing, nor multiply integer rows of no length.
UNRUNNABLE = {("UpsampleBilinear", 3), ("Int8FC", 3)}
UNRUNNABLE |= {("CompressedFC", 0), ("Decompress", 0)}  # nor can it be fed bfloat16
if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32):  # it fails or crashes on these empty batches
    UNRUNNABLE |= {("Int8Softmax", 2), ("TopK", 3)}

# The operators of these families that have no rule. Those that take no input, or only constants, are evaluated.
# ZeroGradient has no output, so it is left out.
FAMILIES = "activation conv dense detection elementwise fill int8 loss norm optimizer reduce shape sparse"
NO_RULE = """AtomicIter CreateMutex FloatToFused8BitRowwiseQuantized Free Ftrl SparseFtrl
    FindDuplicateElements IndexHash SmartDecaySparseAdam ZeroGradient
    GroupSpatialSoftmax PSRoIPool SampleAs SpatialNarrowAs
    SelectSmoothL1Loss SigmoidCrossEntropyLoss SigmoidFocalLoss SmoothL1Loss SoftmaxFocalLoss
    GaussianFill MSRAFill UniformFill UniformIntFill XavierFill
    GivenTensorBoolFill GivenTensorByteStringToUInt8Fill GivenTensorDoubleFill GivenTensorInt64Fill GivenTensorIntFill
    GivenTensorBytesFill GivenTensorInt16Fill GivenTensorStringFill Int8GivenIntTensorFill Int8GivenTensorFill"""

# For the paths through a rule that its operator's own samples don't take.
VECTORS = (3,), (3,), (3,), np.float32([0.5, 1, 2])
# Offsets that land on an image's edges, just outside them, and nowhere.
EDGES = np.float32([-1, 0, -0.5, 1.5, 2, -1, 0.5, np.nan, 1, 0, -1, 0.25, 0, 0, np.inf, -0.01, 0, 0.99]).reshape(
    1, 2, 3, 3
)
MORE = {
    "Concat": [Sample((2, 3), (2, 1), axis=1, order="NHWC", outputs=2)],
    "Conv": [
        Sample((1, 2, 7, 6), (3, 2, 2, 3), stride=2, pad=1, legacy_pad=3),
        Sample((1, 2, 7, 6), (3, 2, 2, 3), dilation=2, legacy_pad=2),
    ],
    "ConvTranspose": [Sample((1, 2, 3, 3), (2, 3, 3, 3), stride=2, pad=1, adj=2)],
    "DeformConv": [
        Sample((1, 2, 6, 5), (1, 12, 4, 3), (3, 2, 2, 3), stride=2, pad=1, legacy_pad=3),
        Sample((1, 2, 3, 3), EDGES, (3, 2, 1, 1)),
        Sample((1, 2, 6, 5), (1, 18, 3, 3), (3, 2, 3, 3), stride=2, legacy_pad=2),
        Sample((1, 2, 8, 8), (1, 2, 2, 2), (3, 2, 1, 1), stride=4, legacy_pad=2),
    ],
    "DiagonalFill": [Sample((7, 2), value=2.5), Sample((3, 3, 3), value=4)],
    "Div": [Sample((3, 2), (1, 1, 1), broadcast=1)],
    "GatherRanges": [Sample((3,), np.zeros((2, 0, 2), np.int32))],
    "GivenTensorFill": [Sample((1, 3), values=[1.0, 2.0, 3.0])],
    "Im2Col": [
        Sample((2, 2, 7, 6), kernel=3, stride=2, pad=1, legacy_pad=3),
        Sample((2, 8, 7, 2), kernels=[1, 3], strides=[4, 2], legacy_pad=2, order="NHWC"),
        Sample((2, 3, 2, 4), global_pooling=1),
    ],
    "IsMemberOf": [Sample(np.arange(3)), Sample(np.array([True, False]), value=[1])],
    "LRN": [Sample((2, 6, 3, 2), size=3, alpha=0.5, beta=0.75, bias=2.0)],
    "MaxPool": [Sample((1, 2, 5, 5), kernel=0, global_pooling=1), Sample((1, 2, 5, 6), kernel=2, legacy_pad=3)],
    "NumpyTile": [Sample((), np.arange(0))],
    "PadImage": [
        Sample((1, 2, 4, 5), pads=[-1, 2, 1, -2], mode=mode, value=3.0) for mode in ("constant", "edge", "reflect")
    ],
    "RangeFill": [Sample((2, 3), extra_shape=[2])],
    "RoIPool": [Sample((2, 3, 6, 7), SAMPLE_ROIS, pooled_h=2, pooled_w=3), Sample((2, 3, 6, 7), SAMPLE_ROIS[:0])],
    "SortedSegmentRangeLogSumExp": [Sample(np.float32([-np.inf, -np.inf, 500, 501]), np.int32([0, 0, 1, 1]))],
    "SpatialBN": [
        Sample((4, 3), *VECTORS, is_test=1, momentum=0.5),
        Sample((2, 4, 2, 3), *VECTORS, is_test=1, order="NHWC", epsilon=0.1),
    ],
}


def raw(array):
    quantization = quantization_of(array.dtype)
    return array.view(quantization.storage) if quantization else array


def fed(array):
    return np.char.decode(array.astype(bytes)).astype(object) if array.dtype == object else raw(array)


def samples(name):
    for number, sample in enumerate([*ops.find_operator(name).samples, *MORE.get(name, ())]):
        if not isinstance(sample, Refused) and sample.inputs:
            op = sample.op_def(name, ops.default_output_count(name, len(sample.inputs)) or 1)
            yield number, op, [as_tensor(each) for each in sample.draw(np.random.default_rng(number))]


def exported(op, arrays, mode):
    """The model and its inputs."""
    named = dict(zip(op.input, arrays, strict=True))
    inputs = {name: x for name, x in named.items() if mode != "weights" or name == "in0" or not x.size}
    init = NetDef(op=[fill for name in named.keys() - inputs.keys() for fill in fill_operators(name, named[name])])
    # A filter's size is an attribute in ONNX, and the length of a vector of integers may be a rank.
    is_free = {
        name: mode == "free" and (name == "in0" or not ("Conv" in op.type or (x.ndim == 1 and x.dtype.kind == "i")))
        for name, x in inputs.items()
    }
    free = {name: range(array.ndim * is_free[name]) for name, array in inputs.items()}
    declare_roles(net := NetDef(op=[op], external_output=op.output), constants=named.keys() - inputs.keys())
    return export_model(init, net, inputs, free_axes=free), inputs


def run(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [as_tensor(each) for each in session.run(None, {name: fed(array) for name, array in inputs.items()})]


def assert_same(got, want):
    assert (got.shape, got.dtype) == (want.shape, raw(want).dtype)
    if quantization_of(want.dtype):  # a tie may round the other way
        np.testing.assert_allclose(got.astype(int), raw(want).astype(int), rtol=0, atol=1)
    elif got.dtype.kind == "f":
        tolerance = 2e-3 if got.dtype == np.float16 else 1e-4
        scale = np.abs(want[np.isfinite(want)]).max(initial=0.1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(scale, 1e3) / 10)
    else:
        np.testing.assert_array_equal(got, want)


def check(name, number, op, arrays, mode):
    """Whether the sample ran."""
    modes, says = REFUSED.get((name, number), ("", ""))
    if mode in modes:
        with pytest.raises(ConversionError, match=says):
            exported(op, arrays, mode)
        return False
    model, inputs = exported(op, arrays, mode)
    if (name, number) in UNRUNNABLE:
        return False
    results = run(model, inputs)
    axes = {
        dim.dim_param: size
        for each in model.graph.input
        for dim, size in zip(each.type.tensor_type.shape.dim, inputs[each.name].shape, strict=True)
    }
    for got, want, declared in zip(results, ops.evaluate(op, arrays), model.graph.output, strict=True):
        assert_same(got, want)
        dims = declared.type.tensor_type.shape.dim
        assert all(dim.dim_value == n for dim, n in zip(dims, got.shape, strict=True) if dim.HasField("dim_value"))
        assert all(axes[dim.dim_param] == n for dim, n in zip(dims, got.shape, strict=True) if dim.dim_param)
    return True


# test_export_gradients.py has the gradient operators that have no samples.
@pytest.mark.parametrize("name", sorted(name for name in RULES if ops.find_operator(name).samples))
def test_rule_matches_netbrew(name):
    ran = 0
    for number, op, arrays in samples(name):
        for mode in MODES[len(arrays) == 1 :]:
            print(f"sample {number}, {mode}")  # shown if the test fails
            ran += check(name, number, op, arrays, mode)
    assert ran, "no sample reaches this rule"


@pytest.mark.parametrize("name", sorted(each.name for each in families()["detection"] if each.name in RULES))
def test_an_exported_detection_operator_imports_again(name):
    for number, op, arrays in samples(name):
        if (name, number) in REFUSED or (name, number) in UNRUNNABLE:
            continue
        for mode in "fixed", "free":
            print(f"sample {number}, {mode}")
            model, inputs = exported(op, arrays, mode)
            results = workspace.Predictor(*import_model(model)).run(inputs)
            for got, want in zip(results, ops.evaluate(op, arrays), strict=True):
                assert_same(got, want)


def test_every_inference_operator_has_a_rule():
    names = {operator.name for family in FAMILIES.split() for operator in families()[family]}
    assert names - RULES.keys() <= set(NO_RULE.split())
    assert not RULES.keys() & NO_RULE.split()
