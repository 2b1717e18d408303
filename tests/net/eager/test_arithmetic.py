"""Arithmetic on eager tensors, their methods, and their element types."""

import operator

import numpy as np
import pytest
from eager_values import ARITHMETIC, close, draw

from netbrew.net import eager
from netbrew.net.eager import Tensor, ops
from netbrew.ops import DataError, GradientError, OperatorError, ShapeError
from netbrew.proto import dequantize, quantize, quantized_type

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
    _, net = eager.trace(lambda x: ops.Relu(x + x).reshape(x.shape[0], 1, -1), a)
    assert [op.type for op in net.op] == ["Int8Add", "Int8Relu", "Int8Reshape"]
    traced = eager.NetModule(*eager.trace(lambda x, y: (x + y).reshape(x.shape[0], 1, -1), a, b))
    assert traced(a[:1], b[:1]).shape == (1, 1, 5)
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
