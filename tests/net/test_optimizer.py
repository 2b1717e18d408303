"""Every test fits a table of weights to a target, through all of its rows (dense) or a few (sparse)."""

from functools import partial

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.gradient_clipping import GradientClipping
from netbrew.net.modeling.initializers import ExternalInitializer, Initializer, PseudoFP16Initializer

START = np.random.default_rng(0).standard_normal((5, 3), np.float32)
GIVEN = Initializer("GivenTensorFill", values=START.ravel())
IDS = [[3, 0, 3, 3], [1, 3], [], [0, 0, 1]]  # with repeats, and never rows 2 or 4

assert_close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5)


def add_loss(model, name="w", sparse=False, initializer=GIVEN):
    """The gradient of each row that is read is the row itself, once for each read."""
    rows = model.create_param(name, START.shape, initializer, tags="WEIGHT")
    if sparse:
        rows = model.Gather([rows, core.BlobReference("ids")], name + "_rows")
    return model.Scale(model.Sqr(rows, name + "_squares"), name + "_loss", scale=0.5)


def table_model(sparse=False, initializer=GIVEN):
    model = ModelHelper("table")
    model.AddGradientOperators([add_loss(model, "w", sparse, initializer)])
    return model


def mixed_model():
    model = ModelHelper("mixed")
    model.AddGradientOperators([add_loss(model, "dense"), add_loss(model, "sparse", sparse=True)])
    return model


def train(model, batches=IDS):
    workspace.RunNetOnce(model.param_init_net)
    for ids in batches:
        workspace.FeedBlob("ids", np.array(ids, np.int64))
        workspace.RunNetOnce(model.net)


def expected(rule, sparse=False, batches=IDS):
    """`rule(w, g, a, b, t)` gives the new weights and two arrays of state. It sees the touched rows only."""
    w, a, b = START.astype(float), np.zeros(START.shape), np.zeros(START.shape)
    for t, ids in enumerate(batches, start=1):
        reads = np.bincount(np.array(ids, int).ravel(), minlength=len(w)) if sparse else np.ones(len(w))
        rows = reads > 0
        w[rows], a[rows], b[rows] = rule(w[rows], (reads[:, None] * w)[rows], a[rows], b[rows], t)
    return w


def sgd(w, g, a, b, t):
    return w - 0.1 * g, a, b


def momentum(w, g, v, b, t):
    v = 0.9 * v + 0.1 * g
    return w - v, v, b


def nesterov(w, g, v, b, t):
    v = 0.9 * v + 0.1 * g
    return w - 0.9 * v - 0.1 * g, v, b


def adagrad(w, g, h, b, t):
    h = h + g * g
    return w - 0.1 * g / (np.sqrt(h) + 1e-4), h, b


def row_wise_adagrad(w, g, h, b, t):
    h = h + (g * g).mean(1, keepdims=True)
    return w - 0.1 * g / (np.sqrt(h) + 1e-4), h, b


def adam(w, g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    # The counter has advanced when the update reads it, and the operator adds one more.
    correction = np.sqrt(1 - 0.999 ** (t + 1)) / (1 - 0.9 ** (t + 1))
    return w - 0.1 * correction * m / (np.sqrt(v) + 1e-8), m, v


def row_wise_adam(w, g, m, v, t):
    _, m, _ = adam(w, g, m, v, t)
    v = 0.999 * v + 0.001 * (g * g).mean(1, keepdims=True)
    return w - 0.1 * np.sqrt(1 - 0.999 ** (t + 1)) / (1 - 0.9 ** (t + 1)) * m / (np.sqrt(v) + 1e-8), m, v


def adadelta(w, g, h, d, t):
    h = 0.95 * h + 0.05 * g * g
    step = np.sqrt((d + 1e-4) / (h + 1e-4)) * g
    return w - step, h, 0.95 * d + 0.05 * step * step


def ftrl(w, g, n, z, t):
    z = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) / 0.5 * w
    n = n + g * g
    return np.where(abs(z) > 0.01, (0.01 * np.sign(z) - z) / ((1 + np.sqrt(n)) / 0.5 + 2), 0), n, z


def rms_prop(w, g, h, v, t):
    h = 0.9 * h + 0.1 * g * g
    v = 0.1 * (0.5 * v + g / np.sqrt(h + 1e-5))
    return w - v, h, v


