"""Fully connected layers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu import K_BLOCK, PANEL, run_epilogue, sum_to
from netbrew.ops._ir import Contraction, Epilogue, Loop
from netbrew.ops._library._bilinear import second_order
from netbrew.ops._schema import at_least, equal, greatest, least
from netbrew.ops.kit import (
    Array,
    Backward,
    GradientOp,
    Ref,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    operator,
)
from netbrew.ops.vector.simd import LANES

_LEAST_SLICE, _ENOUGH_SUMS = 8 * K_BLOCK, 64 * PANEL


class Layer(NamedTuple):
    """X as `rows` of `features`, and W's strides along its features and its `units`."""

    rows: int
    features: int
    units: int
    feature_step: int
    unit_step: int
    output: Shape

    @staticmethod
    def of(X: Spec, W: Spec, axis: int, axis_w: int, transposed: bool = False) -> Layer:
        axis = X.axis(axis)
        rows, features = X.fold(axis)
        outer, inner = W.fold(W.axis(axis_w, "axis_w"))
        expected, units = (outer, inner) if transposed else (inner, outer)
        if features != expected:
            blob = W.label.partition(" ")[2]
            hint = f"Pass dim_in={features} where {blob} is created, or change the layers before it."
            raise ShapeError(f"{X} has {features} features, but {W} expects {expected}", hint)
        return Layer(rows, features, units, *((units, 1) if transposed else (1, features)), (*X.shape[:axis], units))

    def forward(self, steps: Steps, X: Tensor, W: Tensor, Y: Tensor, epilogue: Epilogue) -> None:
        def by_rows() -> None:
            rows = Loop(self.rows, a=self.features, c=self.units)
            features = Loop(self.features, a=1, b=self.feature_step)
            units = Loop(self.units, b=self.unit_step, c=1)
            # One row of a few long sums would leave most threads idle. All batches are cut alike, to round alike.
            k_slices = greatest(1, least(self.features // _LEAST_SLICE, _ENOUGH_SUMS // greatest(self.units, PANEL)))
            steps.add(Contraction(X, W, Y, [rows], [features], units, epilogue=epilogue, k_slices=k_slices))

        def by_units() -> None:
            """Weights that change would be transposed on every run. A small batch is cheaper to transpose, and back."""
            units, batch = Loop(self.units, a=self.features, c=1), Loop(self.rows, b=self.features, c=self.units)
            steps.add(Contraction(W, X, Y, [units], [Loop(self.features, a=1, b=1)], batch, in_one_go=rounds_alike))
            run_epilogue(steps, epilogue, Y.reshape(self.rows, self.units))

        # The two round alike only if each sum is added up in one go, and gets no more than a bias.
        rounds_alike = self.features <= K_BLOCK and epilogue.scale is None and epilogue.addend is None
        changes = not steps.is_constant(W) and (rounds_alike or not W.buffer.may_be_constant)
        is_small = at_least(self.rows, 2 * LANES) * at_least(least(self.units, self.features) // 4, self.rows)
        steps.branch(is_small * equal(self.feature_step, 1) * changes, by_units, by_rows)

    def to_input(self, steps: Steps, dY: Tensor, W: Tensor, dX: Tensor) -> None:
        rows, units = Loop(self.rows, a=self.units, c=self.features), Loop(self.units, a=1, b=self.unit_step)
        steps.add(Contraction(dY, W, dX, [rows], [units], Loop(self.features, b=self.feature_step, c=1)))

    def to_bias(self, steps: Steps, dY: Tensor, db: Tensor) -> None:
        sum_to(steps, dY.reshape(self.rows, self.units), db, (1, self.units))

    def to_weights(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor) -> None:
        """dW is the product of two matrices over their rows. Which comes first depends on W's layout."""
        sides = [(dY, self.units), (X, self.features)]
        (A, height), (B, width) = sides if self.feature_step == 1 else sides[::-1]
        rows, batch = Loop(height, a=1, c=width), Loop(self.rows, a=height, b=width)
        steps.add(Contraction(A, B, dW, [rows], [batch], Loop(width, b=1, c=1)))


def _define(name: str, transposed: bool, doc: str, samples: list[Sample]) -> None:
    @operator(
        name,
        doc,
        roles={"W": "weight", "b": "bias"},
        gradient=GradientOp(reads="X W dY", writes="dW db dX"),
        samples=samples,
    )
    def fc(X: Spec, W: Spec, b: Spec, *, axis: int = 1, axis_w: int = 1) -> Spec:
        layer = Layer.of(X, W, axis, axis_w, transposed)
        b.require_size(layer.units, f"to match {W}")
        return X.like(layer.output)

    @fc.lowering
    def _(
        steps: Steps,
        X: Tensor,
        W: Tensor,
        b: Tensor,
        Y: Tensor,
        axis: int,
        axis_w: int,
        epilogue: Epilogue | None = None,
    ) -> None:
        Layer.of(X, W, axis, axis_w, transposed).forward(steps, X, W, Y, epilogue or Epilogue(bias=b))

    @fc.in_numpy
    def _(X: Array, W: Array, b: Array, axis: int, axis_w: int) -> Array:
        rows, matrix = X.reshape(Spec.of(X).fold(axis)), W.reshape(Spec.of(W).fold(axis_w))
        return np.reshape(rows @ (matrix if transposed else matrix.T) + b, (*X.shape[:axis], b.size))

    @operator(f"{name}Gradient", f"The gradient of {name}.", outputs="dW db dX?")
    def gradient(X: Spec, W: Spec, dY: Spec, *, axis: int = 1, axis_w: int = 1) -> tuple[Spec, Spec, Spec]:
        layer = Layer.of(X, W, axis, axis_w, transposed)
        dY.require_size(layer.rows * layer.units, f"to match the output {layer.output}")
        return W.like(), W.like((layer.units,)), X.like()

    @gradient.lowering
    def _(
        steps: Steps, X: Tensor, W: Tensor, dY: Tensor, dW: Tensor, db: Tensor, dX: Tensor, axis: int, axis_w: int
    ) -> None:
        layer = Layer.of(X, W, axis, axis_w, transposed)
        if dW.wanted:
            layer.to_weights(steps, X, dY, dW)
        if db.wanted:
            layer.to_bias(steps, dY, db)
        if dX.wanted:
            layer.to_input(steps, dY, W, dX)

    @gradient.differentiate
    def _(
        g: Backward, X: Ref, W: Ref, dY: Ref, db: Ref, ddX: Ref = None, ddW: Ref = None, ddb: Ref = None
    ) -> tuple[Ref, Ref, Ref]:
        def forward(x: Ref, w: Ref, b: Ref) -> Ref:
            return g.emit(name, x, w, g.filled(db, 0) if b is None else b, inherit=True)

        def backward(x: Ref, w: Ref) -> tuple[Ref, Ref]:
            dw, _, dx = g.emit(gradient.name, x, w, dY, outputs=3, inherit=True)
            return dx, dw

        return second_order(g, forward, backward, (X, W), (ddX, ddW, ddb))


_define(
    "FC",
    False,
    "X times the transpose of W, plus b. X is folded into a matrix at `axis`, and W at `axis_w`.",
    [
        Sample((7, 19), (37, 19), (37,)),
        Sample((1, 5), (70, 5), (70,)),
        Sample((2, 3, 2, 2), (2, 3, 4), (6,), axis=2, axis_w=2),
        Sample((0, 4), (3, 4), (3,)),
        Sample((2, 0), (3, 0), (3,)),
        Refused((2, 4), (3, 5), (3,), says="has 4 features"),
        Refused((2, 4), (3, 4), (4,), says="must have 3 elements"),
    ],
)
_define(
    "FCTransposed",
    True,
    "FC with its weights stored as (features, units): X times W, plus b.",
    [Sample((7, 19), (19, 21), (21,)), Sample((2, 3, 2), (3, 2, 4), (4,), axis_w=2), Sample((2, 3), (3, 1), (1,))],
)
