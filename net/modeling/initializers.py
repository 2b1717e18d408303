"""How a parameter gets its first value."""

from collections.abc import Mapping, Sequence
from typing import Any

from netbrew.net import core
from netbrew.net.modeling.parameter_info import ParameterInfo

__all__ = [
    "ExternalInitializer",
    "Initializer",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "update_initializer",
]


class Initializer:
    """Fills a parameter with an operator, such as `Initializer("GaussianFill", std=0.01)`."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        """Choose the operator, if none is chosen yet."""
        if self.operator_name is not None:
            raise ValueError(f"This initializer fills with {self.operator_name}, and cannot change to {operator_name}")
        self.operator_name, self.operator_kwargs = operator_name, dict(kwargs)

    def create_param(
        self, param_name: str | core.BlobReference, init_net: core.Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        return ParameterInfo(None, self._fill(param_name, init_net, shape), shape=shape)

    def _fill(
        self, blob: str | core.BlobReference, init_net: core.Net, shape: Sequence[int] | None
    ) -> core.BlobReference:
        if self.operator_name is None:
            raise ValueError(f'The initializer of "{blob}" names no operator, such as Initializer("XavierFill")')
        filled: core.BlobReference = getattr(init_net, self.operator_name)(
            [], blob, shape=shape, **self.operator_kwargs
        )
        return filled


class ExternalInitializer(Initializer):
    """Adds no operator: the parameter is fed, loaded, or made by another model."""

    def create_param(
        self, param_name: str | core.BlobReference, init_net: core.Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        name = param_name if isinstance(param_name, core.BlobReference) else core.ScopedName(param_name)
        return ParameterInfo(None, core.BlobReference(name, init_net), shape=shape)


class PseudoFP16Initializer(Initializer):
    """A float16 parameter, made from a float32 copy that an optimizer may update."""

    def create_param(
        self, param_name: str | core.BlobReference, init_net: core.Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        full = self._fill(param_name + "_fp32", init_net, shape)
        half = init_net.FloatToHalf(full, param_name)
        return ParameterInfo(None, half, shape=shape, blob_copy={core.DataType.FLOAT: full})


class ReversePseudoFP16Initializer(Initializer):
    """A float32 parameter with a float16 copy."""

    def create_param(
        self, param_name: str | core.BlobReference, init_net: core.Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        full = self._fill(param_name, init_net, shape)
        half = init_net.FloatToHalf(full, param_name + "_fp16")
        return ParameterInfo(None, full, shape=shape, blob_copy={core.DataType.FLOAT16: half})


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: tuple[str, Mapping[str, Any]] | None,
    default_operator_name_and_kwargs: tuple[str, Mapping[str, Any]],
) -> Initializer:
    """An initializer from a layer's options, such as `WeightInitializer` and `weight_init`, or their defaults."""
    operator_name, kwargs = operator_name_and_kwargs or default_operator_name_and_kwargs
    return (initializer_class or Initializer)(operator_name, **kwargs)
