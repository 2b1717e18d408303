"""A NetDef as data flow, to be searched, edited and written back."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from netbrew import ops
from netbrew.ops._schema import did_you_mean
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms._graph import sites, writing
from netbrew.transforms._graph.builder import Builder
from netbrew.transforms._graph.errors import NoInitialValue, TransformError
from netbrew.transforms._graph.names import NameAllocator, numbered, rename_in
from netbrew.transforms._graph.nested import nested_names, nested_nets, rename_nested
from netbrew.transforms._graph.net_defs import is_check, unread_outputs, written_blobs
from netbrew.transforms._graph.new_weights import NewWeight, NewWeights
from netbrew.transforms._graph.order import NodeList
from netbrew.transforms._graph.values import Found, Node, Value, ValueAnalysis, upstream

UNREAD = "no operator reads it"
BY_A_PASS = "a pass keeps it"
_STATE = "the net updates it in place"


class Dataflow:
    """The structure of a `Graph`: its nodes and values, the blobs that it keeps, and the edits that respect those.

    It infers nothing. A subclass supplies the `analysis` that values put their questions to.
    """

    analysis: ValueAnalysis

    def __init__(
        self, net_def: caffe2_pb2.NetDef, *, keep: Iterable[Any] = (), init_net: caffe2_pb2.NetDef | None = None
    ) -> None:
        self.net_def = net_def
        self.init_net = init_net
        self.inputs: dict[str, Value] = {}
        """What each name holds before a run, for the names that are read then."""
        self.final: dict[str, Value] = {}
        """What each name holds after a run."""
        self.outer: Mapping[str, Value] = {}
        """For a nested net, the values of the net around it that it reads and doesn't change."""
        initialised = written_blobs(init_net)
        self.names = NameAllocator([*net_def.external_input, *net_def.external_output, *initialised])
        self._end = Node(self, caffe2_pb2.OperatorDef(), ())
        self._order = NodeList(self._end)
        for index, op_def in enumerate(net_def.op):
            node = self.link(op_def, map(self.value, op_def.input[:]), op_def.output[:])
            node.index = index
            if op_def.arg:
                self._look_inside(node, self.final.get)
            for value in node.writes:
                self.final[value.name] = value
        self.names.reserve(self.final)

        self.kept = self._kept_by_default(initialised)
        """The names that must hold their values after a run, each with the reason."""
        self.state = [name for name, reason in self.kept.items() if reason == _STATE]
        """The blobs that the net updates in place: parameters, running statistics, counters."""
        self.kept.update((name, "it is an external output") for name in net_def.external_output if name in self.final)
        self.kept.update((self[name].name, "it is in keep") for name in keep)

        self.author = ""
        """The transform at work, for the sites of new operators."""
        self.new_weights = NewWeights()
        self._nameless: set[Value] = set()  # new values that will take the name of whatever they replace
        self._valid_signatures: set[tuple[Any, ...]] = set()
        self._bodies: list[Self] = []
        self._is_nested = False
        self._were_read = set(self.inputs)
        self._were_written = {name for name, value in self.final.items() if value.producer}

    # Looking

    @property
    def nodes(self) -> list[Node]:
        """A new list of the operators, in the order in which they run."""
        return list(self._order)

    def __iter__(self) -> Iterator[Node]:
        """Edit freely in the loop: it passes over the operators that you remove, and those that you add."""
        return (node for node in self.nodes if not node.is_removed)

    def __reversed__(self) -> Iterator[Node]:
        return (node for node in reversed(self.nodes) if not node.is_removed)

    def __len__(self) -> int:
        return len(self._order)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, name: Any) -> Value:
        """What a blob holds after a run. For what it holds before, see `inputs`."""
        name = str(name)
        if name not in self.final and name not in self.net_def.external_input:
            raise ops.BlobError(f'net "{self.net_def.name}" has no blob "{name}"', did_you_mean(name, self.final))
        return self.value(name)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.final

    def value(self, name: str) -> Value:
        """What the name holds after a run. One that no operator writes becomes an input."""
        if name not in self.final:
            self.inputs[name] = self.final[name] = Value(self, name)
            self.names.reserve([name])
        return self.final[name]

    def held_before(self, node: Node, name: str) -> Value | None:
        """What the name holds when the operator starts, if anything."""
        while (node := node.previous) is not self._end:
            for value in node.writes:
                if value.name == name:
                    return value
        return self.inputs.get(name)

    def find(self, *types: str, name: str | None = None) -> Found:
        """The operators of any of these types. `name` is an output's or the operator's own, and may have wildcards."""
        if not all(isinstance(type, str) for type in types):
            raise TypeError('find takes each type as an argument of its own, as in graph.find("Conv", "FC")')

        def matches(node: Node) -> bool:
            if types and node.type not in types:
                return False
            names = () if name is None else (node.op.name, *(value.name for value in node.outputs))
            return name is None or name in names or bool(fnmatch.filter(names, name))

        return Found(filter(matches, self))

    def walk(self) -> list[Dataflow]:
        """This graph, and those of the nets nested in it at any depth."""
        holders = (node for node in self if node.op.arg and nested_nets(node.op))
        return [self, *(graph for node in holders for body in node.bodies for graph in body.walk())]

    @property
    def outputs(self) -> list[str]:
        """The blobs that someone asked for: external outputs, those in `keep`, losses and parameters' gradients."""
        return [name for name, reason in self.kept.items() if reason not in (UNREAD, _STATE)]

    @functools.cached_property
    def init_graph(self) -> Self | None:
        """A view of the init net, which is written when this one is. To compute weights, use a builder's `init`."""
        return None if self.init_net is None else self._open(self.init_net)

    def upstream(self, *values: Value, given: Iterable[Value] = ()) -> list[Node]:
        """The operators that compute the values, back to the `given` ones, in the order in which they run."""
        return upstream(values, set(given).__contains__)

    def cut(self, inputs: Iterable[Any], outputs: Iterable[Any]) -> caffe2_pb2.NetDef:
        """A new net that computes `outputs` from `inputs`, which are names or Values, and from the weights it needs."""
        starts = [blob if isinstance(blob, Value) else self.inputs.get(str(blob)) or self[blob] for blob in inputs]
        ends = [blob if isinstance(blob, Value) else self[blob] for blob in outputs]
        net_def = caffe2_pb2.NetDef(name=f"{self.net_def.name}_part")
        if self.net_def.HasField("device_option"):
            net_def.device_option.CopyFrom(self.net_def.device_option)
        part = type(self)(net_def)
        part.names.reserve(self.names)
        twins = {value: part.value(value.name) for value in starts}
        for node in self.upstream(*ends, given=starts):
            twins |= {value: part.value(value.name) for value in node.reads if value not in twins}
            part._add_copy(node, twins)
        results = [twins.get(value) or part.value(value.name) for value in ends]
        net_def.external_input.extend(part.inputs)
        part.final = {value.name: value for value in results}
        net_def.external_output.extend(part.final)
        part.write(declare=False)
        declarations.copy(self.net_def, net_def, [value.name for value in twins if value.producer is None])
        return net_def

    # Adding operators

    def before(self, node: Node) -> Builder:
        """A builder that adds operators just before this one."""
        return Builder(self, self._own(node), node)

    def after(self, *places: Node | Value) -> Builder:
        """A builder that adds operators just after the last of these operators, or of these values' producers."""
        nodes = [self._own(node) for each in places if (node := each.producer if isinstance(each, Value) else each)]
        last = max(nodes, key=lambda node: node.position, default=None)
        return Builder(self, (last or self._end).next, last, [each for each in places if isinstance(each, Value)])

    def at_end(self) -> Builder:
        """A builder that adds operators after all others."""
        return Builder(self, self._end, None)

    @contextmanager
    def when(self, condition: Value) -> Iterator[Builder]:
        """A builder like `at_end`. What the block adds or assigns happens only on runs where the condition holds."""
        old = set(self._order)
        yield self.at_end()
        self.at_end().only_if(condition, [node for node in self._order if node not in old])

    def fresh(self, name: str) -> str:
        """Reserve the name, or the name with a number if it is in use."""
        return self.names.fresh(name)

    def link(
        self,
        op_def: caffe2_pb2.OperatorDef,
        inputs: Iterable[Value],
        outputs: Iterable[str],
        successor: Node | None = None,
    ) -> Node:
        """Add a ready-made operator, by default at the end, with no check. `final` doesn't know its outputs."""
        node = Node(self, op_def, inputs)
        node.outputs = tuple([Value(self, name, node) for name in outputs])
        self._order.insert(node, successor or self._end)
        return node

    # Changing the flow

    def replace(self, old: Node | Value, new: Value | Iterable[Value]) -> None:
        """Let `new` stand for `old` from where `new` is written on. If `old` is kept, `new` gets its name.

        So `graph.replace(x, graph.after(x).Relu(x))` splices an operator in. An operator is replaced by a value for
        each of its outputs (unused ones at the end need none), and is then removed.
        """
        values = [new] if isinstance(new, Value) else list(new)
        olds = self._own(old).outputs if isinstance(old, Node) else (old,)
        if len(values) > len(olds):
            raise TransformError(f"{old} can't be replaced by {len(values)} values")
        self._require_available([*olds, *values], self._end, "a replacement")
        for each, value in zip(olds, values, strict=False):
            if each is not value:
                self._replace(each, value)
        if isinstance(old, Node):
            self.remove(old)

    def remove(self, node: Node) -> None:
        """Remove an operator whose outputs are neither read nor kept."""
        for value in self._own(node).writes:
            if value._readers:
                raise TransformError(f"{node} can't be removed, since {value.readers[0]} reads {value}")
            if value.is_kept:
                cause = f"{node} can't be removed, since {value} is kept: {self.kept[value.name]}"
                raise TransformError(cause, f'Replace the blob, or call graph.release("{value.name}").')
        self._order.remove(node)
        for value in node.reads:
            value._readers.pop(node, None)
        for value in node.writes:
            self._vacate(value)

    def prune(self, *nodes: Node) -> int:
        """Remove those that are pure and unused, and then likewise what fed them. Returns how many went."""
        pending, count = list(nodes), len(self)
        while pending:
            node = pending.pop()
            if not node.is_removed and not any(value.is_used for value in node.writes) and node.is_pure:
                self.remove(node)
                pending += (value.producer for value in node.reads if value.producer)
        return count - len(self)

    def sort(self) -> None:
        """Move each operator that comes after a reader of its outputs to just before that, as after `Node.rewire`."""
        self._order.sort()

    # What must last

    def assign(self, state: Value, value: Value) -> None:
        """Give a blob from `op.state`, or any other weight, this value for the next run."""
        self._require_available([state, value], self._end, "assign")
        if state.role in (None, "input"):
            cause = f"{state} can't be assigned to, since it is {'an input' if state.role else 'computed on each run'}"
            raise TransformError(cause, "Make state with op.state(name, initial).")
        if state.spec and value.spec and state.dtype != value.dtype:
            raise TransformError(f"{state} is {state.dtype}, and can't be assigned {value}, which is {value.dtype}")
        is_spare = value in self._nameless and self.final.get(value.name) is value
        self.keep(value if is_spare else self.at_end().Copy(value), state.name)
        self.state += [state.name] * (state.name not in self.state)

    def keep(self, value: Value, name: str | None = None) -> Value:
        """Make the net leave this value under `name`, by default its own. A name that the net reads becomes state."""
        name = name or value.name
        self._require_available([value], self._end, "keep")
        if self.final.get(name) is not value:
            value = self._bind(value, name, value)
        self.kept[name] = _STATE if name in self.inputs and value.producer else BY_A_PASS
        return value

    def release(self, *names: Any) -> None:
        """Stop keeping these blobs. They also cease to be external outputs."""
        dropped = {name.name if isinstance(name, Value) else str(name) for name in names}
        for name in dropped:
            self.kept.pop(name, None)
        if not dropped.isdisjoint(listed := self.net_def.external_output):
            listed[:] = [name for name in listed if name not in dropped]

    def keep_only(self, names: Iterable[Any]) -> None:
        """Keep these blobs, and release all others. `prune` then finds what they don't need."""
        wanted = {self[name].name: BY_A_PASS for name in names}
        self.release(*self.kept.keys() - wanted.keys())
        self.kept = wanted | self.kept

    # Writing

    def write(self, declare: bool = True) -> None:
        """Store the edits in the NetDef and the init net. With `declare`, the external inputs and outputs follow."""
        self._refuse_snapshots()
        for body in self._bodies:
            body.write()
        if init := vars(self).get("init_graph"):
            init.write()
        writing.Naming(self).settle()
        writing.store(self.nodes, self.net_def)
        if declare:
            read = [name for name, value in self.inputs.items() if value._readers]
            written = {name for name, value in self.final.items() if value.producer}
            writing.declare(self.net_def, self._were_read, read, self._were_written - written)
            self._were_read, self._were_written = set(read), written

    def stale_snapshot(self) -> str | None:
        """Why the net mustn't read a result of `op.init`, if it reads one that would fall behind its source."""
        for name, source in self.new_weights.snapshots.items():
            value = self.inputs.get(name)
            if value and value._readers and self.final[name] is value and value.role != "parameter":
                return f'{value.readers[0]} reads what op.init makes once of "{source}", which isn\'t constant'
        return None

    def _refuse_snapshots(self) -> None:
        if cause := self.stale_snapshot():
            hint = (
                "Compute it on each run, with op or op.hoisted; or make it the first value of op.state or op.parameter."
            )
            raise NoInitialValue(cause, hint)

    def _note_snapshots(self, names: Iterable[str], source: Value) -> None:
        snapshots = self.new_weights.snapshots
        snapshots.update(dict.fromkeys(names, snapshots.get(source.name, source.name)))
        self.analysis.variables.update(names)

    def finds_weight(self, name: str) -> bool:
        """Whether `op.parameter` or `op.state` would find this blob, which another model made, and fill none."""
        return not self.new_weights.are_filled or self._unused(name) in self.new_weights.existing

    def _unused(self, name: str) -> str:
        return next(each for each in numbered(name) if each not in self)

    def adopt(self, name: str, weight: NewWeight) -> Value:
        """Record a blob of the init net as a new parameter or as new state."""
        self.new_weights[name] = weight
        self.analysis.declared[name] = weight.role
        self.analysis.variables.add(name)
        return self.value(name)

    def _disown(self, name: str) -> None:
        del self.new_weights[name], self.analysis.declared[name]
        self.state[:] = [each for each in self.state if each != name]

    def _forget_input(self, name: str) -> None:
        """Forget a blob that the net no longer reads."""
        if self.final.get(name) is self.inputs.pop(name, None):
            self.final.pop(name, None)

    def _kept_by_default(self, initialised: set[str]) -> dict[str, str]:
        lasting = initialised.union(self.inputs, self.net_def.external_input)
        has_nested = any(node.effects for node in self)
        results = set(unread_outputs(self.net_def) if has_nested else ())  # their other blobs may vanish
        kept = {}
        for name, value in self.final.items():
            if value.producer and name in lasting:
                kept[name] = _STATE
            elif value.producer and _is_unread(value) and (name not in value.producer.effects or name in results):
                kept[name] = UNREAD
        return kept

    def _add(
        self, op_def: caffe2_pb2.OperatorDef, inputs: Iterable[Value], outputs: Iterable[str], successor: Node
    ) -> Node:
        node = self.link(op_def, inputs, outputs, successor)
        self._look_inside(node, lambda name: self.held_before(node, name))
        for value in node.writes:
            self.final.setdefault(value.name, value)
        self.names.reserve(value.name for value in node.writes)
        return node

    def _add_copy(self, node: Node, twins: dict[Value, Value]) -> None:
        """Append a copy of another graph's operator. `twins` has this graph's values for that one's, and gains more."""
        op_def = caffe2_pb2.OperatorDef()
        op_def.CopyFrom(node.op)
        twin = self.link(op_def, map(twins.__getitem__, node.inputs), [value.name for value in node.outputs])
        twin.site = node.site
        self._look_inside(twin, {name: twins[value] for name, value in node.captures.items()}.get)
        twins |= {old: new for old, new in zip(node.writes, twin.writes, strict=True) if old not in twins}

    def _look_inside(self, node: Node, held: Callable[[str], Value | None]) -> None:
        """Count what the node's nested nets read and write as its own."""
        reads, writes = nested_names(node.op)
        if reads or writes:
            # A net that doesn't run leaves the old values in place, so those are needed too.
            captures = {name: value for name in writes if (value := held(name))}
            node.rewire(node.inputs, captures | {name: held(name) or self.value(name) for name in reads})
            declared = {value.name: value for value in node.outputs}
            node.effects = {name: declared.get(name) or Value(self, name, node) for name in writes}

    def _require_available(self, values: Sequence[Value], place: Node, reader: str) -> None:
        for value in values:
            if not isinstance(value, Value):
                hint = 'Find a blob with graph["name"], make one with op.constant(...), and pass arguments by keyword.'
                raise TransformError(f"the inputs of {reader} must be Values, but one is {value!r}", hint)
            if value.graph is not self:
                raise TransformError(f"{reader} can't read {value}, which belongs to another graph")
            if value.producer and value.producer.is_removed:
                raise TransformError(f"{reader} can't read {value}, since {value.producer} was removed")
            if value.producer and value.producer.position >= place.position:
                raise TransformError(f"{reader} can't read {value} before {value.producer} has written it")

    def _own(self, node: Node) -> Node:
        if not isinstance(node, Node) or node.graph is not self or node.is_removed:
            raise TransformError(f"{node} isn't an operator of this graph, or is one no longer")
        return node

    def _replace(self, old: Value, new: Value) -> None:
        start = new.producer.position if new.producer else 0
        same_shape = old.inferred is None or old.spec == new.spec
        for reader in [reader for reader in old._readers if reader.position > start]:
            reader._substitute(old, new)
            if not same_shape:
                reader._forget_shapes()
        if old.producer is None:
            return  # an input's name stays the input's
        if old.is_kept or (new in self._nameless and self.final.get(old.name) is old):
            self._bind(new, old.name, old)
        elif new in self._nameless:
            self._move(new, old.name)

    def _bind(self, value: Value, name: str, near: Value) -> Value:
        """Make the value what `name` holds in the end: by renaming it, or with a Copy if its own name must stay."""
        if value.producer is None or value.is_kept or value.name in value.producer.effects:
            value = self.after(value, near).Copy(value)
        self._move(value, name)
        self.final[name] = value
        return value

    def _move(self, value: Value, name: str) -> None:
        self._vacate(value)
        self._nameless.discard(value)
        self.names.reserve([name])
        value.name = name

    def _vacate(self, value: Value) -> None:
        if self.final.get(value.name) is value:
            del self.final[value.name]
            if value.name in self.inputs:
                self.final[value.name] = self.inputs[value.name]

    def _rename(self, old: str, new: str) -> None:
        """Rename a blob in this net, in the nets nested in it and in the init net."""
        if self.init_graph and old in self.init_graph:
            self.init_graph._rename(old, new)
        for body in self._bodies:
            body._rename(old, new)
        for node in self:
            rename_nested(node.op, {old: new})
            node.captures, node.effects = (
                {new if name == old else name: value for name, value in table.items()}
                for table in (node.captures, node.effects)
            )
        for value in (*self.inputs.values(), *(value for node in self for value in node.writes)):
            value.name = new if value.name == old else value.name
        externals = self.net_def.external_input, self.net_def.external_output
        rename_in(old, new, *externals, self.state, self.inputs, self.final, self.kept)
        rename_in(old, new, self._were_read, self._were_written)
        self.names.reserve([new])

    def _open_bodies(self, node: Node) -> list[Self]:
        # Besides the outer net and the other bodies, the operator itself may name blobs, as a recurrent net's links do.
        linked = {text.decode(errors="replace") for each in node.op.arg for text in (each.s, *each.strings)}
        seen = {name for name, value in node.effects.items() if value.is_used or value in node.outputs}
        # From its second iteration on, a loop may find other shapes in the blobs that it writes.
        outer = {name: value for name, value in node.captures.items() if name not in node.effects}
        bodies = [self._open(net_def) for net_def in nested_nets(node.op)]
        for body in bodies:
            sites.enter(self.net_def, body.net_def)
            needed = (linked | seen | node.captures.keys()) & body.final.keys()
            body.kept.update(dict.fromkeys(needed, f"it is used outside this net, by or after {node}"))
            body.outer = outer
        self._bodies += bodies
        return bodies

    def _open(self, net_def: caffe2_pb2.NetDef) -> Self:
        """A view of a net that shares its blob names with this one, and is written when this one is."""
        graph = type(self)(net_def)
        self.names.reserve(graph.names)
        graph.names, graph.author, graph._is_nested = self.names, self.author, True
        return graph

    def _site_for(self, site: str | None) -> str:
        """The site of a new operator, from that of the one that it stands for or beside."""
        if site is None:
            site = sites.current()
        return f"{site.partition(', by ')[0]}, by {self.author}" if self.author else site


def _is_unread(value: Value) -> bool:
    return all(is_check(reader.op) for reader in value._readers)