def decayed(rule, rate):
    return lambda w, g, *rest: rule(w, g + rate * w, *rest)


BUILDERS = {
    sgd: lambda m: optimizer.build_sgd(m, 0.1),
    momentum: lambda m: optimizer.build_sgd(m, 0.1, momentum=0.9, nesterov=0),
    nesterov: lambda m: optimizer.build_sgd(m, 0.1, momentum=0.9),
    adagrad: lambda m: optimizer.build_adagrad(m, 0.1),
    adam: lambda m: optimizer.build_adam(m, 0.1),
    adadelta: lambda m: optimizer.build_adadelta(m, 1),
    ftrl: lambda m: optimizer.build_ftrl(m, alpha=0.5, beta=1, lambda1=0.01, lambda2=2),
}
each_rule = pytest.mark.parametrize("rule", BUILDERS)
dense_and_sparse = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])


@each_rule
@dense_and_sparse
def test_updates_match_numpy(rule, sparse):
    model = table_model(sparse)
    BUILDERS[rule](model)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(rule, sparse))
    assert isinstance(model.param_to_grad["w"], core.GradientSlice) == sparse


@pytest.mark.parametrize("rule", [sgd, momentum, adagrad])
def test_ids_may_have_several_axes(rule):
    model, batches = table_model(sparse=True), [[[3, 0, 3], [1, 1, 3]], [[[0], [4]]]]
    BUILDERS[rule](model)
    train(model, batches)
    assert_close(workspace.FetchBlob("w"), expected(rule, True, batches))


def test_plain_sparse_sgd_merges_no_rows_unless_asked():
    model = table_model(sparse=True)
    optimizer.build_sgd(model, 0.1)
    assert [op.type for op in model.Proto().op[-3:]] == ["AtomicIter", "LearningRate", "ScatterWeightedSum"]
    model = table_model(sparse=True)
    optimizer.build_sgd(model, 0.1, sparse_dedup_aggregator="mean")
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(lambda w, g, *rest: sgd(w, w, *rest), sparse=True))


def test_rms_prop():
    model = table_model()
    optimizer.build_rms_prop(model, 0.1, momentum=0.5)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(rms_prop))


