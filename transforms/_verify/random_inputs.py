"""Random inputs for the verifier, drawn to suit the operators that read them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.ops._schema import spec_of
from netbrew.ops.kit import is_float
from netbrew.proto import quantization_of
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Value
from netbrew.transforms._verify.runnable import is_run


class InputStyle(NamedTuple):
    """How to draw inputs. Not every net takes negative numbers, or the indices that its shapes suggest."""

    positive: bool
    index_limit: float
    draw: int = 0  # another gives other values
    unrestricted: frozenset[str] = frozenset()  # the inputs that the first two don't apply to


INPUT_STYLES = InputStyle(False, math.inf), InputStyle(True, math.inf), InputStyle(True, 2), InputStyle(True, 1)
_WIDE = 8  # far enough to reach the limit of a Relu6, and the flat ends of a sigmoid
_LATE = 100_000  # an iteration by which most schedules have changed the learning rate


def random_input(value: Value, spec: ops.Spec, style: InputStyle) -> Any:
    """Random contents that suit the value's first reader. They depend on its name and the style alone."""
    rng = _generator(value.name, style.draw)
    style = INPUT_STYLES[0]._replace(draw=style.draw) if value.name in style.unrestricted else style
    role, siblings = "", []
    for reader in value.readers[:1]:
        if value in reader.inputs and ops.is_operator(reader.type):
            role = ops.find_operator(reader.type).inputs.label(reader.inputs.index(value)).lower()
            siblings = [each.spec for each in reader.inputs if each is not value and each.spec and each.ndim]
    if is_float(spec.dtype):
        scale = math.prod(spec.shape[1:]) ** -0.5 if role == "w" and spec.size else 1
        scale *= _WIDE if style.draw % 3 == 2 and value.role == "input" else 1
        low = 0.1 if style.positive or role == "var" else -1
        return np.asarray(rng.uniform(low, 1, spec.shape) * scale, spec.dtype)
    if quantization := quantization_of(spec.dtype):
        return np.asarray(rng.integers(256, size=spec.shape), quantization.storage).view(spec.dtype)
    if spec.dtype.kind not in "iub":
        return np.full(spec.shape, b"text", object)
    if spec.dtype == bool and style.draw == 1:  # the other branch
        return np.asarray(~random_input(value, spec, style._replace(draw=0)))
    if "length" in role and siblings and spec.size:
        total = next((each for each in siblings if each.dtype.kind == "i"), siblings[0]).shape[0]
        return rng.multinomial(total, [1 / spec.size] * spec.size).reshape(spec.shape).astype(spec.dtype)
    if "segment" in role:
        return (np.arange(spec.size) // 2).reshape(spec.shape).astype(spec.dtype)
    low, limit = (0, 2) if spec.dtype == bool else (-_WIDE * (spec.dtype.kind == "i" and not style.positive), _WIDE)
    if siblings and spec.dtype != bool and any(word in role for word in ("label", "ind", "ids")):
        low, limit = 0, siblings[0].shape[-1 if "label" in role else 0]
    return np.asarray(rng.integers(low, max(1, int(min(limit, style.index_limit))), size=spec.shape), spec.dtype)


def random_inputs(
    graph: Graph, weights: Mapping[str, Any], given: Mapping[str, Any], style: InputStyle
) -> dict[str, Any]:
    """Contents for all that may differ from run to run, and for what the operators that aren't run would write.

    The first draw takes the `given` arrays and the init net's `weights` much as they are. Later ones vary them too.
    """
    made = {name: _like_given(graph.inputs.get(name), array, style) for name, array in given.items()}
    analysis = graph.analysis
    unrun = (value for node in graph if not is_run(node.op) for value in node.writes)
    for value in (value for value in (*graph.inputs.values(), *unrun) if value.name not in made):
        name, weight = value.name, weights.get(value.name)
        if weight is None or name in analysis.shapes:
            if value.spec:
                made[name] = random_input(value, value.spec, style)
        elif not isinstance(weight, np.ndarray) or value.producer or value.is_constant:
            continue
        elif value.role == "input" and not analysis.roles.is_doubtful(name):
            made[name] = random_input(value, spec_of(weight), style)
        elif style.draw or name in graph.parameters:
            made[name] = _varied(value, weight, style)
    return made


def _like_given(value: Value | None, array: Any, style: InputStyle) -> Any:
    """The array itself; then its values in other places; then, for floats, other values of its size."""
    if not style.draw or value is None:
        return array
    rng = _generator(value.name, style.draw)
    is_uniform = array.size > 1 and array.dtype.kind in "fiub" and (array == array.flat[0]).all()
    if is_uniform and style.draw % 3 == 2 and style.index_limit > 1:  # shuffling it would change nothing
        if not is_float(array.dtype):
            return np.where(rng.random(array.shape) < 0.5, array, not array.flat[0]).astype(array.dtype)
        if not array.flat[0]:
            return random_input(value, spec_of(array), style)
    if style.draw % 2 or not is_float(array.dtype):
        return _shuffled(array, rng)
    is_signed = value.role == "input" and (not style.positive or value.name in style.unrestricted)
    return np.asarray(array * rng.uniform(-1.5 if is_signed else 0.5, 1.5, array.shape), array.dtype)


def _varied(value: Value, array: Any, style: InputStyle) -> Any:
    """Other contents of the same kind, for a blob whose first ones mustn't be taken for granted."""
    rng = _generator(value.name, style.draw)
    if any(reader.type in ("Iter", "AtomicIter") for reader in value.readers) and array.dtype.kind == "i":
        return np.asarray(array + (_LATE if style.draw % 2 else 100), array.dtype)
    if not is_float(array.dtype):
        return _shuffled(array, rng)
    if array.size and (array == array.flat[0]).all():  # a bias of zeros, or a variance of ones, would hide mistakes
        positive = style._replace(positive=style.positive or value.role != "parameter", draw=0)
        return np.asarray(array + random_input(value, spec_of(array), positive) / 2, array.dtype)
    return np.asarray(array * rng.uniform(0.75, 1.25, array.shape), array.dtype) if style.draw else array


def _shuffled(array: Any, rng: np.random.Generator) -> Any:
    """The same values, which are known to be valid ones, in other places."""
    return rng.permutation(array.ravel()).reshape(array.shape)


def _generator(name: str, draw: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), draw])
