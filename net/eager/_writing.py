"""From a finished recording to NetDefs: dropping what leads nowhere, and giving each symbol a blob."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from netbrew.net.eager._operation import operation_for
from netbrew.net.eager._recording import Recording, Step, Symbol
from netbrew.net.eager._terms import Literal
from netbrew.net.predictor import _fills
from netbrew.ops import BlobError
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms import Roles
from netbrew.transforms._analysis import STORED
from netbrew.transforms._graph import fill_operators, sites, unscoped_operator


class Written:
    """The net of a recording. `updates` has the last symbol of each constant that set_data changed."""

    def __init__(
        self, trace: Recording, outputs: Sequence[Symbol], wishes: Sequence[str], updates: Mapping[Symbol, Symbol]
    ) -> None:
        self.steps = list(trace.steps)
        self._unclaimed = {symbol for step in self.steps for symbol in step.outputs}
        self._state = {self._claim(new): old for old, new in updates.items() if new is not old}
        self._unclaimed.update(() if wishes else self._state)
        outputs = [self._claim(symbol) for symbol in outputs]
        self._prune([*outputs, *self._state])

        self._names: dict[Symbol, str] = {}
        self._holders: dict[str, Symbol] = {}  # the latest under each name
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        self._wishes = set(wishes)
        self._last_read: dict[Symbol, float] = {s: at for at, step in enumerate(self.steps) for s in step.inputs}
        constants = [each for each in trace.constants if each in self._last_read or each in self._state.values()]
        self._last_read |= dict.fromkeys([*outputs, *self._state, *set(constants) - set(updates)], math.inf)
        self._reserved = {*wishes, *(s.wish for step in self.steps if step.operation.is_named for s in step.outputs)}
        for symbol, name in zip(outputs, wishes, strict=False):
            self._names[symbol] = name
        for symbol in trace.inputs + constants:
            wish = symbol.wish or ("parameter" if symbol.is_smooth else "constant")
            self._bind(
                symbol, self._fresh(wish) if wish in self._holders or wish in wishes or not symbol.wish else wish
            )

        self._literals = {symbol for symbol in constants if isinstance(symbol.term, Literal)}
        self.weights = {self._names[symbol]: symbol for symbol in constants if symbol not in self._literals}
        self.inputs = [self._names[symbol] for symbol in trace.inputs]
        self.shapes = {self._names[symbol]: _fixed_sizes(symbol, trace) for symbol in trace.inputs}
        self.operators: list[tuple[caffe2_pb2.OperatorDef, str]] = []  # with their sites
        for at, step in enumerate(self.steps):
            self._write(step, at)
        for new, old in self._state.items():
            if self._names[new] != self._names[old]:
                self.operators.append((unscoped_operator("Copy", [self._names[new]], [self._names[old]]), ""))
        self.outputs = [self._names[symbol] for symbol in outputs]

    def nets(self, name: str) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
        init = _fills.init_net(f"{name}_init", self.weights, self.inputs, lambda w: self.weights[w].term.value.peek())
        predict = caffe2_pb2.NetDef(
            name=name, external_input=[*self.inputs, *self.weights], external_output=self.outputs
        )
        predict.op.extend(op_def for op_def, _ in self.operators)
        declarations.record_roles(predict, self._roles(predict))
        declarations.record_shapes(predict, self.shapes)
        self.credit(predict)
        return init, predict

    def credit(self, net_def: caffe2_pb2.NetDef) -> None:
        """Let that net's errors name the lines that its operators came from."""
        for op_def, site in self.operators:
            if site:
                sites.assign(net_def, op_def, site)

    def _roles(self, net_def: caffe2_pb2.NetDef) -> dict[str, str]:
        """The module knows its parameters. Of the rest, the operators know what is state, such as a running mean."""
        found = Roles(net_def, declared=dict.fromkeys(self.weights, STORED))
        roles = dict.fromkeys(self.inputs, "input")
        for name, symbol in self.weights.items():
            is_parameter = symbol.term.origin is not None or getattr(symbol.tensor, "_leaf", None) is not None
            roles[name] = "parameter" if is_parameter else "state" if found[name] == "state" else "constant"
        return roles

    def _claim(self, symbol: Symbol) -> Symbol:
        """The symbol, or a copy if no step makes it or it already has a use that decides its name."""
        if symbol in self._unclaimed:
            self._unclaimed.remove(symbol)
            return symbol
        copy = Symbol(symbol.term, symbol.probed, f"{symbol.wish or 'constant'}_copy")
        self.steps.append(Step(operation_for("Copy", [symbol.term], {}), [symbol], [copy], sites.current()))
        return copy

    def _prune(self, ends: Sequence[Symbol]) -> None:
        needed, kept = set(ends), []
        for step in reversed(self.steps):
            operator = step.operation.call.operator
            has_effect = not step.outputs or (operator.host and not operator.pure)
            if has_effect or step.operation.is_named or not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        self.steps = kept[::-1]

    def _write(self, step: Step, at: int) -> None:
        for symbol in step.inputs:
            if symbol in self._literals:
                self._literals.remove(symbol)
                fills = fill_operators(self._names[symbol], symbol.term.value.peek())
                self.operators += [(fill, step.site) for fill in fills]
        for symbol in step.outputs:
            self._bind(symbol, self._names.get(symbol) or self._choose(symbol, step, at))
            self._last_read[symbol] = max(self._last_read.get(symbol, at), at + 0.5)  # its siblings can't take the name
        source, op_def = step.operation.op_def, caffe2_pb2.OperatorDef()
        op_def.CopyFrom(source)
        op_def.input[:], op_def.output[:] = ([self._names[s] for s in side] for side in (step.inputs, step.outputs))
        if step.operation.call.uses_scope and op_def != source:
            raise BlobError(f"{source.type} must keep its blobs' names in a trace", "Trace its NetModule alone.")
        self.operators.append((op_def, step.site))

    def _choose(self, symbol: Symbol, step: Step, at: int) -> str:
        """State is updated in place, and a net's own names are used again, once the value before is no longer read."""
        if symbol in self._state or step.operation.is_named:
            name = self._names[self._state[symbol]] if symbol in self._state else symbol.wish
            holder = self._holders.get(name)
            is_free = holder is None or self._last_read.get(holder, -1) <= at
            if is_free and name not in self._wishes and (name not in self.inputs or holder in step.inputs):
                return name
        return self._fresh(symbol.wish)

    def _fresh(self, wish: str) -> str:
        names = itertools.chain([wish], (f"{wish}_{number}" for number in self._numbers[wish]))
        return next(name for name in names if name not in self._holders and name not in self._reserved)

    def _bind(self, symbol: Symbol, name: str) -> None:
        self._names[symbol], self._holders[name] = name, symbol


def _fixed_sizes(symbol: Symbol, trace: Recording) -> declarations.Sizes:
    """The rank is always fixed, and so are the sizes that the function may have seen."""
    is_fixed = itertools.chain([trace.reads_batch], itertools.repeat(trace.reads_sizes))
    return tuple(size if next(is_fixed) else None for size in symbol.term.shape)