def test_a_schedule():
    model = table_model()
    optimizer.build_sgd(model, 1, policy="step", stepsize=2, gamma=0.5, iter_val=4)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(lambda w, g, a, b, t: (w - 0.5 ** ((t + 4) // 2) * g, a, b)))


def test_lars():
    model = table_model()
    optimizer.build_sgd(model, 0.1, lars=3)
    train(model)  # the gradient is as long as the weights, so the trust is 1 / (1 + 3)
    assert_close(workspace.FetchBlob("w"), START * (1 - 0.1 / 4) ** len(IDS))


@dense_and_sparse
@pytest.mark.parametrize("add_weight_decay", [optimizer.add_weight_decay, brew.add_weight_decay])
def test_weight_decay_adds_up_and_reaches_each_touched_row_once(add_weight_decay, sparse):
    model = table_model(sparse)
    add_weight_decay(model, 0.5)
    add_weight_decay(model, 1)
    optimizer.build_sgd(model, 0.1)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(decayed(sgd, 1.5), sparse))


def test_adagrads_own_weight_decay_spares_vectors():
    model = ModelHelper()
    vector = model.param_init_net.ConstantFill([], "vector", shape=[2], value=1.0)
    model.AddParameter(vector)
    model.AddGradientOperators([add_loss(model), model.Scale(vector, scale=0)])
    optimizer.build_adagrad(model, 0.1, weight_decay=2)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(decayed(adagrad, 2)))
    assert_close(workspace.FetchBlob(vector), [1, 1])


def test_parameters_that_share_a_gradient_blob_each_get_it_whole():
    model = ModelHelper()
    a, b = (model.create_param(name, START.shape, GIVEN, tags="WEIGHT") for name in "ab")
    model.AddGradientOperators([model.Sum([a, b], "total")])
    optimizer.add_weight_decay(model, 1)
    BUILDERS[momentum](model)
    train(model)
    for name in "ab":
        assert_close(workspace.FetchBlob(name), expected(lambda w, g, *rest: momentum(w, 1 + w, *rest)))


@pytest.mark.parametrize("shape_is_known", [True, False])
def test_row_wise_adagrad_beside_dense_parameters(shape_is_known):
    model = mixed_model()
    if not shape_is_known:
        model.get_param_info("sparse").shape = None
    state = optimizer.build_adagrad(model, 0.1, rowWise=True).get_auxiliary_parameters()
    train(model)
    assert state == (["dense_squared_sum", "sparse_avg_squared_sum"], [])
    assert_close(workspace.FetchBlob("dense"), expected(adagrad))
    assert_close(workspace.FetchBlob("sparse"), expected(row_wise_adagrad, sparse=True))


@pytest.mark.parametrize("shape_is_known", [True, False])
def test_row_wise_adam_beside_dense_parameters(shape_is_known):
    model = mixed_model()
    if not shape_is_known:
        model.get_param_info("sparse").shape = None
    optimizer.build_adam(model, 0.1, rowWise=True)
    train(model)
    assert workspace.FetchBlob("sparse_avg_second_moment").shape == (5,)
    assert_close(workspace.FetchBlob("dense"), expected(adam))
    assert_close(workspace.FetchBlob("sparse"), expected(row_wise_adam, sparse=True))


@pytest.mark.parametrize("shape_is_known", [True, False])
def test_with_smart_decay_a_row_makes_up_for_the_steps_that_it_missed(shape_is_known):
    model = mixed_model()
    if not shape_is_known:
        model.get_param_info("sparse").shape = None
    built = optimizer.build_adam(model, 0.1, use_smart_decay=True)
    train(model, [[0], [1], [1], [0]])
    w, m, v = START[0].astype(float), 0, 0
    for missed in (0, 2):
        coasted = 0
        for _ in range(missed):
            m, v = 0.9 * m, 0.999 * v
            coasted += m
        m, v = 0.9 * m + 0.1 * w, 0.999 * v + 0.001 * w * w
        w = w - 0.1 * (coasted + m) / np.sqrt(v)
    assert_close(workspace.FetchBlob("sparse")[0], w)
    assert built.state_dict()["sparse_last_seen"].tolist() == [5, 4, 0, 0, 0]
    assert_close(workspace.FetchBlob("dense"), expected(adam))


@dense_and_sparse
def test_wngrad(sparse):
    model = table_model(sparse)
    optimizer.build_wngrad(model, 0.5, moment_init=2, output_effective_lr=True)
    train(model)
    divisors = [2]

    def wngrad(w, g, a, b, t):
        divisors.append(divisors[-1] + (g * g).sum() / divisors[-1])
        return w - 0.5 * g / divisors[-2], a, b

    assert_close(workspace.FetchBlob("w"), expected(wngrad, sparse))
    assert_close(workspace.FetchBlob("w_moment"), divisors[-1])
    assert sparse or np.isclose(workspace.FetchBlob("w_effective_lr"), -0.5 / divisors[-2])


def test_a_parameter_may_have_its_own_optimizer_or_be_frozen():
    model = ModelHelper()
    model.AddGradientOperators([add_loss(model, name) for name in ("own", "frozen", "usual")])
    model.get_param_info("own").optimizer = optimizer.AdagradOptimizer(0.1)
    model.get_param_info("frozen").optimizer = optimizer.SgdOptimizer(0)
    state = optimizer.build_adam(model, 0.1).get_auxiliary_parameters()
    train(model)
    assert (state.local, state.shared) == (["usual_first_moment", "usual_second_moment"], ["optimizer_iteration"])
    assert_close(workspace.FetchBlobs(["own", "frozen", "usual"]), [expected(adagrad), START, expected(adam)])


def test_parameters_limits_what_is_trained():
    model = mixed_model()
    optimizer.build_adagrad(model, 0.1, parameters=["dense"])
    train(model)
    assert_close(workspace.FetchBlobs(["dense", "sparse"]), [expected(adagrad), START])


@each_rule
def test_state_needs_no_value_of_an_external_parameter(rule):
    model = table_model(initializer=ExternalInitializer())
    BUILDERS[rule](model)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("w", START)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(rule))


