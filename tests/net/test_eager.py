"""Eager tensors: arithmetic, indexing, the backward pass, and what crosses to NumPy."""

import copy
import gc
import operator
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from netbrew import ops as registry
from netbrew.net import eager
from netbrew.net.eager import Tensor, _operation, ops
from netbrew.ops import DataError, GradientError, OperatorError, ShapeError, _routine
from netbrew.ops.kit import Spec
from netbrew.ops.kit import operator as define
from netbrew.proto import dequantize, quantize, quantized_type


def draw(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


def close(got, want, **options):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(np.asarray(got), want, **{"rtol": 1e-5, "atol": 1e-6, **options})


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("function", ARITHMETIC + COMPARISONS)
def test_operators_broadcast_and_reflect(function):
    a, b = draw(2, 1, 3), draw(4, 1, seed=1)
    for other in b, b.astype(np.float64), b.tolist(), 2, 0.3, np.float64(1.5), True:
        same = np.asarray(other, np.float32)
        for got, want in (
            (function(Tensor(a), other), function(a, same)),
            (function(other, Tensor(a)), function(same, a)),
        ):
            assert isinstance(got, Tensor) and got.dtype == want.dtype
            close(got, want)
    close(function(Tensor(a), Tensor(b)), function(a, b))


def test_element_types():
    whole, wide = Tensor(np.array([1, 2, 7], np.int32)), Tensor(np.ones(3))
    assert [Tensor(data).dtype for data in (1.0, [1.0], [1], [True])] == [np.float32, np.float32, np.int64, np.bool_]
    assert [each.dtype for each in (whole + 1, whole * 0.5, whole + wide)] == [np.int32, np.float32, np.float64]
    assert (whole / 2).tolist() == [0.5, 1, 3.5] and (whole**5).tolist() == [1, 32, 16807]
    assert (whole + 2**40).tolist()[0] == 2**40 + 1
    assert (wide * 0.1).tolist() == [0.1] * 3 and (wide + 0.1).tolist() == [1.1] * 3
    assert ((whole > 1) & ~(whole > 5)).tolist() == [False, True, False] and (whole > 1).sum().item() == 2
    assert np.signbit(ops.ConstantFill(value=-0.0)) and not np.signbit(ops.ConstantFill(value=0.0))
    assert [ops.ConstantFill(value=value).dtype for value in (1, 1.0)] == [np.int64, np.float32]
    with pytest.raises(TypeError, match="complex"):
        Tensor(np.ones(2, complex))
    with pytest.raises(GradientError, match="only floats"):
        Tensor([1], requires_grad=True)
    with pytest.raises(ShapeError, match=r"Tanh: X \(3,\) is int32, but must be float32"):
        ops.Tanh(whole)
    with pytest.raises(TypeError):
        whole + None


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, lambda a, b: abs(a) + ~a * b])
def test_integers_divide_as_in_python(function):
    a, b = np.arange(-7, 8, dtype=np.int32)[:, None], np.int32([-3, -1, 2, 5])
    for got, want in (function(Tensor(a), b), function(a, b)), (function(-4, Tensor(b)), function(-4, b)):
        np.testing.assert_array_equal(got.numpy(), want, strict=True)


def test_what_would_be_silently_wrong():
    x = Tensor([1.0, 2.0], True)
    assert Tensor(np.full(4, 2**30, np.int32)).sum().item() == 2**32
    assert ops.TopK(x, k=Tensor(1))[0].tolist() == [2]
    with pytest.raises(TypeError, match="Scale: only an integer tensor"):
        ops.Scale(x, scale=Tensor(2.5))
    for compute in lambda: x * [x[1], x[0]], lambda: ops.Mul(x, [[x[1], 1.0]]):
        with pytest.raises(TypeError, match="would get no gradient"):
            compute()
    with pytest.raises(ShapeError, match="take integers"):
        x // 2
    with pytest.raises(DataError, match="zero"):
        Tensor([1]) % 0


