"""Shape inference over a NetDef, through its branches and loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from netbrew.ops import NetError, Spec
from netbrew.ops._schema import Call
from netbrew.ops.kit import FLOATS, DType, Nesting, ValuesNeeded
from netbrew.proto import caffe2_pb2, require_utf8
from netbrew.proto.limits import check_nesting
from netbrew.transforms._graph import FixedPointCache, every_name, nested_names, nesting_of, sites


def infer_shapes(net_def: caffe2_pb2.NetDef, known: Mapping[str, Spec | Iterable[int]]) -> dict[str, Spec]:
    """What each blob holds after a run. Blobs that depend on unknown inputs, or on data, are left out.

    An input that is given as a bare shape is float32, unless its first reader needs another type, as for labels.
    """
    check_nesting(net_def, "the net")
    require_utf8(net_def)
    specs = {name: given if isinstance(given, Spec) else Spec(given) for name, given in known.items()}
    bare = {name for name, given in known.items() if not isinstance(given, Spec)}
    return _infer(net_def, specs, FixedPointCache(), bare)


def _infer(
    net_def: caffe2_pb2.NetDef, known: Mapping[str, Spec], cache: FixedPointCache, bare: Iterable[str] = ()
) -> dict[str, Spec]:
    specs, untyped = dict(known), set(bare)
    for index, op_def in enumerate(net_def.op):
        try:
            call = Call(op_def)
            if nesting := nesting_of(op_def):
                mentioned = {name: specs.pop(name) for name in every_name(op_def) if name in specs}
                specs |= _after_nested(nesting, mentioned, cache[index])
                continue
            for name in untyped.intersection(call.inputs):
                specs[name] = specs[name].like(dtype=natural_type(call, call.inputs.index(name)))
            results = call.infer([specs[name] for name in call.inputs]) if specs.keys() >= {*call.inputs} else []
        except ValuesNeeded:
            results = []
        except NetError as error:
            raise sites.explain(error, net_def, index) from None
        untyped.difference_update(op_def.input, op_def.output)
        for name in op_def.output:
            specs.pop(name, None)
        for name, spec in zip(op_def.output, results, strict=False):
            specs[name] = Spec(spec.shape, spec.dtype, spec.value)
    return specs


def _after_nested(nesting: Nesting, specs: dict[str, Spec], cache: FixedPointCache) -> dict[str, Spec]:
    """The specs after control flow. A blob keeps one if it has that whichever nets run, or else doesn't exist."""
    nets = list(nesting.nets.values())
    if (bindings := nesting.bindings) is not None:
        given = {name: specs[outer] for name, outer in bindings.items() if outer in specs}
        inside, bound = _infer(nets[0], given, cache[0]), set(bindings.values())
        untouched = {name: spec for name, spec in specs.items() if name not in bound}
        return untouched | {outer: inside[name] for name, outer in bindings.items() if name in inside}
    written = [{name for op_def in net.op for name in (*op_def.output, *nested_names(op_def)[1])} for net in nets]
    if nesting.runs != "loop":
        ends = [(_infer(net, specs, cache[at]), written[at]) for at, net in enumerate(nets)]
        return _agreed([*ends, *([(specs, set[str]())] if nesting.runs != "one" else [])], specs)
    unknown = cache.names  # blobs whose shapes change between iterations
    while True:
        start = {name: spec for name, spec in specs.items() if name not in unknown}
        changed = set[str]().union(*written)
        ends = [({name: spec.like() if name in changed else spec for name, spec in start.items()}, set[str]())]
        for at, net in enumerate(nets):
            ends.append((_infer(net, ends[-1][0], cache[at]), written[at]))
        if not (lost := start.keys() - (found := _agreed(ends, start)).keys()):
            return {name: spec for name, spec in found.items() if name not in unknown}
        unknown |= dict.fromkeys(lost)


def _agreed(ends: list[tuple[dict[str, Spec], set[str]]], before: dict[str, Spec]) -> dict[str, Spec]:
    """The specs that all `ends` agree on. Each has those where the operator may end, and the blobs written by then."""
    written = set[str]().union(*(names for _, names in ends))
    agreed = {name: spec for name, spec in before.items() if name not in written}
    for name in sorted(written):
        first, *others = {specs.get(name) for specs, names in ends if name in names or name in before}
        if first and not others:
            agreed[name] = first.like()
    return agreed


def natural_type(call: Call, index: int) -> DType:
    """The type for an input that has only a shape: float32, unless the operator wants another or takes class labels."""
    allowed = next((types for members, types in call.type_groups if index in members), FLOATS)
    is_label = call.operator.inputs.label(index).startswith("label") and not call.arguments.get("label_prob")
    usual = np.dtype(np.int32 if is_label else np.float32)
    return usual if usual in allowed else allowed[0]
