"""Running a net for the verifier: one operator at a time, and with no effect outside."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netbrew import ops
from netbrew.ops._machine import Call, run_call
from netbrew.proto import caffe2_pb2
from netbrew.transforms import sites
from netbrew.transforms._nested import nested_names, uses_workspace

# Other impure operators that run in Python print, or work on files, queues or the workspace.
_HARMLESS = frozenset({"CreateMutex", "Free", "Python", "PythonGradient"})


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
