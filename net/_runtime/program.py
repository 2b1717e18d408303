"""The runtime's private form of a net. It holds no blob, so several workspaces can run it at once."""

from __future__ import annotations

import itertools
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TypeVar

from netbrew.net._runtime.appending import find_appends
from netbrew.net._runtime.deferral import find_deferrals
from netbrew.net._runtime.fusion import fuse
from netbrew.net._runtime.hoisting import Keeper
from netbrew.net._runtime.operation import Compiled, Operation
from netbrew.ops import BlobError, NetError
from netbrew.ops._library import Group
from netbrew.ops._schema import BoundedCache, Call, NetSeeds, did_you_mean, fresh_seed, named_nets, random_source
from netbrew.proto import caffe2_pb2, declarations, require_utf8
from netbrew.transforms import Roles
from netbrew.transforms._graph import every_operator, is_gradient, nested_names, sites

E = TypeVar("E", bound=NetError)

_CACHED_PER_OPERATOR = 16
_COUNTING = ("Iter", "AtomicIter")


class Program:
    """A net's operators, checked, fused and pruned, and what it reads and writes.

    With `keep`, a run promises only those blobs, the external outputs, and what it both reads and writes.

    `once` says that there will be one run, so that nothing is worth hoisting for later ones. A nested net knows the
    `outer` one that holds it. The blobs in `fed_back` may come back as the next run's inputs.
    """

    def __init__(
        self,
        net_def: caffe2_pb2.NetDef,
        keep: Iterable[str] | None = None,
        once: bool = False,
        outer: Program | None = None,
        fed_back: Sequence[str] = (),
    ) -> None:
        require_utf8(net_def)
        self.name = net_def.name
        self.once = once
        self.is_bound = False  # it has run, if it is a nested net
        self.length = len(net_def.op)
        self._outline = sites.outline(net_def)
        self.nested: dict[int, dict[str, Program]] = {}  # by operator and argument
        calls = [self._check(op_def, index) for index, op_def in enumerate(net_def.op)]
        self._seeds: NetSeeds = outer._seeds if outer else NetSeeds(net_def)
        self._counters: set[str] = outer._counters if outer else _lasting_counters(net_def)
        # Random operators follow the net's iteration counter if it has one, so a resumed run repeats their numbers.
        counted = (op_def.output[0] for op_def in net_def.op if op_def.type in _COUNTING)
        self.counter = next(filter(self._counters.__contains__, counted), None)
        self._is_counted: bool = self.counter is not None or (outer is not None and outer._is_counted)

        self.inputs: dict[str, int] = {}  # each with its first reader
        self.written: dict[str, None] = {}
        self.maybe_written: set[str] = set()  # by nested nets, which needn't run
        self._by_name: set[str] = set()  # blobs that control flow may look up as it runs, so none is private
        for index, call in enumerate(calls):
            if call.uses_scope:
                self._note_control_flow(call, net_def, index)
            else:
                self._note(index, call.inputs, call.outputs)
        self.state = self.written.keys() & self.inputs.keys()
        # These may be read from a parent workspace and then written, so the reader takes a copy of its own.
        surely_written = (name for call in calls if not call.uses_scope for name in call.outputs)
        self.adopted = self.state | self.maybe_written.intersection(surely_written)
        inner = [program for programs in self.nested.values() for program in programs.values()]
        self.uses_workspace: bool = any(call.uses_workspace for call in calls) or any(p.uses_workspace for p in inner)
        self.shapes = {name: sizes for name, sizes in declarations.shapes(net_def).items() if name in self.inputs}
        self.origins = _origins(calls, self.state)
        self.private = set() if keep is None else self._unpromised([*keep], net_def.external_output)

        self.appends = {} if once else find_appends(calls, self.inputs, fed_back, self._by_name)
        self.growing = {each.target for each in self.appends.values()}
        self.operations = self._needed(net_def, calls)
        for operation in self.operations:
            operation.is_gradient = is_gradient(net_def.op[operation.index])
            operation.appending = self.appends.get(operation.call) if isinstance(operation.call, Call) else None
        self.last_read = {name: at for at, operation in enumerate(self.operations) for name in operation.call.inputs}
        promised = {*net_def.external_output, *self._by_name}
        self.deferrals = find_deferrals(self.operations, promised) if keep is None and not once else {}
        self.copies = {name for deferral in self.deferrals.values() for name in deferral.copies}

        self.is_random: bool = any(call.may_draw for call in calls) or any(program.is_random for program in inner)
        self.runs = itertools.count()
        self.forks = random_source.forks  # when its seeds were drawn
        # What follows from these alone is hoisted. An input's value may last too, but that is no reason to expect it.
        self.weights = None if once else {name for name, role in Roles(net_def).items() if role != "input"}
        self.keeper = Keeper()
        self.compiled: BoundedCache[Hashable, Compiled] = BoundedCache(_CACHED_PER_OPERATOR * len(self.operations) + 1)
        self.varying: set[str] = set()  # blobs that passed for constants, and then changed

    def explain(self, error: E, index: int) -> E:
        return sites.explain(error, self._outline, index)

    def reseed(self) -> None:
        """After a fork, give the operators that have no seed numbers of their own."""
        for operation in self._unseeded:
            operation.seed = fresh_seed()
        self.forks = random_source.forks

    def _check(self, op_def: caffe2_pb2.OperatorDef, index: int) -> Call:
        try:
            return Call(op_def)
        except NetError as error:
            raise self.explain(error, index) from None

    def _note(self, index: int, reads: Iterable[str], writes: Iterable[str]) -> None:
        for name in reads:
            if name not in self.written:
                self.inputs.setdefault(name, index)
        self.written.update(dict.fromkeys(writes))

    def _note_control_flow(self, call: Call, net_def: caffe2_pb2.NetDef, index: int) -> None:
        """Count what an operator's nested nets read and write as its own.

        Of the inputs that it lists, only the named must exist.
        """
        op_def = net_def.op[index]
        try:
            nesting = call.operator.nesting(op_def) if call.operator.nesting else None
            nets = named_nets(op_def).items()
            programs = {
                name: Program(_seeded(net, net_def, index, at), outer=self) for at, (name, net) in enumerate(nets)
            }
        except NetError as error:
            raise self.explain(error, index) from None
        self.nested[index] = programs
        is_bound = nesting is not None and nesting.bindings is not None
        self._note(index, call.inputs if is_bound else call.inputs[: call.operator.inputs.least], ())
        shared = [programs[name] for name in nesting.nets] if nesting and not is_bound else []
        self.maybe_written.update(name for program in shared for name in program.written if name not in self.written)
        for program in shared:
            self._note(index, program.inputs, program.written if nesting and nesting.runs == "loop" else ())
            self._by_name.update(program.inputs, program.written, program._by_name)
        self._note(index, (), itertools.chain(call.outputs, *(program.written for program in shared)))
        self._by_name.update(call.inputs, call.outputs)

    def _unpromised(self, keep: list[str], outputs: Iterable[str]) -> set[str]:
        for name in keep:
            if name not in self.written and name not in self.inputs:
                cause = f'keep names "{name}", but net "{self.name}" has no such blob'
                raise BlobError(cause, did_you_mean(name, self.written))
        return self.written.keys() - self.state - self._by_name - {*keep, *outputs, self.counter}

    def _needed(self, net_def: caffe2_pb2.NetDef, calls: list[Call]) -> list[Operation]:
        """The operators, each told which outputs are read. One whose outputs are all private and unread is dropped."""
        seeds = [
            self._seeds.seed(net_def.op[at], net_def, at, self._is_counted) if call.may_draw else 0
            for at, call in enumerate(calls)
        ]
        places = {
            call: (at, fresh_seed() if (seed := seeds[at]) is None else seed, _signature(call, net_def.op[at]))
            for at, call in enumerate(calls)
        }
        visible = self.written.keys() - self.private
        live, hidden = set(visible), set[str]()  # `hidden` has the visible names that are written again further on
        operations, unwritten = [], set(visible)
        for call in filter(None, reversed(calls if self.once else fuse(net_def, calls, self.private))):
            wanted = [name in live for name in call.outputs]
            if any(wanted) or not wanted or not call.operator.pure or not self.private.issuperset(call.outputs):
                transient = [
                    is_read and name not in unwritten for name, is_read in zip(call.outputs, wanted, strict=True)
                ]
                operations.append(_operation(call, wanted, transient, places))
                unwritten.difference_update(call.outputs)
                live.difference_update(call.outputs)
                hidden.update(visible.intersection(call.outputs))
                live.update(call.inputs)
                if call.operator.host:  # it may look into the workspace
                    live |= hidden
                    hidden.clear()
        self._unseeded = [operation for operation in operations if seeds[operation.index] is None]
        return operations[::-1]


