"""AdamW, the warm-up schedule, clipping, rates that change and state dicts, in the builder and in eager mode alike."""

from functools import partial

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, data_parallel_model, eager, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import Initializer, PseudoFP16Initializer

rng = np.random.default_rng(0)
START = {"table": rng.standard_normal((5, 3), np.float32), "bias": rng.standard_normal(3, np.float32)}
BATCHES = [np.array(ids) for ids in ([3, 0, 3, 3], [1, 3], [0, 0, 1], [1], [3, 1], [0, 3])]  # never rows 2 or 4
SCHEDULE = {"policy": "warmupCosine", "num_iter": 2, "max_iter": 5, "end_multiplier": 0.1}

close = partial(np.testing.assert_allclose, rtol=3e-5, atol=1e-6)


def warmup_cosine(step, warmup, total, floor=0.0):
    if step < warmup:
        return step / warmup
    return floor + (1 - floor) * (1 + np.cos(np.pi * min(1, (step - warmup) / (total - warmup)))) / 2


SCHEDULED = [0.1 * warmup_cosine(step, 2, 5, 0.1) for step in range(len(BATCHES))]


def gradients(values, ids):
    """Of the loss that all these tests use: half the squares of `table[ids] + bias`."""
    rows, table = values["table"][ids] + values["bias"], np.zeros((5, 3))
    np.add.at(table, ids, rows)
    return {"table": table, "bias": rows.sum(0)}


def norm_of(grads):
    return np.sqrt(sum((grad**2).sum() for grad in grads.values()))


def adamw(rates, decayed=("table",), epsilon=1e-8, limit=np.inf, lazy=False):
    values = {name: start.astype(float) for name, start in START.items()}
    first, second = ({name: np.zeros(start.shape) for name, start in START.items()} for _ in range(2))
    for t, (rate, ids) in enumerate(zip(rates, BATCHES, strict=True), start=1):
        grads = gradients(values, ids)
        for name, w in values.items():
            rows = np.unique(ids) if lazy and name == "table" else slice(None)
            g, m, v = grads[name][rows] * min(1, limit / norm_of(grads)), first[name], second[name]
            m[rows], v[rows] = 0.9 * m[rows] + 0.1 * g, 0.999 * v[rows] + 0.001 * g * g
            w[rows] *= 1 - rate * 0.2 * (name in decayed)
            w[rows] -= rate * m[rows] / (1 - 0.9**t) / (np.sqrt(v[rows] / (1 - 0.999**t)) + epsilon)
    return values


def sgd(rates, limit=np.inf):
    values = dict(START)
    for rate, ids in zip(rates, BATCHES, strict=True):
        grads = gradients(values, ids)
        values = {name: w - rate * min(1, limit / norm_of(grads)) * grads[name] for name, w in values.items()}
    return values


def add_loss(model, scale=1.0, sparse=True):
    table, bias = (
        model.create_param(name, start.shape, Initializer("GivenTensorFill", values=start.ravel()))
        for name, start in START.items()
    )
    rows = model.Add([model.Gather([table, core.BlobReference("ids")], dense_gradient=not sparse), bias], "rows")
    return [model.Scale(model.SumSqrElements(rows), "loss", scale=0.5 * scale)]


def built(sparse=True):
    model = ModelHelper("built")
    model.AddGradientOperators(add_loss(model, sparse=sparse))
    return model


def start(model):
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, overwrite=True, input_blobs=["ids"], keep=[])


def run(model, batches=BATCHES, prefix=""):
    for ids in batches:
        workspace.FeedBlob("ids", ids)
        workspace.RunNet(model.net)
    return {name: workspace.FetchBlob(prefix + name) for name in START}


class Table(eager.Module):
    def __init__(self):
        self.table, self.bias = (eager.Tensor(value, requires_grad=True) for value in START.values())

    def forward(self, ids):
        return eager.ops.Gather(self.table, ids) + self.bias


def half_squares(rows):
    return (rows * rows).sum() * 0.5


def run_eagerly(module, stepper, batches=BATCHES):
    for ids in batches:
        stepper.zero_grad()
        half_squares(module(ids)).backward()
        stepper.step()
    return module.state_dict()


def traced(module, stepper):
    return eager.to_trainable(module, half_squares, BATCHES[0], optimizer=stepper)


