"""LayerNorm, RMSNorm and Gelu, found in the formulas that exporters spell them out as.

A product with a number is expected as Scale, and a number that is added as a constant blob of one element.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.transforms import Builder, Graph, Pipeline, Report, Rule, Skip, Value, graph_pass, rewrite
from netbrew.transforms._analysis import ROUNDED, is_rounded, tidy_weights

_Formula = Callable[..., Any]


def number_in(value: Value) -> float | None:
    """The number in a constant scalar, which can't widen what it meets. It is float32, as arguments are."""
    array = value.array() if value.spec and value.shape == () and value.dtype == np.float32 else None
    return None if array is None else float(array)


def _norm_obstacle(x: Value, epsilon: Value, axes: tuple[int, ...], *per_column: Value | None) -> Skip | None:
    if not axes or sorted(axis - x.ndim if axis >= 0 else axis for axis in axes) != list(range(-len(axes), 0)):
        return Skip(f"the axes {list(axes)} aren't the last ones")
    if (number := number_in(epsilon)) is None or number < 0:
        return Skip(f"{epsilon} isn't a constant float32 scalar of 0 or more")
    if is_rounded(x):
        return Skip(ROUNDED)
    for value in filter(None, per_column):
        if value.shape != x.shape[-len(axes) :]:
            return Skip(f"{value} doesn't have the shape of the normalised axes")
    return None


def _layer_norm(
    op: Builder, x: Value, epsilon: Value, axes: tuple[int, ...], gamma: Value | None = None, beta: Value | None = None
) -> Any:
    if obstacle := _norm_obstacle(x, epsilon, axes, gamma, beta):
        return obstacle
    number = number_in(epsilon)
    if gamma is None or beta is None:
        return op.LayerNorm(x, axis=-len(axes), epsilon=number)
    return op.LayerNorm(x, gamma, beta, axis=-len(axes), epsilon=number, elementwise_affine=True)


def _layer_norm_rules(name: str, square: _Formula) -> list[Rule]:
    def parts(op: Any, x: Any, epsilon: Any, axes: Any) -> tuple[Any, Any, Any]:
        mean = op.ReduceMean(x, axes=axes)
        centred = op.Sub(x, mean)
        return mean, centred, op.Sqrt(op.Add(op.ReduceMean(square(op, centred), axes=axes), epsilon))

    def bare(op: Any, x: Any, epsilon: Any, axes: Any) -> Any:
        return op.Div(*parts(op, x, epsilon, axes)[1:])

    def affine(op: Any, x: Any, epsilon: Any, axes: Any, gamma: Any, beta: Any) -> Any:
        return op.Add(op.Mul(bare(op, x, epsilon, axes), gamma), beta)

    def as_in_keras(op: Any, x: Any, epsilon: Any, axes: Any, gamma: Any, beta: Any) -> Any:
        mean, _, std = parts(op, x, epsilon, axes)
        factor = op.Mul(op.Reciprocal(std), gamma)
        return op.Add(op.Mul(x, factor), op.Sub(beta, op.Mul(mean, factor)))

    return [
        rewrite(affine, name=f"layer_norm_by_{name}")(_layer_norm),
        rewrite(as_in_keras, name=f"keras_layer_norm_by_{name}")(_layer_norm),
        rewrite(bare, name=f"bare_layer_norm_by_{name}")(
            lambda op, x, epsilon, axes: _layer_norm(op, x, epsilon, axes)
        ),
    ]


_SQUARES: dict[str, _Formula] = {
    "sqr": lambda op, x: op.Sqr(x),
    "pow": lambda op, x: op.Pow(x, exponent=2.0),
    "mul": lambda op, x: op.Mul(x, x),
}

recognize_layer_norm = Pipeline(
    [rule for name, square in _SQUARES.items() for rule in _layer_norm_rules(name, square)], name="recognize_layer_norm"
)
recognize_layer_norm.__doc__ = "Turn (x - mean) / sqrt(variance + epsilon), with any scale and bias, into LayerNorm."


def _rms_norm(
    op: Builder, x: Value, epsilon: Value, axes: tuple[int, ...], gamma: Value | None = None, beta: Value | None = None
) -> Any:
    if obstacle := _norm_obstacle(x, epsilon, axes, gamma, beta):
        return obstacle
    if len(axes) > x.ndim or 0 in (shape := x.shape[-len(axes) :]):  # an importer writes 0 for a size that may vary
        return Skip(f"the normalised axes of {x} have no fixed size")
    gamma, beta = gamma or _uniform(op, shape, 1.0), beta or _uniform(op, shape, 0.0)
    return op.RMSNorm(x, gamma, beta, axis=-len(axes), eps=number_in(epsilon))


def _uniform(op: Builder, shape: tuple[int, ...], number: float) -> Any:
    """A stand-in for a scale or a bias, which RMSNorm can't do without, and which must never be trained."""
    if op.graph.init_net is None:
        return op.ConstantFill(shape=shape, value=number)
    return op.constant(np.full(shape, number, np.float32), trainable=False)


