"""The verifier passes true rewrites, and names the first wrong one."""

import numpy as np
import pytest

from netbrew.net import brew, core, optimizer, workspace
from netbrew.net.core import CreateOperator as op
from netbrew.net.model_helper import ModelHelper
from netbrew.ops import Spec
from netbrew.ops._library.fused import chain
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Pipeline, VerificationError, graph_pass, passes, rewrite

right = rewrite(lambda op, x: op.Sqr(x), name="right")(lambda op, x: op.Mul(x, x))
wrong = rewrite(lambda op, x: op.Relu(x), name="wrong")(lambda op, x: op.Abs(x))
X = {"x": (4, 6)}


@pytest.fixture
def net():
    net = core.Net("checked")
    net.Sqr(net.Relu(net.Sin("x", "a"), "b"), "y")
    return net


def classifier():
    model = ModelHelper("classifier")
    h = model.Sqr(model.Relu(brew.fc(model, "x", "h", 6, 3), "h"), "square")
    model.SoftmaxWithLoss([brew.dropout(model, h, "drop", is_test=False), "label"], ["p", "loss"])
    return model, X | {"label": (4,)}


def test_a_true_rule_passes(net):
    assert right.apply(net, X, verify=True).verified == ["y"]


def test_a_wrong_rule_is_named_with_the_first_blob_that_differs_and_is_undone(net):
    before = str(net.Proto())
    with pytest.raises(VerificationError, match=r'the rule wrong changed.*"y" differs.*first blob that differs is "b"'):
        Pipeline([right, wrong, right]).apply(net, X, verify=True)
    assert str(net.Proto()) == before


def test_given_inputs_are_used(net):
    with pytest.raises(VerificationError, match=r"1 of 2 elements, such as \[1\]: 0.0 became 0.70"):
        wrong.apply(net, inputs={"x": np.float32([1, -1])})
    with pytest.raises(VerificationError, match='no input "X"'):
        wrong.apply(net, inputs={"X": np.float32([1])})
    assert right.apply(net, inputs={"x": np.float32([1, 2])}).verified == ["y"]


def test_a_step_may_declare_that_it_changes_the_results(net):
    meant = rewrite(lambda op, x: op.Sin(x), preserves=False)(lambda op, x: op.Tanh(x))
    with pytest.raises(VerificationError, match="the rule wrong"):
        Pipeline([meant, wrong]).apply(net, X, verify=True)
    assert Pipeline([meant, right]).apply(net, X, verify=True).applied == 2


def test_a_plain_function_that_loses_an_output_is_caught(net):
    with pytest.raises(VerificationError, match='"y" can no longer be computed'):
        Pipeline([lambda net_def: net_def.op.pop()]).apply(net.Proto(), X, verify=True)


def test_a_rule_that_breaks_the_shapes_is_caught(net):
    with pytest.raises(VerificationError, match=r"(?s)left a net that fails.*Added at .*by the rule crooked"):
        rewrite(lambda op, x: op.Sqr(x), name="crooked")(lambda op, x: op.MatMul(x, x)).apply(net, X, verify=True)


def test_a_rule_that_only_spoils_gradients_is_caught_in_the_first_hook():
    stop = rewrite(lambda op, x: op.Sqr(x), name="stop")(lambda op, x: op.Mul(x, op.StopGradient(x)))
    model, shapes = classifier()
    with pytest.raises(VerificationError, match="the rule stop kept the results, but the gradient of"):
        model.AddGradientOperators(["loss"], pre_grad_net_transformer_fun=Pipeline([stop], shapes=shapes, verify=True))
    model.AddGradientOperators(["loss"], pre_grad_net_transformer_fun=Pipeline([right], shapes=shapes, verify=True))
    assert "MulGradient" in [op.type for op in model.Proto().op]


