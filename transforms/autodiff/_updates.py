"""The updates of a finished training net, by parameter: to give a new one the same, and to drop an old one's."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node, TransformError, Value, parts_of, split_replica, upstream
from netbrew.transforms.autodiff._recognition import BackwardMap

_LISTING = ("Sum", "Checkpoint")  # they take a value of each parameter, as for the norm of all the gradients


class Updates:
    """What follows from each parameter's gradient. A parameter's replicas count as one, and go by their common name."""

    def __init__(self, graph: Graph, backward: BackwardMap) -> None:
        self._graph, self._backward = graph, backward
        self._gradients = {
            leaf: gradient
            for name, leaf in graph.inputs.items()
            if (gradient := backward.gradient_of(leaf)) and (name in graph.param_to_grad or name in graph.state)
        }
        self._own: defaultdict[str, list[Node]] = defaultdict(list)
        self._shared: defaultdict[str, list[Node]] = defaultdict(list)  # with other parameters
        self._new: defaultdict[str, dict[Value, Value]] = defaultdict(dict)

        owners = {parts_of(gradient)[-1]: _stem(leaf) for leaf, gradient in self._gradients.items()}
        for node in graph:
            stems = set() if node in backward.claimed else {owners[value] for value in node.reads if value in owners}
            is_own = len(stems) == 1 and not (node.type in _LISTING and len(node.inputs) == 1) and bool(node.outputs)
            for stem in stems:
                (self._own if is_own and not node.effects else self._shared)[stem].append(node)
                owners.update(dict.fromkeys(node.writes if is_own else (), stem))

    def add(self, parameter: Value, gradient: Value) -> None:
        """Train a new parameter as an old one is trained, once all its replicas have their gradients."""
        graph, stem = self._graph, _stem(parameter)
        self._new[stem][parameter] = gradient
        if sum(split_replica(name)[1] == stem for name in graph.parameters) > len(self._new[stem]):
            return
        finals = dict(self._new[stem])
        if any(self._own.values()) or any(self._shared.values()):
            finals = self._imitate(self._model_for(parameter), stem)
        for each, final in finals.items():
            graph.final[final.name] = final
            graph.note_gradient(each.name, final.name)

    def remove(self, parameter: Value) -> None:
        """Drop the update of a parameter that no longer has a gradient, in all its replicas."""
        graph, stem = self._graph, _stem(parameter)
        if parameter not in self._gradients:
            return
        graph.freeze(parameter.name)
        own = self._own.pop(stem, [])
        going = {value for node in own for value in node.writes}
        going.update(parts_of(gradient)[-1] for leaf, gradient in self._gradients.items() if _stem(leaf) == stem)
        for node in self._shared.pop(stem, []):
            _require_listing(node, parameter)
            node.rewire(tuple(value for value in node.inputs if value not in going), {})
        for node in reversed(own):
            graph.release(*node.writes)
            graph.remove(node)
        graph.prune(*(value.producer for node in own for value in node.inputs if value.producer and value not in going))

    def _model_for(self, parameter: Value) -> str:
        """The old parameter whose update suits a new one best: a matrix's for a matrix, and the nearest."""
        place = parameter.readers[0].position

        def distance(leaf: Value) -> tuple[bool, int]:
            is_alike = bool(leaf.spec and parameter.spec) and (leaf.ndim > 1) == (parameter.ndim > 1)
            readers = (node for node in leaf.readers if node.position < self._first_gradient(leaf))
            return not is_alike, min((abs(node.position - place) for node in readers), default=0)

        dense = [leaf for leaf, gradient in self._gradients.items() if isinstance(gradient, Value)]
        if not (trained := [leaf for leaf in dense if self._own.get(_stem(leaf))]):
            raise TransformError(f"no parameter has a dense update of its own that {parameter} could copy")
        return _stem(min(trained, key=distance))

    def _first_gradient(self, leaf: Value) -> int:
        readers = (node.position for node in leaf.readers if node.is_gradient or node in self._own[_stem(leaf)])
        return min(readers, default=0)

    def _imitate(self, model: str, stem: str) -> dict[Value, Value]:
        """Copy one parameter's update for a new one. Returns each replica's gradient as the update leaves it."""
        graph, new = self._graph, {split_replica(each.name)[0]: each for each in self._new[stem]}
        old = {split_replica(leaf.name)[0]: leaf for leaf in self._gradients if _stem(leaf) == model}
        if old.keys() != new.keys():
            raise TransformError(f'"{stem}" isn\'t in the same replicas as the other parameters')
        twins = {leaf: new[replica] for replica, leaf in old.items()}
        raw = {parts_of(self._gradients[leaf])[-1]: self._new[stem][twin] for leaf, twin in twins.items()}
        names = {value.name: twin.name for value, twin in (twins | raw).items()}
        twins |= raw
        latest = {twin.name: twin for twin in raw.values()}

        def renamed(name: str) -> str:
            replica, rest = split_replica(name)
            return names.get(name) or names.setdefault(name, graph.fresh(replica + _swapped(rest, model, stem)))

        for node in self._whole_update(model):
            for value in node.inputs:
                if value.producer is None and value not in twins and graph.final[value.name] is not value:
                    replica = split_replica(value.name)[0]
                    twins[value] = self._state_like(value, old[replica], new[replica], node)
                    names[value.name] = twins[value].name
            op_def = type(node.op)()
            op_def.CopyFrom(node.op)
            inputs, outputs = [twins.get(v, v) for v in node.inputs], [renamed(v.name) for v in node.outputs]
            copy = graph.link(op_def, inputs, outputs, node.next)
            copy.site = node.site
            twins |= zip(node.outputs, copy.outputs, strict=True)
            for value, twin in zip(node.outputs, copy.outputs, strict=True):
                latest[twin.name] = graph.final[twin.name] = twin
                graph.kept.update({twin.name: graph.kept[value.name]} if value.name in graph.kept else {})
        for node in self._shared[model]:
            _require_listing(node, next(iter(new.values())))
            node.rewire((*node.inputs, *(twins[value] for value in node.inputs if value in twins)), {})
        return {each: latest[gradient.name] for each, gradient in self._new[stem].items()}

    def _whole_update(self, stem: str) -> list[Node]:
        """A parameter's own operators, with those that feed them from it or its state alone, as an average's decay."""
        own, backward = set(self._own[stem]), self._backward
        written = {value.name for node in own for value in node.writes}

        def is_given(value: Value) -> bool:
            node = value.producer
            return node is None or node.is_gradient or node in backward.forward or node in backward.claimed

        others = {node for each, nodes in self._own.items() if each != stem for node in nodes}
        others.update(*self._shared.values())
        reads = [value for node in own for value in node.reads]
        for node in upstream(reads, lambda value: is_given(value) or value.producer in others):
            if any(value.producer in own if value.producer else value.name in written for value in node.reads):
                own.add(node)
        return sorted(own, key=lambda node: node.position)

    def _state_like(self, state: Value, old: Value, new: Value, update: Node) -> Value:
        """The new parameter's counterpart of an old one's state, such as its momentum."""
        name, source = _swapped(state.name, old.name, new.name), self._graph.analysis.initial(state.name)
        while source and _stem(source) != _stem(old) and source.producer and source.producer.type == "Copy":
            source = source.producer.inputs[0]
        op, fill = self._graph.after(new), source and source.producer
        if source and _stem(source) == _stem(old):
            return op.state(name, new, shared=True)
        if fill and fill.type == "ConstantFill" and state.spec and state.shape[: old.ndim] == old.shape:
            array = np.full((*new.shape, *state.shape[old.ndim :]), fill.args["value"], state.dtype)
            return op.state(name, array, shared=True)
        raise TransformError(f"{update} keeps {state}, and nothing shows what that would be for {new}")


def _stem(value: Value) -> str:
    return split_replica(value.name)[1]


def _swapped(name: str, old: str, new: str) -> str:
    return name.replace(old, new) if old in name else f"{new}_{name}"


def _require_listing(node: Node, parameter: Value) -> None:
    if node.type not in _LISTING:
        raise TransformError(f"the update of {parameter} would be part of {node}, which serves several parameters")
