"""What the Int8 operators share: their output's scale and zero point, and samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops.kit import Array, Draw, DType, Operator, OperatorError, Shape, Spec, type_name
from netbrew.proto import Quantization, quantization_of, quantized_type


@dataclass(frozen=True)
class Levels:
    """A group of arguments: the output's integer `q` stands for `Y_scale * (q - Y_zero_point)`."""

    Y_scale: float | None = None
    Y_zero_point: int | None = None

    def dtype(self, scale: float = 1.0, zero_point: int = 0, storage: DTypeLike = np.uint8) -> DType:
        """The output's type. `scale` and `zero_point` stand in for arguments that are left out."""
        scale = scale if self.Y_scale is None else self.Y_scale
        try:
            return quantized_type(scale, zero_point if self.Y_zero_point is None else self.Y_zero_point, storage)
        except ValueError as error:
            raise OperatorError(f"Y_scale and Y_zero_point don't describe a quantized tensor: {error}") from None

    def kept(self, X: Spec) -> DType:
        """The type of X, for an operator that can't change it."""
        if self.dtype(*levels(X)) != X.dtype:
            cause = f"Y_scale={self.Y_scale} and Y_zero_point={self.Y_zero_point} must be those of {X}"
            raise OperatorError(f"{cause}, which is {type_name(X.dtype)}", "Leave them out.")
        return X.dtype


def levels(X: Spec | Array) -> Quantization:
    """The scale and zero point of a tensor that is known to be quantized."""
    return cast("Quantization", quantization_of(X.dtype))


def lowering_of(definition: Operator) -> Callable[..., None]:
    """The lowering of an operator that is known to have one."""
    return cast("Callable[..., None]", definition.lower)


def reference_of(definition: Operator) -> Callable[..., Array]:
    return cast("Callable[..., Array]", definition.reference)


def real(X: Array) -> Array:
    """The values that X stands for, in float64."""
    scale, zero_point, storage = levels(X)
    return (X.view(storage).astype(np.float64) - zero_point) * scale


def quantized(shape: Shape, scale: float = 0.05, zero_point: int = 120) -> Draw:
    return lambda rng: rng.integers(0, 256, shape, np.uint8).view(quantized_type(scale, zero_point))


def to(scale: float = 0.05, zero_point: int = 120) -> dict[str, Any]:
    """A sample's arguments for its output."""
    return {"Y_scale": scale, "Y_zero_point": zero_point}
