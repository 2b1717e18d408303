"""How a net uses the blobs that it reads before it writes them: the operators' side of the role analysis."""

from __future__ import annotations

import functools

from netbrew import ops
from netbrew.ops._schema import InputRole, Operator, named_nets
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph import is_gradient, nested_names, nesting_of

_SCALE_LAYER = "a Mul by a weight"
# Caffe's Scale layer, and a product's bias, are spelt out as a Mul or an Add of one number for each channel.
_SPELT_OUT: dict[str, tuple[InputRole, set[str]]] = {
    "Mul": ("weight", {"SpatialBN"}),
    "Add": ("bias", {"Conv", "ConvTranspose", "MatMul", _SCALE_LAYER, "SpatialBN"}),
}


class Uses:
    """How a net's operators use each blob that it reads first.

    A blob counts as used where an operator reads it, or reads what operators with no other input made of it.
    """

    def __init__(self, net_def: NetDef) -> None:
        self.read: dict[str, None] = {}
        """The blobs that a run may need beforehand, in the order of their first readers."""
        self.written: set[str] = set()
        self.slots: dict[str, InputRole] = {}
        """The role that a reader's definition gives to the blob."""
        self.per_channel: dict[str, InputRole] = {}
        """The role that it has if it is a stored vector, since it is broadcast over a layer's result."""
        self.layer_data: set[str] = set()
        """What a layer with weights takes as its data."""
        self.updated: set[str] = set()
        """What is updated in place after the backward pass has begun."""
        self.for_updates: set[str] = set()
        """What only the operators after the backward pass read."""

        self._layers: dict[str, str] = {}  # the type of the layer that each blob comes from
        self._is_backward = False
        origins: dict[str, str | None] = {}
        for op_def in net_def.op:
            self._add(op_def, origins)
        self.read.update((name, None) for name in net_def.external_output if name not in self.written)

    def _add(self, op_def: OperatorDef, origins: dict[str, str | None]) -> None:
        is_update = self._is_backward and not is_gradient(op_def)
        self._is_backward |= is_gradient(op_def)
        reads, writes = nested_names(op_def) if op_def.arg else ([], [])
        for name in op_def.input[:] + reads:
            if name not in self.written and name not in self.read:
                self.read[name] = None
                self.for_updates.update([name] * is_update)
        self.written.update(op_def.output, writes)
        if is_update:
            self.updated.update(set(op_def.output).intersection(op_def.input))
        if not self._is_backward:
            self._follow(op_def, origins)

    def _follow(self, op_def: OperatorDef, origins: dict[str, str | None]) -> None:
        """Note what a forward operator takes its inputs for.

        `origins` has the blob from before the run that a name stands for, wherever that isn't the blob itself.
        """
        sources = [origins.get(name, name) for name in op_def.input]
        operator = ops.find_operator(op_def.type) if ops.is_operator(op_def.type) else None
        roles = _declared(operator, len(sources)) if operator else {}
        for position, source in enumerate(sources):
            if source is not None and position in roles and self.slots.get(source, "operand") == "operand":
                self.slots[source] = roles[position]
        if operator and "weight" in operator.roles.values() and sources and sources[0] and 0 not in roles:
            self.layer_data.add(sources[0])
        if (role := self._spelt_out(op_def)) and sources[1]:
            self.per_channel[sources[1]] = role
        if operator and op_def.arg:
            self._follow_nested(op_def, origins)
        for position, name in enumerate(op_def.output):
            is_same = position == 0 and len(sources) == 1 and operator and operator.pure and not _reads_shape(op_def)
            origins[name] = sources[0] if is_same else None
            self._layers[name] = _SCALE_LAYER if role == "weight" else op_def.type

    def _follow_nested(self, op_def: OperatorDef, origins: dict[str, str | None]) -> None:
        try:
            bindings = nesting.bindings if (nesting := nesting_of(op_def)) else None
        except ops.NetError:  # whoever runs it says what is wrong
            return
        for net_def in named_nets(op_def).values():
            inner = origins if bindings is None else _Bound({name: origins.get(b, b) for name, b in bindings.items()})
            for inner_op in net_def.op if not any(map(is_gradient, net_def.op)) else ():
                self._follow(inner_op, inner)

    def _spelt_out(self, op_def: OperatorDef) -> InputRole | None:
        role, layers = _SPELT_OUT.get(op_def.type, (None, set()))
        follows = len(op_def.input) == 2 and self._layers.get(op_def.input[0]) in layers
        return role if follows and any(argument.name == "broadcast" and argument.i for argument in op_def.arg) else None


class _Bound(dict[str, str | None]):
    """The origins in a net with blobs of its own: a name that isn't bound stands for nothing outside."""

    def get(self, name: str, default: object = None) -> str | None:
        return super().get(name)


@functools.lru_cache(1024)
def _declared(operator: Operator, count: int) -> dict[int, InputRole]:
    return {at: role for names, role in operator.roles.items() for at in operator.inputs.select(names, count)}


def _reads_shape(op_def: OperatorDef) -> bool:
    return op_def.type in ("Shape", "Size") or str(op_def.type).endswith("Fill")
