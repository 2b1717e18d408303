"""Passes and pipelines: on nets, on models and as hooks; and plug-ins."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import (
    GradientSlice,
    Pipeline,
    Skip,
    TransformError,
    find_pass,
    graph_pass,
    pass_names,
    passes,
    rewrite,
)


def swapping(old, new, **options):
    return rewrite(lambda op, x: op.add(old, x), name=f"{old}_to_{new}", **options)(lambda op, x: op.add(new, x))


@rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))
def swish(op, x):
    return op.Swish(x)


@graph_pass(preserves=False)
def clip(graph, limit=1.0):
    for gradient in graph.gradients.values():
        graph.replace(gradient, graph.after(gradient).Clip(gradient, min=-limit, max=limit))


@graph_pass(preserves=False)
def freeze(graph, name):
    graph.freeze(name)
    return graph.prune(*graph)


def chain(*types):
    net = core.Net("chain")
    for type in types:
        getattr(net, type)("x", "x")
    return net


def types(net):
    return [op.type for op in net.Proto().op]


def forward(model, loss_scale=1.0):
    h = brew.fc(model, "x", "h", 2, 3, weight_init=("ConstantFill", {"value": 0.5}))
    return [model.SumElements(model.Mul([h, model.Sigmoid(h, "gate")], h), "loss")]


def trained(**hooks):
    model = ModelHelper("model")
    model.AddGradientOperators(forward(model), **hooks)
    return model


def step(model):
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", np.float32([[4, -0.01]]))
    workspace.RunNetOnce(model.net)
    return {str(param): workspace.FetchBlob(gradient) for param, gradient in model.param_to_grad.items()}


def test_a_pipeline_runs_its_steps_in_order_and_gives_functions_its_target():
    net, seen = chain("Sin"), []
    report = (swapping("Cos", "Tan") + swapping("Sin", "Cos") + seen.append).apply(net)
    assert types(net) == ["Cos"] and seen == [net] and report.applied == 1
    assert "Sin_to_Cos: 1 applied" in str(report)


def test_a_fixed_point():
    net = chain("Sin", "Sin")
    drop_copy = rewrite(lambda op, x: op.Copy(x))(lambda op, x: x)
    net.Copy("x", "y")  # both are kept, so it must stay
    report = Pipeline([swapping("Cos", "Tan"), swapping("Sin", "Cos"), drop_copy], fixed_point=True).apply(net)
    assert types(net) == ["Tan", "Tan", "Copy"] and [each.applied for each in report.steps] == [2, 2, 0]


@pytest.mark.parametrize(
    ("steps", "says"),
    [
        ([swapping("Sin", "Cos"), swapping("Cos", "Sin")], "the rule Sin_to_Cos and the rule Cos_to_Sin brought back"),
        ([rewrite(lambda op, x: op.Sin(x), name="creep")(lambda op, x: op.Sin(op.Abs(x)))], "the rule creep still"),
        ([rewrite(lambda op, x: op.Sin(x), name="double")(lambda op, x: op.Sin(op.Sin(x)))], "the rule double still"),
    ],
)
def test_a_loop_is_stopped_and_named(steps, says):
    net = chain("Sin")
    with pytest.raises(TransformError, match=f"round \\d+, {says}"):
        Pipeline([swish, *steps], fixed_point=True).apply(net)
    assert types(net) == ["Sin"]


def test_what_one_step_leaves_unread_is_not_kept_by_the_next():
    @graph_pass
    def bypass(graph):
        graph["y"].producer.inputs = [graph["x"]]

    net = core.Net("orphans")
    net.Abs(net.Abs("x", "t"), "y")
    Pipeline([bypass, graph_pass(lambda graph: graph.prune(*graph))]).apply(net)
    assert types(net) == ["Abs"]


def test_a_failed_pipeline_leaves_the_model_untouched():
    @graph_pass
    def broken(graph):
        graph.nodes[0].args["axis"] = 0
        graph.at_end().constant([1.0])
        graph.write()
        raise KeyError("mine")

    model = trained()

    def state():
        return str(model.Proto()), str(model.InitProto()), [*model.params], {**model.param_to_grad}, {**model.grad_map}

    before = state()
    with pytest.raises(KeyError, match=r"(?s)mine.*the pass broken"):
        Pipeline([freeze(name="h_b"), clip, broken]).apply(model)
    assert state() == before and not model.GetComputedParams()


def test_the_step_that_breaks_the_structure_is_named():
    def careless(net_def):
        del net_def.op[0]

    net = core.Net("broken")
    net.Cos(net.Sin("x", "t"), "y")
    with pytest.raises(ops.BlobError, match=r'the function careless took away the Sin that writes "t"'):
        Pipeline([swish, careless]).apply(net.Proto())
    assert types(net) == ["Sin", "Cos"]


def test_options_and_results_of_passes():
    assert graph_pass(lambda graph: Skip("nothing to do")).apply(chain("Sin")).skipped[0].reason == "nothing to do"
    assert clip(limit=2).options == {"limit": 2} and clip.options == {}
    with pytest.raises(TypeError, match=r"the pass clip.*limt.*are: limit"):
        clip(limt=2)
    with pytest.raises(TypeError, match=r"the pass freeze.*'name'"):
        freeze.apply(trained())
    with pytest.raises(TypeError, match="must be a NetDef, a Net or a model, not a float"):
        clip(0.5)
    with pytest.raises(TypeError, match="find_pass"):
        Pipeline(["swish"])


def test_transforms_serve_as_both_hooks():
    expected = step(trained())
    model = trained(pre_grad_net_transformer_fun=swish, net_transformer_fun=clip(limit=0.1))
    assert "SwishGradient" in types(model)
    for name, gradient in step(model).items():
        np.testing.assert_allclose(gradient, expected[name].clip(-0.1, 0.1), rtol=1e-5)


def test_hooks_of_parallelize_and_their_arguments():
    model, calls = ModelHelper("parallel"), []
    second = Pipeline([clip, lambda model, *arguments: calls.append(arguments), lambda model: calls.append(model)])
    hooks = {"pre_grad_net_transformer_fun": swish, "net_transformer_fun": second}
    data_parallel_model.Parallelize_CPU(model, lambda m: None, forward, lambda m: None, devices=[0, 1], **hooks)
    assert types(model).count("Swish") == 2 and types(model).count("Clip") == 4 and calls == [(2, "cpu", 0), model]


def test_a_rule_that_keeps_the_gradient_leaves_alone_what_the_backward_pass_reads():
    rule = rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)), keeps_gradient=True)(lambda op, x: op.Swish(x))
    assert '"gate" is also read by' in str(rule.apply(trained()))


def test_a_rule_that_changes_the_forward_pass_and_keeps_the_gradient_warns():
    rule = rewrite(lambda op, x: op.Sigmoid(x), keeps_gradient=True, name="swap")(lambda op, x: op.Tanh(x))
    with pytest.warns(UserWarning, match=r"net_transformer_fun \(swap\) changed the Sigmoid"):
        trained(net_transformer_fun=rule)


def test_a_finished_model_keeps_its_loss():
    model = ModelHelper("finished")
    model.AddGradientOperators([model.SumElements(forward(model)[0], "total")])
    drop = rewrite(lambda op, x: op.ConstantFill(op.SumElements(x), value=1.0, dtype_from_input=1))(lambda op, x: x)
    assert '"total" is kept: it is a loss' in str(drop.apply(model))


def test_parameters_are_never_folded_so_they_still_train():
    @rewrite(lambda op, x, w, b: op.FC(x, w, b))
    def twice_negated(op, x, w, b):
        return op.FC(op.Negative(x), op.init.Negative(w), b)

    expected = step(trained())
    found = step(trained(pre_grad_net_transformer_fun=twice_negated))
    np.testing.assert_allclose(found["h_w"], expected["h_w"], rtol=1e-6)


def test_freezing_a_finished_model_removes_the_update():
    model = trained()
    optimizer.build_sgd(model, 0.1)
    assert freeze(name="h_w").apply(model).applied
    step(model)
    assert (workspace.FetchBlob("h_w") == 0.5).all() and workspace.FetchBlob("h_b").all()
    assert model.params == list(model.param_to_grad) == ["h_b"] and model.GetComputedParams() == ["h_w"]


def test_a_pass_can_add_a_parameter_and_set_a_gradient():
    @graph_pass(preserves=False)
    def gain(graph):
        h = graph["h"]
        op = graph.after(h)
        graph.parameters.add(op.constant([2.0], "gain").name)
        graph.replace(h, op.Mul(h, graph["gain"]))

    @graph_pass(preserves=False)
    def sparse(graph):
        op = graph.at_end()
        graph.set_gradient("h_w", GradientSlice(op.constant([0, 1, 2]), op.Sign(graph.gradients["h_w"])))

    model = trained(pre_grad_net_transformer_fun=gain, net_transformer_fun=sparse)
    assert "gain" in model.param_to_grad and isinstance(model.param_to_grad["h_w"].values, core.BlobReference)
    optimizer.build_sgd(model, 0.25)
    model.param_to_grad.clear()
    step(model)
    assert workspace.FetchBlob("h_w").tolist() == [[0.25, 0.75]] * 3 and workspace.FetchBlob("gain") < 2


def test_a_model_that_shares_parameters_leaves_the_others_gradients():
    model = trained()
    twin = ModelHelper("twin", init_params=False, param_model=model)
    forward(twin)
    before = dict(twin.param_to_grad)
    assert (swish + clip).apply(twin).applied == 1 and twin.param_to_grad == before != {}


def test_every_built_in_pass_is_found():
    assert set(passes.__all__) <= set(pass_names())
    assert all(callable(find_pass(name).apply) for name in passes.__all__)


RULES = """
from netbrew.transforms import rewrite
to_cos = rewrite(lambda op, x: op.Sin(x))(lambda op, x: op.Cos(x))
number = 3
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A folder with a module of rules, and the record of a package that offers them."""
    (tmp_path / "my_rules.py").write_text(RULES)
    (tmp_path / "bad.py").write_text("1 / 0")
    (record := tmp_path / "my_rules-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: my-rules\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[netbrew.passes]\nsin_to_cos = my_rules:to_cos\ngone = my_rules:gone\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["my_rules.py:to_cos", "sin_to_cos"])
def test_plugins(plugin, name):
    net = chain("Sin")
    assert find_pass(name).apply(net).applied == 1 and types(net) == ["Cos"]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("sin_to_coz", 'no pass "sin_to_coz".*Did you mean "sin_to_cos"'),
        ("gone", "can't be loaded from my_rules:gone"),
        ("my_rules.py", "my_rules.py:NAME"),
        ("my_rules.py:other", "It has: to_cos"),
        ("my_rules.py:number", "not a rule"),
        ("missing.py:rule", 'no file "missing.py"'),
        ("bad.py:rule", "ZeroDivisionError"),
    ],
)
def test_plugins_that_cannot_be_found(plugin, name, says):
    with pytest.raises(TransformError, match=f"(?s){says}"):
        find_pass(name)
