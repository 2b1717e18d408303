"""What a model knows of each parameter."""

import math
from collections.abc import Sequence
from typing import Any

from netbrew.net import core

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    """The roles that `create_param` and `AddParameter` can give a parameter."""

    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"  # updated by the forward pass, like a running mean, and not by an optimizer


class ParameterInfo:
    """A parameter's blob, shape and gradient. Set `optimizer` to give it its own."""

    def __init__(
        self,
        param_id: int | None,
        param: core.BlobReference,
        key: object = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
        grad: core.BlobReference | core.GradientSlice | None = None,
        blob_copy: dict[int, core.BlobReference] | None = None,
    ) -> None:
        self.param_id = param_id
        self.name = str(param)
        self.blob = param
        self.key = key
        self.shape = shape
        self.size = None if shape is None else math.prod(shape)
        self.length = max(1, length or 1)
        self.grad = grad
        self.blob_copy = blob_copy  # the parameter in other precisions, by element type
        self.optimizer: Any = None

    @property
    def parameter(self) -> core.BlobReference:
        return self.blob

    def __str__(self) -> str:
        return self.name