def test_a_wrong_backward_operator_is_caught_and_a_verified_hook_is_not_warned_of():
    leak = rewrite(lambda op, y, dy: op.ReluGradient(y, dy), name="leak")(lambda op, dy: op.Scale(dy, scale=2.0))
    model, shapes = classifier()
    with pytest.raises(VerificationError, match=r'the rule leak changed the results: "\w+_grad"'):
        model.AddGradientOperators(["loss"], net_transformer_fun=Pipeline([leak], shapes=shapes, verify=True))
    model.AddGradientOperators(["loss"], net_transformer_fun=Pipeline([right], shapes=shapes, verify=True))


def test_a_bias_of_zeros_hides_no_mistake():
    model, shapes = classifier()
    forgetful = rewrite(lambda op, x, w, b: op.FC(x, w, b))(lambda op, x, w: op.MatMul(x, w, trans_b=1))
    with pytest.raises(VerificationError, match="changed the results"):
        forgetful.apply(model, shapes, verify=True)


def test_weights_folded_in_the_init_net_are_checked():
    def folding(factor):
        return rewrite(lambda op, x, w, b: op.FC(x, w, b))(
            lambda op, x, w, b: op.FC(op.Negative(x), op.init.Scale(w, scale=factor), b)
        )

    model, shapes = classifier()
    before = str(model.InitProto())
    with pytest.raises(VerificationError, match="changed the results"):
        folding(-1.1).apply(model.Proto(), shapes, init_net=model.InitProto(), verify=True)
    assert str(model.InitProto()) == before
    assert "loss" in folding(-1.0).apply(model.Proto(), shapes, init_net=model.InitProto(), verify=True).verified


def test_random_operators_keep_their_own_seeds():
    @graph_pass
    def drop_first(graph):
        graph.release("unused")
        graph.remove(graph.nodes[0])

    @graph_pass
    def merge(graph):
        graph.replace(graph["b"].producer, graph["a"])

    net = core.Net("dice")
    net.Sub([net.GaussianFill([], name, shape=[8]) for name in ("unused", "a", "b")][1:], "y")
    assert drop_first.apply(net, verify=True).verified == ["y"]
    with pytest.raises(VerificationError, match="the pass merge"):
        merge.apply(net, verify=True)


def test_random_indices_lengths_and_signs_suit_the_net():
    net = core.Net("sparse")
    net.Sqr(net.Log(net.SparseLengthsSum(["table", "ids", "lengths"], "bags"), "log"), "y")
    shapes = {"table": (50, 4), "ids": (40,), "lengths": (3,)}
    first_row = rewrite(lambda op, t, i, n: op.SparseLengthsSum(t, i, n))(
        lambda op, t, i, n: op.SparseLengthsSum(t, op.Sub(i, i), n)
    )
    with pytest.raises(VerificationError, match="changed the results"):
        first_row.apply(net, shapes, verify=True)
    assert right.apply(net, shapes, verify=True).verified == ["y"]


def test_nothing_is_written_or_printed_and_gaps_are_reported(net, tmp_path, capfd):
    net.Save("y", [], db=str(tmp_path / "saved"), db_type="minidb", absolute_path=1)
    net.Print("y", [])
    net.Proto().op.add(type="Unheard", input=["y"], output=["z"])
    report = right.apply(net, X, keep=["y"], verify=True)
    assert (report.verified, report.unverified) == (["y"], ["z"]) and "Not verified" in str(report)
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


def test_a_net_that_cannot_run_is_not_called_verified(net):
    with pytest.raises(VerificationError, match='can\'t be verified: "x" has no value'):
        right.apply(net, verify=True)
    net.Iter("count", "count")
    with pytest.raises(VerificationError, match="the rule right can't be verified"):
        right.apply(net, inputs={"count": np.int64([0])})
    net.MatMul(["y", "y"], "z")
    with pytest.raises(VerificationError, match="fails as it is: MatMul"):
        right.apply(net, X, verify=True)


