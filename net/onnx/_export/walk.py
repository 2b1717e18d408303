"""Exporting a net's operators in order, with the value that each blob holds at that point."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from netbrew import ops
from netbrew.net.onnx._errors import Problem, Refusal
from netbrew.net.onnx._export import families
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.inference import Inference
from netbrew.net.onnx._export.values import Value
from netbrew.net.onnx._sizes import refuse_guards
from netbrew.ops import NetError, Spec
from netbrew.ops._cpu import run_call
from netbrew.ops._schema import Call
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph import nested_names

Scope = ChainMap[str, Value]


class Walk:
    """Converts operators and collects the problems. `source` gives the value of an input or a weight."""

    def __init__(self, builder: Builder, inference: Inference, source: Callable[[str], Value]) -> None:
        self.problems: list[Problem] = []
        self._g, self._inference, self._source = builder, inference, source
        self._guessed: set[Value] = set()  # what stands in for a refused operator's outputs, and what follows from it

    def net(self, net: NetDef, scope: Scope, wanted: Iterable[str], within: str = "") -> None:
        """Convert the operators that the wanted blobs depend on, and note the problems of all of them."""
        for index, op, needed in needed_operators(net, wanted):
            op = _without_mutex(op)
            place = f"op {index}{within}" + (f', output "{op.output[0]}"' if op.output else "")
            names = op.input[:1] if op.type == "If" else op.input  # a branch reads the rest where it needs them
            inputs = [self._read_or_guess(name, scope, op.type, place) for name in names]
            is_guess = not self._guessed.isdisjoint(inputs)
            try:
                if op.type == "If":
                    results = self._branch(op, inputs, scope, needed, f"op {index}{within}")
                else:
                    results = self._operator(op, inputs, needed)
            except Exception as error:
                # A guess may have any rank or type, so only what is wrong with the operator itself counts after one.
                if isinstance(error, Refusal | ops.OperatorError) or (isinstance(error, NetError) and not is_guess):
                    self.problems.append(Problem(op.type, place, " ".join(str(error).split())))
                elif not is_guess:
                    raise
                known = {} if is_guess else self._stand_ins(op, inputs)
                results = {name: known.get(name) or self._guess(inputs) for name in (*op.output, *needed)}
            for name, value in results.items():
                value.blob = value.blob or name
                self._inference.complete(value)
                scope[name] = value
            self._guessed.update(results.values() if is_guess else ())

    def read(self, name: str, scope: Scope) -> Value:
        return scope[name] if name in scope else self._source(name)

    def _operator(self, op: OperatorDef, inputs: Sequence[Value], needed: Sequence[str]) -> dict[str, Value]:
        call = Call(op)
        if call.operator.pure and not call.operator.host and all(value.array is not None for value in inputs):
            results = map(self._g.constant, run_call(call, [value.array for value in inputs]))
            return dict(zip(op.output, results, strict=False))
        if op.type not in families.RULES:
            raise Refusal("there is no rule for this operator")
        if call.refused_integers([Spec((), value.dtype) for value in inputs]):
            raise Refusal("it gives the gradient of integers, which is zero; leave that out of the outputs")
        specs = self._inference.infer(call, inputs) if self._guessed.isdisjoint(inputs) else []
        outputs = families.RULES[op.type].apply(self._g, call, inputs)
        refuse_guards(self._inference.env)
        lacking = [
            f'its output {call.output_slots.label(index)} "{name}" has no counterpart in ONNX'
            for index, name in enumerate(op.output[len(outputs) :], len(outputs))
            if name in needed
        ]
        if lacking:
            raise Refusal("; ".join(lacking))
        for value, spec in zip(outputs, specs, strict=False):
            self._inference.complete(value, spec)
        return dict(zip(op.output, outputs, strict=False))

    def _branch(
        self, op: OperatorDef, inputs: Sequence[Value], scope: Scope, needed: Sequence[str], place: str
    ) -> dict[str, Value]:
        """Convert an If. ONNX's branches give each blob that is needed later, as it was if they don't write it."""
        call, condition = Call(OperatorDef(type="If", input=op.input[:1], arg=op.arg)), inputs[0]
        if self._guessed.isdisjoint(inputs):
            call.check_types([Spec((), value.dtype) for value in inputs])

        def run(argument: str) -> list[Value]:
            inner = scope.new_child()
            self.net(call.arguments[argument] or NetDef(), inner, needed, f" in the {argument} of {place}")
            return [self.read(name, inner) for name in needed]

        if condition.array is not None and condition.array.size == 1:
            return dict(zip(needed, run("then_net" if condition.array.item() else "else_net"), strict=True))
        with self._g.inner() as then:
            then.outputs = run("then_net")
        with self._g.inner() as otherwise:
            otherwise.outputs = run("else_net")
        if not self._guessed.isdisjoint((condition, *then.outputs, *otherwise.outputs)):
            return {name: self._guess(()) for name in needed}
        return dict(zip(needed, self._g.choose(condition, then, otherwise), strict=True))

    def _read_or_guess(self, name: str, scope: Scope, type: str, place: str) -> Value:
        try:
            return self.read(name, scope)
        except Refusal as refusal:
            self.problems.append(Problem(type, place, str(refusal)))
            scope[name] = self._guess(())
            return scope[name]

    def _stand_ins(self, op: OperatorDef, inputs: Sequence[Value]) -> dict[str, Value]:
        """A refused operator's outputs, as far as its shape rule tells. With them, later ones are judged in full."""
        try:
            specs = self._inference.infer(Call(op), inputs)
        except NetError:
            return {}
        return {name: Value(self._g, spec.dtype, spec.shape) for name, spec in zip(op.output, specs, strict=False)}

    def _guess(self, inputs: Sequence[Value]) -> Value:
        """A stand-in for an unknown value. It has the first input's rank, so later rules can still check arguments."""
        rank = len(inputs[0].shape or ()) if inputs else 4
        guess = Value(self._g, np.dtype(np.float32), (None,) * rank)
        self._guessed.add(guess)
        return guess


def _without_mutex(op: OperatorDef) -> OperatorDef:
    """An AtomicIter as the Iter that it is where no other thread counts."""
    if op.type == "AtomicIter" and len(op.input) == 2:
        return OperatorDef(type="Iter", input=op.input[1:], output=op.output)
    return op


def needed_operators(net: NetDef, wanted: Iterable[str]) -> list[tuple[int, OperatorDef, list[str]]]:
    """The operators that the wanted blobs depend on, each with its position and those of its results that are used."""
    live, found = set(wanted), []
    for index, op in reversed(list(enumerate(net.op))):
        reads, writes = nested_names(op)
        if needed := [name for name in dict.fromkeys((*op.output, *writes)) if name in live]:
            found.append((index, op, needed))
            live -= set(op.output) - set(writes)  # a nested net may leave a blob as it was
            live.update(op.input, reads)
    return found[::-1]