def test_grad_runs_only_what_leads_to_its_inputs():
    w, v = Tensor([2.0], True), Tensor([3.0], True)
    hidden, other = w * w, v * v
    assert eager.grad(hidden * hidden * other, [hidden])[0].item() == 2 * 4 * 9
    (hidden + other).backward()  # neither was freed
    assert (w.grad.item(), v.grad.item()) == (4, 6)
    assert eager.grad(hidden * hidden, [hidden])[0].item() == 8
    with pytest.raises(GradientError, match="already freed"):
        eager.grad(hidden * w, [w])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.Concat(x, x),
        lambda x: ops.AveragePool(x, kernel=2, pad=1),
        lambda x: x[0, [1, 0], None, ::-1],
        lambda x: x.squeeze().flatten(),
        lambda x: x[0, 1, 2, 3].reshape(1).reshape(()),
    ],
)
def test_an_operator_means_the_same_for_a_quantized_tensor(function):
    x = Tensor(draw(1, 2, 3, 4), dtype=quantized_type(0.01, 20))
    close(x.astype(np.float32), draw(1, 2, 3, 4), atol=0.0051)
    result = function(x)
    assert result.dtype == x.dtype
    close(result.astype(np.float32), function(x.astype(np.float32)), atol=0.0051)
    assert f"{eager.ones((), x.dtype):.2f}" == "1.00"


def test_quantized_tensors_run_the_int8_operators():
    a, b = quantize(draw(2, 5) - 1, quantized_type(0.01, 100)), quantize(draw(2, 5, seed=1), quantized_type(0.02, 0))
    total = Tensor(a) + Tensor(b)
    assert total.dtype == quantized_type(0.03, 33)
    close(total.astype(np.float32), dequantize(a) + dequantize(b), atol=0.016)
    close(ops.Relu(Tensor(a)).astype(np.float32), np.maximum(dequantize(a), 0))
    assert Tensor(dequantize(a)).astype(a.dtype).numpy().tobytes() == a.tobytes()
    _, net = eager.trace(lambda x, y: ops.Relu(x + y).reshape(x.shape[0], 1, -1), a, b)
    assert [op.type for op in net.op] == ["Int8Add", "Int8Relu", "Int8Reshape"]
    with pytest.raises(ShapeError, match=r"Mul: .* is quantized uint8"):
        Tensor(a) * Tensor(b)
    with pytest.raises(ShapeError, match=r"Int8Add: .* must be quantized"):
        Tensor(a) + 1.0
    with pytest.raises(OperatorError, match="FC: needs Y_scale"):
        ops.FC(Tensor(a), Tensor(b), np.zeros(2, np.int32).view(quantized_type(1, 0, np.int32)))


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (3,)), ((3,), (3, 2)), ((2, 3), (3,)), ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((3,), (5, 3, 2))],
)
def test_matmul(left, right):
    a, b = Tensor(draw(*left), True), Tensor(draw(*right, seed=1), True)
    close(a @ b, want := a.numpy() @ b.numpy())
    close(a.numpy() @ b, want)
    (a @ b).backward()
    for x in a, b:  # the sum is linear in each
        close((x.grad * x).sum(), want.sum())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(),
        lambda x: x.sum(()),
        lambda x: x.mean((0, -1), keepdims=True),
        lambda x: x.max(1),
        lambda x: x.min().sum(),
        lambda x: x.argmax(),
        lambda x: x.argmin(1, keepdims=True),
        lambda x: x.reshape(-1, 2).T,
        lambda x: x.reshape((4, 1, 6)).squeeze(),
        lambda x: x[:1, :1, :1].reshape(()),
        lambda x: x.transpose(1, -1, 0).flatten(),
        lambda x: x.swapaxes(0, -1),
        lambda x: abs(-x) + sum(x) + len(x) + x.size,
    ],
)
def test_methods_match_numpy(function):
    close(function(Tensor(draw(2, 3, 4))), function(draw(2, 3, 4)))


