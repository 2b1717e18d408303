"""Importing a graph, node by node. A refusal is noted and the walk goes on, so that all are found."""

from __future__ import annotations

import contextlib
import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from netbrew.net.onnx._errors import Problem, Refusal
from netbrew.net.onnx._import import nodes
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.folding import FOLDED, fold
from netbrew.net.onnx._import.nodes import NEWEST_OPSET, STANDARD, Node
from netbrew.net.onnx._import.promotion import demote, promote
from netbrew.net.onnx._import.pruning import every_step
from netbrew.net.onnx._import.subgraphs import Blocked, Subgraph, Visit
from netbrew.net.onnx._import.table import RULES
from netbrew.net.onnx._import.values import ELEMENT_TYPES, Value, constant
from netbrew.net.onnx._import.weights import is_numbered, layer_of, looks_trained, tied
from netbrew.net.onnx._sizes import refuse_guards
from netbrew.net.onnx._types import Inferred, read_type
from netbrew.ops.kit import Array

_RULES_OPSET = 18  # that of `op.onnx`
_MAX_DEPTH = 32
_CONTENTS_READ = {"CastLike": 1, "Shape": 0, "Size": 0}  # of how many inputs, where it isn't all
_PYTORCH_NAME = re.compile(r"/(.+?)(?:_output_0|_output(_\d+))")


@dataclass
class Scope:
    """A graph, or one call of a function. A name holds None if a refusal has left its value unknown."""

    opset: int
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    readers: Counter[str] = field(default_factory=Counter)
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # the call's
    omitted: frozenset[str] = frozenset()  # the function's optional inputs that the call leaves out
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)  # the types that the graph states
    prefix: str = ""  # for the names of its blobs
    within: str = ""  # for the places of its problems
    layer: str = ""  # that the call belongs to
    depth: int = 0

    def bind(self, name: str, value: Value | None) -> None:
        self.values[name] = value
        if value:
            value.readers += self.readers[name]

    def nested(self, within: str) -> Scope:
        """The scope of a branch or a loop's body, which sees all that this one does."""
        return replace(self, values=self.values.new_child(), readers=Counter(), within=within, depth=self.depth + 1)


