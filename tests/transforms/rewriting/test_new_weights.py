"""Parameters and state that a transform makes, the weights' present values, and joining nets."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import NoInitialValue, Roles, TransformError, graph_pass, passes, rewrite

X = np.float32([[1, -2, 3], [0.5, 1, -1]])


@rewrite(lambda op, x: op.Relu(x), preserves=False)
def learn_a_gain(op, x):
    return op.Mul(op.Relu(x), op.parameter("gain", op.init.UniformFill(shape=[4], min=1.0, max=2.0)))


@graph_pass(preserves=False)
def count_the_input(graph):
    for node in graph.find("FC", name="*fc"):
        op = graph.after(node)
        total = op.state("total", np.zeros((2, 3), np.float32))
        graph.assign(total, op.Add(total, node.inputs[0]))


def forward(model, scale=1.0):
    y = model.Relu(brew.fc(model, "x", "fc", 3, 4, bias_init=("ConstantFill", {"value": 3.0})), "y")
    return [model.Scale(model.SumElements(y), "loss", scale=scale)]


def build(hook=None, **options):
    model = ModelHelper("weights", **options)
    model.AddGradientOperators(forward(model), pre_grad_net_transformer_fun=hook)
    optimizer.build_sgd(model, 0.01, momentum=0.5)
    return model


def run(model, steps=1):
    workspace.FeedBlob("x", X)
    for _ in range(steps):
        workspace.RunNetOnce(model.net)


def test_a_parameter_is_trained_saved_and_trained_again(tmp_path):
    model = build(learn_a_gain)
    assert model.params == ["fc_w", "fc_b", "gain"] and "Copy" not in [op.type for op in model.InitProto().op]
    workspace.RunNetOnce(model.param_init_net)
    before = workspace.FetchBlob("gain")
    run(model)
    step = 0.015 * np.maximum(workspace.FetchBlob("fc"), 0).sum(0)
    np.testing.assert_allclose(workspace.FetchBlob("gain"), before - step, rtol=1e-5)

    pair.save(tmp_path, model, ["x"], ["y"])
    w, b, gain = map(workspace.FetchBlob, model.params)
    np.testing.assert_allclose(
        workspace.Predictor(*pair.load(tmp_path)).run([X])[0], (X @ w.T + b).clip(0) * gain, 1e-5
    )
    assert "gain" in pair.to_trainable(*pair.load(tmp_path)).params


def test_state_lasts_from_run_to_run():
    model = build(count_the_input)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", X)
    workspace.CreateNet(model.net, keep=["loss"])
    workspace.RunNet(model.net, 3)
    assert (workspace.FetchBlob("total") == 3 * X).all() and model.GetComputedParams() == ["total"]


def test_a_bare_net_records_the_roles():
    forward(model := ModelHelper("bare"))
    net, init = model.Proto(), model.InitProto()
    (learn_a_gain + count_the_input).apply(net, init_net=init)
    assert (Roles(net, init)["gain"], Roles(net, init)["total"]) == ("parameter", "state")


def parallel(**hooks):
    model = ModelHelper("parallel")
    update = {"optimizer_builder_fun": lambda model: optimizer.build_sgd(model, 0.01, momentum=0.5)}
    data_parallel_model.Parallelize_CPU(model, lambda model: None, forward, devices=[0, 1], **update, **hooks)
    return model


def test_replicas_share_a_parameter_and_each_keep_their_state_through_a_checkpoint():
    model = parallel(pre_grad_net_transformer_fun=learn_a_gain + count_the_input)
    for device in (0, 1):
        workspace.FeedBlob(f"cpu_{device}/x", X * (device + 1))
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 2)
    assert (workspace.FetchBlob("cpu_0/gain") == workspace.FetchBlob("cpu_1/gain")).all()
    saved = {name: workspace.FetchBlob(name) for name in data_parallel_model.GetCheckpointParams(model)}
    assert "cpu_0/gain" in saved and "cpu_1/gain" not in saved

    data_parallel_model.RunInitNet(model)
    for name, value in saved.items():
        workspace.FeedBlob(name, value)
    data_parallel_model.FinalizeAfterCheckpoint(model, saved)
    assert (workspace.FetchBlob("cpu_1/total") == 4 * X).all() and (workspace.FetchBlob("cpu_0/total") == 2 * X).all()
    assert (workspace.FetchBlob("cpu_1/gain") == saved["cpu_0/gain"]).all()


@pytest.mark.parametrize("sharing", ["param_model", "init_params"])
def test_a_test_model_uses_the_trained_parameter(sharing):
    train = build(learn_a_gain)
    test = ModelHelper("test", **({"param_model": train} if sharing == "param_model" else {"init_params": False}))
    forward(test)
    learn_a_gain.apply(test)
    assert "gain" in test.Proto().op[2].input
    assert sum("gain" in op.output for op in test.InitProto().op) == (sharing == "param_model")


def average_of(graph, assigns):
    op, w = graph.at_end(), graph.inputs["fc_w"]
    average = op.init.Copy(w, outputs="average")
    graph.keep(op.Scale(op.Add(average, graph["fc_w"]), scale=0.5), "average" if assigns else "latest")


def test_init_gives_the_first_value_of_a_trained_weight_and_never_runs_in_the_net():
    graph_pass(average_of)(assigns=True).apply(model := build())
    workspace.RunNetOnce(model.param_init_net)
    first = workspace.FetchBlob("fc_w")
    run(model)
    np.testing.assert_allclose(workspace.FetchBlob("average"), (first + workspace.FetchBlob("fc_w")) / 2, rtol=1e-6)

    with pytest.raises(NoInitialValue, match='makes once of "fc_w", which isn\'t constant'):
        graph_pass(average_of)(assigns=False).apply(build())
    for name, cause in ("x", "is an input"), ("y", "on each run"):
        with pytest.raises(NoInitialValue, match=cause):
            graph_pass(lambda graph: graph.at_end().init.Relu(graph[name])).apply(build())  # noqa: B023


def test_only_a_weight_can_be_assigned():
    with pytest.raises(TransformError, match="is an input"):
        graph_pass(lambda graph: graph.assign(graph["x"], graph["y"])).apply(build())


def present(model, name="fc_w"):
    found = []
    graph_pass(lambda graph: found.append(graph.inputs[name].current_array())).apply(model)
    return found[0]


def test_the_present_value_is_the_trained_one():
    workspace.RunNetOnce((model := build()).param_init_net)
    run(model, 2)
    trained = workspace.FetchBlob("fc_w")
    assert (present(model) == trained).all()
    assert (present(build(init_params=False)) == trained).all()

    drawn = present(other := build())  # whose init net hasn't run, so the workspace's blob isn't its own
    assert (drawn != trained).all() and (workspace.FetchBlob("fc_w") == trained).all()
    workspace.RunNetOnce(other.param_init_net)
    assert (workspace.FetchBlob("fc_w") == drawn).all()

    workspace.ResetWorkspace()
    with pytest.raises(NoInitialValue, match="has no value yet"):
        present(build(init_params=False))


def test_a_model_that_is_being_trained_gets_its_new_blobs_at_once():
    workspace.RunNetOnce((model := build()).param_init_net)
    run(model, 2)
    trained = workspace.FetchBlob("fc_w")
    (learn_a_gain + passes.average_weights).apply(model)
    assert (workspace.FetchBlob("fc_w") == trained).all() and (workspace.FetchBlob("fc_w_average") == trained).all()
    gain = workspace.FetchBlob("gain")
    run(model)
    assert (workspace.FetchBlob("gain") != gain).any()


def test_a_failed_transform_leaves_no_record():
    def fail(model):
        raise ValueError("later")

    forward(model := ModelHelper("failing"))
    with pytest.raises(ValueError, match="later"):
        (learn_a_gain + count_the_input + fail).apply(model)
    assert model.GetAllParams() == ["fc_w", "fc_b"] and len(model.InitProto().op) == 2
    learn_a_gain.apply(model)
    assert "gain" in model.params


@pytest.fixture(params=["fills", "safetensors"])
def teacher(request, tmp_path):
    workspace.RunNetOnce((model := build()).param_init_net)
    pair.save(tmp_path, model, ["x"], ["y"], weights=request.param)
    workspace.ResetWorkspace()
    return pair.load(tmp_path)


def distil(model, teacher, **options):
    forward(model)
    (target,) = pair.join(model, teacher, "teacher/", {"x": "x"}, **options)
    return [model.AveragedLoss(model.SquaredL2Distance(["fc", target]), "distance")]


def test_a_student_learns_from_a_joined_teacher(teacher):
    model = ModelHelper("student")
    model.AddGradientOperators(distil(model, teacher))
    optimizer.build_sgd(model, 0.05)
    workspace.RunNetOnce(model.param_init_net)
    run(model, 200)
    assert model.GetAllParams() == ["fc_w", "fc_b"] and [op.type for op in model.Proto().op].count("FCGradient") == 1
    np.testing.assert_allclose(workspace.FetchBlob("fc"), workspace.Predictor(*teacher).run([X])[0], atol=0.01)


def test_a_joined_net_can_be_trained_and_follows_the_replica(teacher):
    model = ModelHelper("both")
    data_parallel_model.Parallelize_CPU(
        model,
        lambda model: None,
        lambda model, scale: distil(model, teacher, train=True),
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.05),
        devices=[0, 1],
    )
    assert "cpu_1/teacher/fc_w" in model.param_to_grad


def test_joining_says_what_is_wrong(teacher):
    model = ModelHelper("student")
    with pytest.raises(ops.BlobError, match='has no input "X"'):
        pair.join(model, teacher, "t/", {"X": "x"})
    with pytest.raises(ops.BlobError, match='needs a value for its input "x"'):
        pair.join(model, teacher, "t/", {})
    forward(model)
    with pytest.raises(TransformError, match="is in use"):
        pair.join(model, teacher, "", {"x": core.BlobReference("x")})
