import numpy as np
import pytest
from calls import run
from random_nets import interpret, random_net

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.transforms import Graph


def gradients(net, seeds, **feeds):
    found = net.AddGradientOperators(seeds)
    for name, value in feeds.items():
        workspace.FeedBlob(name, value if isinstance(value, np.ndarray) else np.float32(value))
    workspace.RunNetOnce(net)
    return {str(name): workspace.FetchBlob(g).tolist() for name, g in found.items() if not isinstance(g, tuple)}


def listing(net):
    return [f"{','.join(op.output)} = {op.type}({','.join(op.input)})" for op in net.Proto().op]


@pytest.mark.parametrize("seed", range(60))
def test_random_nets_match_finite_differences(seed):
    net, feeds = random_net(seed)
    forward = net.Clone("forward").Proto()
    found = net.AddGradientOperators(["loss"])
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net)
    for name, value in interpret(forward, feeds).items():
        np.testing.assert_allclose(workspace.FetchBlob(name), value, atol=1e-12, err_msg=name)
    rng = np.random.default_rng(seed)
    for name in Graph(forward).inputs:
        value = feeds[name]
        step = 1e-7 * rng.uniform(-1, 1, value.shape)
        up, down = (interpret(forward, feeds | {name: value + sign * step})["loss"] for sign in (1, -1))
        slope = (workspace.FetchBlob(found[name]) * step).sum() if name in found else 0
        assert slope == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-12), name


@pytest.mark.parametrize("seed", range(10))
def test_an_unedited_view_writes_back_the_same_net(seed):
    net_def = random_net(seed)[0].Proto()
    before = net_def.SerializeToString()
    Graph(net_def).write()
    assert net_def.SerializeToString() == before


def test_caffe2s_names():
    net = core.Net("names")
    net.Relu(net.FC(["x", "w", "b"], "h"), "h")
    net.AddGradientOperators([net.AveragedLoss(net.FC(["h", "w", "c"], "y"), "loss")])
    assert listing(net)[4:] == [
        "loss_autogen_grad = ConstantFill(loss)",
        "y_grad = AveragedLossGradient(y,loss_autogen_grad)",
        "_w_grad_autosplit_0,c_grad,h_grad = FCGradient(h,w,y_grad)",
        "h_grad = ReluGradient(h,h_grad)",
        "_w_grad_autosplit_1,b_grad,x_grad = FCGradient(x,w,h_grad)",
        "w_grad = Sum(_w_grad_autosplit_0,_w_grad_autosplit_1)",
    ]


def test_an_overwritten_input_is_kept():
    net = core.Net("overwrite")
    found = gradients(net, [net.Mul(["a", "w"], "a")], a=[3], w=[5])
    assert (found["w"], found["a"], workspace.FetchBlob("a").tolist()) == ([3], [5], [15])
    net = core.Net("square")
    assert gradients(net, [net.Sqr("a", "a")], a=[3])["a"] == [6]


def test_relu_and_dropout_in_place():
    net = core.Net("dropped")
    net.Dropout(net.Relu(net.Copy("x", "h"), "h"), ["h", "mask"], ratio=0.5, is_test=0)
    x = np.linspace(-1, 1, 40, dtype=np.float32)
    found = gradients(net, ["h"], x=x)
    np.testing.assert_array_equal(found["x"], 2 * (x > 0) * workspace.FetchBlob("mask"))


def test_an_unused_output_counts_as_zeros():
    net = core.Net("split")
    a, _ = net.Split("x", ["a", "b"], axis=0)
    assert gradients(net, [a], x=[1, 2, 3, 4])["x"] == [1, 1, 0, 0]


def test_a_given_gradient_may_have_a_short_name():
    net = core.Net("given")
    assert gradients(net, {net.Scale("x", "y", scale=2.0): "dy"}, x=[1], dy=[4])["x"] == [8]


def test_stop_gradient_in_place_freezes_a_parameter():
    net = core.Net("frozen")
    net.StopGradient("w", "w")
    assert "w" not in gradients(net, [net.Mul(["w", "x"], "y")], w=[2], x=[3])


def test_two_parameters_never_share_a_gradient_blob():
    net = core.Net("tied")
    found = net.AddGradientOperators({net.Sum(["u", "v"], "y"): "seed"})
    assert len({str(found["u"]), str(found["v"]), "seed"}) == 3


def test_a_gradient_never_overwrites_a_users_blob():
    net = core.Net("taken")
    net.Scale("x", "x_grad", scale=7.0)
    assert gradients(net, [net.Sqr("x", "y")], x=[3])["x"] == [6]
    assert workspace.FetchBlob("x_grad").tolist() == [21]


def test_sparse_and_dense_gradients_add_up():
    net = core.Net("mixed")
    losses = [net.SumElements(net.Gather(["table", "ids"], "rows"), "sparse"), net.SumElements("table", "dense")]
    assert gradients(net, losses, table=[[1], [2], [3]], ids=np.array([2, 2, 0]))["table"] == [[2], [1], [3]]


