"""Modules, layers and optimizers."""

import copy
import pickle
import threading

import numpy as np
import pytest
from calls import assert_close as close

from netbrew.net import eager
from netbrew.net.eager import Tensor, ops
from netbrew.ops import BlobError, ShapeError

rng = np.random.default_rng(0)
X = rng.standard_normal((6, 3, 5)).astype(np.float32)


class Tower(eager.Module):
    def __init__(self):
        self.blocks = [eager.Linear(5, 5), eager.Sequential(eager.BatchNorm(3), ops.Relu, drop=eager.Dropout())]
        self.heads = {"again": self.blocks[0], "plain": eager.Linear(5, 2, bias=False)}
        self.gain = Tensor(2.0, requires_grad=True)

    def forward(self, x):
        self.last = self.blocks[1](self.blocks[0](x))
        return self.heads["plain"](self.last) * self.gain


def test_names_and_modes():
    tower = Tower()
    assert tower(X).shape == (6, 3, 2)
    names = ["gain", "blocks.0.weight", "blocks.0.bias", "blocks.1.0.weight", "blocks.1.0.bias", "heads.plain.weight"]
    assert list(tower.named_parameters()) == names
    assert set(tower.named_tensors()) - set(names) == {"blocks.1.0.running_mean", "blocks.1.0.running_var"}
    assert tower.blocks[1]["drop"].training and not tower.eval().blocks[1][-1].training
    assert list(tower.blocks[1][1:].named_modules()) == ["", "drop"]
    assert "  heads.plain: Linear(weight: (2, 5))" in repr(tower)


def test_state_is_loaded_whole_or_not_at_all():
    first, second = Tower(), Tower()
    state, before = first.state_dict(), second.blocks[0].weight.numpy()
    with pytest.raises(ShapeError, match=r"heads\.plain\.weight"):
        second.load_state_dict(state | {"heads.plain.weight": X})
    with pytest.raises(BlobError, match='Did you mean "gain"'):
        second.load_state_dict(state | {"gaim": 1.0})
    with pytest.raises(BlobError, match='no value for "gain"'):
        second.load_state_dict({})
    close(second.blocks[0].weight, before)
    second.load_state_dict(state | {"other": 1.0}, strict=False)
    for twin in second, copy.deepcopy(first), pickle.loads(pickle.dumps(first.blocks[0])):
        layer = twin.blocks[0] if isinstance(twin, Tower) else twin
        close(layer(X), first.blocks[0](X).numpy())


def test_a_state_may_use_any_name_of_a_shared_tensor():
    tower = Tower()
    state = tower.state_dict() | {"heads.again.bias": np.ones(5), "blocks.1.0.num_batches_tracked": 3}
    del state["blocks.0.bias"]
    tower.load_state_dict(state)
    assert tower.blocks[0].bias.tolist() == [1] * 5


def test_a_frozen_parameter_is_still_one():
    layer = eager.Linear(5, 2)
    for parameter in layer.parameters():
        parameter.requires_grad = False
    layer = copy.deepcopy(layer)
    with pytest.raises(ValueError, match="would train nothing"):
        eager.SGD(layer, 1)
    with eager.no_grad():
        for parameter in layer.parameters():
            parameter *= 0
    assert not layer(X).requires_grad and not layer(X).numpy().any()
    layer.parameters()[1].requires_grad = True
    layer(X).backward()
    eager.SGD(layer, 1).step()
    assert layer.bias.tolist() == [-18, -18] and not layer.weight.numpy().any()


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: eager.LayerNorm((5, 3))(X), "must end in"),
        (lambda: eager.cross_entropy(X, [0] * 6), "without the last axis"),
        (lambda: eager.SGD(Tower(), nesterov=True), "needs a momentum"),
        (lambda: eager.Adam(Tower(), beta2=1), "beta2 must be below 1"),
    ],
)
def test_refusals(call, says):
    with pytest.raises((ShapeError, ValueError), match=says):
        call()


def test_linear_conv_and_layer_norm():
    linear = eager.Linear(5, 2)
    for x in X, X[0], X[0, 0]:
        close(linear(x), x @ linear.weight.numpy().T + linear.bias.numpy())
    conv = eager.Conv(3, 3, [2], stride=2, pad=1, group=3, bias=False)
    windows = np.pad(X, [(0, 0), (0, 0), (1, 0)]).reshape(6, 3, 3, 2)
    close(conv(X), np.einsum("ncik,ck->nci", windows, conv.weight.numpy()[:, 0]))
    assert eager.Conv(3, 4, (1, 3), pad=(0, 1))(X[:, :, None]).shape == (6, 4, 1, 5)
    assert eager.Conv(3, 4, np.array([1, 3]), pad=np.array([0, 1]))(X[:, :, None]).shape == (6, 4, 1, 5)
    assert eager.LayerNorm(np.array([3, 5])).weight.shape == (3, 5)
    close(eager.LayerNorm(5)(X), (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5))
    for make in lambda: eager.Linear(0, 2), lambda: eager.Conv(3, 4, 3, group=2), lambda: eager.Dropout(1):
        with pytest.raises(ValueError, match=r"Linear|Conv|Dropout"):
            make()