class Walk:
    """One import: it converts graphs and function calls into the builder's steps, and collects the problems."""

    def __init__(self, functions: Iterable[onnx.FunctionProto], arrays: dict[str, Array]) -> None:
        """`arrays` has the contents of the main graph's initializers that lack them. The walk takes them out."""
        self.stored: dict[str, Value] = {}  # the model's initializers
        self._arrays = arrays
        self.op = Builder(self._import_for_rule)
        self.problems: list[Problem] = []
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._named: set[Value] = set()
        self._visits: defaultdict[tuple[str, str], Visit] = defaultdict(Visit)  # by place and attribute

    def add_input(self, name: str, known: Inferred) -> Value:
        value = Value(name, *known)
        self._complete(value, known)
        self._named.add(value)
        return value

    def graph(self, graph: onnx.GraphProto, scope: Scope, inputs: Mapping[str, Value | None]) -> list[Value | None]:
        given, listed = dict(inputs), {each.name: each.type for each in graph.input}
        scope.declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for tensor in graph.initializer:
            if tensor.name not in inputs:
                try:
                    given[tensor.name] = self._initializer(tensor, listed.get(tensor.name), scope)
                except Refusal as refusal:
                    given[tensor.name] = None
                    self.problems.append(Problem("initializer", f'"{tensor.name}"{scope.within}', str(refusal)))
        for copy, original, is_transposed in tied(
            value for name, value in given.items() if value and name not in inputs
        ):
            given[copy.name] = self._tie(copy, original, is_transposed)
        for sparse in graph.sparse_initializer:
            given[sparse.values.name] = None
            self.problems.append(Problem("initializer", f'"{sparse.values.name}"', "sparse tensors aren't supported"))
        return self._body(graph.node, scope, given, [output.name for output in graph.output])

    def _initializer(self, tensor: onnx.TensorProto, as_input: onnx.TypeProto | None, scope: Scope) -> Value:
        is_read = tensor.name in self._arrays and not scope.depth
        array = self._arrays.pop(tensor.name) if is_read else nodes.array_of(tensor)
        value = constant(array, name=tensor.name)
        value.is_stored, value.is_weight, value.is_numbered = True, looks_trained(array), is_numbered(tensor.name)
        if as_input is not None:  # the nets rely on its shape, even if ONNX would take another
            value.is_overridable = True
            value.is_inlined = read_type(as_input, {}) != (array.dtype, array.shape)
        self.stored.setdefault(tensor.name, value)
        self._named.add(value)
        return value

    def _tie(self, copy: Value, original: Value, is_transposed: bool) -> Value:
        """What stands for a weight that repeats another."""
        self.op.stem, copy.array = copy.name, None
        if not is_transposed:
            return original
        original.readers += 2  # it is shared, though its own readers aren't counted yet
        result: Value = self.op.onnx.Transpose(original)
        return result

    def _body(
        self, body: Sequence[onnx.NodeProto], scope: Scope, given: Mapping[str, Value | None], outputs: Sequence[str]
    ) -> list[Value | None]:
        needed = _needed(body, outputs, scope.readers)
        for name, value in given.items():
            scope.bind(name, value)
        for index, source in needed:
            place = f'node {index}, output "{source.output[0]}"{scope.within}'
            self.op.stem = scope.prefix + _readable(source.output[0], source.op_type)
            self.op.layer = layer_of(source) or scope.layer
            source = _as_called(source, scope)
            try:
                results = self._node(source, scope, place)
                refuse_guards(self.op.sizes.env)
            except Refusal as refusal:
                kind = source.op_type if source.domain in STANDARD else f"{source.domain}.{source.op_type}"
                self.problems.append(Problem(kind, place, str(refusal)))
                results = None
            except Blocked:
                results = None
            if results is None:
                results = self._pass_over(source, scope, place)
            for name, result in zip(source.output, [*results, *[None] * len(source.output)], strict=False):
                if result and result not in self._named and name:
                    self._named.add(result)
                    if not result.is_weight or result.name == "constant":
                        result.name = scope.prefix + _readable(name, source.op_type)
                scope.bind(name, result)
        for name in outputs:
            if name not in scope.values:
                self.problems.append(Problem("output", f'"{name}"{scope.within}', "nothing in the graph makes it"))
        return [scope.values.get(name) for name in outputs]

    def _node(self, source: onnx.NodeProto, scope: Scope, place: str) -> Sequence[Value | None] | None:
        """The outputs' values, or None if an earlier refusal has left too little known."""
        if missing := [name for name in source.input if name and name not in scope.values]:
            raise Refusal("; ".join(f'no earlier node makes its input "{name}"' for name in dict.fromkeys(missing)))
        if scope.depth > _MAX_DEPTH:
            raise Refusal(f"functions or graphs are nested more than {_MAX_DEPTH} deep")
        inputs = [scope.values[name] if name else None for name in source.input]
        inner = Scope(scope.opset, prefix=f"{self.op.stem}.", within=_within(source, place), depth=scope.depth + 1)
        inner.layer = self.op.layer
        if function := self._functions.get((source.domain, source.op_type, source.overload)):
            return self._call(function, source, inputs, inner)
        if source.domain not in STANDARD:
            raise Refusal("only the standard operators and the model's own functions are supported")

        type, schema = source.op_type, nodes.schema_of(source.op_type, scope.opset)
        if type not in RULES and type not in FOLDED and not _has_definition(schema):
            raise Refusal("this operator isn't supported")
        unmade = source.output[RULES[type].most_outputs or len(source.output) :] if type in RULES else []
        reasons = [f'its output "{name}" isn\'t supported' for name in unmade if scope.readers[name]]
        try:
            if _are_known(source, inputs):
                results = self._known_node(source, Node(source, inputs, scope.opset), scope, inner, place)
            else:
                _check(type, scope.opset, nodes.attributes_of(source), inputs)
                results = None
        except Refusal as refusal:
            reasons.insert(0, str(refusal))
        if reasons:
            raise Refusal("; ".join(reasons))
        return results

    def _known_node(
        self, source: onnx.NodeProto, node: Node, scope: Scope, inner: Scope, place: str
    ) -> Sequence[Value | None]:
        if node.type == "Identity" and len(scope.values.maps) > 1:
            node.infer()
            return node.inputs  # this is how a nested graph hands a weight on, and folding would make it a second one
        for name, graph in node.attributes.items():
            if isinstance(graph, onnx.GraphProto):
                node.attributes[name] = self._subgraph(graph, name, scope, _within(source, place))
        if node.type not in RULES and _has_definition(node.schema):
            node.infer()
            if function := node.definition():
                return self._call(function, source, node.inputs, inner)
        return self._import(node)

    def _subgraph(self, graph: onnx.GraphProto, attribute: str, scope: Scope, within: str) -> Subgraph:
        def convert(inputs: dict[str, Value]) -> list[Value | None]:
            count = len(self.problems)
            self._named.update(inputs.values())
            results = self.graph(graph, scope.nested(within), inputs)
            return results if len(self.problems) == count else [None]

        return Subgraph(graph, self._visits[within, attribute], convert)

    def _pass_over(self, source: onnx.NodeProto, scope: Scope, place: str) -> list[Value | None]:
        """Find the problems in the graphs of a node that isn't converted, and give stand-ins for its outputs.

        With those, later nodes can be judged in full. What may be a constant gets none, as a rule may need one.
        """
        within = _within(source, place)
        for name, graph in ((each.name, each.g) for each in source.attribute if each.HasField("g")):
            if scope.depth > _MAX_DEPTH or self._visits[within, name].is_judged:
                continue
            given = {each.name: self._stand_in(each.name, read_type(each.type, {})) for each in graph.input}
            self.graph(graph, scope.nested(within), given)
        inputs = [scope.values.get(name) for name in source.input]
        if not any(value and value.array is None and value.items is None for value in inputs):
            return []
        inferred: list[Inferred | None] = [None] * len(source.output)
        with contextlib.suppress(Refusal):
            if source.domain in STANDARD and _are_known(source, inputs):
                inferred = Node(source, inputs, scope.opset).infer()
        declared = (read_type(scope.declared.get(name, onnx.TypeProto()), {}) for name in source.output)
        return list(map(self._stand_in, source.output, declared, inferred))

    def _stand_in(self, name: str, *types: Inferred | None) -> Value | None:
        return next((self.add_input(name, known) for known in types if known and known[1] is not None), None)

    def _call(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, inputs: Sequence[Value | None], scope: Scope
    ) -> list[Value | None]:
        scope.opset = nodes.opset_of(function, scope.opset)
        scope.attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute) if each.type}
        pairs = zip(function.input, call.input, inputs, strict=False)
        given = {formal: value for formal, name, value in pairs if name}
        scope.omitted = frozenset(function.input).difference(given)
        for value in filter(None, given.values()):
            value.readers -= 1  # the nodes inside count instead
        wanted = [formal for formal, name in zip(function.output, call.output, strict=False) if name]
        results = dict(zip(wanted, self._body(function.node, scope, given, wanted), strict=True))
        for value in filter(None, results.values()):
            value.readers -= 1
            if value not in given.values():
                self._named.discard(value)
        return [results.get(formal) for formal in function.output]

    def _import(self, node: Node) -> list[Value]:
        if node.type not in RULES and node.type not in FOLDED:
            raise Refusal("this operator isn't supported")
        types, first = node.infer(), len(self.op.steps)
        if (results := fold(self.op.sizes, node, types)) is not None:
            # A folded weight has no other use.
            _mark_inlined(value for value in node.named.values() if not value.is_weight)
            return results
        if node.type not in RULES:
            raise Refusal("this operator is supported only on constants")
        _check(node.type, node.opset, node.attributes, node.inputs)
        inputs = promote(self.op, node.type, node.inputs)
        results = RULES[node.type].apply(self.op, inputs, node.attributes, node.opset, node.output_count)
        read = {*results, *(value for step in every_step(self.op.steps[first:]) for value in step.inputs)}
        _mark_inlined(value for value in node.inputs[: _CONTENTS_READ.get(node.type)] if value and value not in read)
        for result, known in zip(results, types, strict=False):
            if result.array is None and result.dtype not in ELEMENT_TYPES:
                raise Refusal(f"netbrew has no element type {result.dtype}")
            self._complete(result, known)
        return [demote(self.op, result, known) for result, known in zip(results, types, strict=False)]

    def _import_for_rule(self, type: str, /, *inputs: Any, **attributes: Any) -> Value:
        source = onnx.helper.make_node(type, [], ["result"], **attributes)
        return self._import(Node(source, self.op.coerce(inputs), _RULES_OPSET))[0]

    def _complete(self, value: Value, known: Inferred | None) -> None:
        """Fill in the value's sizes: each is what the rule said, or else what ONNX inferred, or else a new symbol."""
        inferred = known[1] if known else None
        if (stated := inferred if value.dims is None else value.dims) is None:
            return
        others = stated if inferred is None else inferred
        if len(others) != len(stated):
            raise Refusal(f"its result has rank {len(others)}, but netbrew's would have rank {len(stated)}")
        value.dims = tuple(other if dim is None else dim for dim, other in zip(stated, others, strict=True))
        self.op.sizes.measure_unknown(value)