def check_index(shape, key):
    array = draw(*shape)
    x, want = Tensor(array, True), array[key]
    close(x[key], want)
    expected, weights = np.zeros_like(array), draw(*np.shape(want), seed=1)
    np.add.at(expected, key, weights)
    x[key].backward(weights)
    close(x.grad, expected)


@settings(max_examples=60)
@given(npst.basic_indices((3, 4, 2), allow_newaxis=True))
def test_basic_indexing(key):
    check_index((3, 4, 2), key)


@pytest.mark.parametrize(
    "key",
    [
        [2, 0, 2, -1],
        [],
        np.s_[:, [[0, 1], [1, 1]]],
        np.s_[[0, 2], [1, -1]],
        np.s_[:, [[0], [3]], [1, 0, 1]],
        np.s_[[0, 2], ::2, [1, 0]],
        np.s_[1, :, [1, 0]],
        np.s_[None, 1:, [3, 3], 0],
        np.s_[:, [0], ..., [1]],
        np.array([True, False, True]),
        np.s_[:, draw(4, 2) > 1],
        np.array([1, 1], np.uint8),
    ],
)
def test_array_indexing(key):
    check_index((3, 4, 2), key)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), 1.0, True, "a", (..., ...), [0.5], np.array([True, False])])
def test_bad_indices(key):
    with pytest.raises(IndexError):
        Tensor(draw(3, 4))[key]


def test_array_indices_are_checked_on_each_axis():
    with pytest.raises(DataError, match="out of range"):
        Tensor(draw(3, 4))[[0], [4]]


def test_gradients_accumulate_until_they_are_reset():
    w = Tensor([1.0, 2.0], requires_grad=True)
    y = w * w + w
    y.backward(keep_graph=True)
    y.backward([10, 100])
    assert w.grad.tolist() == [33, 505] and y.grad is None and not w.grad.requires_grad
    with pytest.raises(GradientError, match=r"gradient of Add: an earlier backward(?s:.*)keep_graph=True"):
        y.backward()
    assert w.grad.tolist() == [33, 505]
    w.grad = None
    w.backward()
    assert w.grad.tolist() == [1, 1]
    with pytest.raises(ShapeError, match=r"shape \(2,\), but got float32 of shape \(3,\)"):
        (w * 2).backward(draw(3))
    with pytest.raises(GradientError, match="doesn't require"):
        (w.detach() * 2).backward()


def test_gradients_of_gradients():
    x = Tensor(2.0, requires_grad=True)
    (x * x * x * x).backward(create_graph=True)
    (second,) = eager.grad(x.grad, [x], create_graph=True)
    assert [x.grad.item(), second.item(), eager.grad(second, [x])[0].item()] == [32, 48, 48]
    inner = x * 3
    assert [each and each.item() for each in eager.grad(inner * inner, [inner, x, Tensor(1.0, True)])] == [12, 36, None]


def test_sparse_gradients():
    table = Tensor(draw(5, 2), requires_grad=True)
    (ops.Gather(table, [[1, 1], [4, -1]]).sum() + ops.Gather(table, np.array([0], np.int32)).sum()).backward()
    ops.Gather(table, 0).backward()
    assert sorted(table.grad.rows[0].tolist()) == [-1, 0, 0, 1, 1, 4]
    assert table.grad[:, 0].tolist() == [2, 2, 0, 0, 2] and table.grad.rows
    table.sum().backward()
    assert table.grad[:, 0].tolist() == [3, 3, 1, 1, 3] and not isinstance(table.grad, eager.SparseGradient)
    (through,) = eager.grad(ops.Gather(table * 2, [3, 3]), [table])
    assert through[:, 0].tolist() == [0, 0, 0, 4, 0]