def test_batch_norm_and_dropout_in_both_modes():
    norm, dropout = eager.BatchNorm(3), eager.Dropout(0.25)
    mean, var = X.mean((0, 2), keepdims=True), X.var((0, 2), keepdims=True)
    close(norm(X), (X - mean) / np.sqrt(var + 1e-5))
    mean, var = 0.1 * mean, 0.9 + 0.1 * var * 30 / 29
    for _ in range(2):
        close(norm.eval()(X), (X - mean) / np.sqrt(var + 1e-5))
    ones = Tensor(np.ones(1000, np.float32), requires_grad=True)
    dropped = dropout(ones)
    dropped.backward()
    assert 200 < (dropped == 0).sum().item() < 300 and dropout(ones).tolist() != dropped.tolist()
    close(ones.grad, dropped.numpy())
    close(dropout.eval()(ones), ones.numpy())


OPTIMIZERS = {
    "sgd": lambda module: eager.SGD(module, 0.1, weight_decay=0.1),
    "momentum": lambda module: eager.SGD(module, 0.1, momentum=0.9),
    "nesterov": lambda module: eager.SGD(module.parameters()[:2], 0.1, momentum=0.9, nesterov=True),
    "adam": lambda module: eager.Adam(module, 0.05, weight_decay=0.1),
    "adagrad": lambda module: eager.Adagrad(module, 0.1),
    "adadelta": lambda module: eager.Adadelta(module),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_optimizers_step_as_they_do_in_a_net(make):
    module = eager.Sequential(eager.Embedding(7, 4), lambda x: x.mean(1), eager.Linear(4, 3))
    ids, labels = rng.integers(0, 6, (4, 5, 2)), rng.integers(0, 3, (4, 5))
    optimizer, start = make(module), module.state_dict()
    model = eager.to_trainable(module, eager.cross_entropy, ids[0], labels[0], optimizer=optimizer)
    for batch in zip(ids, labels, strict=True):
        optimizer.zero_grad()
        loss = eager.cross_entropy(module(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        assert model.step(*batch) == pytest.approx(loss.item(), rel=1e-4)
    for name, value in module.state_dict().items():
        close(model.workspace.fetch_blob(name), value)
    moved = (module[0].weight != start["0.weight"]).sum(1)
    assert moved[0].item() == 4 and moved[6].item() == 0


def test_momentum_by_hand_with_a_changing_rate():
    w = Tensor(np.array([1.0]), requires_grad=True)
    optimizer = eager.SGD([w, w], lr=0.5, momentum=0.5)
    w.grad = [1.0]
    optimizer.step()
    optimizer.lr = 0.125
    optimizer.step()
    assert w.item() == 1 - 0.5 - (0.25 + 0.125) and w.grad.item() == 1
    for bad in [], [w * 2], w:
        with pytest.raises((TypeError, ValueError), match="SGD"):
            eager.SGD(bad)


def test_sparse_steps_overwrite_only_what_nobody_holds():
    table = eager.Embedding(4, 2)
    optimizer = eager.Adagrad(table, lr=1.0)

    def step():
        table.zero_grad()
        table([1, 1]).backward()
        optimizer.step()
        return np.asarray(table.weight).ctypes.data

    assert step() == step()
    for hold in np.asarray, Tensor.detach, lambda weight: (weight * weight).sum():
        held, before = hold(table.weight), table.weight.numpy()
        step()
        if getattr(held, "requires_grad", False):
            held = eager.grad(held, [table.weight])[0] / 2
        close(held, before)
        assert (table.weight != before).sum(1).tolist() == [0, 2, 0, 0]


def test_another_thread_never_sees_half_a_step():
    w = Tensor(np.zeros(200_000, np.float32), requires_grad=True)
    w.grad = np.ones(200_000, np.float32)
    optimizer = eager.SGD([w], lr=1)
    stepping = threading.Thread(target=lambda: [optimizer.step() for _ in range(200)])
    stepping.start()
    spreads = [np.ptp(np.asarray(w)) for _ in range(200)]
    stepping.join()
    assert not any(spreads) and w[-1].item() == -200


@pytest.mark.parametrize("training", [True, False])
def test_a_gradient_penalty_through_the_normalising_layers(training):
    model = eager.Sequential(eager.Conv(2, 3, 2), eager.BatchNorm(3), ops.Tanh, eager.LayerNorm(2), ops.Sigmoid)
    model = model.train() if training else model.eval()
    rng = np.random.default_rng(0)
    model[3].epsilon, images = 0.1, rng.standard_normal((4, 2, 3, 3), np.float32)

    def penalty():
        x = Tensor(images, True)
        return (eager.grad((model(x) ** 2).sum(), [x], create_graph=True)[0] ** 2).sum()

    for parameter in model.parameters():
        parameter.set_data(rng.uniform(0.5, 1.5, parameter.shape).astype(np.float32) * 0.4)
    penalty().backward()
    for name, parameter in model.named_parameters().items():
        start, step, ends = parameter.numpy(), 3e-3 * rng.standard_normal(parameter.shape, np.float32), []
        for value in start + step, start - step, start:
            parameter.set_data(value)
            ends.append(penalty().item())
        predicted = (parameter.grad.numpy() * step).sum()
        assert predicted == pytest.approx((ends[0] - ends[1]) / 2, rel=0.02, abs=1e-5 * ends[2]), name