def test_multi_precision_steps_the_float32_copy():
    model = ModelHelper()
    half = model.create_param("w", [1], PseudoFP16Initializer("ConstantFill", value=1.0))
    model.AddGradientOperators([model.HalfToFloat(half, "loss")])
    optimizer.build_multi_precision_sgd(model, 1e-4)  # a step too small for float16
    train(model, [[]] * 20)
    np.testing.assert_allclose(workspace.FetchBlob("w_fp32"), [0.998], rtol=1e-5)
    assert workspace.FetchBlob("w") == np.float16(0.998)


def test_a_users_optimizer():
    class SignDescent(optimizer.Optimizer):
        def _run(self, net, param_init_net, param_info):
            rate, _ = self.build_lr(net, param_init_net, 0.1)
            net.Add([param_info.blob, net.Mul([net.Sign(param_info.grad), rate], broadcast=1)], param_info.blob)

    model = table_model()
    optimizer.build(model, SignDescent())
    train(model, [[]])
    assert_close(workspace.FetchBlob("w"), START - 0.1 * np.sign(START))


# The learning rate's multipliers


@dense_and_sparse
@pytest.mark.parametrize("limit", [0.5, 100])
def test_max_gradient_norm(sparse, limit):
    def clipped(w, g, *rest):
        return sgd(w, g * limit / max(limit, np.linalg.norm(g)), *rest)

    model = table_model(sparse)
    optimizer.build_sgd(model, 0.1, max_gradient_norm=limit)
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(clipped, sparse))


def test_lr_injection_multiplies_the_clipped_rate():
    model = table_model()
    optimizer.build_sgd(model, 1, max_gradient_norm=0.1, allow_lr_injection=True)
    with pytest.raises(ops.BlobError, match="run the init net"):
        optimizer.get_lr_injection()
    workspace.RunNetOnce(model.param_init_net)
    assert optimizer.get_lr_injection() == 1
    optimizer.set_lr_injection(3)
    workspace.RunNetOnce(model.net)
    assert_close(np.linalg.norm(workspace.FetchBlob("w") - START), 0.3)


# Devices and scopes


@dense_and_sparse
@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("builder", ["optimizer_builder_fun", "param_update_builder_fun"])
def test_two_devices_clip_to_the_norm_asked_for(sparse, on_cpu, builder):
    model = ModelHelper()
    build = {builder: lambda m: optimizer.build_sgd(m, 1, momentum=0.5, nesterov=0, max_gradient_norm=0.1)}
    data_parallel_model.Parallelize(
        model, lambda m: None, lambda m, scale: [add_loss(m, "w", sparse)], devices=[0, 1], cpu_device=on_cpu, **build
    )
    train(model, IDS[:1])
    updates = [op for op in model.Proto().op if op.type.endswith("MomentumSGDUpdate")]
    assert [(op.device_option.device_type, op.device_option.device_id) for op in updates] == [
        (not on_cpu, 0),
        (not on_cpu, 1),
    ]
    for param in model.params:
        assert_close(np.linalg.norm(workspace.FetchBlob(param) - START), 0.1)


def test_models_in_different_name_scopes_count_their_own_steps():
    for name, steps in (("generator", 2), ("critic", 3)):
        with core.NameScope(name):
            model = mixed_model()
            optimizer.build_adam(model, 0.1)
        train(model, IDS[:steps])
    assert [workspace.FetchBlob(f"{name}/optimizer_iteration") for name in ("generator", "critic")] == [2, 3]


# Mistakes


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"momentun": 0.9}, '(?s)"momentun".*Did you mean "momentum"'),
        ({"weight_decay": 0.1}, "add_weight_decay"),
        ({"stepsize": 10, "gamma": 0.5}, 'has gamma with the policy "fixed", which has no use for it'),
    ],
)
def test_a_keyword_that_would_have_no_effect_is_refused(options, says):
    with pytest.raises(ops.OperatorError, match=says):
        optimizer.build_sgd(table_model(), 0.1, **options)


