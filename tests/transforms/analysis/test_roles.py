"""One analysis says what is an input, and nothing folds, stores or trains one."""

import numpy as np
import pytest
from onnxruntime import InferenceSession

from netbrew import ops
from netbrew.net import brew, core, eager, onnx, optimizer, pair, workspace
from netbrew.net.core import CreateOperator as op
from netbrew.net.model_helper import ExtractPredictorNet, ModelHelper
from netbrew.net.predictor import mobile_exporter, predictor_exporter
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Graph, Roles, declare_roles, graph_pass, passes, show

RNG = np.random.default_rng(0)
X, OTHER, W = (RNG.standard_normal(shape, np.float32) for shape in [(2, 4), (2, 4), (4, 4)])
MASK = np.float32([1, 0, 0, 1])


def fill(name, array):
    return op("GivenTensorFill", [], name, shape=np.shape(array), values=np.float32(array).ravel())


def pair_of(weights, *operators, inputs=(), name="n"):
    init = NetDef(name="weights", op=[fill(*item) for item in weights.items()])
    return init, NetDef(name=name, op=operators, external_input=inputs)


def names(blobs):
    return sorted(map(str, blobs))


def test_the_operators_declare_their_weights():
    weights = dict.fromkeys(["w", "b", "s", "t", "mean", "var", "shift", "mask"], W[0])
    init, net = pair_of(
        weights,
        op("Transpose", "w", "wt"),
        op("FC", ["x", "wt", "b"], "h"),
        op("SpatialBN", ["h", "s", "t", "mean", "var"], "h", is_test=1),
        op("Add", ["h", "shift"], "h", broadcast=1, axis=1),
        op("Mul", ["h", "mask"], "y", broadcast=1),
    )
    roles = Roles(net, init)
    assert dict(roles) == {
        **dict.fromkeys(["w", "b", "s", "t", "shift"], "parameter"),
        **dict.fromkeys(["mean", "var"], "state"),
        **dict.fromkeys(["x", "mask"], "input"),
    }
    assert roles.inputs == ["x"] and roles.is_doubtful("mask")
    assert Roles(net, init, ["x"])["mask"] == "constant"
    assert Graph(net, {"x": (2, 4)}, init_net=init).inputs["w"].role == "parameter"


def test_weights_are_seen_inside_nested_nets():
    branch = op("If", "flag", [], then_net=NetDef(op=[op("FC", ["x", "w", "zeros"], "y")]))
    init, net = pair_of({"w": W, "zeros": np.zeros(4)}, branch)
    assert dict(Roles(net, init)) == {"flag": "input", "x": "input", "w": "parameter", "zeros": "parameter"}


def test_an_operator_of_the_users_declares_weights_too():
    from netbrew.ops.kit import operator

    @operator(roles={"gain": "weight"}, host=lambda X, gain: X * gain)
    def GainForRoles(X: ops.Spec, gain: ops.Spec) -> ops.Spec:
        return X.like()

    assert dict(Roles(NetDef(op=[op("GainForRoles", ["x", "g"], "y")]))) == {"x": "input", "g": "parameter"}


@pytest.mark.parametrize("placeholder", [np.zeros((1, 1)), np.zeros(0)], ids=["Caffe2's exporter", "version 1"])
def test_older_writers_mark_all_their_inputs(placeholder):
    product = op("MatMul", ["x", "w"], "h"), op("Add", ["h", "offset"], "y")
    init, net = pair_of({"w": W, "offset": X, "x": placeholder}, *product, inputs=["x", "w", "offset"])
    init.name = "n_init"
    assert dict(Roles(net, init)) == {"x": "input", "w": "parameter", "offset": "constant"}
    declare_roles(net, parameters="offset")
    assert names(pair.to_trainable(init, net).params) == ["offset", "w"]


def test_declarations_are_checked_and_follow_a_renaming():
    init, net = pair_of({"k": MASK}, op("Mul", ["x", "k"], "y", broadcast=1))
    with pytest.raises(ops.BlobError, match='doesn\'t read "y"'):
        declare_roles(net, constants=["y"])
    with pytest.raises(ops.BlobError, match="two roles"):
        declare_roles(net, constants=["k"], inputs=["k"])
    declare_roles(net, constants=["k"])
    graph_pass(lambda graph: graph.rename("k", "mask")).apply(net, init_net=init)
    assert Roles(net, init)["mask"] == "constant"
    assert Roles(core.Net(net).Clone("copy", {"mask": "m"}))["m"] == "constant"


TWO_INPUTS = {
    "a product": [op("MatMul", ["item", "w"], "h"), op("Add", ["user", "h"], "y")],
    "a layer": [op("Tanh", "item", "t"), op("FC", ["t", "w", "b"], "h"), op("Add", ["user", "h"], "y")],
    "arithmetic": [op("Tanh", "item", "h"), op("Mul", ["user", "h"], "y")],
    "in place": [op("Tanh", "item", "item"), op("Mul", ["user", "item"], "y")],
}


