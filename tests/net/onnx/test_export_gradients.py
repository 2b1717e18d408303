"""Gradients in ONNX Runtime: each operator's samples with their backward passes, and then what samples don't reach."""

import numpy as np
import onnx
import onnxruntime
import pytest
from samples import SECOND_ORDER, assert_same, calls, deeper, gradient_case

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net.onnx import ConversionError, export_model
from netbrew.net.onnx._export.families import RULES
from netbrew.ops.reference import families
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms import declare_roles
from netbrew.transforms._graph import fill_operators, free_inputs, is_gradient
from netbrew.transforms.autodiff import GradientSlice

op = core.CreateOperator

FAMILIES = "activation conv dense elementwise loss norm reduce shape sparse"
FORWARD = [each for name in FAMILIES.split() for each in families()[name] if each.gradient and each.samples]
FORWARD = [each for each in FORWARD if each.name != "DeformConv"]  # whose gradient has no rule
FORWARD += map(ops.find_operator, ["FakeQuantize", "NCCLAllreduce"])
# The forward operators that are refused, with which argument and which words.
REFUSED = {"SpatialBN": ("num_batches", "num_batches=2"), "Conv": ("legacy_pad", "needs images of a fixed size")}
IS_OLD_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def gradients_of(case):
    found = (case.gradients[name] for name in case.differentiated)
    return [blob for each in found for blob in (each if isinstance(each, GradientSlice) else [each])]


def exported(case, free):
    """A session of the case's gradients. `free` gives the free axes of an input, or None to make it a constant."""
    feeds = {name: case.feeds[name] for name in free_inputs(case.net.op)}
    axes = {name: found for name, array in feeds.items() if (found := free(name, array)) is not None}
    constants = sorted(feeds.keys() - axes.keys())
    init, net = NetDef(op=[fill for name in constants for fill in fill_operators(name, feeds[name])]), NetDef()
    net.CopyFrom(case.net)
    declare_roles(net, constants=constants)
    outputs = [name for name in gradients_of(case) if name not in feeds] or gradients_of(case)
    model = export_model(init, net, {name: feeds[name] for name in axes}, outputs=outputs, free_axes=axes)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def compare(session, case):
    workspace.ResetWorkspace()
    for name, array in case.feeds.items():
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(case.net)
    results = session.run(None, {each.name: case.feeds[each.name] for each in session.get_inputs()})
    for declared, got in zip(session.get_outputs(), results, strict=True):
        want = workspace.FetchBlob(declared.name.removesuffix("_output"))
        assert got.dtype == want.dtype
        assert all(size == n for size, n in zip(declared.shape, got.shape, strict=True) if isinstance(size, int))
        assert_same(got, want, tolerance=3e-4)


def freedom(forward, is_free):
    def free(name, array):
        # ONNX Runtime can't be fed bfloat16. The others are attributes in ONNX, or may decide a rank.
        if array.dtype.kind == "V" or (forward.type, name) == ("Tile", "in2"):
            return None
        is_filter = "Conv" in forward.type and name.startswith("in1")
        return range(array.ndim * (is_free and not is_filter and not (array.ndim == 1 and array.dtype.kind == "i")))

    return free


def cases(operator):
    for forward, inputs, sample in calls(operator):
        is_random = (
            forward.type == "Dropout" and sample.arguments.get("ratio", 1) and not sample.arguments.get("is_test")
        )
        if IS_OLD_RUNTIME and forward.type == "ReduceTailSum" and not inputs[0].size:
            continue  # 1.25 can't load a model whose output is a product with an empty constant
        if not is_random and (case := gradient_case(forward, inputs)):
            yield forward, sample, case
            if operator.name in SECOND_ORDER and (second := deeper(case)) and second.differentiated:
                yield forward, sample, second


@pytest.mark.parametrize("operator", FORWARD, ids=lambda operator: operator.name)
def test_a_samples_gradients_match_netbrews(operator):
    for forward, sample, case in cases(operator):
        for is_free in False, True:
            print(f"{len(case.net.op)} operators, free: {is_free}")  # shown if the test fails
            try:
                session = exported(case, freedom(forward, is_free))
            except ConversionError as error:
                argument, says = REFUSED.get(forward.type, ("", ""))
                if argument in sample.arguments and all(says in problem.reason for problem in error.problems):
                    continue
                raise
            compare(session, case)


def test_the_gradient_operators_without_a_rule_are_those_of_detection_sequences_and_control():
    names = {name for name in ops.operator_names() if is_gradient(OperatorDef(type=name))}
    others = """BatchPermutation DeformConv GroupSpatialSoftmax PSRoIPool RoIAlign RoIPool RoIPoolF RoIPoolGradient
        SampleAs SelectSmoothL1Loss SigmoidCrossEntropyLoss SigmoidFocalLoss SmoothL1Loss SoftmaxFocalLoss
        SpatialNarrowAs UpsampleBilinear
        GRUUnit LSTMUnit PackSegments RecurrentNetwork UnpackSegments ControlFlow Python"""
    assert names - RULES.keys() == {f"{name}Gradient" for name in others.split()}