def run_traced(module, model, batches=BATCHES):
    for ids in batches:
        model.step(ids)
    model.update_module()
    return module.state_dict()


def agree(found, expected, compare=close):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        compare(found[name], value, err_msg=name)


identical = partial(agree, compare=np.testing.assert_array_equal)


# AdamW


@pytest.mark.parametrize("way", ["dense", "sparse", "eager", "traced"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"epsilon": 0.3}, {"epsilon": 0.3}),
        ({"decayed": "all"}, {"decayed": START}),
        ({"decayed": ["bias"]}, {"decayed": ["bias"]}),
        ({"decayed": []}, {"decayed": []}),
        ({"lazy": True}, {"lazy": True}),
        ({"epsilon": 0.3, "clip_norm": 4.0}, {"epsilon": 0.3, "limit": 4.0}),
    ],
)
def test_adamw_under_a_schedule(way, options, expected):
    options = dict(options)
    if way in ("dense", "sparse"):
        model = built(sparse=way == "sparse")
        if "clip_norm" in options:
            optimizer.clip_grad_norm(model, options.pop("clip_norm"))
        optimizer.build_adamw(model, 0.1, weight_decay=0.2, **SCHEDULE, **options)
        start(model)
        found = run(model)
    else:
        module = Table()
        if isinstance(options.get("decayed"), list):
            options["decayed"] = [getattr(module, name) for name in options["decayed"]]
        stepper = eager.AdamW(module, 0.1, weight_decay=0.2, schedule=SCHEDULE, **options)
        found = run_eagerly(module, stepper) if way == "eager" else run_traced(module, traced(module, stepper))
    agree(found, adamw(SCHEDULED, **expected | ({"lazy": False} if way == "dense" else {})))


def test_one_operator_updates_each_parameter():
    model = built(sparse=False)
    optimizer.build_adamw(model, 0.1, decayed=["ta*"])
    updates = [op for op in model.Proto().op if set(op.output) & START.keys()]
    assert [(op.type, "weight_decay" in [arg.name for arg in op.arg]) for op in updates] == [
        ("AdamW", True),
        ("AdamW", False),
    ]


def test_a_parameter_that_starts_late_takes_a_first_step():
    module = Table()
    stepper, module.bias.requires_grad = eager.AdamW(module, 0.1), False
    run_eagerly(module, stepper)
    module.bias.requires_grad = True
    close(abs(run_eagerly(module, stepper, BATCHES[:1])["bias"] - START["bias"]), [0.1] * 3)


# The schedule


@pytest.mark.parametrize(("warmup", "total", "floor"), [(3, 10, 0.0), (0, 4, 0.25), (1, 2, 1.0)])
def test_warmup_cosine(warmup, total, floor):
    schedule = {"policy": "warmupCosine", "num_iter": warmup, "max_iter": total, "end_multiplier": floor}
    stepper = eager.SGD(Table(), 2.0, schedule=schedule)
    for step in range(2 * total):
        close(stepper.scheduled_lr(), 2 * warmup_cosine(step, warmup, total, floor))
        stepper.step()


OPTIMIZERS = {
    "sgd": (optimizer.build_sgd, eager.SGD, {}),
    "momentum": (optimizer.build_sgd, eager.SGD, {"momentum": 0.9, "nesterov": False}),
    "adam": (optimizer.build_adam, eager.Adam, {}),
    "adamw": (optimizer.build_adamw, eager.AdamW, {}),
    "adagrad": (optimizer.build_adagrad, eager.Adagrad, {}),
    "adadelta": (optimizer.build_adadelta, eager.Adadelta, {}),
}
each_optimizer = pytest.mark.parametrize(("build", "kind", "options"), OPTIMIZERS.values(), ids=OPTIMIZERS)


