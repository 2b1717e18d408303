"""A shape that lies in a blob doesn't break up a plan, and a change to that blob is never missed."""

import numpy as np
import pytest
from samples import assert_same, calls, each_operator

from netbrew import ops
from netbrew.net import core, eager, workspace
from netbrew.ops._schema.call import Call
from netbrew.transforms import declare_roles

X = np.arange(24, dtype=np.float32) - 5


def reshaping_net(times=1):
    net, y = core.Net("reshaping"), "x"
    for _ in range(times):
        y = net.Reshape([net.Relu(y), "shape"], 2)[0]
    net.Negative(y, "y")
    net.AddExternalOutput("y")
    return net


def created(net, **options):
    workspace.FeedBlob("x", X)
    workspace.FeedBlob("shape", np.array([4, 6]))
    return workspace.Workspace.current.create_net(net, **options)


def assert_shaped(y, shape):
    assert y.shape == shape
    np.testing.assert_array_equal(y.ravel(), -np.maximum(X, 0))


def filling(shape):
    net = core.Net("filling")
    net.GivenTensorInt64Fill([], "shape", shape=[len(shape)], values=shape)
    return net


def run_created(net):
    workspace.CreateNet(net, overwrite=True)
    workspace.RunNet(net)


WRITERS = {
    "fed": lambda shape: workspace.FeedBlob("shape", np.array(shape)),
    "fed as int32": lambda shape: workspace.FeedBlob("shape", np.array(shape, np.int32)),
    "filled once": lambda shape: workspace.RunNetOnce(filling(shape)),
    "filled by a created net": lambda shape: run_created(filling(shape)),
}


@pytest.mark.parametrize("keep", [None, ["y"]])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_shape_is_a_constant_until_it_is_written(writer, keep):
    runner = created(reshaping_net(3), keep=keep)
    for _ in range(2):
        runner.run()
        assert_shaped(workspace.FetchBlob("y"), (4, 6))
    assert len(runner._stages) == 1
    for shape in (6, 4), (2, 12), (2, 3, 4), (4, 6):
        WRITERS[writer](shape)
        runner.run()
        assert_shaped(workspace.FetchBlob("y"), shape)


def test_a_changing_shape_is_planned_around_once():
    runner = created(reshaping_net(5))
    stages = []
    for shape in (4, 6), (6, 4), (3, 8), (8, 3):
        workspace.FeedBlob("shape", np.array(shape))
        runner.run()
        stages.append(len(runner._stages))
    assert stages == [1, 11, 11, 11]


def test_a_constant_shape_outlasts_changing_batches():
    runner = created(reshaping_net())
    workspace.FeedBlob("shape", np.array([-1, 2]))
    for length in 24, 20, 10, 22, 2, 24:
        workspace.FeedBlob("x", X[:length])
        runner.run()
        np.testing.assert_array_equal(workspace.FetchBlob("y"), -np.maximum(X[:length], 0).reshape(-1, 2))
    assert len(runner._stages) == 1


def test_a_shape_may_change_along_with_a_length():
    net = core.Net("both")
    net.Relu("other", "before")
    net.Reshape(["x", "shape"], ["y", "old_shape"])
    workspace.FeedBlob("other", X)
    runner = created(net)
    for length in 24, 10, 24, 12:
        workspace.FeedBlob("x", X[:length])
        workspace.FeedBlob("shape", np.array([length // 2, 2]))
        runner.run()
        np.testing.assert_array_equal(workspace.FetchBlob("y"), X[:length].reshape(-1, 2))


def test_a_known_shape_serves_every_length():
    runner = created(reshaping_net())
    workspace.FeedBlob("shape", np.array([-1, 2]))
    for length in range(20, 200, 2):
        workspace.FeedBlob("x", x := np.arange(length, dtype=np.float32))
        runner.run()
        np.testing.assert_array_equal(workspace.FetchBlob("y"), -x.reshape(-1, 2))
    assert [len(stage.planner.plans) for stage in runner._stages.values()] == [2]


def test_a_predictor_may_override_the_shape():
    declare_roles(net := reshaping_net(2), constants=["shape"])
    predictor = workspace.Predictor(filling([4, 6]), net)
    assert_shaped(*predictor.run({"x": X}), (4, 6))
    assert_shaped(*predictor.run({"x": X, "shape": np.array([12, 2])}), (12, 2))
    assert_shaped(*predictor.run({"x": X}), (12, 2))


def test_a_python_operator_may_change_the_shape_within_a_run():
    shapes = [(2, 12), (8, 3), (6, 4)]
    left = iter(shapes)
    net = core.Net("changing")
    net.Python(lambda inputs, outputs: workspace.FeedBlob("shape", np.array(next(left))))([], [])
    runner = created(net.AppendNet(reshaping_net()))
    for shape in shapes:
        runner.run()
        assert_shaped(workspace.FetchBlob("y"), shape)


def test_a_bad_shape_names_its_operator_and_can_be_mended():
    runner = created(reshaping_net())
    workspace.FeedBlob("shape", np.array([5, 5]))
    with pytest.raises(ops.ShapeError, match=r"Reshape.*24 elements"):
        runner.run()
    workspace.FeedBlob("shape", np.array([3, 8]))
    runner.run()
    assert_shaped(workspace.FetchBlob("y"), (3, 8))


def test_a_quantized_layer_over_sequences_is_one_stretch():
    model = eager.Sequential(first=eager.Linear(8, 16), gelu=eager.ops.Gelu, second=eager.Linear(16, 4)).eval()
    tokens = np.random.default_rng(0).random((4, 5, 8), np.float32)
    init_net, net = eager.trace(eager.quantize(model, [tokens]), tokens)
    assert [op.type for op in net.op].count("Int8FC") == 2
    predictor = workspace.Predictor(init_net, net)
    np.testing.assert_allclose(predictor.run([tokens])[0], model(tokens).numpy(), atol=0.05)
    assert len(predictor._idle[0].runner._stages) == 1


@each_operator
def test_every_operator_gives_the_same_from_constants(operator):
    for op, inputs, _ in calls(operator):
        call = Call(op)
        if call.uses_workspace or call.uses_scope or not operator.pure:
            continue
        if not all(isinstance(x, np.ndarray) for x in inputs) or not any(x.dtype.kind == "i" for x in inputs):
            continue
        space, net = workspace.Workspace(), core.Net("after_a_reshape")
        net.Reshape(["_x", "_shape"], 2)
        net.Proto().op.append(op)
        for name, value in ("_x", X), ("_shape", np.array([4, 6])), *zip(op.input, inputs, strict=True):
            space.feed_blob(name, value)
        space.create_net(net).run()
        for name, want in zip(op.output, ops.evaluate(op, inputs), strict=True):
            if isinstance(want, np.ndarray):
                assert_same(space._store.find(name).peek(), want, 1e-6)
