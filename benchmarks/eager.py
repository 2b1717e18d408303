"""Time small eager operators, and a training step in eager mode, traced, and built by hand."""

from __future__ import annotations

import argparse
import functools
import statistics
from collections.abc import Callable

import numpy as np

import timing
from netbrew import ops as registry
from netbrew.net import brew, eager, optimizer
from netbrew.net.eager import ops
from netbrew.net.model_helper import ModelHelper
from netbrew.net.workspace import Workspace

Step = Callable[[], object]
TARGET = 15  # microseconds
CALLS = 100  # timed together
rng = np.random.default_rng(0)


def draw(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def small_operators(requires_grad: bool) -> dict[str, Step]:
    x, y, w, b = (eager.Tensor(draw(*shape), requires_grad) for shape in ((4, 8), (4, 8), (8, 8), (8,)))
    return {
        "ops.Relu(x)": lambda: ops.Relu(x),
        "ops.FC(x, w, b)": lambda: ops.FC(x, w, b),
        "ops.Softmax(x, axis=1)": lambda: ops.Softmax(x, axis=1),
        "ops.Dropout(x, ratio=0.1)": lambda: ops.Dropout(x, ratio=0.1),
        "x + y": lambda: x + y,
        "x + 1": lambda: x + 1,
        "x * 0.5": lambda: x * 0.5,
        "x @ w": lambda: x @ w,
        "x.sum()": x.sum,
        "x.reshape(8, 4)": lambda: x.reshape(8, 4),
        "x[0]": lambda: x[0],
        "x[1:]": lambda: x[1:],
    }


def perceptron(model: ModelHelper) -> tuple[eager.Module, np.ndarray]:
    """Adds the layers to the model, and returns the same as a module, with a batch."""
    hidden = brew.relu(model, brew.fc(model, "x", "hidden", 784, 256), "relu")
    brew.fc(model, hidden, "logits", 256, 10)
    return eager.Sequential(eager.Linear(784, 256), ops.Relu, eager.Linear(256, 10)), draw(64, 784)


def convnet(model: ModelHelper) -> tuple[eager.Module, np.ndarray]:
    x, layers = "x", []
    for inputs, outputs in (3, 32), (32, 64), (64, 128):
        x = brew.conv(model, x, f"conv{outputs}", inputs, outputs, 3, pad=1, no_bias=True)
        x = brew.relu(model, brew.spatial_bn(model, x, f"norm{outputs}", outputs, is_test=False), f"relu{outputs}")
        x = brew.max_pool(model, x, f"pool{outputs}", kernel=2, stride=2)
        layers += [eager.Conv(inputs, outputs, 3, pad=1, bias=False), eager.BatchNorm(outputs), ops.Relu]
        layers.append(functools.partial(ops.MaxPool, kernel=2, stride=2))
    brew.fc(model, x, "logits", 2048, 10)
    return eager.Sequential(*layers, lambda x: x.flatten(1), eager.Linear(2048, 10)), draw(32, 3, 32, 32)


def training_steps(build: Callable[[ModelHelper], tuple[eager.Module, np.ndarray]]) -> dict[str, Step]:
    model, workspace = ModelHelper("by_hand"), Workspace()
    module, x = build(model)
    label = rng.integers(0, 10, len(x))
    model.AddGradientOperators([model.SoftmaxWithLoss(["logits", "label"], ["softmax", "loss"])[1]])
    optimizer.build_sgd(model, 1e-4, momentum=0.9, nesterov=False)
    workspace.run(model.param_init_net)
    sgd = eager.SGD(module, 1e-4, momentum=0.9)
    traced = eager.to_trainable(module, eager.cross_entropy, x, label, optimizer=sgd)

    def feed() -> None:
        workspace.feed_blob("x", x)
        workspace.feed_blob("label", label)

    feed()
    runner = workspace.create_net(model.net, keep=["loss"])

    def by_hand() -> object:
        feed()
        runner.run()
        return workspace.fetch_blob("loss")

    def at_once() -> None:
        sgd.zero_grad()
        eager.cross_entropy(module(x), label).backward()
        sgd.step()

    return {"hand-built": by_hand, "traced": lambda: traced.step(x, label), "eager": at_once}


def fastest(steps: dict[str, Step], seconds: float, rounds: int) -> dict[str, float]:
    """The steps take turns. Each one's figure is its best round's median, in seconds."""
    for step in steps.values():
        step()
    medians = [[statistics.median(timing.step_times(step, seconds)) for step in steps.values()] for _ in range(rounds)]
    return dict(zip(steps, np.min(medians, axis=0), strict=True))


def repeated(step: Step) -> None:
    for _ in range(CALLS):
        step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_options(parser)
    options = parser.parse_args()
    registry.set_num_threads(options.threads)

    columns = []
    for requires_grad in False, True:
        steps = {name: functools.partial(repeated, step) for name, step in small_operators(requires_grad).items()}
        columns.append(fastest(steps, options.seconds / 10, options.rounds))
    print(f"{f'µs a call (target: {TARGET})':28}{'plain':>12}{'with grad':>12}")
    for name in columns[0]:
        print(f"{name:28}" + "".join(f"{column[name] / CALLS * 1e6:12.1f}" for column in columns))

    print(f"\n{'ms a training step':28}{'hand-built':>12}{'traced':>12}{'eager':>12}")
    for build in perceptron, convnet:
        times = fastest(training_steps(build), options.seconds, options.rounds)
        print(f"{build.__name__:28}" + "".join(f"{seconds * 1e3:12.3f}" for seconds in times.values()))


if __name__ == "__main__":
    main()
