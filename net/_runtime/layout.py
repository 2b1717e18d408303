"""A segment's pieces in the order in which they run, with a place for every value but no address."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

from netbrew.net._runtime.hoisting import Hoisted, Source
from netbrew.net._runtime.ordering import update_early
from netbrew.net._runtime.overlap import find_waves, is_check
from netbrew.net._runtime.pieces import Piece, Pieces, Shared, Value
from netbrew.net._runtime.placement import Span, place
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.tiling import fuse_pieces
from netbrew.ops._cpu import Code, StepFailed, joined, wave
from netbrew.ops._ir import Buffer, TensorType
from netbrew.ops._schema import NetError, greatest, hint_of

Home: TypeAlias = str | Hoisted | Shared | None  # a blob's memory, another that outlasts the run, or the arena


class Layout:
    """The last value under each name for which `is_stored` holds goes in that blob. Sizes may be symbolic."""

    def __init__(self, pieces: Pieces, is_stored: Callable[[str], bool], program: Program) -> None:
        self._explain = functools.partial(_explain, program, pieces.compiler.threads)
        self._deferrals = pieces.deferrals
        self._moves: dict[int, Value] = {}  # the pieces at the end that bring values to their blobs
        stored = _stored_values(pieces, is_stored)
        everything = _live(pieces.list, stored.values())
        self.pieces = [piece for piece in everything if not piece.is_hoisted]
        if not program.once:
            lasting = {value.span for value in stored.values()}
            self.pieces = fuse_pieces(update_early(self.pieces), lasting, pieces.compiler)
        everything = [*(piece for piece in everything if piece.is_hoisted), *self.pieces]
        unwritten = (value for name, value in pieces.inputs.items() if pieces.latest[name] is value)
        self._set_lifetimes([*stored.values(), *unwritten])
        sharing = defaultdict(list)
        fused_inputs = (value for piece in self.pieces if piece.parts for value in piece.inputs)
        for value in itertools.chain(fused_inputs, *(piece.outputs for piece in pieces.list)):
            sharing[value.span].append(value)
        for time, piece in enumerate(self.pieces):
            _work_in_place(piece, time, sharing)
        self.results = {name: self._store(pieces, name, value) for name, value in stored.items()}
        self.written_if = {name: value.written_if for name, value in stored.items() if value.written_if}
        self._prepacked = _hoist(everything, self._explain)
        self._threads = threads = pieces.compiler.threads
        self._waves = [] if program.once else list(find_waves(self.pieces, pieces.inputs, threads))
        for each in self._waves:
            for span in (span for time in each for span in _spans(self.pieces[time])):
                span.dies = max(span.dies, each[-1])

        spans = dict.fromkeys(span for piece in self.pieces for span in _spans(piece))
        self.arena_bytes = place(span for span in spans if span.home is None)
        self.blobs = list(dict.fromkeys([*pieces.inputs, *stored]))
        self.room = room = dict.fromkeys(stored, 0)
        for span in spans:
            if isinstance(span.home, str) and span.home in room:
                room[span.home] = greatest(room[span.home], span.nbytes)
        read = {span.home for span in spans}.union(self._prepacked.get(piece) for piece in self.pieces)
        read.update(value.span.home for piece in everything if piece.compiled.may_fail for value in piece.outputs)
        made: list[str | Hoisted | None] = []
        for piece in everything:
            made += [self._prepacked.get(piece), *(value.span.home for value in piece.outputs)]
        own = (home for home in made if home in read)
        nested = (home for piece in self.pieces if piece.nested for home in piece.nested.homes.values())
        self.hoisted = [home for home in dict.fromkeys((*own, *nested)) if isinstance(home, Hoisted)]
        # With no cycles, a plan is freed as soon as it is dropped. That of an init net holds a copy of every weight.
        for value in (value for piece in pieces.list for value in piece.outputs):
            value.piece = None

    def error(self, failure: StepFailed) -> NetError:
        """The user's error for a step that failed."""
        return self._explain(self.pieces[failure.piece], False, failure)

    def moves_due(self, failed: int) -> list[int]:
        """The pieces that would have brought complete values to their blobs, if the run stops at piece `failed`."""
        complete = {value for piece in self.pieces[:failed] for value in piece.outputs}
        return [time for time, source in self._moves.items() if source in complete and failed <= time]

    def spoilable(self) -> Iterator[str]:
        """The blobs whose memory holds something other than a value of theirs between some two steps."""
        for time, piece in enumerate(self.pieces):
            unsafe = piece.nested.left_behind(None) if piece.nested else ()
            for home, value in _in_blobs(piece):
                is_in_parts = value.span.born == time and len(piece.compiled.code.steps) > 1
                is_foreign = value.name != home or value.type.plain() is not self.results.get(home)
                if is_in_parts or is_foreign or value.name in unsafe:
                    yield home

    def left_behind(
        self, failed: int, has_begun: bool, failure: StepFailed | None, moved: Sequence[int] = ()
    ) -> dict[str, TensorType | None]:
        """What the written blobs hold if the run stops at piece `failed`: None where that is nothing of use.

        Without a `failure`, the run was interrupted. The `moved` pieces have run since.
        """
        types: dict[str, TensorType | None] = {}
        for time in (*range(failed), *moved):
            for home, value in _in_blobs(self.pieces[time]):
                type = value.type.plain(tuple(map(hint_of, value.type.shape)))
                types[home] = type if value.name == home else None
        # A wave that has stopped at a check may have begun all of its pieces.
        waves = (each for each in self._waves if failed in each and is_check(self.pieces[failed]))
        together = next(waves, range(failed, failed + 1))
        has_begun |= failed > together.start
        for time, piece in enumerate(self.pieces[failed : together.stop], failed):
            if time not in moved and (has_begun or piece.nested):  # a loop comes back to its first step
                inner = piece.nested.left_behind(failure) if piece.nested else {}
                for home, value in _in_blobs(piece):
                    if value.name in inner:
                        types[home] = inner[home] if value.name == home else None
                    elif value.span.born == time:  # an update in place checks its data before it writes
                        types[home] = None
        for deferral in self._deferrals:
            if deferral.name in types and not all(map(types.get, deferral.copies)):
                types[deferral.name] = None
        return types

    def _set_lifetimes(self, lasting: Sequence[Value]) -> None:
        for time, piece in enumerate(self.pieces):
            piece.scratch = {buffer: Span(nbytes, time, time) for buffer, nbytes in piece.compiled.code.scratch.items()}
            for value in (value for value in piece.outputs if value.has_memory):
                value.span.born = value.span.dies = time
            for at in piece.compiled.reads:
                piece.inputs[at].span.dies = time
        for value in lasting:
            value.span.dies = len(self.pieces)

    def _store(self, pieces: Pieces, name: str, value: Value) -> TensorType:
        """Give a value its blob's memory, and return the blob's type."""
        old = pieces.inputs.get(name)
        overlaps = old and old.span is not value.span and old.span.dies >= value.span.born
        if overlaps and value.piece and not _extends(value, old):
            # The blob's old value is read while the new one is written, so the new one moves in at the end.
            value.span.dies = len(self.pieces)
            self._moves[len(self.pieces)] = value
            value = pieces.copy(value.piece.operation, value, name)
            value.span.born = value.span.dies = len(self.pieces)
            self.pieces.append(pieces.list[-1])
        value.span.home = name
        return value.type.plain()

    def codes(self) -> list[Code]:
        """Each piece's code. The first of a wave has the rows that run the wave.

        Those rows are atomic, as is an update of a blob in place, so that Ctrl-C leaves no blob half written.
        """
        codes = [piece.compiled.code for piece in self.pieces]
        for time, piece in enumerate(self.pieces):
            if not piece.nested and any(value.span.born < time for _, value in _in_blobs(piece)):
                codes[time] = _atomic(codes[time])
        for each in self._waves:
            rows = _atomic(wave(codes[each.start : each.stop], self._threads))
            codes[each.start] = joined(rows, codes[each.start])
        return codes

    def places(self) -> Iterator[dict[Buffer, tuple[Home, int]]]:
        """For each piece, the home of each of its buffers, and the offset there."""
        for piece in self.pieces:
            lowered = piece.compiled.lowered
            used = [(lowered.inputs[at], piece.inputs[at]) for at in piece.compiled.reads]
            used += itertools.compress(zip(lowered.outputs, piece.outputs, strict=True), piece.compiled.has_memory)
            places: dict[Buffer, tuple[Home, int]] = {
                tensor.buffer: (value.span.home, value.span.offset + value.offset) for tensor, value in used
            }
            places |= {buffer: (None, span.offset) for buffer, span in piece.scratch.items()}
            if prepacked := self._prepacked.get(piece):
                places |= {buffer: (prepacked, offset) for buffer, offset in prepacked.offsets.items()}
            if piece.nested:
                places |= {buffer: (home, 0) for buffer, home in piece.nested.homes.items()}
            if lowered.counter:
                places[lowered.counter] = Shared.RNG_COUNTER, 0
            yield places