@each_optimizer
def test_a_schedule_is_like_setting_each_rate(build, kind, options):
    module = Table()
    stepper = kind(module, **options)
    for stepper.lr, ids in zip(SCHEDULED, BATCHES, strict=True):
        expected = run_eagerly(module, stepper, [ids])

    agree(run_eagerly(module := Table(), kind(module, 0.1, schedule=SCHEDULE, **options)), expected)
    build(model := built(), 0.1, **SCHEDULE, **options)
    start(model)
    agree(run(model), expected)

    rule = build(model := built(), 0, adjustable_lr=True, **options)
    start(model)
    for rate, ids in zip(SCHEDULED, BATCHES, strict=True):
        rule.set_learning_rate(rate)
        assert rule.get_learning_rate() == pytest.approx(rate)
        found = run(model, [ids])
    agree(found, expected)

    model = traced(module := Table(), stepper := kind(module, 0.3, **options))
    for stepper.lr, ids in zip(SCHEDULED, BATCHES, strict=True):
        found = run_traced(module, model, [ids])
    agree(found, expected)


# Clipping


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("limit", [0.5, 1000])
def test_clipping_scales_each_gradient_under_its_own_name(sparse, limit):
    model = built(sparse)
    before, count = dict(model.param_to_grad), len(model.Proto().op)
    norm = optimizer.clip_grad_norm(model, limit)
    added = model.Proto().op[count:]
    assert not any(op.is_gradient_op for op in added) and model.param_to_grad == before
    assert [op.type for op in added if op.type.startswith("Sum")] == ["SumSqrElements", "SumSqrElements", "Sum"]
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("ids", BATCHES[0])
    workspace.RunNetOnce(model.net)
    expected = gradients(START, BATCHES[0])
    close(workspace.FetchBlob(norm), norm_of(expected))
    close(workspace.FetchBlob(before["bias"]), expected["bias"] * min(1, limit / norm_of(expected)))


@pytest.mark.parametrize("limit", [0.5, 1000])
def test_eager_clipping_keeps_a_gradient_sparse(limit):
    module, expected = Table(), gradients(START, BATCHES[0])
    assert eager.clip_grad_norm(module, limit) == 0
    half_squares(module(BATCHES[0])).backward()
    assert eager.clip_grad_norm(module, limit) == pytest.approx(norm_of(expected))
    assert module.table.grad.rows[0].tolist() == BATCHES[0].tolist()
    for name, grad in expected.items():
        close(getattr(module, name).grad.numpy(), grad * min(1, limit / norm_of(expected)))


def test_clipping_only_some_parameters():
    model = built()
    optimizer.clip_grad_norm(model, 0.5, ["bias"])
    optimizer.build_sgd(model, 1)
    start(model)
    found = run(model, BATCHES[:1])
    close(np.linalg.norm(found["bias"] - START["bias"]), 0.5)
    close(START["table"] - found["table"], gradients(START, BATCHES[0])["table"])


def test_a_gradient_blob_that_two_parameters_share_is_scaled_once():
    model = ModelHelper()
    a, b = (model.create_param(name, [2], Initializer("ConstantFill", value=1.0)) for name in "ab")
    model.AddGradientOperators([model.SumSqrElements(model.Sum([a, b]))])
    optimizer.clip_grad_norm(model, 1)
    optimizer.build_sgd(model, 1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    close([workspace.FetchBlob(a), workspace.FetchBlob(b)], np.full((2, 2), 0.5))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("builder", "shared"),
    [("optimizer_builder_fun", False), ("optimizer_builder_fun", True), ("param_update_builder_fun", False)],
)
def test_two_devices_train_as_one(sparse, builder, shared):
    model, rules = ModelHelper(), []

    def add_update(model):
        optimizer.clip_grad_norm(model, 4)
        rules.append(optimizer.build_adamw(model, 1, epsilon=0.3, weight_decay=0.2, decayed=["bias"], **SCHEDULE))

    forward = partial(add_loss, sparse=sparse)
    data_parallel_model.Parallelize_CPU(
        model, lambda m: None, forward, devices=[0, 1], shared_model=shared, **{builder: add_update}
    )
    start(model)
    for rule in rules:
        rule.set_learning_rate(0.1)
    run(model, prefix="cpu_0/")
    for prefix in ["cpu_0/"] if shared else ["cpu_0/", "cpu_1/"]:
        agree(run(model, [], prefix), adamw(SCHEDULED, ["bias"], epsilon=0.3, limit=4))