def with_branches(then_ops, else_ops):
    then_net, else_net = (NetDef(op=[op(*each) for each in operators]) for operators in (then_ops, else_ops))
    return NetDef(name="n", op=[op("If", "flag", "y", then_net=then_net, else_net=else_net)])


@pytest.mark.parametrize("sides", [1, -1], ids=["then", "else"])
def test_both_branches_are_run(sides):
    net = with_branches(*[[("Relu", "x", "y")], [("Sqr", "x", "y")]][::sides])
    shapes = X | {"flag": Spec((), bool)}
    with pytest.raises(VerificationError, match="changed the results"):
        wrong.apply(net, shapes, verify=True)
    assert right.apply(net, shapes, verify=True).verified == ["y"]


@pytest.mark.parametrize("label", ["a", "b", "c", "d", "e", "f", "g", "h"])
def test_both_branches_are_run_though_few_draws_of_the_labels_are_in_range(label):
    net = with_branches([("Relu", "x", "y")], [("Sqr", "x", "y")])
    net.op.extend([op("Copy", label, "copied"), op("SoftmaxWithLoss", ["y", "copied"], ["p", "loss"])])
    shapes = {"x": Spec((1, 4)), "flag": Spec((), bool), label: Spec((1,), np.int32)}
    assert "loss" in right.apply(net, shapes, verify=True).verified


def test_a_branch_that_never_runs_is_not_called_verified():
    net = with_branches([("Sin", "x", "y")], [("Relu", "x", "y")])
    with pytest.raises(VerificationError, match=r"can't be verified: the else_net of op 0 \(If\) never ran"):
        wrong.apply(net, X, inputs={"flag": np.array(True)})
    net.op.extend([op("Relu", "square", "z")])
    net.op.insert(1, op("Sqr", "x", "square"))
    report = wrong.apply(net, X, inputs={"flag": np.array(True)})
    assert (report.verified, report.unverified) == (["z"], ["y", "the else_net of op 0 (If)"])


def test_a_rule_that_makes_a_loop_endless_does_not_hang(monkeypatch):
    monkeypatch.setattr("netbrew.net._runtime.sandbox._Budget.left", 50)
    condition, body = NetDef(op=[op("LT", ["i", "n"], "go")]), NetDef(op=[op("Add", ["i", "one"], "i")])
    fills = [op("ConstantFill", [], name, shape=[1], value=value) for name, value in {"i": 0, "one": 1, "n": 3}.items()]
    net = NetDef(op=[*fills, op("LT", ["i", "n"], "go"), op("While", "go", "i", cond_net=condition, loop_net=body)])
    with pytest.raises(VerificationError, match="loops don't end"):
        rewrite(lambda op, a, b: op.Add(a, b))(lambda op, a, b: op.Mul(a, b)).apply(net, keep=["i"], verify=True)


def baking(name):
    """A wrong pass, which takes the init net's value of a blob for granted."""

    @graph_pass
    def bake(graph):
        graph.replace(graph.inputs[name], graph.before(graph.nodes[0]).constant(graph.init_graph[name].array()))

    return bake


@pytest.mark.parametrize("given", [None, {"item": np.float32([1, 2, 3, 4])}])
def test_an_input_that_is_folded_away_is_caught(given):
    init = NetDef(op=[op("GivenTensorFill", [], "item", shape=[4], values=[1, 2, 3, 4])])
    with pytest.raises(VerificationError, match="changed the results"):
        baking("item").apply(NetDef(op=[op("Sin", "item", "y")]), init_net=init, verify=True, inputs=given)


def test_state_and_frozen_statistics_are_varied_too():
    model = ModelHelper("normal")
    model.Add([brew.spatial_bn(model, "x", "bn", 6, is_test=True), "total"], "total")
    model.param_init_net.ConstantFill([], "total", shape=[4, 6])
    for name in "bn_rm", "bn_riv", "total":
        with pytest.raises(VerificationError, match="changed the results"):
            baking(name).apply(model, X, verify=True)


