"""Traces with free axes: sizes that the net works out, and decisions that it checks."""

import copy

import numpy as np
import pytest
from calls import assert_close as close

from netbrew.net import eager, pair, workspace
from netbrew.net.eager import Tensor, ops
from netbrew.net.eager._autograd.operation import operation_for
from netbrew.ops import BlobError, NetError, ShapeError
from netbrew.ops.kit import Spec
from netbrew.proto import declarations

BOTH = {"x": [0, 1]}
SIZES = [(1, 2), (2, 3), (3, 3), (5, 8), (4, 13)]


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_agree(nets, function, *arrays):
    expected = function(*map(Tensor, arrays))
    found = workspace.Predictor(*nets).run(arrays)
    for got, want in zip(found, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        close(got, want)


@pytest.mark.parametrize("example", [(1, 2), (3, 3)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(1) / x.shape[1],
        lambda x: x * (1 / x.shape[1]) + (x.shape[0] * 0.3 - x.shape[1] / x.shape[0]),
        lambda x: x + x.shape[1] % 3 - abs(x.shape[0] - 4) + x.shape[1] ** 2 + x.size // x.shape[0],
        lambda x: x * Tensor(x.shape[1], dtype=np.float32) ** -0.5 + Tensor(x.shape[0] / 2),
        lambda x: x.reshape(x.shape[0] * x.shape[1], 2, 2).reshape(x.shape[1], x.shape[0], -1),
        lambda x: x.flatten(1).reshape(x.shape),
        lambda x: x[:, -1] + x[:, x.shape[1] // 2] + x[:1, 0].squeeze(),
        lambda x: (x[:, 1:] - x[:, :-1], x[:, ::-2], x[:, -3:], x[:, x.shape[0] :]),
        lambda x: x + eager.arange(x.shape[1])[:, None] + eager.ones(x.shape),
        lambda x: ops.Reshape(x, shape=[x.shape[1], -1])[0],
        lambda x: ops.ConstantFill(shape=x.shape[:2], value=2.0),
        lambda x: x + ops.UniformFill(shape=[x.shape[1], 1]) * 0,
        lambda x: ops.Slice(x, starts=[0, x.shape[1] // 2], ends=[-1, -1]),
        lambda x: ops.Split(x, split=[1, x.shape[1] - 1], axis=1),
        lambda x: ops.Tile(x, tiles=x.shape[0], axis=1),
        lambda x: ops.Scale(x, scale=1 / x.shape[1]),
        lambda x: (y := ops.Concat(x, x[:, 1:], axis=1)).sum(1) / y.shape[1] / np.sqrt(y.shape[2]),
    ],
)
def test_arithmetic_on_free_sizes_is_done_by_the_net(function, example):
    nets = eager.trace(function, draw(*example, 4), free_axes=BOTH)
    assert "Assert" not in [op.type for op in nets[1].op]
    for sizes in SIZES:
        assert_agree(nets, function, draw(*sizes, 4))


@pytest.mark.parametrize("function", [lambda x: x.shape[1] * x, lambda x: 1 / x.shape[1] - x, lambda x: x.shape[0] > x])
def test_a_size_may_stand_left_of_a_tensor(function):
    nets = eager.trace(function, draw(2, 3), free_axes=BOTH)
    assert_agree(nets, function, draw(1, 5))


class Attention(eager.Module):
    def __init__(self):
        self.words, self.places = eager.Embedding(20, 8), eager.Embedding(16, 8)
        self.qkv, self.norm, self.head = eager.Linear(8, 24), eager.LayerNorm(8), eager.Linear(8, 3)

    def forward(self, ids, mask):
        batch, length = ids.shape
        x = self.words(ids) + self.places(eager.arange(length))
        q, k, v = self.qkv(x).reshape(batch, length, 3, 2, 4).transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5 + (mask[:, None, None] - 1) * 1e4
        mixed = (ops.Softmax(scores, axis=3) @ v).swapaxes(1, 2).reshape(batch, length, -1)
        return self.head(self.norm(x + mixed).sum(1) / length)


def sentences(batch, length):
    rng = np.random.default_rng(length)
    return rng.integers(0, 20, (batch, length)), (rng.random((batch, length)) < 0.8).astype(np.float32) * 1e-4 + 1


def test_attention_at_any_batch_size_and_length():
    module = Attention()
    nets = eager.trace(module, *sentences(2, 2), free_axes={"ids": [0, 1], "mask": [0, -1]})
    for sizes in SIZES:
        assert_agree(nets, module, *sentences(*sizes))


def test_training_at_any_length():
    module, free_axes = Attention(), {"ids": [0, 1], "mask": [0, 1]}
    twin, labels = copy.deepcopy(module), np.arange(5) % 3
    model = eager.to_trainable(
        module, eager.cross_entropy, sentences(2, 3), labels[:2], optimizer=eager.SGD(module, 0.1), free_axes=free_axes
    )
    sgd = eager.SGD(twin, 0.1)
    for batch, length in SIZES:
        sgd.zero_grad()
        loss = eager.cross_entropy(twin(*map(Tensor, sentences(batch, length))), labels[:batch])
        loss.backward()
        sgd.step()
        assert model.step(*sentences(batch, length), labels[:batch]) == pytest.approx(loss.item(), rel=1e-3)


def test_images_of_any_size():
    conv = eager.Conv(2, 3, 3, stride=2)

    def function(x):
        y = ops.MaxPool(conv(x), kernel=2, stride=2, legacy_pad=3)
        batch, channels, height, width = y.shape
        assert type(channels) is int
        return y.reshape(batch, channels, height * width).sum(2) / (height * width)

    nets = eager.trace(function, draw(1, 2, 7, 7), free_axes={"x": [0, 2, 3]})
    for shape in (2, 2, 9, 12), (1, 2, 16, 5):
        assert_agree(nets, function, draw(*shape))


def test_the_other_axes_are_ints_and_are_recorded_once_they_are_seen():
    def function(x):
        assert [type(size) is int for size in x.shape] == [True, False, True]
        return -x

    assert declarations.shapes(eager.trace(function, draw(2, 3, 4), free_axes={"x": [1]})[1]) == {"x": (2, None, 4)}
    assert declarations.shapes(eager.trace(lambda x: x.flatten() / x.flatten().shape[0], draw(2, 1))[1]) == {
        "x": (None, 1)
    }
    assert declarations.shapes(eager.trace(lambda x: x / len(x), draw(2, 3), free_axes={"x": []})[1]) == {"x": (2, 3)}


@pytest.mark.parametrize("example", [(3, 3), (1, 3), (3, 1), (1, 1)])
def test_sizes_that_broadcast_in_a_later_run(example):
    def function(x, y):
        return (total := x + y) / total.shape[0]

    nets = eager.trace(function, *(draw(size, 2) for size in example))
    for sizes in (1, 4), (4, 1), (4, 4):
        assert_agree(nets, function, *(draw(size, 2) for size in sizes))


@pytest.mark.parametrize("size_of", [lambda n: min(n, 4), lambda n: len(range(n)[:4])])
def test_a_shape_rule_that_decides_in_python_is_not_trusted(size_of, monkeypatch):
    def rule(X, *bounds, cut):
        return Spec([size_of(X.shape[0]), *X.shape[1:]], X.dtype)

    def function(x):
        first = x[:4]
        return first.sum() / first.shape[0] / np.sqrt(first.shape[1])

    eager.trace(function, draw(6, 3))  # so that the operator is lowered by its own rule
    with monkeypatch.context() as patch:
        call = operation_for("Slice", [Tensor(0)._term], {"starts": [0, 0], "ends": [4, -1]}).call
        patch.setattr(call, "infer", lambda inputs: [rule(*inputs, cut=None)])
        nets = eager.trace(function, draw(6, 3))
    for size in 2, 9:
        assert_agree(nets, function, draw(size, 3))


@pytest.mark.parametrize(
    ("decide", "condition", "taken", "refused"),
    [
        (lambda n: n > 4, r"x.shape\[1\] >= 5", [5, 9], [4]),
        (lambda n: min(n, 8) is n, r"x.shape\[1\] <= 8", [1, 8], [9]),
        (lambda n: n != 1, r"x.shape\[1\] != 1", [2, 7], [1]),
        (lambda n: n % 2 == 0, "== 0", [2, 10], [7]),
        (lambda n: len(range(n // 4)), "== 1", [4, 7], [3, 8]),
    ],
)
def test_the_net_checks_what_python_decided(decide, condition, taken, refused):
    def function(x):
        return x * 2 if decide(x.shape[1]) else -x

    with pytest.warns(eager.TraceWarning, match=f'test_free_axes.py.*axis 1 of "x".*{condition}'):
        nets = eager.trace(function, draw(2, 6), free_axes=BOTH)
    for length in taken:
        assert_agree(nets, function, draw(3, length))
    for length in refused:
        for run in workspace.Predictor(*nets).run, lambda arrays: eager.NetModule(*nets)(*arrays):
            with pytest.raises(NetError, match=f"traced for .*{condition}"):
                run([draw(3, length)])


def test_a_check_outlasts_a_cut_and_passes_gradients(tmp_path):
    layer = eager.Linear(2, 2)

    def function(x):
        return layer(x) if x.shape[0] > 4 else -x

    with pytest.warns(eager.TraceWarning):
        pair.save(tmp_path, eager.trace(function, draw(6, 2), outputs="y"), "x", "y")
        model = eager.to_trainable(function, lambda y: y.sum(), draw(6, 2), optimizer=eager.SGD(layer, 1.0))
    assert_agree(pair.load(tmp_path), function, draw(5, 2))
    with pytest.raises(NetError):
        workspace.Predictor(*pair.load(tmp_path)).run([draw(4, 2)])
    model.step(draw(7, 2))
    close(model.workspace.fetch_blob("layer.bias"), layer.bias.numpy() - 7)


def test_sizes_that_python_found_equal_are_checked_with_no_warning():
    nets = eager.trace(lambda x, y: x.sum() if x.shape == y.shape else y.sum(), draw(2, 3), draw(2, 3))
    predictor = workspace.Predictor(*nets)
    close(predictor.run([draw(5, 3), -draw(5, 3)])[0], draw(5, 3).sum())
    with pytest.raises(NetError, match="traced for"):
        predictor.run([draw(5, 3), draw(4, 3)])


def test_a_size_from_the_data_is_checked_if_python_reads_it():
    with pytest.warns(eager.TraceWarning):
        predictor = workspace.Predictor(*eager.trace(lambda x: x / len(x[x > 0]), [1.0, -1.0, 2.0]))
    assert predictor.run([np.float32([4, 6])])[0].tolist() == [2, 3]
    with pytest.raises(NetError, match="traced for"):
        predictor.run([np.float32([4, 6, 8])])


@pytest.mark.parametrize("read", [range, float, np.zeros, lambda n: n**0.5, lambda n: n == 3, lambda n: [0] * n])
def test_an_axis_that_was_asked_for_is_never_fixed(read):
    with pytest.raises(eager.TraceError, match=r'axis 1 of "x" is free'):
        eager.trace(lambda x: (read(x.shape[1]), -x)[1], draw(2, 3), free_axes=BOTH)


def test_bad_free_axes():
    with pytest.raises(BlobError, match='"word", which is not an input'):
        eager.trace(lambda words: -words, draw(2), free_axes={"word": [0]})
    with pytest.raises(ShapeError, match="out of range"):
        eager.trace(lambda x: -x, draw(2), free_axes=BOTH)


def test_a_size_that_outlives_its_trace_is_the_examples():
    kept = []
    eager.trace(lambda x: (kept.append(x.shape[0]), -x)[1], draw(3))
    (size,) = kept
    assert eager.ones([size]).shape == (3,) and (Tensor([2.0]) * size).item() == 6
    assert_agree(eager.trace(lambda x: x * size, draw(3)), lambda x: x * 3, draw(5))