def test_nothing_spoils_a_pending_gradient():
    array = np.array([3.0, 4.0], np.float32)
    x, w = Tensor(array), Tensor([5.0, 6.0], requires_grad=True)
    hidden = ops.Exp(w - w.detach())
    loss = (x * w * w * hidden).sum()
    array[:] = 0
    for tensor in x, w, hidden:
        tensor.numpy()[:] = 0
        np.array(tensor)[:] = 0
        if (exported := np.from_dlpack(tensor)).flags.writeable:
            exported[:] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            np.asarray(tensor).setflags(write=True)
    x.set_data([0, 0])
    w.grad = [1, 1]
    eager.SGD([w], lr=1).step()
    with eager.no_grad():
        w -= 1
    assert w.tolist() == [3, 4]
    w.grad = None
    loss.backward()
    assert w.grad.tolist() == [105, 192]
    with pytest.raises(GradientError, match="result of an operator"):
        hidden.set_data([0, 0])
    with pytest.raises(GradientError, match="no_grad"):
        w += 1
    with pytest.raises(ShapeError, match="set_data"):
        w.set_data(draw(3))


def test_numpy_and_dlpack():
    image = ops.MaxPool(draw(2, 3, 4, 4), kernel=1)  # stored channels-last
    for array in np.asarray(image), image.numpy(), np.from_dlpack(image), eager.from_dlpack(image.numpy()).numpy():
        close(array, draw(2, 3, 4, 4))
    assert np.asarray(image, np.float64).dtype == np.float64 and image.__dlpack_device__() == (1, 0)
    close(np.mean(np.concatenate([image, image]), 0), np.mean(image, axis=0))
    assert np.shares_memory(image.__array__(copy=False), np.asarray(image))
    with pytest.raises(ValueError, match="no copy"):
        image.__array__(np.float64, copy=False)
    with pytest.raises(BufferError):
        image.__dlpack__(copy=False)
    w = Tensor([1.5], requires_grad=True)
    assert (repr(w), f"{w:.2f}", float(w), int(w), bool(w)) == (
        "Tensor([1.5], requires_grad=True)",
        "1.50",
        1.5,
        1,
        True,
    )
    for twin in copy.deepcopy(w), pickle.loads(pickle.dumps(w)):
        (twin * 2).backward()
        assert twin.grad.item() == 2 and w.grad is None


def test_no_grad_belongs_to_its_thread():
    w = Tensor(1.0, requires_grad=True)
    with eager.no_grad(), ThreadPoolExecutor(1) as other:
        assert not (w * 2).requires_grad and not w[...].requires_grad
        assert other.submit(lambda: w * 2).result().requires_grad
    for decorate in eager.no_grad, eager.no_grad():
        assert not decorate(lambda: w * 2)().requires_grad
        with pytest.raises(ZeroDivisionError):
            decorate(lambda: 1 / 0)()
    assert (w * 2).requires_grad


def test_threads_share_operators_and_parameters():
    w, bias, start = Tensor(np.ones((3, 8), np.float32), True), Tensor(np.zeros(3, np.float32)), threading.Barrier(4)

    def work(number):
        start.wait()
        for _ in range(200):
            y = ops.FC(np.full((2, 8), number, np.float32), w, bias)
            assert y.tolist() == [[8 * number] * 3] * 2
            y.backward()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert w.grad.tolist() == [[2 * 200 * 6] * 8] * 3


def test_long_chain_needs_no_recursion():
    x = y = Tensor(1.0, requires_grad=True)
    for _ in range(100_000):
        y = -y
    y.backward(keep_graph=True)
    assert x.grad.item() == 1
    del y  # and neither does freeing it


@pytest.mark.parametrize("create_graph", [False, True])
def test_graphs_go_without_the_collector(create_graph):
    gc.disable()
    try:
        w = Tensor(draw(3), requires_grad=True)
        hidden = ops.Tanh(w * w)
        loss, watched = hidden.sum(), weakref.ref(hidden._term.value)
        del hidden
        assert watched()
        loss.backward(create_graph=create_graph)
        assert bool(watched()) == create_graph
        del w, loss
        assert not watched()
    finally:
        gc.enable()


