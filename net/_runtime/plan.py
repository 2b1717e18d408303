"""A run of operators, for given input forms, as one table of steps. It has places for buffers but no addresses."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from netbrew.net._runtime.blob import Form
from netbrew.net._runtime.deferral import Deferral
from netbrew.net._runtime.operation import Lowered, Operation, Prepared, lower_move, needs_relayout
from netbrew.net._runtime.placement import Span, place
from netbrew.ops._machine import Buffer, Place, Table
from netbrew.ops._schema.symbolic import Count

# The table's regions: these two, then the blobs of `Plan.sizes`, then what the pieces of `Plan.preparing` prepare.
ARENA, TURN, FIRST_BLOB = range(3)


@dataclass(eq=False, slots=True)
class _Value:
    """One version of a blob, in one layout."""

    name: str | None
    form: Form
    span: Span
    born: int
    dies: int
    twin: _Value | None = None  # the same in the other layout


@dataclass(slots=True)
class Piece:
    """An operator's steps, or a move that the operator needs."""

    operation: Operation
    lowered: Lowered
    inputs: list[_Value]
    outputs: list[_Value]
    is_move: bool = False
    scratch: dict[Buffer, Span] = field(default_factory=dict)


class Plan:
    """Call `add` for each operator, and then `finish`."""

    def __init__(self, threads: int, counts: dict[str, Count]) -> None:
        self.threads = threads
        self.counts = counts  # of the inputs whose length may differ between runs
        self.prepared: list[Prepared] = []  # for the pieces of `preparing`, as of the last run
        self.pieces: list[Piece] = []
        self.deferrals: list[Deferral] = []
        self.inputs: dict[str, _Value] = {}
        self.results: dict[str, Form] = {}  # what the run leaves in blobs
        self._latest: dict[str, _Value] = {}

    def input_forms(self, operation: Operation, form_of: Callable[[str], Form]) -> tuple[Form, ...]:
        return tuple(self._latest[n].form if n in self._latest else form_of(n) for n in operation.call.inputs)

    def add(self, operation: Operation, form_of: Callable[[str], Form]) -> None:
        """`form_of` describes a blob from before the plan. If this raises, the plan is as it was."""
        names, forms = operation.call.inputs, self.input_forms(operation, form_of)
        lowered = operation.lower(forms, self.threads)
        inputs = []
        for name, form, tensor in zip(names, forms, lowered.inputs, strict=True):
            if name not in self._latest:
                span = Span(tensor.buffer.nbytes, -1, -1, home=name)
                self.inputs[name] = self._latest[name] = _Value(name, form, span, -1, -1)
            value = self._latest[name]
            if needs_relayout(form, tensor.channels_last):
                value.twin = value.twin or self._move(operation, value, tensor.channels_last)
                value = value.twin
            inputs.append(value)
        outputs = self._append(operation, lowered, inputs)
        for name, value in zip(operation.call.outputs, outputs, strict=False):
            value.name = name
            self._latest[name] = value

    def add_deferring(self, deferral: Deferral, form_of: Callable[[str], Form]) -> None:
        """Add an operator but for its last output, which only gets its memory; and then the copies of its inputs."""
        self.add(deferral.rest, form_of)
        piece = self.pieces[-1]
        self._latest[deferral.name].span.nbytes = piece.lowered.outputs[len(deferral.rest.wanted) - 1].buffer.nbytes
        for name, value in zip(deferral.copies, piece.inputs[1:], strict=True):
            self._latest[name] = self._move(deferral.rest, value, value.form.channels_last)
            self._latest[name].name = name
        self.deferrals.append(deferral)

    def finish(self, is_stored: Callable[[str], bool]) -> None:
        """Place every value. Those that are last written under a name for which `is_stored` holds go in that blob."""
        self.counts = {name: count for name, count in self.counts.items() if name in self.inputs}
        # An output that nobody reads may have been given no memory, though a later stretch writes its name again.
        made = {n: v for n, v in self._latest.items() if v.born >= 0 and (v.span.nbytes or 0 in v.form.shape)}
        stored = {name: value for name, value in made.items() if is_stored(name)}
        for value in (*stored.values(), *(v for name, v in self._latest.items() if name in self.inputs and v.born < 0)):
            value.dies = value.span.dies = len(self.pieces)
        for time, piece in enumerate(self.pieces):
            _work_in_place(piece, time)
        for name, value in stored.items():
            self._store(name, value)

        spans = {span: None for piece in self.pieces for span in _spans(piece)}
        self.arena_bytes = place(span for span in spans if span.home is None)
        self.sizes = dict.fromkeys([*self.inputs, *stored], 0)
        for span in spans:
            if span.home is not None:
                self.sizes[span.home] = max(self.sizes[span.home], span.nbytes)
        self.preparing = [piece for piece in self.pieces if piece.lowered.steps.preparation.scratch]
        self.table = Table(list(zip((p.lowered.steps.each_run for p in self.pieces), self._places(), strict=True)))

    def counts_for(self, forms: dict[str, Form]) -> dict[Count, int] | None:
        """The counts' values for these inputs, or None if the plan doesn't allow them."""
        values: dict[Count, int] = {}
        for name, count in self.counts.items():
            length = forms[name].shape[0]
            if not count.low <= length <= count.high or values.setdefault(count, length) != length:
                return None
        return values

    def left_behind(self, failed: int, has_begun: bool) -> dict[str, Form | None]:
        """What the written blobs hold if the run stops at piece `failed`: None where that is nothing of use."""
        forms: dict[str, Form | None] = {}
        for time, piece in enumerate(self.pieces[: failed + has_begun]):
            for value in piece.outputs:
                if (home := value.span.home) is None:
                    continue
                if time < failed:
                    forms[home] = _as_stored(value.form) if value.name == home else None
                elif value.span.born == time:  # an update in place checks its data before it writes
                    forms[home] = None
        for deferral in self.deferrals:
            if deferral.name in forms and not all(map(forms.get, deferral.copies)):
                forms[deferral.name] = None
        return forms

    def _append(self, operation: Operation, lowered: Lowered, inputs: list[_Value], move: bool = False) -> list[_Value]:
        time = len(self.pieces)
        for value in inputs:
            value.dies = value.span.dies = time
        code = lowered.steps.each_run
        linked = {buffer for _, buffer in code.links}
        outputs = [
            _Value(
                None,
                form,
                Span(tensor.buffer.nbytes if tensor.wanted or tensor.buffer in linked else 0, time, time),
                time,
                time,
            )
            for tensor, form in zip(lowered.outputs, lowered.forms, strict=True)
        ]
        scratch = {buffer: Span(buffer.nbytes, time, time) for buffer in code.scratch}
        self.pieces.append(Piece(operation, lowered, inputs, outputs, move, scratch))
        return outputs

    def _move(self, operation: Operation, value: _Value, channels_last: bool) -> _Value:
        return self._append(operation, lower_move(value.form, channels_last, self.threads), [value], move=True)[0]

    def _store(self, name: str, value: _Value) -> None:
        old = self.inputs.get(name)
        if old and old.span is not value.span and old.span.dies >= value.span.born:
            # The blob's old value is read while the new one is written, so the new one moves in at the end.
            value = self._move(self.pieces[value.born].operation, value, value.form.channels_last)
            value.name = name
        value.span.home = name
        self.results[name] = _as_stored(value.form)

    def _places(self) -> Iterator[dict[Buffer, Place]]:
        regions = {name: region for region, name in enumerate(self.sizes, FIRST_BLOB)}
        prepared_regions = itertools.count(FIRST_BLOB + len(regions))
        for piece in self.pieces:
            lowered = piece.lowered
            buffers = [*(tensor.buffer for tensor in (*lowered.inputs, *lowered.outputs)), *piece.scratch]
            places = {
                buffer: (ARENA, span.offset) if span.home is None else (regions[span.home], 0)
                for buffer, span in zip(buffers, _spans(piece), strict=True)
            }
            if lowered.steps.preparation.scratch:
                region = next(prepared_regions)
                places |= {buffer: (region, offset) for buffer, offset in lowered.prepared_offsets[0].items()}
            if lowered.steps.turn_buffer:
                places[lowered.steps.turn_buffer] = TURN, 0
            yield places


def _work_in_place(piece: Piece, time: int) -> None:
    """Give outputs the memory of inputs that die here, where the kernels allow that."""
    if piece.is_move:
        return
    taken: set[_Value] = set()
    for index, output in enumerate(piece.outputs):
        allowed = piece.operation.call.may_overwrite(index)
        barred = taken.union(value for slot, value in enumerate(piece.inputs) if slot not in allowed) if allowed else ()
        free = [
            value
            for value in (piece.inputs[slot] for slot in allowed)
            if value.dies == time
            and value not in barred
            and (value.span.nbytes, value.form.dtype.itemsize) == (output.span.nbytes, output.form.dtype.itemsize)
            and math.prod(value.form.shape) == math.prod(output.form.shape)
            and value.span.home in (None, output.name)  # a blob's memory is only for later versions of that blob
        ]
        if free:
            value = max(free, key=lambda value: value.name == output.name)
            taken.add(value)
            output.span = value.span
            output.span.dies = output.dies


def _spans(piece: Piece) -> list[Span]:
    return [*(value.span for value in (*piece.inputs, *piece.outputs)), *piece.scratch.values()]


def _as_stored(form: Form) -> Form:
    return Form(form.shape, form.dtype, form.channels_last)