def test_clipping_at_the_wrong_moment_is_refused():
    optimizer.build_sgd(model := built(), 0.1)
    with pytest.raises(ops.GradientError, match="after the update"):
        optimizer.clip_grad_norm(model, 1)
    with pytest.raises(Exception, match="before the devices' gradients are summed"):
        data_parallel_model.Parallelize_CPU(
            ModelHelper(),
            lambda m: None,
            add_loss,
            optimizer_builder_fun=partial(optimizer.build_sgd, base_learning_rate=1),
            net_transformer_fun=lambda m, *device: optimizer.clip_grad_norm(m, 1),
            devices=[0, 1],
        )


# Changing the rate


def test_each_optimizer_has_its_own_rate():
    model = built()
    model.get_param_info("bias").optimizer = own = optimizer.SgdOptimizer(0.5, adjustable_lr=True)
    optimizer.build_sgd(model, 0.1, adjustable_lr=True)
    start(model)
    own.set_learning_rate(0)
    found = run(model, BATCHES[:1])
    close(found["table"], START["table"] - 0.1 * gradients(START, BATCHES[0])["table"])
    close(found["bias"], START["bias"])


def test_the_rate_of_a_traced_model_whose_optimizer_is_a_function():
    model = traced(module := Table(), lambda m: optimizer.build_sgd(m, 1, adjustable_lr=True, allow_lr_injection=True))
    model.set_learning_rate(0.2)
    optimizer.set_lr_injection(0.5, model.workspace)
    assert optimizer.get_lr_injection(model.workspace) == 0.5
    agree(run_traced(module, model), sgd([0.1] * 6))


def test_the_rate_of_a_loaded_pair():
    model = pair.to_trainable(*eager.trace(Table(), BATCHES[0], outputs=["rows"]))
    model.AddGradientOperators([model.Scale(model.SumSqrElements("rows"), "loss", scale=0.5)])
    rule = optimizer.build_adamw(model, 1, weight_decay=0.2)
    start(model)
    rule.set_learning_rate(0.1)
    run(model, BATCHES[:3])
    rule.set_learning_rate(0.01)
    agree(run(model, BATCHES[3:]), adamw([0.1] * 3 + [0.01] * 3))


# State dicts


def through_a_file(state, path):
    np.savez(path / "state.npz", **state)
    with np.load(path / "state.npz") as file:
        return dict(file)


@pytest.mark.parametrize(
    "build",
    [
        *(partial(build, adjustable_lr=True, **SCHEDULE, **options) for build, _, options in OPTIMIZERS.values()),
        partial(optimizer.build_adam, **SCHEDULE),
        partial(optimizer.build_rms_prop, momentum=0.5),
        lambda model, rate: optimizer.build_ftrl(model, alpha=rate),
    ],
)
def test_a_built_model_resumes_bit_for_bit(build, tmp_path):
    rule = build(model := built(sparse=False), 0.1)
    start(model)
    if rule.adjustable_lr:
        rule.set_learning_rate(0.07)
    weights, state = run(model, BATCHES[:3]), through_a_file(rule.state_dict(), tmp_path)
    expected = run(model, BATCHES[3:])

    workspace.ResetWorkspace()
    rule = build(model := built(sparse=False), 0.1)
    start(model)
    rule.load_state_dict(state)
    for name, value in weights.items():
        workspace.FeedBlob(name, value)
    identical(run(model, BATCHES[3:]), expected)


def test_the_float32_copy_is_part_of_the_state():
    model = ModelHelper()
    half = model.create_param("w", [3], PseudoFP16Initializer("ConstantFill", value=1.0))
    model.AddGradientOperators([model.SumSqrElements(model.HalfToFloat(half))])
    rule = optimizer.build_multi_precision_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    assert str(model.get_param_info(half).blob_copy[core.DataType.FLOAT]) in rule.state_dict()


@each_optimizer
def test_eager_training_resumes_bit_for_bit(build, kind, options, tmp_path):
    stepper = kind(module := Table(), 0.1, schedule=SCHEDULE, **options)
    weights, stepper.lr = run_eagerly(module, stepper, BATCHES[:3]), 0.07
    state = through_a_file(stepper.state_dict(), tmp_path)
    expected = run_eagerly(module, stepper, BATCHES[3:])

    stepper = kind(module := Table(), 0.1, schedule=SCHEDULE, **options)
    module.load_state_dict(weights)
    stepper.load_state_dict(state)
    identical(run_eagerly(module, stepper, BATCHES[3:]), expected)


