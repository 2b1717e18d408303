"""Products of matrices."""

from __future__ import annotations

import math
import string
from typing import Any

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import Value, zeros
from netbrew.net.onnx._sizes import are_same


def _layer(op: Builder, x: Value, w: Value, is_transposed: bool) -> Value:
    """FC with zeros for a bias, which an Add may replace. A weight that is shared, or has a name, keeps its layout."""
    is_shared = w.array is None
    if w.transposes and (is_shared or w.readers <= 1):
        w, is_transposed = w.transposes, not is_transposed
    type = "FCTransposed" if is_transposed and (is_shared or w.readers > 1 or not w.is_folded) else "FC"
    units = op.parameter(w, "weight").size(1 if is_transposed else 0)
    if is_transposed and type == "FC":
        w = op.onnx.Transpose(w)
    result: Value = op.add(type, x, w, zeros((units,), x), axis=x.ndim - 1)
    result.dims = *x.shape[:-1], units
    return result


@rule()
def MatMul(op: Builder, a: Value, b: Value) -> Any:
    if (b.array is not None or b.transposes) and b.ndim == 2 and a.ndim >= 2 and a.dtype.kind == "f":
        return _layer(op, a, b, is_transposed=True)
    if a.ndim == b.ndim == 1:  # Caffe2 would give a vector of one
        return op.Squeeze(op.BatchMatMul(a, b), dims=[0])
    are_alike = a.ndim == b.ndim >= 2 and are_same(a.shape[:-2], b.shape[:-2])
    result = op.BatchMatMul(a, b, broadcast=None if are_alike else 1)
    if min(a.ndim, b.ndim) >= 2:
        result.dims = *op.sizes.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
    return result


@rule()
def Gemm(
    op: Builder, a: Value, b: Value, c: Value | None, *, alpha: float, beta: float, transA: Flag, transB: Flag
) -> Any:
    if a.dtype.kind != "f" and (alpha % 1 or beta % 1):
        raise Refusal("with integers, only a whole alpha and beta are supported")
    if transA and a.ndim > 1:
        a = op.onnx.Transpose(a, perm=[*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])
    if (b.array is not None or b.transposes) and a.ndim > 1 and a.dtype.kind == "f":
        product = _layer(op, a, b, is_transposed=not transB)
    else:
        product = op.onnx.MatMul(a, op.onnx.Transpose(b) if transB else b)
    product = product if alpha == 1 else op.onnx.Mul(product, alpha)
    if c is None or beta == 0:
        return product
    return op.onnx.Add(product, c if beta == 1 else op.onnx.Mul(c, beta))


@rule()
def Einsum(op: Builder, *xs: Value, equation: str) -> Any:
    terms, wanted = _parsed(equation, [x.ndim for x in xs])
    result, letters = xs[0], terms[0]
    for index, (x, term) in enumerate(zip(xs[1:], terms[1:], strict=True), 2):
        later = wanted + "".join(terms[index:])
        a, a_letters = _summed(op, result, letters, later + term)
        b, b_letters = _summed(op, x, term, later + letters)
        result, letters = _contracted(op, a, a_letters, b, b_letters, later)
    return _ordered(op, *_summed(op, result, letters, wanted), wanted)


def _parsed(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each input's letters and the output's. The axes of an ellipsis get letters too."""
    left, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(widths)]
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=False)]
    wanted = wanted.replace("...", spare)
    if [len(term) for term in terms] != ranks or not set(wanted) <= set("".join(terms)):
        raise Refusal(f"the equation {equation!r} doesn't fit inputs of ranks {ranks}")
    if any(len(set(term)) < len(term) for term in (*terms, wanted)):
        raise Refusal(f"the equation {equation!r} takes a diagonal, which isn't supported")
    return terms, wanted


def _summed(op: Builder, x: Value, letters: str, kept: str) -> tuple[Value, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return op.onnx.ReduceSum(x, axes, keepdims=0) if axes else x, "".join(each for each in letters if each in kept)


def _ordered(op: Builder, x: Value, letters: str, wanted: str) -> Any:
    return x if letters == wanted else op.onnx.Transpose(x, perm=list(map(letters.index, wanted)))


def _contracted(op: Builder, a: Value, a_letters: str, b: Value, b_letters: str, kept: str) -> tuple[Value, str]:
    batch = "".join(letter for letter in a_letters if letter in b_letters and letter in kept)
    inner = "".join(letter for letter in a_letters if letter in b_letters and letter not in kept)
    rows = "".join(letter for letter in a_letters if letter not in b_letters)
    columns = "".join(letter for letter in b_letters if letter not in a_letters)
    sizes = dict(zip(a_letters + b_letters, a.shape + b.shape, strict=True))

    def matrices(x: Value, letters: str, first: str, second: str) -> Any:
        own = dict(zip(letters, x.shape, strict=True))
        shape = [math.prod(map(own.__getitem__, group)) for group in (*batch, first, second)]
        return reshape(op, _ordered(op, x, letters, batch + first + second), shape)

    product = op.onnx.MatMul(matrices(a, a_letters, rows, inner), matrices(b, b_letters, inner, columns))
    shape = [*product.shape[:-2], *(sizes[letter] for letter in rows + columns)]
    return reshape(op, product, shape), batch + rows + columns