def test_sparse_indices_outlast_a_reused_name():
    net = core.Net("reused_ids")
    rows = net.Gather(["table", "ids"], "rows")
    net.ConstantFill([], "ids", shape=[2], value=0, dtype=core.DataType.INT64)
    found = net.AddGradientOperators([rows])
    workspace.FeedBlob("table", np.ones((3, 1), np.float32))
    workspace.FeedBlob("ids", np.array([2, 1]))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob(found["table"].indices).tolist() == [2, 1]


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_mean_over_a_mask_that_is_counted_before_its_cast(dtype):
    net, mask = core.Net("masked"), np.array([[1, 1, 0, 0], [1, 1, 1, 1]], dtype)
    total = net.ReduceSum(net.Mul(["x", net.Cast("mask", "weights")]), axes=[1])
    found = gradients(
        net, [net.Div([total, net.Cast(net.ReduceSum("mask", axes=[1]))])], x=np.eye(2, 4).tolist(), mask=mask
    )
    assert found["x"] == [[0.5, 0.5, 0, 0], [0.25] * 4]
    by_hand = (np.eye(2, 4) - [[0.5], [0.25]]) / [[2], [4]]
    np.testing.assert_array_equal(found["mask"], by_hand if dtype is np.float32 else 0)


def test_only_gradients_that_may_get_integers_are_marked():
    net = core.Net("marked")
    y = net.Cast(net.Transpose(net.Relu(net.Transpose("x"))), to=core.DataType.DOUBLE)
    net.AddGradientOperators([net.Transpose(y)])
    marked = [op.type for op in net.Proto().op if any(arg.name == "zero_for_integers" for arg in op.arg)]
    assert marked == ["Transpose"]


def test_a_seed_of_integers_is_still_refused():
    net = core.Net("whole_seed")
    with pytest.raises(ops.ShapeError, match="int64"):
        gradients(net, {net.ReduceSum("x", "y"): "dy"}, x=[1, 2], dy=np.array([1]))


def test_a_gradient_of_a_gradient():
    net = core.Net("twice")
    first = net.AddGradientOperators([net.Mul([net.Sqr("x", "square"), "x"], "cube")])["x"]
    assert gradients(net, [first], x=[2])["x"] == [12]
    assert workspace.FetchBlob(first).tolist() == [12] and workspace.FetchBlob("cube").tolist() == [8]


def test_errors_name_the_operator_and_leave_the_net_alone():
    net = core.Net("stuck")
    net.MomentumSGD(["g", "m", "lr"], ["step", "m"])
    net.Relu("step", "y")
    before = listing(net)
    with pytest.raises(ops.GradientError, match=r"(?s)MomentumSGD \(op 0 .*no gradient.*test_autodiff.py"):
        net.AddGradientOperators(["y"])
    with pytest.raises(ops.GradientError, match='Did you mean "step"'):
        net.AddGradientOperators(["steps"])
    assert listing(net) == before


def test_a_shared_weight_is_summed_on_its_readers_device():
    net, gpu = core.Net("shared"), core.DeviceOption(1, 2)
    with core.DeviceScope(gpu):
        net.Mul([net.Sqr("w", "square"), "w"], "loss")
    net.AddGradientOperators(["loss"])
    assert [op.device_option for op in net.Proto().op if op.type == "Sum"] == [gpu]


@pytest.mark.parametrize("row", [(), (2,), (2, 3)])
def test_a_table_may_be_gathered_with_ids_of_any_shapes_and_types(row):
    ids = {"a": np.zeros((3, 4), np.int64), "b": np.ones((3, 11), np.int32), "c": np.array(1), "d": np.int32([])}
    net = core.Net("lookups")
    losses = [net.SumElements(net.Gather(["table", name])) for name in ids]
    net.SparseToDense([*net.AddGradientOperators(losses)["table"], "table"], "dense")
    found = run(net, table=np.ones((3, *row), np.float32), **ids).fetch_blob("dense")
    assert found.tolist() == [np.full(row, count).tolist() for count in (12, 34, 0)]


def test_a_bias_that_other_operators_meet_gets_a_gradient_of_its_own_shape():
    x, w, b = np.ones((3, 2), np.float32), np.ones((2, 2), np.float32), np.float32([[1, 2]])
    net = core.Net("decayed")
    assert gradients(net, [net.FC(["x", "w", "b"]), net.Sqr("b")], x=x, w=w, b=b)["b"] == [[5, 7]]
    net = core.Net("computed")
    assert gradients(net, [net.FC(["x", "w", net.Transpose("b")])], x=x, w=w, b=b)["b"] == [[3, 3]]


def test_zero_gradient_gives_zeros_to_a_blob_that_no_loss_reads():
    net = core.Net("unused")
    net.ZeroGradient(net.Sqr("w"), [])
    gradients = net.AddGradientOperators([net.Sqr("x")])
    for name in "wx":
        workspace.FeedBlob(name, np.float32([3]))
    workspace.RunNetOnce(net)
    assert [workspace.FetchBlob(gradients[name]) for name in "wx"] == [0, 6]
