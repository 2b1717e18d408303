"""Whole training nets through the built-in passes, on the planned runtime, against their untransformed selves."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
from fuzz.checks import Finding

from netbrew import ops
from netbrew.net import brew, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import Pipeline, find_pass, passes, rewrite

ANYWHERE = "fold_batch_norm fold_constants fuse_activations merge_common_subexpressions to_nhwc to_nchw find_nans"
ANYWHERE = [*ANYWHERE.split(), "remove_dead_code", "recognize_gelu", "recognize_layer_norm"]
AFTER_GRADIENTS = [*ANYWHERE, "recompute", "recompute", "recompute", "clip_gradients"]
LAYERS = "conv conv norm frozen_norm relu relu swish mish max_pool average_pool dropout residual twice masked branch"
STEPS, CLASSES = 3, 5


@dataclass
class Training:
    """`stages` has the passes of the first hook, the second hook, the finished net and the saved pair."""

    seed: int
    layers: list[str]
    update: str
    stages: list[list[str]]
    freeze_at: int | None  # the stage that freezes the first layer
    keeps_all: bool
    verifies: bool


def training(rng, operators):
    pools = (
        [*ANYWHERE, "prune"],
        [*AFTER_GRADIENTS, "respell"],
        [*AFTER_GRADIENTS, "respell", "average_weights"],
        ANYWHERE,
    )
    return Training(
        seed=rng.getrandbits(31),
        layers=rng.choices(LAYERS.split(), k=rng.randrange(2, 12)),
        update=rng.choice(["sgd", "momentum", "adam", "adagrad"]),
        stages=[rng.sample(names, rng.randrange(3)) for names in pools],
        freeze_at=rng.choice([None, None, None, 0, 1, 2]),
        keeps_all=rng.random() < 0.3,
        verifies=rng.random() < 0.2,
    )


def check_training(case, rng):
    try:
        wanted, found = _train(case, is_transformed=False), _train(case, is_transformed=True)
    except ops.NetError as error:  # all these nets are valid
        raise Finding(f"was refused: {error}") from error
    for name, array in wanted.items():
        if not np.allclose(found[name], array, rtol=0, atol=2e-3 * np.abs(array).max() + 1e-5):
            raise Finding(f"{name} is off by {np.abs(found[name] - array).max():.2g}, of {np.abs(array).max():.2g}")
    return "ran"


def _train(case, is_transformed):
    """The losses, the change of each parameter, and the saved model's scores."""
    workspace.ResetWorkspace()
    draw, model = np.random.default_rng(case.seed), ModelHelper("fuzzed")
    shapes = _forward(model, case)
    stages = [_stage(case, number, shapes) if is_transformed else None for number in range(4)]
    start = {str(blob): None for blob in model.GetAllParams()}
    model.AddGradientOperators(["loss"], pre_grad_net_transformer_fun=stages[0], net_transformer_fun=stages[1])
    for name in ("first_w", "first_b") if case.freeze_at is not None and not is_transformed else ():
        del model.param_to_grad[name]
    _UPDATES[case.update](model)
    if stages[2]:
        stages[2].apply(model)

    workspace.RunNetOnce(model.param_init_net)
    for name in start:
        shape = workspace.FetchBlob(name).shape
        low = 0.5 if name.endswith(("_riv", "_s")) else -1
        start[name] = np.float32(draw.uniform(low, 1, shape) / np.prod(shape[1:]) ** 0.5)
        workspace.FeedBlob(name, start[name])
    results = {}
    for step in range(STEPS + 1):
        batch = _batch(draw, shapes)
        for name, array in batch.items():
            workspace.FeedBlob(name, array)
        if not step:
            workspace.CreateNet(model.net, keep=None if case.keeps_all else ["loss"])
        workspace.RunNet(model.net)
        results[f"the loss of step {step}"] = workspace.FetchBlob("loss")
    results |= {f"the change of {name}": workspace.FetchBlob(name) - value for name, value in start.items()}

    del batch["label"], shapes["label"]
    pair.save("fuzzed", model, list(batch), ["scores"])
    init_net, net = pair.load("fuzzed")
    if is_transformed:
        _stage(case, 3, shapes).apply(net, init_net=init_net)
    return results | {"the saved model's result": workspace.Predictor(init_net, net).run(batch)[0]}


# A large epsilon, or a gradient that is nothing but rounding would take a whole step in either direction.
_UPDATES = {
    "sgd": lambda model: optimizer.build_sgd(model, 0.02),
    "momentum": lambda model: optimizer.build_sgd(model, 0.02, momentum=0.9),
    "adam": lambda model: optimizer.build_adam(model, 0.01, epsilon=0.1),
    "adagrad": lambda model: optimizer.build_adagrad(model, 0.01, epsilon=0.1),
}