@pytest.mark.parametrize("operators", TWO_INPUTS.values(), ids=TWO_INPUTS)
@pytest.mark.parametrize("example", [X, 0 * X], ids=["example", "zeros"])
def test_an_input_with_a_value_in_the_init_net_stays_an_input(operators, example):
    init, net = pair_of({"w": W, "b": MASK, "user": X, "item": example}, *operators)
    feeds = {"user": X, "item": OTHER}
    (wanted,) = workspace.Predictor(init, net).run(feeds)
    assert "item" in show.summary(net, init_net=init).inputs
    try:
        session = InferenceSession(onnx.export_model(init, net).SerializeToString())
    except onnx.ConversionError as error:
        assert "nothing says whether" in str(error)
    else:
        np.testing.assert_allclose(session.run(None, feeds)[0], wanted, atol=1e-5)
    passes.fold_constants.apply(net, init_net=init)
    np.testing.assert_allclose(workspace.Predictor(init, net).run(feeds)[0], wanted, atol=1e-6)


def test_a_layers_data_is_not_folded_though_the_caller_names_other_inputs():
    init, net = pair_of({"w": W, "b": MASK, "item": X}, *TWO_INPUTS["a layer"])
    assert passes.fold_constants.apply(net, {"user": (2, 4)}, init_net=init).applied == 0


def test_what_a_pass_computes_stays_a_weight_for_the_next():
    init, net = pair_of({"w": W}, op("Transpose", "w", "t"), op("MatMul", ["x", "t"], "y"))
    assert passes.fold_constants.apply(net, {"x": (2, 4)}, init_net=init).applied == 1
    assert names(pair.to_trainable(init, net).params) == [net.op[0].input[1]]
    np.testing.assert_allclose(workspace.Predictor(init, net).run({"x": X})[0], X @ W.T, atol=1e-5)


def towers():
    model = ModelHelper("towers")
    mask = model.param_init_net.GivenTensorFill([], "mask", shape=[4], values=[0.5, 2, 3, 4])
    position = model.param_init_net.GaussianFill([], "position", shape=[4])
    model.AddParameter(position)
    user = model.Add([model.Mul([brew.fc(model, "user", "u", 4, 4), mask], broadcast=1), position], broadcast=1)
    model.Mul([user, model.Tanh("item")], "y")
    return model


def run_once(model):
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("user", X)
    workspace.FeedBlob("item", X)
    workspace.RunNetOnce(model.net)


@pytest.mark.parametrize("stand_in", [False, True])
@pytest.mark.parametrize("source", ["fed", "another net", "a checkpoint"])
def test_no_batch_is_saved(source, stand_in, tmp_path):
    model, place = towers(), {"db": str(tmp_path / "all"), "db_type": "minidb"}
    if stand_in:
        model.param_init_net.ConstantFill([], "item", shape=[2, 4], value=1.0)
    run_once(model)
    if source == "another net":
        workspace.RunNetOnce(model.param_init_net)
        workspace.RunOperatorOnce(op("Copy", "user", "item"))
    elif source == "a checkpoint" and not stand_in:
        workspace.RunOperatorOnce(op("Save", workspace.Blobs(), [], **place))
        workspace.ResetWorkspace()
        workspace.RunOperatorOnce(op("Load", [], [], load_all=1, **place))
    with pytest.raises(ops.BlobError, match='need "item", which is not among the inputs'):
        pair.save(tmp_path / "model", model, ["user"], ["y"])
    pair.save(tmp_path / "model", model, ["user", "item"], ["y"])
    assert Roles(*pair.load(tmp_path / "model")[::-1])["mask"] == "constant"


def test_the_mobile_exporter_stores_no_batch():
    run_once(model := towers())
    init, net = mobile_exporter.Export(workspace, model.net, model.params)
    assert list(net.external_input[:2]) == ["user", "item"]
    np.testing.assert_array_equal(workspace.Predictor(init, net).run([X, X])[0], workspace.FetchBlob("y"))
    with pytest.raises(ops.BlobError, match='needs a value for "item"'):
        workspace.Predictor(init, net).run([X])
    assert [each.name for each in onnx.export_model(init, net, {"user": X, "item": X}).graph.input] == ["user", "item"]


def test_an_extracted_nets_other_input_is_not_exported_as_a_parameter():
    model = ModelHelper("two")
    model.Mul([brew.fc(model, "user", "u", 4, 4), brew.fc(model, "item", "i", 4, 4)], "y")
    run_once(model)
    with pytest.raises(ops.BlobError, match='"item" is listed as a parameter, but it was fed'):
        mobile_exporter.Export(workspace, *ExtractPredictorNet(model, ["user"], ["y"]))


