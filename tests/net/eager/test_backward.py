"""The backward pass of eager mode, and the life of its graphs."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from eager_values import ARITHMETIC, close, draw
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew.net import eager
from netbrew.net.eager import Tensor, ops
from netbrew.ops import GradientError, ShapeError


def test_grad_runs_only_what_leads_to_its_inputs():
    w, v = Tensor([2.0], True), Tensor([3.0], True)
    hidden, other = w * w, v * v
    assert eager.grad(hidden * hidden * other, [hidden])[0].item() == 2 * 4 * 9
    (hidden + other).backward()  # neither was freed
    assert (w.grad.item(), v.grad.item()) == (4, 6)
    assert eager.grad(hidden * hidden, [hidden])[0].item() == 8
    with pytest.raises(GradientError, match="already freed"):
        eager.grad(hidden * w, [w])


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


def test_a_bias_gets_a_gradient_of_its_own_shape():
    b = eager.Tensor(np.zeros((1, 2), np.float32), requires_grad=True)
    eager.ops.FC(np.ones((3, 4), np.float32), np.ones((2, 4), np.float32), b).sum().backward()
    assert b.grad.tolist() == [[3, 3]]
