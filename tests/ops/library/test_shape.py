"""Moving data at sizes that cross vectors, tiles and threads, and what the shape operators promise to a net."""

import numpy as np
import pytest
from calls import apply, run

from netbrew import ops
from netbrew.net import core
from netbrew.ops._schema.call import Call
from netbrew.ops.kit import Spec
from netbrew.transforms.autodiff import GradientSlice, add_gradients

SIZES = [1, 2, 3, 4, 5, 8, 15, 16, 17, 33]


def tensors(count, dtype=np.float32):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield rng, rng.integers(0, 250, rng.choice(SIZES, rng.integers(1, 5))).astype(dtype)


def assert_equal(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.fixture
def threads(eager_threads):
    ops.set_num_threads(3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_random_transposes(dtype, threads):
    for rng, X in tensors(150, dtype):
        axes = rng.permutation(X.ndim)
        assert_equal(apply("Transpose", X, axes=axes), X.transpose(axes))


@pytest.mark.parametrize("rows", [2, 3, 4, 5, 8, 17])
def test_transposes_wider_than_a_tile(rows, threads):
    X = np.arange(rows * 4099, dtype=np.float32).reshape(rows, -1)
    assert_equal(apply("Transpose", X), X.T)
    assert_equal(apply("Transpose", X.T), X)


def test_split_undoes_concat(threads):
    for rng, X in tensors(60):
        axis = int(rng.integers(-X.ndim, X.ndim))
        pieces = np.split(X, np.sort(rng.integers(0, X.shape[axis] + 1, 2)), axis)
        joined, sizes = apply("Concat", *pieces, outputs=2, axis=axis)
        assert_equal(joined, X)
        for got, want in zip(apply("Split", X, sizes, outputs=3, axis=axis), pieces, strict=True):
            assert_equal(got, want)


def test_slices_along_every_axis_at_once(threads):
    for rng, X in tensors(60):
        starts, ends = np.sort(rng.integers(0, np.add(X.shape, 1), (2, X.ndim)), axis=0)
        box = tuple(map(slice, starts, ends))
        assert_equal(apply("Slice", X, starts, ends - X.shape - 1), X[box])
        dX = np.zeros_like(X)
        dX[box] = X[box]
        assert_equal(apply("SliceGradient", X, X[box], starts=starts, ends=ends), dX)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_padding_wider_than_the_image(mode, threads):
    X = np.arange(2 * 17 * 3 * 2, dtype=np.float32).reshape(2, 17, 3, 2)
    Y = apply("PadImage", X, pads=[7, 0, 1, 5], mode=mode)
    assert_equal(Y, np.pad(X, [(0, 0), (0, 0), (7, 1), (0, 5)], mode))
    assert np.vdot(apply("PadImageGradient", Y, pads=[7, 0, 1, 5], mode=mode), X) == pytest.approx(np.vdot(Y, Y))


def test_reshaping_an_empty_tensor_takes_zeros_as_they_are():
    assert apply("Reshape", np.zeros((2, 3)), shape=[0, -1]).shape == (2, 3)
    assert apply("Reshape", np.zeros((2, 0)), shape=[0, 7]).shape == (0, 7)


def test_computed_shapes_are_known_without_running():
    net = core.Net("shapes")
    batch = net.Slice(net.Shape("x", "shape"), "batch", starts=[0], ends=[1])
    rest = net.GivenTensorInt64Fill([], "rest", shape=[1], values=[-1])
    flat, old_shape = net.Reshape(["x", net.Concat([batch, rest], "new_shape", axis=0)], ["flat", "old_shape"])
    net.Reshape([flat, old_shape], "back")
    specs = {"x": Spec((5, 3, 4))}
    for op in net.Proto().op:
        specs.update(zip(op.output, Call(op).infer([specs[name] for name in op.input]), strict=False))
    assert (specs["flat"].shape, specs["back"].shape) == ((5, 12), (5, 3, 4))


@pytest.mark.parametrize(
    "type", ["Copy", "StopGradient", "Dropout", "Concat", "Split", "ChannelShuffle", "ResizeNearest"]
)
def test_a_convolution_chain_stays_channels_last(type):
    call, images = Call(core.CreateOperator(type, "x", "y")), [Spec((2, 4, 3, 3))]
    inputs, outputs = call.layouts(images, call.infer(images), [True])
    assert inputs[0] and outputs[0]


def test_an_unused_piece_of_a_split_gets_zeros():
    net = core.Net("split")
    net.Split("x", ["a", "b"], axis=0, split=[1, 2])
    gradients = add_gradients(net.Proto(), {"a": "da"})
    workspace = run(net, x=np.ones(3, np.float32), da=np.array([7], np.float32))
    assert workspace.fetch_blob(gradients["x"]).tolist() == [7, 0, 0]


@pytest.mark.parametrize(("type", "sparse"), [("Copy", True), ("Alias", True), ("EnsureDense", False)])
def test_only_ensure_dense_makes_a_gradient_dense(type, sparse):
    net = core.Net("lookup")
    net.Gather([getattr(net, type)("table", "copied"), "ids"], "rows")
    gradient = add_gradients(net.Proto(), {"rows": "dy"})["table"]
    workspace = run(net, table=np.ones(3, np.float32), ids=np.array([2, 2]), dy=np.array([1, 4], np.float32))
    assert isinstance(gradient, GradientSlice) == sparse
    assert workspace.fetch_blob(gradient.values if sparse else gradient).tolist() == ([1, 4] if sparse else [0, 0, 5])


def test_an_alias_is_a_copy():
    net = core.Net("alias")
    net.Alias("x", "y")
    net.ConstantFill("x", "x", value=9.0)
    assert run(net, x=np.ones(2, np.float32)).fetch_blob("y").tolist() == [1, 1]


def test_a_freed_blob_cannot_be_read():
    net = core.Net("free")
    net.Copy("x", "y")
    net.Free("x", "x")
    workspace = run(net, x=np.ones(2, np.float32))
    assert workspace.fetch_blob("y").tolist() == [1, 1]
    with pytest.raises(ops.NetError, match="Free"):
        workspace.fetch_blob("x")


@pytest.mark.parametrize(
    ("type", "shapes", "arguments", "says"),
    [
        ("SliceGradient", [(4,), (3,)], {"starts": [0], "ends": [2]}, "match the output of Slice"),
        ("SliceGradient", [(4,)], {"starts": [0], "ends": [2]}, "last input"),
        ("TileGradient", [(5,)], {"tiles": 2}, "2 tiles"),
        ("ExpandGradient", [(2, 3), (2,)], {}, "expansion"),
        ("PadImageGradient", [(1, 1, 2, 2)], {"pad": 2}, "too small"),
        ("PadImageGradient", [(1, 1, 2, 2)], {"pad": 1, "mode": "edge"}, "pixels"),
        ("ResizeNearestGradient", [(1, 1, 9, 9), (1, 1, 2, 2)], {"width_scale": 2.0}, "match the output"),
        ("ChannelShuffleGradient", [(1, 5)], {"group": 2}, "divide"),
    ],
)
def test_gradient_operators_check_what_they_are_fed(type, shapes, arguments, says):
    with pytest.raises(ops.NetError, match=says):
        apply(type, *(np.zeros(shape, np.float32) for shape in shapes), **arguments)