def _stored_values(pieces: Pieces, is_stored: Callable[[str], bool]) -> dict[str, Value]:
    """The values that the run leaves in blobs, with copies in place of views and hoisted values.

    An output that nobody reads may have been given no memory, though a later segment writes its name again.
    """
    stored = {}
    for name, value in pieces.latest.items():
        if (piece := value.piece) is None or not is_stored(name):
            continue
        is_alias = piece.outputs.index(value) in piece.compiled.lowered.aliases
        if (source := _carried_over(pieces, piece, name)) and not is_stored(str(source.name)):
            source.name, stored[name] = name, source
        elif is_alias or (piece.is_hoisted and value.has_memory):
            stored[name] = value.stored or pieces.copy(piece.operation, value, name)
        elif value.has_memory:
            stored[name] = value
    return stored


def _carried_over(pieces: Pieces, piece: Piece, name: str) -> Value | None:
    """The Concat's result that this piece only copies back to the blob that it grew from, where it can lie instead.

    None if a check of the data comes between the two, since its failure must leave the blob as it was.
    """
    if piece.is_copy or piece.operation.call.operator.name != "Copy" or not _appends(source := piece.inputs[0], name):
        return None
    between = pieces.list[pieces.list.index(cast("Piece", source.piece)) : pieces.list.index(piece)]
    return None if any(each.compiled.may_fail for each in between) else source


