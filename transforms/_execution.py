"""Running a net for the verifier: one operator at a time, on made-up inputs, and with no effect outside."""

from __future__ import annotations

import difflib
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.ops._machine import Call, run_call, spec_of
from netbrew.proto import caffe2_pb2, quantization_of
from netbrew.transforms import sites
from netbrew.transforms._graph import Graph
from netbrew.transforms._nested import nested_names, uses_workspace
from netbrew.transforms._values import Value

# Other impure operators that run in Python print, or work on files, queues or the workspace.
_HARMLESS = frozenset({"CreateMutex", "Free", "Python", "PythonGradient"})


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


def is_run(op_def: caffe2_pb2.OperatorDef) -> bool:
    if not ops.is_operator(op_def.type) or any(nested_names(op_def)):
        return False
    operator = ops.find_operator(op_def.type)
    return operator.host is None or op_def.type in _HARMLESS or (operator.pure and not uses_workspace(op_def.type))


class Dice:
    """Gives each random operator of a changed net the seed of the one that it stands for in the first."""

    def __init__(self) -> None:
        self._keys: Sequence[tuple[str, ...]] = ()
        self._seeds: list[int] = []
        self._unused = 1

    def seeds(self, net_def: caffe2_pb2.NetDef) -> dict[int, int]:
        random = {
            index: (op_def.type, *op_def.output[:1])
            for index, op_def in enumerate(net_def.op)
            if ops.is_operator(op_def.type) and not ops.find_operator(op_def.type).pure and is_run(op_def)
        }
        keys = list(random.values())
        seeds = list(range(self._unused, self._unused + len(keys)))
        self._unused += len(keys)
        for _, old, old_end, new, new_end in difflib.SequenceMatcher(None, self._keys, keys, False).get_opcodes():
            count = min(old_end - old, new_end - new)
            seeds[new : new + count] = self._seeds[old : old + count]
        self._keys, self._seeds = keys, seeds
        return dict(zip(random, seeds, strict=True))


class Run(NamedTuple):
    blobs: dict[str, Any]  # all but those that depend on a missing one
    trace: list[int]  # a hash of each operator that ran


def execute(net_def: caffe2_pb2.NetDef, feeds: Mapping[str, Any], seeds: Mapping[int, int]) -> Run:
    """What the operators that aren't run would write comes from `feeds`, if it is there."""
    blobs, trace = dict(feeds), []
    for index, op_def in enumerate(net_def.op):
        if is_run(op_def) and all(name in blobs for name in op_def.input):
            try:
                results = run_call(Call(op_def), [blobs[name] for name in op_def.input], seeds.get(index, 0))
            except ops.NetError as error:
                raise sites.explain(error, net_def, index) from error.__cause__
            blobs.update(zip(op_def.output, results, strict=False))
            trace.append(hash(op_def.SerializeToString()))
            continue
        for name in (*op_def.output, *nested_names(op_def)[1]):
            blobs.pop(name, None)
            if name in feeds and not is_run(op_def):
                blobs[name] = feeds[name]
    return Run(blobs, trace)