def _lasting_counters(net_def: caffe2_pb2.NetDef) -> set[str]:
    """The iteration counters, at any depth, that go on from run to run. A loop's own starts afresh."""
    operators = list(every_operator(net_def))
    if not (counted := {name for op_def in operators if op_def.type in _COUNTING for name in op_def.output}):
        return counted
    holders = (op_def for op_def in operators if op_def.type not in _COUNTING and not named_nets(op_def))
    reset = {name for op_def in holders for name in op_def.output}
    outermost = (name for op_def in net_def.op for name in (*op_def.output, *nested_names(op_def)[1]))
    return counted.intersection(outermost) - reset


def _origins(calls: list[Call], state: Container[str]) -> dict[str, bool]:
    """For each blob that the net makes anew, whether that is from nothing, as in an init net, or else from data."""
    found: dict[str, bool] = {}
    for call in calls:
        is_initial = all(found.get(name) for name in call.inputs) and not call.operator.host
        if call.operator.name != "Load":  # what it brings back may be either
            found |= dict.fromkeys(call.outputs, is_initial or call.operator.name.startswith("Create"))
    return {name: is_initial for name, is_initial in found.items() if name not in state}


def _seeded(net: caffe2_pb2.NetDef, outer: caffe2_pb2.NetDef, *place: int) -> caffe2_pb2.NetDef:
    """The nested net, or if it has no seed a copy with one that follows from the outer net's."""
    if net.device_option.HasField("random_seed") or not outer.device_option.HasField("random_seed"):
        return net
    copy = sites.copy_of(net)
    copy.device_option.random_seed = hash((outer.device_option.random_seed, *place)) % 2**32
    return copy


def _signature(call: Call, op_def: caffe2_pb2.OperatorDef) -> Hashable:
    """A key that is equal for operators that compute the same function. One that holds a tensor equals no other."""
    if call.sees_its_def or "values" in call.arguments:
        return call
    arguments = (argument.SerializeToString() for argument in op_def.arg)
    return call.operator, len(call.inputs), len(call.outputs), op_def.is_gradient_op, *arguments


def _operation(
    call: Call | Group, wanted: list[bool], transient: list[bool], places: dict[Call, tuple[int, int, Hashable]]
) -> Operation:
    """The Operation for a call or a group. `places` has each operator's position, seed and signature."""
    if isinstance(call, Call):
        index, seed, signature = places[call]
        return Operation(call, index, seed, wanted, transient, signature)
    parts = [_operation(part, [True], [True], places) for part in call.fallback[:-1]]
    parts.append(_operation(call.fallback[-1], wanted, transient, places))
    signature = type(call).__name__, str(call.sources), *(part.signature for part in parts)
    return Operation(call, *places[call.lead][:2], wanted, transient, signature, parts)