def test_a_traced_model_with_dropout_and_statistics_resumes_bit_for_bit(tmp_path):
    def make():
        module = eager.Sequential(Table(), eager.BatchNorm(3), eager.Dropout(0.3))
        stepper = eager.AdamW(module, 0.1, schedule=SCHEDULE, clip_norm=1)
        return module, stepper, traced(module, stepper)

    def finish():
        stepper.lr *= 0.9
        return run_traced(module, model, BATCHES[:3])

    module, stepper, model = make()
    finish()
    state = through_a_file(model.state_dict(), tmp_path)
    expected = finish()
    module, stepper, model = make()
    model.load_state_dict(state)
    identical(finish(), expected)


@pytest.mark.parametrize("way", ["built", "eager", "traced"])
def test_a_state_that_does_not_fit_changes_nothing(way):
    module = Table()
    if way == "built":
        holder = optimizer.build_adamw(model := built(), 0.1)
        start(model)
        step = partial(run, model)
    elif way == "eager":
        step = partial(run_eagerly, module, holder := eager.AdamW(module))
    else:
        step = partial(run_traced, module, holder := traced(module, eager.AdamW(module)))
    step(BATCHES[:1])
    old = holder.state_dict()
    step(BATCHES[:1])
    present, name = holder.state_dict(), [name for name in old if "moment" in name][-1]
    for state, error, says in [
        ({key: old[key] for key in old if key != name}, ops.BlobError, f'no value for "{name}"'),
        (old | {"other": 1}, ops.BlobError, 'no state "other"'),
        (old | {name: np.zeros(7)}, ops.ShapeError, r"shape \(7,\)"),
        (old | {"learning_rate": np.nan}, ValueError, "0 or more"),
        (list(old), TypeError, "dict of arrays"),
    ]:
        with pytest.raises(error, match=says):
            holder.load_state_dict(state)
        identical(holder.state_dict(), present)


def stepped_sgd():
    run_eagerly(module := Table(), stepper := eager.SGD(module))
    return stepper


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: optimizer.build_adamw(built(), 0.1, decayed=["tabel"]), ops.BlobError, 'Did you mean "table"'),
        (lambda: optimizer.build_adamw(built(), 0.1, decayed="table"), ValueError, "list of names"),
        (lambda: optimizer.build_adamw(built(), 0.1, beta1=1), ValueError, "beta1"),
        (lambda: optimizer.build_adamw(built(), 0.1, weight_decay=-1), ValueError, "weight_decay"),
        (lambda: optimizer.build_adamw(built(), 0.1).state_dict(), ops.BlobError, "init net"),
        (lambda: optimizer.build_adamw(built(), 0.1).set_learning_rate(1), ops.BlobError, "init net"),
        (lambda: optimizer.build_adamw(built(), 0.1).set_learning_rate(-1), ValueError, "0 or more"),
        (lambda: optimizer.build_sgd(built(), 0.1).set_learning_rate(1), ops.BlobError, "adjustable_lr=True"),
        (lambda: optimizer.clip_grad_norm(built(), 0), ValueError, "more than 0"),
        (lambda: optimizer.clip_grad_norm(built(), 1, ["rows"]), ops.GradientError, "not a parameter"),
        (lambda: traced(Table(), None).set_learning_rate(1), ops.BlobError, "knows no optimizer"),
        (lambda: eager.AdamW(Table(), decayed=Table()), ValueError, "isn't among its parameters"),
        (lambda: eager.SGD(Table(), clip_norm=0), ValueError, "more than 0"),
        (lambda: eager.SGD(Table(), schedule="cosine"), TypeError, "policy"),
        (lambda: eager.SGD(Table(), schedule=SCHEDULE | {"max_itr": 9}), ops.OperatorError, "max_iter"),
        (lambda: eager.SGD(Table(), schedule=SCHEDULE | {"end_multiplier": 2}), ops.OperatorError, "from 0 to 1"),
        (lambda: eager.Adam(Table()).load_state_dict(stepped_sgd().state_dict()), ops.BlobError, "moment_1"),
    ],
)
def test_refusals(call, error, says):
    with pytest.raises(error, match=says):
        call()