def _rms_norm_rules(name: str, square: _Formula, divide: _Formula) -> list[Rule]:
    def bare(op: Any, x: Any, epsilon: Any, axes: Any) -> Any:
        return divide(op, x, op.Add(op.ReduceMean(square(op, x), axes=axes), epsilon))

    def scaled(op: Any, x: Any, epsilon: Any, axes: Any, gamma: Any) -> Any:
        return op.Mul(bare(op, x, epsilon, axes), gamma)

    def affine(op: Any, x: Any, epsilon: Any, axes: Any, gamma: Any, beta: Any) -> Any:
        return op.Add(scaled(op, x, epsilon, axes, gamma), beta)

    return [
        rewrite(affine, name=f"affine_{name}")(_rms_norm),
        rewrite(scaled, name=name)(lambda op, x, epsilon, axes, gamma: _rms_norm(op, x, epsilon, axes, gamma)),
        rewrite(bare, name=f"bare_{name}")(lambda op, x, epsilon, axes: _rms_norm(op, x, epsilon, axes)),
    ]


# The ways to divide x by the root of y, each under the operator that marks it.
_DIVISIONS: dict[str, _Formula] = {
    "Div": lambda op, x, y: op.Div(x, op.Sqrt(y)),
    "Rsqrt": lambda op, x, y: op.Mul(x, op.Rsqrt(y)),
    "Reciprocal": lambda op, x, y: op.Mul(x, op.Reciprocal(op.Sqrt(y))),
    "Pow": lambda op, x, y: op.Mul(x, op.Pow(y, exponent=-0.5)),
}


@graph_pass
def recognize_rms_norm(graph: Graph) -> Report:
    """Turn x / sqrt(mean(x²) + epsilon), with any scale and bias, into RMSNorm."""
    # One pass, since a pipeline would open and check the net anew for each of the 36 rules.
    report, types = Report("recognize_rms_norm"), {node.type for level in graph.walk() for node in level}
    spellings = [(square, how) for square in _SQUARES for how in _DIVISIONS if {square.title(), how} <= types]
    with tidy_weights(graph):
        for square, how in spellings:
            for rule in _rms_norm_rules(f"rms_norm_by_{square}_and_{how.lower()}", _SQUARES[square], _DIVISIONS[how]):
                done = rule.apply_to(graph)
                report.applied += done.applied
                report.misses += done.misses
    report.misses = sorted(dict.fromkeys(report.misses), key=lambda miss: -miss.closeness)
    return report


def _gelu(op: Builder, x: Value, one: Value, half: float, inner: float) -> Any:
    return _gelu_obstacle(x, one, half, (inner, math.sqrt(0.5))) or op.Gelu(x)


def _fast_gelu(op: Builder, x: Value, one: Value, half: float, inner: float, cubic: float) -> Any:
    obstacle = _gelu_obstacle(x, one, half, (inner, math.sqrt(2 / math.pi)), (cubic, 0.044715))
    return obstacle or op.Gelu(x, fast_gelu=True)


def _gelu_obstacle(x: Value, one: Value, half: float, *roots: tuple[float, float]) -> Skip | None:
    """A Skip unless the constants are Gelu's, which models write with as few as five digits."""
    if (number_in(one), half) != (1, 0.5) or not all(math.isclose(*pair, rel_tol=2e-5) for pair in roots):
        return Skip("its constants aren't Gelu's")
    return Skip(ROUNDED) if is_rounded(x) else None


def _gelu_rules(name: str, product: _Formula) -> list[Rule]:
    def exact(op: Any, x: Any, one: Any, half: Any, inner: Any) -> Any:
        return product(op, x, op.Add(op.Erf(op.Scale(x, scale=inner)), one), half)

    def fast(cube: _Formula) -> _Formula:
        def pattern(op: Any, x: Any, one: Any, half: Any, inner: Any, cubic: Any) -> Any:
            polynomial = op.Add(x, op.Scale(cube(op, x), scale=cubic))
            return product(op, x, op.Add(op.Tanh(op.Scale(polynomial, scale=inner)), one), half)

        return pattern

    approximations = (rewrite(fast(cube), name=f"fast_gelu_{name}_by_{how}") for how, cube in _CUBES.items())
    return [rewrite(exact, name=f"gelu_{name}")(_gelu), *(make(_fast_gelu) for make in approximations)]


_CUBES: dict[str, _Formula] = {
    "pow": lambda op, x: op.Pow(x, exponent=3.0),
    "mul": lambda op, x: op.Mul(x, op.Mul(x, x)),
}
_PRODUCTS: dict[str, _Formula] = {
    "halving_last": lambda op, x, gate, half: op.Scale(op.Mul(x, gate), scale=half),
    "halving_x": lambda op, x, gate, half: op.Mul(op.Scale(x, scale=half), gate),
    "halving_gate": lambda op, x, gate, half: op.Mul(x, op.Scale(gate, scale=half)),
}

recognize_gelu = Pipeline(
    [rule for name, product in _PRODUCTS.items() for rule in _gelu_rules(name, product)], name="recognize_gelu"
)
recognize_gelu.__doc__ = "Turn x (1 + erf(x / √2)) / 2 into Gelu, and its approximation by tanh into the fast Gelu."