def test_a_rule_that_is_wrong_only_for_large_values_is_caught():
    net = NetDef(op=[op("Clip", "x", "y", min=0.0, max=6.0)])
    with pytest.raises(VerificationError, match="changed the results"):
        rewrite(lambda op, x: op.Clip(x, min=0.0, max=6.0))(lambda op, x: op.Relu(x)).apply(net, X, verify=True)


def test_what_goes_into_an_operator_that_is_not_run_is_compared():
    net = NetDef(op=[op("Relu", "x", "h"), op("Print", "h", []), op("Sin", "x", "y")])
    with pytest.raises(VerificationError, match='"input 0 of Print number 1" differs'):
        wrong.apply(net, X, verify=True)


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (lambda net: net.op.reverse(), "order of the inputs"),
        (lambda net: net.external_output.extend(["b", "a"]), r"outputs from \['a', 'b'\] to \['b', 'a'\]"),
        (lambda net: net.external_output.extend(["b"]), "changed the outputs"),
    ],
)
def test_a_changed_order_of_inputs_or_outputs_is_caught(edit, says):
    with pytest.raises(VerificationError, match=says):
        Pipeline([edit]).apply(NetDef(op=[op("Sin", "x", "a"), op("Cos", "z", "b")]), X | {"z": (2,)}, verify=True)


def test_the_kit_keeps_the_order_of_undeclared_inputs_and_outputs():
    @graph_pass
    def postpone(graph):
        graph.replace(first := graph.nodes[0], graph.at_end().like(first))

    for step in postpone, passes.find_nans:
        net = NetDef(op=[op("Sin", "x", "a"), op("Cos", "z", "b")])
        assert sorted(step.apply(net, X | {"z": (2,)}, verify=True).verified) == ["a", "b"]
        results = workspace.Predictor(b"", net).run([np.float32([0]), np.float32([0, 0])])
        assert [each.tolist() for each in results] == [[0], [1, 1]]


def test_the_nets_are_run_fused(monkeypatch):
    net = NetDef(op=[op("FC", ["x", "w", "b"], "h"), op("Sqr", "h", "s"), op("Relu", "h", "y")], external_output=["y"])
    monkeypatch.setitem(chain._FOLLOWERS, "Relu", (2, lambda steps, finish: finish))
    with pytest.raises(VerificationError, match="changed the results"):
        passes.remove_dead_code.apply(NetDef(op=net.op), X | {"w": (3, 6), "b": (3,)}, keep=["y"], verify=True)


def test_a_step_that_is_not_checked_is_listed(net):
    meant = rewrite(lambda op, x: op.Sin(x), name="meant", preserves=False)(lambda op, x: op.Tanh(x))
    report = Pipeline([meant, right]).apply(net, X, verify=True)
    assert report.unverified == ["the rule meant (it is meant to change the results)"]


@pytest.mark.parametrize(
    ("operators", "rule", "given"),
    [
        ([op("Relu", "x", "h"), op("Add", ["h", "mask"], "y")], wrong, {"shapes": {"x": (2, 4)}}),
        ([op("Relu", "x", "y")], wrong, {"inputs": {"x": np.ones((2, 4), np.float32)}}),
        ([op("Log", "p", "l"), op("Relu", "x", "y")], wrong, {"shapes": {"x": (2, 4), "p": (2, 4)}}),
        (
            [op("Mul", ["x", "x"], "y")],
            rewrite(lambda op, x: op.Mul(x, x))(lambda op, x: op.Copy(x)),
            {"shapes": {"x": Spec((4,), np.int32)}},
        ),
    ],
    ids=["under a mask", "given ones", "beside a logarithm", "integers"],
)
def test_inputs_that_would_hide_a_fault_are_not_the_only_ones(operators, rule, given):
    init = NetDef(op=[op("GivenTensorFill", [], "mask", shape=[4], values=[0, 0, 0, -1e9])])
    with pytest.raises(VerificationError, match="changed the results"):
        rule.apply(NetDef(op=operators), init_net=init, verify=True, **given)