def check_at(forward, *samples, free):
    """Export for the first inputs, and compare for all."""
    found = [gradient_case(forward, inputs) for inputs in samples]
    session = exported(found[0], lambda name, array: free.get(name, range(array.ndim) if "seed" in name else ()))
    for case in found:
        compare(session, case)


@pytest.mark.parametrize("type", ["Add", "Sub", "Mul", "Div"])
def test_a_free_axis_may_turn_out_to_broadcast(type):
    shapes = [((2, 3), (2, 3)), ((4, 3), (1, 3)), ((1, 5), (4, 1)), ((1, 1), (1, 1)), ((0, 2), (1, 2))]
    samples = [(normal(*a), 1 + normal(*b, seed=1) ** 2) for a, b in shapes]
    check_at(op(type, ["a", "b"], "y"), *samples, free={"a": [0, 1], "b": [0, 1]})


WINDOWS = [
    {"kernel": 3, "stride": 2, "pads": [1, 0, 2, 1]},
    {"kernels": [2, 3], "strides": [3, 1], "legacy_pad": 1},
    {"kernel": 3, "stride": 2, "legacy_pad": 2},
    {"kernel": 3, "stride": 2, "pad": 1, "legacy_pad": 3},
]
IMAGES = [(2, 7, 6), (1, 8, 9), (3, 3, 4), (0, 5, 5)]


def images(order, channels):
    for batch, *plane in IMAGES:
        yield normal(batch, channels, *plane) if order == "NCHW" else normal(batch, *plane, channels)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "type, window",
    [
        *(("Conv", window) for window in WINDOWS),
        ("Conv", {"kernel": 2, "dilations": [2, 3], "strides": [3, 2], "pad": 3}),
        ("ConvTranspose", {**WINDOWS[0], "adj": 1}),
        ("ConvTranspose", {"kernel": 2, "dilation": 2, "stride": 3, "pad": 1}),
    ],
)
def test_a_grouped_convolution_at_any_size(type, window, order):
    taps, per_group = window.get("kernels") or [window["kernel"]] * 2, 3
    w = normal(4, per_group, *taps) if order == "NCHW" else normal(4, *taps, per_group)
    channels, units = (6, 4) if type == "Conv" else (4, 6)
    samples = [(x, w, normal(units)) for x in images(order, channels)]
    forward = op(type, ["x", "w", "b"], "y", group=2, order=order, **window)
    check_at(forward, *samples, free={"x": [0, 2, 3] if order == "NCHW" else [0, 1, 2]})


@pytest.mark.parametrize("type", ["MaxPool", "AveragePool", "LpPool", "Im2Col"])
@pytest.mark.parametrize("window", [*WINDOWS, {"global_pooling": 1}])
def test_a_pool_at_any_size_and_with_ties(type, window):
    samples = [[np.round(x)] for x in images("NCHW", 2)]
    check_at(op(type, "x", "y", **window), *samples, free={"x": [0, 2, 3]})


@pytest.mark.parametrize(
    "forward",
    [
        op("ReduceMax", "x", "y", axes=[0, 2]),
        op("ReduceMin", "x", "y", axes=[1], keepdims=0),
        op("ReduceBackMax", "x", "y"),
        op("RowwiseMax", "x", "y"),
        op("Max", ["x", "a"], "y"),
        op("Min", ["x", "a", "b"], "y"),
    ],
    ids=lambda forward: forward.type,
)
def test_ties_share_the_gradient(forward):
    inputs = [np.sign(normal(3, 4, 5, seed=seed)) for seed, _ in enumerate(forward.input)]
    check_at(forward, inputs, free={name: [0] for name in forward.input})


def test_with_no_outputs_named_a_net_gives_its_loss_and_gradients():
    net = core.Net("slope")
    net.AddGradientOperators([net.SumSqrElements(net.Mul(["x", net.Cast(net.Flatten("mask"))], "y"), "loss")])
    feeds = {"x": normal(2, 3), "mask": np.int32([[1, 0, 2], [0, 1, 1]])}
    model = export_model(NetDef(), net, feeds)
    assert [each.name for each in model.graph.output] == ["loss", "x_grad"]
    _, slope = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(slope, 2 * feeds["x"] * feeds["mask"] ** 2, rtol=1e-6)


def test_a_gradient_with_no_rule_is_refused_by_name():
    net = core.Net("regions")
    net.AddGradientOperators([net.UpsampleBilinear("x", "y", width_scale=2.0, height_scale=2.0)])
    with pytest.raises(ConversionError, match=r"UpsampleBilinearGradient \(op 2.*no rule"):
        export_model(NetDef(), net, {"x": (1, 2, 3, 3)})