def test_the_predictor_exporter_stores_no_batch(tmp_path):
    run_once(model := towers())
    export = predictor_exporter.PredictorExportMeta(model.net, model.params, ["user"], ["y"])
    with pytest.raises(ops.BlobError, match='need "item"'):
        predictor_exporter.save_to_db("minidb", tmp_path / "predictor", export)


def test_a_fed_constant_is_saved_once_it_is_declared(tmp_path):
    net = core.Net("centred")
    net.Sub(["x", "mean"], "y")
    workspace.FeedBlob("mean", OTHER)
    with pytest.raises(ops.BlobError, match=r'declare_roles\(net, constants=\["mean"\]\)'):
        pair.save(tmp_path, net, "x", "y")
    declare_roles(net, constants=["mean"])
    pair.save(tmp_path, net, "x", "y")
    workspace.ResetWorkspace()
    np.testing.assert_array_equal(workspace.Predictor(*pair.load(tmp_path)).run([X])[0], X - OTHER)


def test_a_saved_model_trains_its_parameters_and_not_its_constants(tmp_path):
    run_once(model := towers())
    pair.save(tmp_path, model, ["user", "item"], ["y"])
    nets = pair.load(tmp_path)
    assert names(pair.to_trainable(*nets).GetAllParams()) == ["position", "u_b", "u_w"]
    loaded = eager.NetModule(*nets)
    assert (loaded.inputs, names(loaded.named_parameters())) == (["user", "item"], ["position", "u_b", "u_w"])


def test_a_traced_module_trains_its_parameters_and_not_its_constants():
    layer, scale = eager.Linear(4, 4), eager.Tensor(W)
    nets = eager.trace(lambda x: layer(x) @ scale, X)
    assert names(pair.to_trainable(*nets).GetAllParams()) == ["layer.bias", "layer.weight"]


def test_fine_tuning_asks_about_a_weight_that_nothing_declares():
    layers = op("Sub", ["x", "mean"], "h"), op("FC", ["h", "w", "b"], "h"), op("Mul", ["h", "mask"], "y", broadcast=1)
    nets = pair_of({"mean": X, "w": W, "b": MASK, "mask": MASK}, *layers)
    with pytest.raises(ops.BlobError, match='whether to train "mean"\n'):
        pair.to_trainable(*nets)
    assert names(pair.to_trainable(*nets, freeze=["mean"]).params) == ["b", "w"]


# Freezing


def two_layers():
    model = ModelHelper("layers")
    model.AveragedLoss(brew.fc(model, model.Tanh(brew.fc(model, "x", "fc1", 4, 4), "h"), "fc2", 4, 2), "loss")
    return model


def loaded_frozen(tmp_path):
    workspace.RunNetOnce((model := two_layers()).param_init_net)
    pair.save(tmp_path, model, "x", "loss")
    return pair.to_trainable(*pair.load(tmp_path), freeze=["fc1"])


def frozen_by_a_pass(tmp_path):
    passes.freeze(names=["fc1"]).apply(model := two_layers())
    return model


@graph_pass(preserves=False)
def add_shift(graph):
    y = graph["fc1"]
    op = graph.after(y)
    shift = op.init.ConstantFill(shape=[4], outputs="shift")
    graph.parameters.add("shift")
    graph.replace(y, op.Add(y, shift, broadcast=1))


@pytest.mark.parametrize("make", [loaded_frozen, frozen_by_a_pass])
def test_freezing_holds_through_edits_and_cuts_off_no_new_parameter(make, tmp_path):
    model = make(tmp_path)
    rename = graph_pass(lambda graph: graph.rename("fc1_w", "first"))
    edits = rename + passes.freeze(names=["fc1_b"]) + passes.fold_constants + add_shift
    model.AddGradientOperators(["loss"], pre_grad_net_transformer_fun=edits)
    assert names(model.param_to_grad) == ["fc2_b", "fc2_w", "shift"]
    assert names(model.GetComputedParams()) == ["fc1_b", "first"]
    assert [each.type for each in model.Proto().op].count("FCGradient") == 1
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", X)
    before = workspace.FetchBlob("first")
    workspace.RunNetOnce(model.net)
    assert np.array_equal(workspace.FetchBlob("first"), before) and workspace.FetchBlob("shift").all()

    pair.save(tmp_path, model, "x", "loss")
    assert len(pair.to_trainable(*pair.load(tmp_path)).params) == 5