def test_caches_are_bounded(monkeypatch):
    for module, name, limit in (
        (_routine, "_lowerings", "CACHED_LOWERINGS"),
        (_operation, "_operations", "CACHED_OPERATIONS"),
    ):
        monkeypatch.setattr(module, name, {})
        monkeypatch.setattr(module, limit, 5)
    for size in range(1, 20):
        close(Tensor(draw(size)) * size, draw(size) * size)
    close(ops.GivenTensorFill(values=draw(99), shape=[99]), draw(99))
    assert all(routine.call.operator.name == "Scale" for routine, *_ in _routine._lowerings)
    assert len(_routine._lowerings) == len(_operation._operations) == 5


def test_convolutions_stay_channels_last_and_see_new_weights(eager_threads):
    x, w = draw(2, 16, 8, 8), Tensor(draw(16, 16, 3, 3, seed=1))
    hidden = ops.Relu(ops.Conv(x, w, kernel=3, pad=1) + 1)
    assert hidden._term.value.kind.channels_last
    before = ops.Conv(hidden, w, kernel=3)
    w.set_data(w.numpy() * 2)
    close(ops.Conv(hidden, w, kernel=3), before.numpy() * 2)


def test_outputs_and_inputs_of_any_kind():
    x = Tensor(draw(2, 4), requires_grad=True)
    left, _ = ops.Split(x, split=[1, 3], axis=1)
    ops.Concat([left, left], axis=0).backward()
    assert x.grad.tolist() == [[2, 0, 0, 0]] * 2
    assert len(ops.Split(x, outputs=4)) == 4 and ops.Dropout(x, outputs=2)[1].dtype == np.bool_
    assert ops.Gather(["a", "b"], [1]).tolist() == [b"b"] and ops.EnforceFinite(x) is None
    counter = ops.CreateCounter(init_count=5)
    assert [ops.CountUp(counter).item() for _ in range(2)] == [5, 6]
    assert [ops.Reshape(x, shape).shape for shape in ([4, 2], [8, 1])] == [(4, 2), (8, 1)]
    with pytest.raises(OperatorError, match="outputs="):
        ops.Split(x)
    with pytest.raises(AttributeError, match='Did you mean "Relu"'):
        ops.Rellu(x)


def test_random_operators_follow_the_seed():
    def two_draws():
        registry.set_seed(3)
        return [ops.GaussianFill(shape=[4]).tolist() for _ in range(2)]

    first, second = two_draws()
    assert first != second and two_draws() == [first, second]


def test_errors_name_the_operator_and_the_line():
    x, line = Tensor(draw(2, 3), requires_grad=True), sys._getframe().f_lineno
    with pytest.raises(ShapeError, match=rf"Add: A \(2, 3\) and B \(2,\) .*\n  Called at test_eager.py:{line + 2}"):
        x + draw(2)
    clipped = ops.ClipTensorByScaling(x, [1.0], threshold=1.0)
    with pytest.raises(GradientError, match=rf"of ClipTensorByScaling: has no gradient.\n.*test_eager.py:{line + 3}"):
        clipped.backward()


def test_an_operator_may_be_defined_again(monkeypatch):
    monkeypatch.setattr(registry._operator, "_registry", dict(registry._operator._registry))
    for factor in 2, 3:

        @define("EagerTimes", host=lambda X, factor=factor: X * factor)
        def _(X: Spec):
            return X.like()

        assert ops.EagerTimes(1.0).item() == factor


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from(ARITHMETIC[:3]), st.integers(0, 99), st.integers(0, 99)), max_size=8))
def test_shared_values_match_finite_differences(program):
    def compute(x, squash):
        values = [x]
        for function, a, b in program:
            values.append(squash(function(values[a % len(values)], values[b % len(values)])))
        return sum(values)

    x = Tensor(np.array(0.7), requires_grad=True)
    compute(x, ops.Tanh).backward()
    close(x.grad, (compute(0.7 + 1e-6, np.tanh) - compute(0.7 - 1e-6, np.tanh)) / 2e-6)
