"""A NetDef as data flow, to be searched, edited and written back."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from netbrew import ops
from netbrew.ops._schema import did_you_mean
from netbrew.proto import caffe2_pb2, declarations
from netbrew.proto._names import require_utf8
from netbrew.transforms import _writing, sites
from netbrew.transforms._builder import Builder
from netbrew.transforms._errors import TransformError
from netbrew.transforms._facts import Facts, Shapes, upstream
from netbrew.transforms._flow import Flow
from netbrew.transforms._interface import Interface
from netbrew.transforms._nested import nested_nets, rename_nested
from netbrew.transforms._net_defs import is_check, unread_outputs
from netbrew.transforms._values import Found, GradientSlice, Node, Value, parts_of

UNREAD = "no operator reads it"
BY_A_PASS = "a pass keeps it"
_STATE = "the net updates it in place"


class Graph(Flow):
    """An editable view of a net. Each write of a blob name is a Value of its own, so edits can ignore in-place writes.

        for node in graph.find("Relu"):
            leaky = graph.before(node).LeakyRelu(node.inputs[0], alpha=0.1)
            graph.replace(node, leaky)
        graph.write()

    A pass gets its graph ready-made, and needn't write it. `shapes` gives those of the inputs that you feed, and the
    init net gives the rest. No edit can lose a kept blob: an external output, one in `keep`, a loss, a parameter's
    gradient, state that the net updates in place, or one that no operator reads.
    """

    def __init__(
        self,
        net_def: caffe2_pb2.NetDef,
        shapes: Shapes | None = None,
        keep: Iterable[Any] = (),
        init_net: caffe2_pb2.NetDef | None = None,
    ) -> None:
        require_utf8(net_def)
        super().__init__(net_def)
        self.init_net = init_net
        initialised = {name for op_def in init_net.op for name in op_def.output} if init_net else set()
        self._taken |= initialised

        self.losses: list[str] = []
        self.parameters: set[str] = set()
        """The blobs that are trained. Add a name to make a parameter of it; see also `freeze`."""
        self.frozen: set[str] = set()
        """The parameters that are no longer trained."""
        self.param_to_grad: dict[str, str | GradientSlice] = {}
        """Blob names. Change them through `set_gradient`."""
        self.grad_map: dict[str, str | GradientSlice] = {}

        self.kept: dict[str, str] = {}
        """The names that must hold their values after a run, each with the reason."""
        lasting = initialised.union(self.inputs, net_def.external_input)
        has_nested = any(node.effects for node in self)
        results = set(unread_outputs(net_def) if has_nested else ())  # their other blobs may vanish
        for name, value in self.final.items():
            if value.producer and name in lasting:
                self.kept[name] = _STATE
            elif value.producer and _is_unread(value) and (name not in value.producer.effects or name in results):
                self.kept[name] = UNREAD
        self.state = [name for name, reason in self.kept.items() if reason == _STATE]
        """The blobs that the net updates in place: parameters, running statistics, counters."""
        self.kept.update((name, "it is an external output") for name in net_def.external_output if name in self.final)
        self.kept.update((self[name].name, "it is in keep") for name in keep)

        self._author = ""  # the transform at work, for the sites of new operators
        self._facts = Facts(self, shapes or {}, {})
        self._nameless: set[Value] = set()  # new values that will take the name of whatever they replace
        self._valid_forms: set[tuple[Any, ...]] = set()
        self._bodies: list[Graph] = []
        self._renames: dict[str, str] = {}  # from the names that the NetDef had
        self._is_nested = False
        self._interface: Interface | None = None
        self._were_read = set(self.inputs)
        self._were_written = {name for name, value in self.final.items() if value.producer}

    # Looking

    def __getitem__(self, name: Any) -> Value:
        """What a blob holds after a run. For what it holds before, see `inputs`."""
        name = str(name)
        if name not in self.final and name not in self.net_def.external_input:
            raise ops.BlobError(f'net "{self.net_def.name}" has no blob "{name}"', did_you_mean(name, self.final))
        return self.value(name)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.final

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

    def walk(self) -> list[Graph]:
        """This graph, and those of the nets nested in it at any depth."""
        holders = (node for node in self if node.op.arg and nested_nets(node.op))
        return [self, *(graph for node in holders for body in node.bodies for graph in body.walk())]

    @property
    def outputs(self) -> list[str]:
        """The blobs that someone asked for: external outputs, those in `keep`, losses and parameters' gradients."""
        return [name for name, reason in self.kept.items() if reason not in (UNREAD, _STATE)]

    @functools.cached_property
    def init_graph(self) -> Graph | None:
        """A view of the init net, which is written when this one is. To compute weights, use a builder's `init`."""
        if self.init_net is None:
            return None
        graph = Graph(self.init_net)
        self._taken |= graph._taken
        graph._taken, graph._author, graph._is_nested = self._taken, self._author, True
        return graph

    def upstream(self, *values: Value, given: Iterable[Value] = ()) -> list[Node]:
        """The operators that compute the values, back to the `given` ones, in the order in which they run."""
        return list(upstream(values, set(given).__contains__))

    def cut(self, inputs: Iterable[Any], outputs: Iterable[Any]) -> caffe2_pb2.NetDef:
        """A new net that computes `outputs` from `inputs`, which are names or Values, and from the weights it needs."""
        starts = [blob if isinstance(blob, Value) else self.inputs.get(str(blob)) or self[blob] for blob in inputs]
        ends = [blob if isinstance(blob, Value) else self[blob] for blob in outputs]
        net_def = caffe2_pb2.NetDef(name=f"{self.net_def.name}_part")
        if self.net_def.HasField("device_option"):
            net_def.device_option.CopyFrom(self.net_def.device_option)
        part = Graph(net_def)
        part._taken |= self._taken
        twins = {value: part.value(value.name) for value in starts}
        for node in self.upstream(*ends, given=starts):
            twins |= {value: part.value(value.name) for value in node.reads if value not in twins}
            op_def = caffe2_pb2.OperatorDef()
            op_def.CopyFrom(node.op)
            twin = part.append(op_def, map(twins.__getitem__, node.inputs), [v.name for v in node.outputs], node.site)
            part._look_inside(twin, {name: twins[value] for name, value in node.captures.items()}.get)
            twins |= {old: new for old, new in zip(node.writes, twin.writes, strict=True) if old not in twins}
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
        return Builder(self, (last or self._end)._next, last)

    def at_end(self) -> Builder:
        return Builder(self, self._end, None)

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
        self._unlink(node)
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

    def rename(self, old: Any, new: str) -> None:
        """Rename a blob everywhere: in all its versions, in nested nets, the external lists and the init net."""
        old = self[old.name if isinstance(old, Value) else old].name
        if new in self._taken:
            raise TransformError(f'"{old}" can\'t be renamed to "{new}", which is in use')
        self._remember_interface().rename(old, new)
        self._facts.roles.rename(old, new)
        declarations.rename(self.net_def, {old: new})
        first = next((name for name, latest in self._renames.items() if latest == old), old)
        self._renames[first] = new
        if self.init_graph and old in self.init_graph:
            self.init_graph._rename(old, new)
        self._rename(old, new)

    # What must last

    def keep(self, value: Value, name: str | None = None) -> Value:
        """Make the net leave this value under `name`, by default its own. A name that the net reads becomes state."""
        name = name or value.name
        self._require_available([value], self._end, "keep")
        if self.final.get(name) is not value:
            value = self._bind(value, name, value)
        self.kept[name] = _STATE if name in self.inputs and value.producer else BY_A_PASS
        return value

    def release(self, *names: Any) -> None:
        """Stop keeping these blobs. They also cease to be external outputs and losses."""
        dropped = {name.name if isinstance(name, Value) else str(name) for name in names}
        for name in dropped:
            self.kept.pop(name, None)
        for listed in (self.losses, self.net_def.external_output):
            if not dropped.isdisjoint(listed):
                listed[:] = [name for name in listed if name not in dropped]

    def keep_only(self, names: Iterable[Any]) -> None:
        """Keep these blobs, and release all others. `prune` then finds what they don't need."""
        wanted = {self[name].name: BY_A_PASS for name in names}
        self.release(*self.kept.keys() - wanted.keys())
        self.kept = wanted | self.kept

    # Training

    @property
    def gradients(self) -> dict[str, Value | GradientSlice]:
        """Each parameter's gradient, as it is after a run: a Value, or a GradientSlice of two."""
        return {
            name: GradientSlice(*map(self.value, found)) if isinstance(found, tuple) else self.value(found)
            for name, found in self.param_to_grad.items()
        }

    def set_gradient(self, parameter: Any, gradient: Value | GradientSlice | None) -> None:
        """Say which gradient optimizers get from now on. To alter a gradient where it stands, `replace` it."""
        name = str(parameter)
        old = self.param_to_grad.pop(name, ())
        self.grad_map.pop(name, None)
        others = self.param_to_grad.values() if isinstance(old, GradientSlice) else ()  # these may share their indices
        self.release(*set(parts_of(old)).difference(*map(parts_of, others)))
        if gradient is not None:
            parts = [part if part.producer else self.at_end().Copy(part) for part in parts_of(gradient)]
            names = [self.keep(part).name for part in parts]
            self._note_gradient(name, GradientSlice(*names) if names[1:] else names[0])

    def freeze(self, parameter: Any) -> None:
        """Stop training a parameter. Its gradient and its update are no longer kept, so `prune` can remove them."""
        self.parameters.discard(str(parameter))
        self.frozen.add(str(parameter))
        self.set_gradient(parameter, None)
        self.release(parameter)

    # Writing

    def write(self, declare: bool = True) -> None:
        """Store the edits in the NetDef and the init net. With `declare`, the external inputs and outputs follow."""
        interface = self._remember_interface() if declare and not self._is_nested else None
        for body in self._bodies:
            body.write()
        if init := vars(self).get("init_graph"):
            init.write()
        _writing.Naming(self).settle()
        _writing.store(self.nodes, self.net_def)
        if declare:
            read = [name for name, value in self.inputs.items() if value._readers]
            written = {name for name, value in self.final.items() if value.producer}
            lost = self._were_written - written
            _writing.declare(self.net_def, self._were_read, read, lost)
            self._were_read, self._were_written = set(read), written
            for entries in (self.param_to_grad, self.grad_map):
                for name in [name for name, gradient in entries.items() if not lost.isdisjoint(parts_of(gradient))]:
                    del entries[name]
        if interface:
            interface.restore(self)
        self._interface = None
        vars(self._facts).pop("roles", None)

    def _remember_interface(self) -> Interface:
        """Call it before the NetDefs change."""
        self._interface = self._interface or Interface(self.net_def, self.init_net)
        return self._interface

    def _note_gradient(self, parameter: str, gradient: str | GradientSlice) -> None:
        self.param_to_grad[parameter] = self.grad_map[parameter] = gradient
        self.kept.update(dict.fromkeys(parts_of(gradient), f'it is the gradient of "{parameter}"'))

    def _own(self, node: Node) -> Node:
        if not isinstance(node, Node) or node.graph is not self or node.is_removed:
            raise TransformError(f"{node} isn't an operator of this graph, or is one no longer")
        return node

    def _replace(self, old: Value, new: Value) -> None:
        start = new.producer.position if new.producer else 0
        same_shape = old._spec is None or old.spec == new.spec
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
        self._taken.add(name)
        value.name = name

    def _vacate(self, value: Value) -> None:
        if self.final.get(value.name) is value:
            del self.final[value.name]
            if value.name in self.inputs:
                self.final[value.name] = self.inputs[value.name]

    def _rename(self, old: str, new: str) -> None:
        def swap(item: Any) -> Any:
            return GradientSlice(*map(swap, item)) if isinstance(item, tuple) else new if item == old else item

        def swap_keys(table: Mapping[str, Any]) -> dict[str, Any]:
            return {swap(name): entry for name, entry in table.items()}

        for body in self._bodies:
            body._rename(old, new)
        for node in self:
            rename_nested(node.op, {old: new})
            node.captures, node.effects = swap_keys(node.captures), swap_keys(node.effects)
        for value in (*self.inputs.values(), *(value for node in self for value in node.writes)):
            value.name = swap(value.name)
        for names in (self.net_def.external_input, self.net_def.external_output, self.losses, self.state):
            names[:] = map(swap, list(names))
        tables: list[dict[str, Any]] = [self.inputs, self.final, self.kept, self._facts.shapes]
        for table in tables:
            if old in table:
                table[new] = table.pop(old)
        for members in (self.parameters, self.frozen, self._were_read, self._were_written, self._facts.variables):
            if old in members:
                members ^= {old, new}
        self.param_to_grad, self.grad_map = (
            {swap(name): swap(gradient) for name, gradient in entries.items()}
            for entries in (self.param_to_grad, self.grad_map)
        )
        self._taken.add(new)

    def _open_bodies(self, node: Node) -> list[Graph]:
        # Besides the outer net and the other bodies, the operator itself may name blobs, as a recurrent net's links do.
        linked = {text.decode(errors="replace") for each in node.op.arg for text in (each.s, *each.strings)}
        seen = {name for name, value in node.effects.items() if value.is_used or value in node.outputs}
        # From its second turn on, a loop may find other shapes in the blobs that it writes.
        outer = {name: value for name, value in node.captures.items() if name not in node.effects}
        bodies = [Graph(net_def) for net_def in nested_nets(node.op)]
        for body in bodies:
            needed = (linked | seen | node.captures.keys()) & body.final.keys()
            body.kept.update(dict.fromkeys(needed, f"it is used outside this net, by or after {node}"))
            self._taken |= body._taken
            body._taken, body._suffixes = self._taken, self._suffixes
            body._author, body._facts, body._is_nested = self._author, Facts(body, {}, outer), True
        self._bodies += bodies
        return bodies

    def _credit(self, site: str | None) -> str:
        """The site of a new operator, from that of the one that it stands for or beside."""
        if site is None:
            site = sites.current()
        return f"{site.partition(', by ')[0]}, by {self._author}" if self._author else site


def _is_unread(value: Value) -> bool:
    return all(is_check(reader.op) for reader in value._readers)