@rewrite(lambda op, x, w, b, conv: op.Conv(x, w, b, **conv))
def _bias_apart(op, x, w, b, conv):
    return op.Add(op.Conv(x, w, **conv), b, broadcast=1, axis=conv.get("order", "NCHW").index("C"))


# Transforms that are set to change nothing. On a finished net the rules have the backward pass derived again.
_HARMLESS = {
    "clip_gradients": passes.clip_gradients(limit=1e9),
    "prune": passes.prune(sparsity=0),
    "respell": Pipeline(
        [
            rewrite(lambda op, x: op.Relu(x))(lambda op, x: op.Mul(x, op.Clip(op.Sign(x), min=0.0))),
            rewrite(lambda op, a, b: op.Sum(a, b))(lambda op, a, b: op.Sub(a, op.Negative(b))),
            _bias_apart,
        ]
    ),
}


def _stage(case, number, shapes):
    steps = [_HARMLESS.get(name) or find_pass(name) for name in case.stages[number]]
    steps += [passes.freeze(names=["first"])] * (case.freeze_at == number)
    return Pipeline(steps, shapes=shapes, keep=["scores"], verify=case.verifies)


def _batch(draw, shapes):
    makers = {
        "data": lambda shape: draw.standard_normal(shape, np.float32),
        "ids": lambda shape: draw.integers(7, size=shape).astype(np.int32),
        "flag": lambda shape: np.array(draw.random() < 0.5),
        "label": lambda shape: draw.integers(CLASSES, size=shape).astype(np.int32),
    }
    return {name: makers[name](spec.shape) for name, spec in shapes.items()}


def _forward(model, case):
    """Add the layers and the loss, and return the inputs' specs."""
    rng, names = random.Random(case.seed), (f"h{number}" for number in itertools.count())
    batch, width, size = rng.randrange(2, 5), rng.choice([3, 4, 8, 17]), rng.randrange(5, 13)
    shapes = {"data": ops.Spec((batch, 3, size, size)), "label": ops.Spec((batch,), np.int32)}
    x = brew.conv(model, "data", "first", 3, width, 3, pad=1)
    for layer in case.layers:
        name = next(names)
        out = x if rng.randrange(2) else name  # in place or not
        if layer == "conv":
            kernel, group = rng.choice([1, 3]), rng.choice([1, 1, width])
            x = brew.conv(model, x, name, width, width, kernel, pad=kernel // 2, group=group, no_bias=rng.randrange(2))
        elif layer in ("norm", "frozen_norm"):
            x = brew.spatial_bn(model, x, name, width, is_test=layer == "frozen_norm", epsilon=0.01)
        elif layer == "relu":
            x = model.Relu(x, out)
        elif layer == "swish":
            x = model.Mul([x, model.Sigmoid(x, next(names))], out)
        elif layer == "mish":
            x = model.Mul([x, model.Tanh(model.Softplus(x, next(names)), next(names))], out)
        elif layer in ("max_pool", "average_pool"):
            x = getattr(brew, layer)(model, x, name, kernel=3, pad=1, stride=rng.choice([1, 2]))
        elif layer == "dropout":
            x = brew.dropout(model, x, out, ratio=0.3, is_test=False, random_seed=rng.getrandbits(31))
        elif layer == "residual":
            x = model.Sum([brew.conv(model, x, next(names), width, width, 3, pad=1), x], out)
        elif layer == "twice":
            x = model.Add([model.Tanh(x, next(names)), model.Tanh(x, next(names))], out)
        elif layer == "masked":
            mask = model.param_init_net.GivenTensorFill(
                [], next(names), shape=[width], values=np.linspace(0.1, 1, width)
            )
            x = model.Mul([x, model.Sqrt(mask, next(names))], out, broadcast=1, axis=1)
        else:
            shapes["flag"], branches = ops.Spec((), bool), [ModelHelper(name, param_model=model) for _ in range(2)]
            branches[0].Mul([x, branches[0].Sigmoid(x, next(names))], name)
            branches[1].Tanh(x, name)
            x = model.If(["flag", x], name, then_net=branches[0].Proto(), else_net=branches[1].Proto())
    x = model.Flatten(brew.average_pool(model, x, next(names), global_pooling=True), next(names))
    if rng.randrange(2):
        shapes["ids"] = ops.Spec((batch,), np.int32)
        table = model.param_init_net.GaussianFill([], "table", shape=[7, width])
        model.AddParameter(table)
        x = model.Add([x, model.Gather([table, "ids"], next(names))], x)
    model.SoftmaxWithLoss([brew.fc(model, x, "scores", width, CLASSES), "label"], ["p", "loss"])
    return shapes