def _appends(value: Value, name: str) -> bool:
    """Whether a Concat makes the value by adding to this blob."""
    if (piece := value.piece) is None or piece.is_copy or value is not piece.outputs[0] or not value.has_memory:
        return False
    operation = piece.operation
    return operation.appends([value.type]) and operation.appending is not None and operation.appending.source == name


def _extends(value: Value, old: Value | None) -> bool:
    """Whether the value starts with the bytes of the old one, and so can be written over it while that is read."""
    if old is None or value.piece is None or not _appends(value, str(old.name)):
        return False
    return value.piece.inputs[0] is old and value.type.outer_axis == old.type.outer_axis


def _live(pieces: list[Piece], stored: Iterable[Value]) -> list[Piece]:
    """The pieces whose results are read, or that check data or have effects. Shape arithmetic drops out here."""
    needed, live = {value.span for value in stored}, []
    for piece in reversed(pieces):
        compiled = piece.compiled
        matters = compiled.may_fail or not (piece.is_copy or piece.operation.call.operator.pure)
        if matters or any(value.span in needed for value in piece.outputs if value.has_memory):
            live.append(piece)
            needed.update(value.span for value in piece.read)
    return live[::-1]


def _work_in_place(piece: Piece, time: int, sharing: Mapping[Span, list[Value]]) -> None:
    """Give outputs the memory of inputs that die here, if the kernels allow it. `sharing` has each span's values."""
    read, taken = piece.compiled.reads, set[Span]()
    for index, output in enumerate(piece.outputs):
        allowed = piece.may_overwrite(index) if output.has_memory else []
        whole = [at for at in allowed if at in read and piece.inputs[at].fills(output)]
        barred = taken.union(piece.inputs[at].span for at in read if at not in whole) if whole else ()
        free = [
            value
            for value in (piece.inputs[at] for at in whole)
            if value.span.dies == time
            and value.span not in barred
            and not value.is_hoistable
            and value.span.home in (None, output.name)  # a blob's memory is only for later versions of that blob
        ]
        if free:
            span = max(free, key=lambda value: value.name == output.name).span
            taken.add(span)
            span.dies = output.span.dies
            for value in sharing[output.span]:
                value.span = span