def _check(type: str, opset: int, attributes: Mapping[str, Any], inputs: Sequence[Value | None]) -> None:
    """Refuse what the rule's signature doesn't allow. An input may be None because it is unknown."""
    if type in RULES:
        reasons = RULES[type].obstacles(attributes, nodes.defaults_of(type, opset), inputs)
        if nodes.schema_of(type, opset).since_version > NEWEST_OPSET:
            reasons.append(f"its form in opset {opset} is newer than the rules, which go up to {NEWEST_OPSET}")
        if reasons:
            raise Refusal("; ".join(reasons))


def _are_known(node: onnx.NodeProto, inputs: Sequence[Value | None]) -> bool:
    return all(value or not name for name, value in zip(node.input, inputs, strict=True))


def _mark_inlined(values: Iterable[Value]) -> None:
    """Note that the nets have these constants' contents built in, so that their names can't be fed."""
    for value in values:
        value.is_inlined = True


def _within(node: onnx.NodeProto, place: str) -> str:
    return f", in {node.op_type} at {place}"


def _needed(
    body: Sequence[onnx.NodeProto], outputs: Sequence[str], readers: Counter[str]
) -> list[tuple[int, onnx.NodeProto]]:
    """The nodes that the outputs depend on, with their positions. It counts each name's `readers` on the way."""
    wanted, needed = set(outputs), []
    readers.update(outputs)
    for index, node in reversed(list(enumerate(body))):
        if wanted.intersection(filter(None, node.output)):
            needed.append((index, node))
            names = list(filter(None, _read_by(node)))
            wanted.update(names)
            readers.update(names[: _CONTENTS_READ.get(node.op_type)])
    return needed[::-1]


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _read_by(inner)


def _as_called(node: onnx.NodeProto, scope: Scope) -> onnx.NodeProto:
    """A function's node, without the inputs that the call leaves out, and with its attributes for the references."""
    if scope.omitted.isdisjoint(node.input) and not any(each.ref_attr_name for each in node.attribute):
        return node
    result = onnx.NodeProto.FromString(node.SerializeToString())
    result.input[:] = ["" if name in scope.omitted else name for name in node.input]
    del result.attribute[:]
    for each in node.attribute:
        if source := scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
            result.attribute.append(source)
            result.attribute[-1].name = each.name
    return result


def _has_definition(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def _readable(name: str, type: str) -> str:
    """PyTorch's "/layer1/conv/Conv_output_0" becomes "layer1.conv.Conv", and a bare "17" becomes "conv_17"."""
    if match := _PYTORCH_NAME.fullmatch(name):
        return match[1].replace("/", ".") + (match[2] or "")
    return f"{type.lower()}_{name}" if name.isdigit() else name