@pytest.mark.parametrize(("argument", "value"), [("base_lr", 1e-4), ("gamma", 1.0)])
def test_a_small_step_the_wrong_way_and_a_late_change_of_schedule_are_seen(argument, value):
    @graph_pass
    def retune(graph):
        for node in graph.find("LearningRate"):
            node.args[argument] = value

    model, shapes = classifier()
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 1e-4, policy="step", stepsize=50, gamma=0.5)
    with pytest.raises(VerificationError, match="the pass retune changed"):
        retune.apply(model, shapes, verify=True)


def test_a_change_to_the_init_net_is_seen():
    def blank(model):
        next(op_def for op_def in model.InitProto().op if op_def.output == ["h_w"]).type = "ConstantFill"

    with pytest.raises(VerificationError, match="changed the results"):
        Pipeline([blank]).apply(*classifier(), verify=True)


def test_a_weight_that_gets_overwritten_is_seen_in_the_second_run():
    def overwrite(net):
        net.op[0].output[0] = net.op[1].input[1] = "w"

    init = NetDef(op=[op("GivenTensorFill", [], "w", shape=[6], values=np.arange(6.0))])
    net = NetDef(op=[op("Tanh", "w", "h"), op("Mul", ["x", "h"], "y")], external_output=["y"])
    with pytest.raises(VerificationError, match="second run"):
        Pipeline([overwrite]).apply(net, X, init_net=init, verify=True)


def test_an_input_that_is_pushed_back_is_seen():
    net = NetDef(op=[op("Relu", "x", "y")], external_input=["x"])
    with pytest.raises(VerificationError, match="order of the inputs"):
        Pipeline([lambda net: net.external_input.insert(0, "other")]).apply(net, X, verify=True)


@pytest.mark.parametrize("gain", [1, 1e-9])
def test_a_change_that_barely_reaches_the_results_is_not_called_verified(gain):
    net = core.Net("faint")
    net.Add([net.Scale(net.Sqr("x"), scale=float(gain)), "z"], "y")
    net.Sin("z", "other")
    report = right.apply(net, X | {"z": X["x"]}, verify=True)
    assert report.verified == (["y", "other"] if gain == 1 else ["other"])
    assert report.unverified == ([] if gain == 1 else ["y", "op 0 (Mul), which has too little effect on the results"])


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_a_given_input_of_zeros_gets_other_values(dtype):
    net = core.Net("zeros")
    net.Negative("x", "y")
    forgetful = rewrite(lambda op, x: op.Negative(x), name="forgetful")(lambda op, x: op.Copy(x))
    with pytest.raises(VerificationError, match="forgetful changed the results"):
        forgetful.apply(net, inputs={"x": np.zeros((4, 6), dtype)})


def test_a_blob_that_stops_being_state_is_still_compared():
    net = core.Net("overwritten")
    net.Tanh("b", "b")
    net.Sum([net.Sin("x", "b"), "x"], "y")
    report = passes.remove_dead_code.apply(net, X | {"b": X["x"]}, keep=["y"], verify=True)
    assert report.applied == 1 and "y" in report.verified


def test_a_blob_that_one_step_shows_to_be_constant_may_be_folded_by_the_next():
    model = ModelHelper("masked")
    mask = model.param_init_net.GivenTensorFill([], "mask", shape=[6], values=np.linspace(0.1, 1, 6))
    loss = model.SumSqrElements(model.Mul([brew.fc(model, "x", "h", 6, 6), model.Sqrt(mask)]), "loss")
    tidy = Pipeline([passes.remove_dead_code, passes.fold_constants], shapes=X, verify=True)
    model.AddGradientOperators([loss], net_transformer_fun=tidy)
    assert "Sqrt" not in [each.type for each in model.Proto().op]