def test_a_pass_may_add_its_parameter_through_the_model(tmp_path):
    model = loaded_frozen(tmp_path)

    @graph_pass
    def adapter(graph):
        add_shift.function(graph)
        graph.parameters.remove("shift")
        model.AddParameter("shift")

    adapter.apply(model)
    model.AddGradientOperators(["loss"])
    assert names(model.param_to_grad) == ["fc2_b", "fc2_w", "shift"]


def test_a_pass_can_thaw_a_parameter(tmp_path):
    model = loaded_frozen(tmp_path)
    graph_pass(lambda graph: graph.parameters.add("fc1_b")).apply(model)
    model.AddGradientOperators(["loss"])
    assert names(model.param_to_grad) == ["fc1_b", "fc2_b", "fc2_w"]


def test_an_optimizer_with_nothing_to_train_is_refused():
    frozen, stopped = two_layers(), two_layers()
    frozen.AddGradientOperators(["loss"], pre_grad_net_transformer_fun=passes.freeze(names=["fc*"]))
    stopped.AddGradientOperators([stopped.StopGradient("loss", "constant")])
    for model, says in (frozen, "all its parameters are frozen"), (stopped, "no loss depends on a parameter"):
        with pytest.raises(ops.GradientError, match=f"would train nothing.*{says}"):
            optimizer.build_sgd(model, 0.1)


def two_towers():
    model = ModelHelper("towers")
    zero = model.param_init_net.ConstantFill([], "zero", shape=[2])
    model.net.FC([brew.fc(model, "user", "u", 4, 4), model.net.Normalize("items", "n"), zero], "y")
    workspace.RunNetOnce(model.param_init_net)
    return model


def test_an_input_in_a_weights_place_is_neither_stored_nor_kept_for_the_next_caller(tmp_path):
    model = two_towers()
    predictor = workspace.Predictor(model.param_init_net, model.net)
    predictor.run({"user": X, "items": OTHER})
    with pytest.raises(ops.BlobError, match='"items"'):
        predictor.run({"user": X})
    workspace.FeedBlob("items", OTHER)
    with pytest.raises(ops.BlobError, match='"items"'):
        pair.save(tmp_path, model, ["user"], ["y"])
    assert mobile_exporter.Export(workspace, model.net, model.params)[1].external_input[:2] == ["user", "items"]


@pytest.mark.parametrize("is_fed", [False, True])
def test_what_a_checkpoint_brings_back_is_stored_only_if_the_init_net_made_it(is_fed, tmp_path):
    model = ModelHelper("m")
    model.net.Mul([brew.fc(model, "x", "h", 4, 4), "factor"], "y")
    model.param_init_net.ConstantFill([], "factor", shape=[2, 4], value=2.0)
    workspace.RunNetOnce(model.param_init_net)
    if is_fed:
        workspace.FeedBlob("factor", OTHER)
    checkpoint = {"db": str(tmp_path / "checkpoint"), "db_type": "minidb", "absolute_path": 1}
    workspace.RunOperatorOnce(op("Save", workspace.Blobs(), [], **checkpoint))
    workspace.ResetWorkspace()
    workspace.RunOperatorOnce(op("Load", [], [], load_all=1, **checkpoint))
    if is_fed:
        with pytest.raises(ops.BlobError, match='"factor"'):
            pair.save(tmp_path / "pair", model, ["x"], ["y"])
    else:
        pair.save(tmp_path / "pair", model, ["x"], ["y"])
        assert Roles(*pair.load(tmp_path / "pair")[::-1])["factor"] == "constant"


def test_an_input_that_is_edited_in_place_is_no_state():
    predictor = workspace.Predictor(*pair_of({"a": X}, op("Relu", "a", "a"), op("Add", ["a", "b"], "y")))
    predictor.run({"a": OTHER, "b": X})
    with pytest.raises(ops.BlobError, match='"a"'):
        predictor.run({"b": X})


def test_masks_around_a_product_are_not_trained():
    init, net = pair_of(
        {"mask": MASK * -1e4, "lower": np.tril(np.ones((4, 4))), "w": W},
        op("MatMul", ["q", "k"], "scores", trans_a=1),
        op("Add", ["scores", "mask"], "scores", broadcast=1),
        op("MatMul", ["scores", "lower"], "h"),
        op("MatMul", ["h", "w"], "y"),
    )
    assert names(pair.to_trainable(init, net, inputs=["q", "k"]).params) == ["w"]


def test_an_example_that_is_listed_among_the_inputs_is_not_folded():
    operators = op("FC", ["x", "w", "b"], "h"), op("Tanh", "extra", "t"), op("Add", ["h", "t"], "y")
    init, net = pair_of({"w": W, "b": W[0], "x": X, "extra": OTHER}, *operators, inputs=["x", "extra", "w", "b"])
    report = passes.fold_constants.apply(net, {"x": X.shape}, init_net=init)
    assert not report.applied and '"extra"' in str(report)
