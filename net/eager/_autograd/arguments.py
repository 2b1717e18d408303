"""Arguments that hold symbolic sizes, as inputs. An argument is a constant in a net, but an input is worked out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from netbrew.net.eager._autograd.functions import cast, listed
from netbrew.net.eager._autograd.sizes import SYMBOLIC, scalar_of, vector_of
from netbrew.net.eager._autograd.terms import Term
from netbrew.ops import find_operator


def sizes_as_inputs(
    type: str, inputs: list[Term], arguments: Mapping[str, Any]
) -> tuple[str, list[Term], dict[str, Any]]:
    """The same call in the form that takes those sizes as inputs. If there is none, they get specialized later."""
    rest = {name: value for name, value in arguments.items() if value is not None}
    symbolic = {name for name, value in rest.items() if _is_symbolic(value)}

    def take(name: str) -> Term:
        return vector_of(listed(rest.pop(name)))

    match type, inputs:
        case "Reshape" | "Int8Reshape", [x] if "shape" in symbolic:
            inputs = [x, take("shape")]
        case "Slice" | "Int8Slice", [x] if symbolic and rest.keys() >= {"starts", "ends"}:
            inputs = [x, take("starts"), take("ends")]
        case "Split", [x] if "split" in symbolic:
            rest.setdefault("outputs", len(listed(rest["split"])))
            inputs = [x, cast(take("split"), np.int32)]
        case "Tile", [x] if "tiles" in symbolic:
            rest.setdefault("axis", 0)
            inputs = [x, take("tiles"), take("axis")]
        case "Scale", [x] if symbolic == rest.keys() == {"scale"} and x.dtype.kind == "f":
            return "Mul", [x, cast(scalar_of(rest["scale"]), x.dtype)], {}
        case _, [] if "shape" in symbolic and "input_as_shape" in find_operator(type).argument_names:
            inputs, rest["input_as_shape"] = [take("shape")], 1
    return type, inputs, rest


def _is_symbolic(value: Any) -> bool:
    return any(isinstance(item, SYMBOLIC) for item in (value if isinstance(value, list | tuple) else [value]))