def _hoist(pieces: list[Piece], explain: Callable[[Piece, bool, StepFailed], NetError]) -> dict[Piece, Hoisted]:
    """Give the hoisted pieces' outputs their recipes. Returns the recipes for what pieces hoist within themselves."""
    prepacked = {}
    for piece in pieces:
        compiled, lowered = piece.compiled, piece.compiled.lowered
        bare = replace(piece, inputs=[], outputs=[])  # its values lead to the recipes, which would make a cycle
        if compiled.hoisted.scratch:
            sources = _sources(piece, compiled.hoisted_reads)
            prepacked[piece] = Hoisted(
                compiled.hoisted, sources, compiled.hoisted.scratch, functools.partial(explain, bare, True)
            )
        if piece.is_hoisted:
            sources = _sources(piece, compiled.reads)
            if own := prepacked.get(piece):
                sources |= {buffer: (own, offset) for buffer, offset in own.offsets.items()}
            made = list(itertools.compress(zip(lowered.outputs, piece.outputs, strict=True), compiled.has_memory))
            results = {tensor.buffer: tensor.nbytes for tensor, _ in made}
            recipe = Hoisted(compiled.code, sources, results, functools.partial(explain, bare, False))
            for tensor, value in made:
                value.span.home, value.span.offset = recipe, recipe.offsets[tensor.buffer]
    return prepacked


def _sources(piece: Piece, slots: Sequence[int]) -> dict[Buffer, Source]:
    values = ((piece.compiled.lowered.inputs[at].buffer, piece.inputs[at]) for at in slots)
    return {buffer: (value.span.home or "", value.span.offset + value.offset) for buffer, value in values}


def _explain(program: Program, threads: int, piece: Piece, in_hoisted: bool, failure: StepFailed) -> NetError:
    """The user's error for a piece that failed.

    The operator is lowered again, since its code may be another's, with other names and sizes in its messages.
    """
    if piece.nested:
        return program.explain(piece.nested.error(failure), piece.operation.index)
    compiled = piece.compiled if piece.is_copy else piece.operation.compile(piece.compiled.lowered.input_types, threads)
    return program.explain(failure.error(compiled.hoisted if in_hoisted else compiled.code), piece.operation.index)


def _atomic(code: Code) -> Code:
    return replace(code, atomic=[range(len(code.words))])


def _in_blobs(piece: Piece) -> Iterator[tuple[str, Value]]:
    """The piece's outputs that lie in a blob's memory, each with that blob's name."""
    for value in piece.outputs:
        if value.has_memory and isinstance(value.span.home, str):
            yield value.span.home, value


def _spans(piece: Piece) -> list[Span]:
    outputs = (value.span for value in piece.outputs if value.has_memory)
    return [*(piece.inputs[at].span for at in piece.compiled.reads), *outputs, *piece.scratch.values()]
