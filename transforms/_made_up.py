"""Inputs for the verifier, made up to suit the operators that read them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.ops._machine import spec_of
from netbrew.proto import quantization_of
from netbrew.transforms._execution import is_run
from netbrew.transforms._graph import Graph
from netbrew.transforms._values import Value


class Style(NamedTuple):
    """How to make up inputs. Not every net takes negative numbers, or the indices that its shapes suggest."""

    positive: bool
    index_limit: float


STYLES = Style(False, math.inf), Style(True, math.inf), Style(True, 2), Style(True, 1)


def make_up(value: Value, spec: ops.Spec, style: Style) -> Any:
    """Random contents that suit the value's first reader. They depend on its name alone."""
    rng = np.random.default_rng(zlib.crc32(value.name.encode()))
    role, siblings = "", []
    for reader in value.readers[:1]:
        if value in reader.inputs and ops.is_operator(reader.type):
            role = ops.find_operator(reader.type).inputs.label(reader.inputs.index(value)).lower()
            siblings = [each.spec for each in reader.inputs if each is not value and each.spec and each.ndim]
    if spec.dtype.kind == "f":
        scale = math.prod(spec.shape[1:]) ** -0.5 if role == "w" and spec.size else 1
        low = 0.1 if style.positive or role == "var" else -1
        return np.asarray(rng.uniform(low, 1, spec.shape) * scale, spec.dtype)
    if quantization := quantization_of(spec.dtype):
        return np.asarray(rng.integers(256, size=spec.shape), quantization.storage).view(spec.dtype)
    if spec.dtype.kind not in "iub":
        return np.full(spec.shape, b"text", object)
    if "length" in role and siblings and spec.size:
        total = next((each for each in siblings if each.dtype.kind == "i"), siblings[0]).shape[0]
        return rng.multinomial(total, [1 / spec.size] * spec.size).reshape(spec.shape).astype(spec.dtype)
    if "segment" in role:
        return (np.arange(spec.size) // 2).reshape(spec.shape).astype(spec.dtype)
    limit = siblings[0].shape[-1 if "label" in role else 0] if siblings and spec.dtype != bool else 2
    return np.asarray(rng.integers(max(1, int(min(limit, style.index_limit))), size=spec.shape), spec.dtype)


def make_up_inputs(graph: Graph, weights: Mapping[str, Any], style: Style) -> dict[str, Any]:
    """Contents for the inputs of known shape, and for what the operators that aren't run would write."""
    made: dict[str, Any] = {}
    facts = graph._facts
    unrun = (value for node in graph if not is_run(node.op) for value in node.writes)
    for value in (*graph.inputs.values(), *unrun):
        name, weight = value.name, weights.get(value.name)
        if weight is None or name in facts.shapes:
            if value.spec:
                made.setdefault(name, make_up(value, value.spec, style))
        elif name in facts.placeholders:
            made[name] = make_up(value, spec_of(weight), style)
        elif name in graph.parameters and spec_of(weight).dtype.kind == "f" and len(np.unique(weight)) == 1:
            made[name] = weight + make_up(value, spec_of(weight), style) / 2  # a bias of zeros would hide mistakes
    return made
