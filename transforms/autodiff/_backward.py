"""The backward pass: each operator's gradient rule in reverse order, and the sums and names of the gradients."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias, cast

from netbrew.ops import GradientError, NetError
from netbrew.ops._schema import ZERO_FOR_INTEGERS, Call, did_you_mean
from netbrew.ops.kit import Backward, Nesting, Slices
from netbrew.proto import caffe2_pb2
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import (
    Arguments,
    FixedPointCache,
    GradientSlice,
    Node,
    Value,
    every_name,
    nesting_of,
    sites,
)
from netbrew.transforms.autodiff._nested import NestedGradient

Gradient: TypeAlias = Value | Slices
_BIASES = ("b", "bias", "beta")  # inputs that Caffe2's gradient operators don't read, and so know only the size of


def add_gradients(
    net_def: caffe2_pb2.NetDef, seeds: Mapping[str, str | GradientSlice | None], skip: int = 0
) -> dict[str, str | GradientSlice]:
    """Differentiate the blobs in `seeds`, each from the given gradient, or from ones. Returns the gradients' names.

    The first `skip` operators aren't differentiated. Where a gradient needs a value that the net overwrites, that value
    gets another name. If a name holds several values in turn, its gradient is that of the earliest. After an error the
    net is as it was.
    """
    if not 0 <= skip <= len(net_def.op):
        raise GradientError(f'skip={skip} is out of range for the {len(net_def.op)} operators of net "{net_def.name}"')
    graph = Graph(net_def)
    for op_def in net_def.op:
        graph.names.reserve(every_name(op_def) if op_def.arg else ())
    return _differentiate(graph, seeds, FixedPointCache(), skip)


def _differentiate(
    graph: Graph,
    seeds: Mapping[str, str | GradientSlice | None],
    cache: FixedPointCache,
    skip: int = 0,
    dense: bool = False,
) -> dict[str, str | GradientSlice]:
    forward = list(enumerate(graph.nodes))[skip:]
    backward = BackwardPass(graph, cache)
    for name, given in seeds.items():
        backward.seed(name, given)
    for index, node in reversed(forward):
        try:
            backward.differentiate(node)
        except NetError as error:
            raise sites.explain(error, graph.net_def, index) from None
    found = backward.finish(dense)
    graph.write(declare=False)
    return {
        name: GradientSlice(*(part.name for part in gradient)) if isinstance(gradient, Slices) else gradient.name
        for name, gradient in found.items()
    }


def _differentiate_nested(graph: Graph, seeds: Mapping[str, str], cache: FixedPointCache) -> dict[str, str]:
    found = _differentiate(graph, seeds, cache, dense=True)
    return {name: str(gradient) for name, gradient in found.items() if name in graph.inputs}


def _takes_any_number(call: Call) -> bool:
    """Whether some of its inputs may be floats or integers alike."""
    return any({"f", "i"} <= {dtype.kind for dtype in allowed} for _, allowed in call.type_groups)


def _joined(g: Backward, table: Value, parts: Sequence[Slices]) -> Slices:
    """The sum of sparse gradients. Their ids may differ in shape and type, so all become vectors of int64."""
    row = g.Slice(g.Shape(table), starts=[1], ends=[-1])
    rows, _ = g.Concat(g.GivenTensorInt64Fill(shape=[1], values=[-1]), row, outputs=2, axis=0)
    indices = [g.FlattenToVec(g.Cast(part.indices, to=caffe2_pb2.TensorProto.INT64)) for part in parts]
    values = [g.Reshape(part.values, rows, outputs=2)[0] for part in parts]
    return Slices(*(g.Concat(*column, outputs=2, axis=0)[0] for column in (indices, values)))


class BackwardPass:
    """Appends gradient operators to a graph. New values get a name once it is known whose gradient they are."""

    def __init__(self, graph: Graph, cache: FixedPointCache) -> None:
        self._graph = graph
        self._cache = cache
        self._successor: Node | None = None  # of new operators; by default they go at the end
        self._nested: list[NestedGradient] = []
        self._parts: defaultdict[Value, list[Gradient]] = defaultdict(list)  # one from each reader
        self._found: dict[str, Gradient] = {}
        # A net doesn't tell its inputs' types, so the gradient of a Cast may turn out to flow into integers.
        self._floats: set[Value] = set()  # those whose gradient came another way
        self._scratch_names: dict[Value, str] = {}  # for each new value, in case it turns out to be nobody's gradient
        self._name = functools.cache(graph.fresh)  # the versions of a blob share one name for their gradients

    def seed(self, name: str, given: str | GradientSlice | None) -> None:
        graph = self._graph
        if name not in graph.final and name not in graph.net_def.external_input:
            cause = f'can\'t differentiate "{name}": net "{graph.net_def.name}" has no such blob'
            raise GradientError(cause, did_you_mean(name, graph.final))
        value = graph.value(name)
        if given is None:
            gradient = self._builder(value.producer).filled(value, 1)
            gradient.name = self._name(f"{name}_autogen_grad")
        else:
            gradient = Slices(*map(graph.value, given)) if isinstance(given, tuple) else graph.value(given)
        self._parts[value].append(gradient)
        self._floats.add(value)

    def differentiate(self, node: Node) -> None:
        if node.type == "ZeroGradient":
            self._parts[node.inputs[0]].append(self._builder(node.inputs[0].producer).filled(node.inputs[0], 0))
        if not any(value in self._parts for value in node.writes):
            return
        if nesting := nesting_of(node.op):
            self._differentiate_nested(node, nesting)
            return
        gradients = [self._total(value) if value in self._parts else None for value in node.outputs]
        for name in {value.name for value in node.inputs} & {value.name for value in node.outputs}:
            self._found.pop(name, None)  # written in place: the name's gradient is the input's, or none
        self._apply_rule(node, gradients)

    def _apply_rule(self, node: Node, gradients: Sequence[Gradient | None]) -> None:
        """Emit the operator's own gradient, from those of its outputs."""
        call = Call(node.op)
        is_doubtful = self._floats.isdisjoint(node.outputs) and _takes_any_number(call)
        g = self._builder(node, is_doubtful)
        results = call.differentiate(g, node.inputs, node.outputs, gradients)
        for index, (value, gradient) in enumerate(zip(node.inputs, results, strict=True)):
            if gradient is not None:
                is_bias = call.operator.inputs.label(index) in _BIASES
                reshapes = is_bias and isinstance(gradient, Value) and self._needs_its_shape(value, node, gradient)
                self._parts[value].append(g.ResizeLike(gradient, value) if reshapes else gradient)
        if not is_doubtful and node.type != "Cast":
            self._floats.update(node.inputs)

    def _needs_its_shape(self, bias: Value, layer: Node, gradient: Value) -> bool:
        """Whether other operators meet the bias's gradient. If only an update does, the net stays as Caffe2's is."""
        others = (reader for reader in bias.readers if reader.type != layer.type and not reader.op.is_gradient_op)
        return bias.producer is not None or any(others)

    def _differentiate_nested(self, node: Node, nesting: Nesting) -> None:
        g = self._builder(node)
        given = {value.name: g.dense(self._total(value), value) for value in node.writes if value in self._parts}
        self._nested.append(NestedGradient(node, nesting, _differentiate_nested, self._cache[node.index]))
        for value, gradient in self._nested[-1].emit(g, given).items():
            self._parts[value].append(gradient)
            self._floats.add(value)

    def finish(self, dense: bool) -> dict[str, Gradient]:
        """Total the gradients of the leaves, name what is left, and return the gradients by blob name."""
        graph = self._graph
        for nested in self._nested:
            nested.commit()
        for value, parts in self._parts.items() if dense else ():
            parts[:] = [self._builder(None).dense(part, value) for part in parts]
        for name in graph.inputs:
            self._found.pop(name, None)
        owned: set[Value] = set()
        for value in list(self._parts):
            self._found[value.name] = self._unshared(value, self._total(value), owned)
        for value, name in self._scratch_names.items():
            value.name = value.name or graph.fresh(name)
        return {
            name: Slices(*map(self._lasting, gradient)) if isinstance(gradient, Slices) else self._lasting(gradient)
            for name, gradient in self._found.items()
        }

    def _total(self, value: Value) -> Gradient:
        """The sum of what the value's readers contributed."""
        parts, name = self._parts.pop(value), value.name
        for number, part in enumerate(parts if len(parts) > 1 else ()):
            self._offer_name(part, f"_{name}_grad_autosplit_{number}")
        total = parts[0] if len(parts) == 1 else self._sum(value, parts)
        self._offer_name(total, f"{name}_grad")
        self._found[name] = total
        return total

    def _sum(self, value: Value, parts: list[Gradient]) -> Gradient:
        neighbour = value.producer or next((node for node in value.readers if node.outputs), None)
        g = self._builder(neighbour, is_doubtful=value not in self._floats)
        if all(isinstance(part, Slices) for part in parts):
            return _joined(g, value, cast("list[Slices]", parts))
        total: Value = g.Sum(*(g.dense(part, value) for part in parts))
        return total

    def _unshared(self, leaf: Value, gradient: Gradient, owned: set[Value]) -> Gradient:
        """The leaf's gradient, copied if it is another's or a given seed: optimizers and hooks change it in place."""
        data = gradient.values if isinstance(gradient, Slices) else gradient
        if data in owned or data not in self._scratch_names:
            data = self._builder(data.producer).Copy(data)
            gradient = Slices(gradient.indices, data) if isinstance(gradient, Slices) else data
            self._offer_name(gradient, f"{leaf.name}_grad")
        owned.add(data)
        return gradient

    def _lasting(self, value: Value) -> Value:
        """The gradient under a name that outlasts the run, also when another value ends up under its own."""
        if self._graph.final.setdefault(value.name, value) is not value:
            name = self._graph.fresh(value.name)
            value = value if value in self._scratch_names else self._builder(value.producer).Copy(value)
            value.name = name
            self._graph.final[name] = value
        return value

    def _offer_name(self, gradient: Gradient, name: str) -> None:
        if isinstance(gradient, Slices):
            self._offer_name(gradient.indices, f"{name}_indices")
            self._offer_name(gradient.values, f"{name}_values")
        elif not gradient.name:
            gradient.name = self._name(name)

    def _builder(self, forward: Node | None, is_doubtful: bool = False) -> Backward:
        """A builder of operators with the forward operator's device and site. Doubtful ones may get integers."""

        def add(op_def: OperatorDef, inputs: Sequence[Value], outputs: int) -> list[Value]:
            if is_doubtful:
                Arguments(op_def).update({ZERO_FOR_INTEGERS: 1})
            return self._add(op_def, inputs, outputs, forward)

        return Backward(forward.op if forward else OperatorDef(), add)

    def _add(self, op_def: OperatorDef, inputs: Sequence[Value], outputs: int, forward: Node | None) -> list[Value]:
        node = self._graph.link(op_def, inputs, [""] * outputs, self._successor)
        node.site = forward.site if forward else None
        stem = forward.writes[0].name if forward else ""
        self._scratch_names.update(dict.fromkeys(node.outputs, f"{stem}_grad_temp"))
        return list(node.outputs)
