"""How layers name and create their parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from netbrew.net import core
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import ExternalInitializer, Initializer, update_initializer

Name: TypeAlias = str | core.BlobReference
Fill: TypeAlias = tuple[str, Mapping[str, Any]]
"""An operator and its arguments, such as `("GaussianFill", {"std": 0.01})`."""
InitializerClass: TypeAlias = type[Initializer] | None

XAVIER: Fill = ("XavierFill", {})
ZEROS: Fill = ("ConstantFill", {})


def constant(value: float) -> Fill:
    return "ConstantFill", {"value": value}


def output_name(model: ModelHelper, blob_out: Name | None) -> Name:
    return blob_out or model.net.NextName()


def parameter(
    model: ModelHelper,
    name: Name,
    shape: Sequence[int],
    tag: str | None,
    fill: Fill,
    initializer_class: InitializerClass = None,
) -> core.BlobReference:
    """Create a parameter, or only declare it if the model doesn't initialise its own."""
    if isinstance(fill, str) or not isinstance(fill, Sequence) or len(fill) != 2:
        raise TypeError(f'"{name}" is filled by a pair such as ("GaussianFill", {{"std": 0.01}}), not by {fill!r}')
    op_type, arguments = fill
    if op_type == "ConstantFill" and "value" in arguments:  # an int would make an integer parameter
        fill = op_type, {**arguments, "value": float(arguments["value"])}
    initializer = update_initializer(initializer_class, fill, fill) if model.init_params else ExternalInitializer()
    return model.create_param(name, list(shape), initializer, tag)