@pytest.mark.parametrize(
    ("build", "error", "says"),
    [
        (lambda m: optimizer.build_rms_prop(m, 0.1), ops.GradientError, 'RmsProp.* "sparse" has a sparse gradient'),
        (lambda m: optimizer.build_adagrad(m, 0.1, decay=0.9), ops.GradientError, "decay=0.9 has no sparse update"),
        (lambda m: optimizer.build_adagrad(m, 0.1, parameters=["x"]), ops.GradientError, '"x" is not a parameter'),
        (lambda m: optimizer.build_adagrad(m, 0.1, ema_options={"a": 1}), NotImplementedError, "ema_options"),
        (lambda m: optimizer.build_adam(m, 0.1, rowWise=True, use_smart_decay=True), NotImplementedError, "only one"),
        (lambda m: optimizer.build_adam(m, 0.1, use_lr_adaption=True), NotImplementedError, "use_lr_adaption"),
        (lambda m: optimizer.build_wngrad(m, 0.1, moment_init=0), ValueError, "moment_init must be positive"),
        (lambda m: optimizer.build_adam(m, 0.1, enableRAdam=True), NotImplementedError, '"dense" has a dense one'),
        (lambda m: optimizer.build_fp16_sgd(m, 0.1), NotImplementedError, "build_multi_precision_sgd"),
        (lambda m: optimizer.build_sgd(m, -0.1), ValueError, "learning rate must be 0 or more"),
        (lambda m: optimizer.build_sgd(m, 0.1, max_gradient_norm=0), ValueError, "max_gradient_norm"),
        (lambda m: optimizer.build_sgd(ModelHelper(), 0.1), RuntimeError, "AddGradientOperators first"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(build, error, says):
    model = mixed_model()
    before = str(model.Proto()), str(model.InitProto())
    with pytest.raises(error, match=says):
        build(model)
    assert (str(model.Proto()), str(model.InitProto())) == before


# Clipping each gradient by itself


@pytest.mark.parametrize(
    ("clipping", "clipped"),
    [
        (GradientClipping("by_value", clip_min=-0.5, clip_max=0), START.clip(-0.5, 0)),
        (GradientClipping("by_norm", clip_threshold=2), 2 * START / np.linalg.norm(START)),
        (GradientClipping("by_norm", "l1_norm", 2), 2 * START / abs(START).sum()),
        (GradientClipping("by_norm", clip_threshold=100), START),
        (GradientClipping("by_norm", use_parameter_norm=True, compute_norm_ratio=True), 0.1 * START),
        (GradientClipping("by_norm", blobs_to_exclude=["dense"]), START),
        (GradientClipping("by_norm", blobs_to_include=["sparse"]), START),
    ],
)
def test_gradient_clipping(clipping, clipped):
    model = mixed_model()
    clipping(model.net, model.param_init_net, grad_map=model.param_to_grad)
    train(model, [[4]])
    assert_close(workspace.FetchBlob(model.param_to_grad["dense"]), clipped)
    assert_close(workspace.FetchBlob(model.param_to_grad["sparse"].values), START[[4]])


def test_a_scaled_learning_rate_is_the_one_that_is_applied():
    model, rule = table_model(), optimizer.SgdOptimizer(0.4)
    rule.scale_learning_rate(0.25)
    rule(model.net, model.param_init_net, *model.GetOptimizationParamInfo())
    train(model)
    assert_close(workspace.FetchBlob("w"), expected(sgd))


@pytest.mark.parametrize("name", ["sgd", "adam", "adagrad", "adadelta", "rms_prop", "ftrl"])
def test_a_bias_that_is_no_vector_trains_like_one(name):
    """Nets that were translated from Caffe have such biases."""

    def trained(shape):
        workspace.ResetWorkspace()
        model = ModelHelper("translated")
        for blob, sizes in ("w", [2, 2]), ("b", shape):
            model.AddParameter(model.param_init_net.ConstantFill([], blob, shape=sizes, value=1.0))
        model.AddGradientOperators([model.SumSqrElements(model.FC(["x", "w", "b"], "y"), "loss")])
        options = {"alpha": 0.1} if name == "ftrl" else {"base_learning_rate": 0.1}
        getattr(optimizer, f"build_{name}")(model, **options, **({"momentum": 0.9} if name == "sgd" else {}))
        workspace.FeedBlob("x", np.float32([[1, 2]]))
        workspace.RunNetOnce(model.param_init_net)
        workspace.CreateNet(model.net)
        workspace.RunNet(model.net, 3)
        return workspace.FetchBlob("b")

    assert trained([1, 1, 1, 2]).tolist() == [[[trained([2]).tolist()]]] != [[[[1, 1]]]]
