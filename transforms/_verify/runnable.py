"""Running a net for the verifier: on the real runtime, but with no effect outside."""

from __future__ import annotations

import difflib
import pkgutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from netbrew import ops
from netbrew.ops._schema import named_nets
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._analysis import runs_alone
from netbrew.transforms._graph import every_operator, nested_names, sites

NetPath: TypeAlias = tuple[int | str, ...]  # to a nested net: an operator's position, an argument's name, and so on

_COUNTERS = frozenset({"CountDown", "CountUp", "CreateCounter", "ResetCounter", "RetrieveCount"})
_CONTROL = frozenset(
    {"ControlFlowGradient", "CreateScope", "CreateTape", "Do", "HasScope", "If", "RecordOnTape", "While"}
)


class Runs(NamedTuple):
    """The wanted blobs after each run, and the nested nets that ran."""

    blobs: list[dict[str, Any]]
    entered: set[NetPath]


class Sandbox(Protocol):
    """Runs a net once for each item of `feeds`. Without `keeps_all`, the blobs that aren't wanted may be fused away."""

    def __call__(
        self, net_def: NetDef, feeds: Sequence[Mapping[str, Any]], wanted: Collection[str], keeps_all: bool
    ) -> Runs: ...


def is_run(op_def: OperatorDef) -> bool:
    """Whether the verifier runs it. In a nested net, what only prints or saves is left out."""
    if op_def.type in _CONTROL:
        return all(is_run(inner) or not inner.output for net in named_nets(op_def).values() for inner in net.op)
    return op_def.type in _COUNTERS or runs_alone(op_def)


class SeedMap:
    """Gives each random operator of a changed net the seed of the one that it stands for in the first."""

    def __init__(self) -> None:
        self._keys: Sequence[tuple[str, ...]] = ()
        self._seeds: list[int] = []
        self._unused = 1

    def seeded(self, net_def: NetDef) -> NetDef:
        """A copy of the net in which every random operator has a seed."""
        net_def = sites.copy_of(net_def)
        random = [op_def for op_def in every_operator(net_def) if _draws(op_def)]
        keys = [(op_def.type, *op_def.output[:1]) for op_def in random]
        seeds = list(range(self._unused, self._unused + len(keys)))
        self._unused += len(keys)
        for _, old, old_end, new, new_end in difflib.SequenceMatcher(None, self._keys, keys, False).get_opcodes():
            count = min(old_end - old, new_end - new)
            seeds[new : new + count] = self._seeds[old : old + count]
        if sorted(keys) == sorted(self._keys) and len(set(keys)) == len(keys):  # they have only changed places
            seeds = list(map(dict(zip(self._keys, self._seeds, strict=True)).__getitem__, keys))
        self._keys, self._seeds = keys, seeds
        for op_def, seed in zip(random, seeds, strict=True):
            op_def.device_option.random_seed = seed
        return net_def


class Runnable:
    """The part of a net that can run from these blobs. `stand_ins` has values for what the other operators write."""

    def __init__(self, net_def: NetDef, given: Mapping[str, Any], stand_ins: Collection[str] = ()) -> None:
        self.available = set(given)
        """What has a value after a run."""
        self.left_out: list[int] = []
        self.handed_over: list[str] = []
        """Blobs with copies of what the operators that aren't run would read."""
        self._lost: set[str] = set()
        self._objects = {name for name, value in given.items() if not isinstance(value, np.ndarray)}
        self._stand_ins = set(stand_ins)
        self._twins = Counter[str]()
        self._positions: dict[int, int] = {}  # in the whole net
        self._net_def = NetDef(name=net_def.name)
        sites.inherit(self._net_def, net_def)
        for index, op_def in enumerate(net_def.op):
            self._add(index, op_def)

    def run(self, feeds: Sequence[Mapping[str, Any]], wanted: Collection[str], keeps_all: bool = True) -> Runs:
        # The runtime lies above this folder, so it is found by name, as plug-ins are.
        sandbox: Sandbox = pkgutil.resolve_name("netbrew.net._runtime.sandbox:run")
        extra = {_stand_in(name): feeds[0][name] for name in self._stand_ins}
        names = [name for name in wanted if name in self.available]
        blobs, entered = sandbox(self._net_def, [{**feeds[0], **extra}, *feeds[1:]], names, keeps_all)
        return Runs(blobs, {(self._positions[int(path[0])], *path[1:]) for path in entered})

    def _add(self, index: int, op_def: OperatorDef) -> None:
        reads, writes = nested_names(op_def)
        needed = op_def.input[:1] if op_def.type in ("If", "While") else op_def.input
        if op_def.type in ("CreateTape", "RecordOnTape"):  # these take the blobs that exist
            needed = []
        outputs = [*op_def.output, *writes]
        if is_run(op_def) and self.available.issuperset([*needed, *reads]) and self._lost.isdisjoint(op_def.input):
            self._positions[len(self._net_def.op)] = index
            self._net_def.op.add().CopyFrom(op_def)
            _silence(self._net_def.op[-1])
            self.available.update(outputs)
            self._lost.difference_update(outputs)
            self._objects.update(outputs if str(op_def.type).startswith("Create") else ())
            return
        self.left_out.append(index)
        if not is_run(op_def):
            self._hand_over(op_def, [*op_def.input, *reads])
        for name in outputs:
            if name in self._stand_ins and not is_run(op_def):
                self._net_def.op.add(type="Copy", input=[_stand_in(name)], output=[name])
                self.available.add(name)
                self._lost.discard(name)
            else:
                self.available.discard(name)
                self._lost.add(name)

    def _hand_over(self, op_def: OperatorDef, names: list[str]) -> None:
        self._twins[op_def.type] += 1
        for slot, name in enumerate(names):
            if name in self.available and name not in self._objects:
                self.handed_over.append(title := f"input {slot} of {op_def.type} number {self._twins[op_def.type]}")
                self._net_def.op.add(type="Copy", input=[name], output=[title])
                self.available.add(title)


def nested_paths(net_def: NetDef) -> Iterator[tuple[NetPath, NetDef]]:
    """Each net that control flow may run, at any depth."""
    for index, op_def in enumerate(net_def.op):
        for argument, inner in named_nets(op_def).items() if op_def.type in _CONTROL else ():
            yield (index, argument), inner
            yield from (((index, argument, *path), deeper) for path, deeper in nested_paths(inner))


def _silence(op_def: OperatorDef) -> None:
    """Blank the nested operators that aren't run, so that the others keep their positions."""
    for inner in (inner for net in named_nets(op_def).values() for inner in net.op if op_def.type in _CONTROL):
        if is_run(inner):
            _silence(inner)
        else:
            inner.CopyFrom(OperatorDef(type="ConstantFill", output=["\0nothing"]))


def _stand_in(name: str) -> str:
    return f"{name}\0stand-in"


def _draws(op_def: OperatorDef) -> bool:
    operator = ops.find_operator(op_def.type) if ops.is_operator(op_def.type) else None
    return operator is not None and not operator.pure and operator.host is None and bool(op_def.output)
