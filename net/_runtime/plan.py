"""A segment's pieces as one command buffer, in which every value has a place but no address."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from netbrew.net._runtime.hoisting import Hoisted, Kept, Source
from netbrew.net._runtime.ordering import update_early
from netbrew.net._runtime.pieces import Piece, Pieces, Value
from netbrew.net._runtime.placement import Span, place
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.tiling import fuse_pieces
from netbrew.ops._cpu import CommandBuffer, Executable, Place, StepFailed
from netbrew.ops._ir import Buffer, TensorType
from netbrew.ops._schema import NetError, Shape, ShapeEnv, SymInt, greatest, hint_of, layout_matters

# The command buffer's regions: these two, then the blobs of `Plan.blobs`, then the values of `Plan.hoisted`.
ARENA, RNG_COUNTER, FIRST_BLOB = range(3)


class Plan:
    """A segment's command buffer and memory layout, for all the input sizes that `bind` accepts.

    The last value under each name for which `is_stored` holds goes in that blob. The symbols are those of `env`.
    """

    def __init__(self, pieces: Pieces, env: ShapeEnv, is_stored: Callable[[str], bool], program: Program) -> None:
        self._explain = functools.partial(_explain, program, pieces.compiler.threads)
        self.threads, self.env, self.deferrals = pieces.compiler.threads, env, pieces.deferrals
        self.is_empty = not pieces.list
        self.inputs = {name: value.type for name, value in pieces.inputs.items()}
        self.kept: list[Kept] = []  # for `hoisted`, as of the last run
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
        self._prepacked = _hoist(everything, self._explain)

        spans = dict.fromkeys(span for piece in self.pieces for span in _spans(piece))
        arena_bytes = place(span for span in spans if span.home is None)
        self.blobs = list(dict.fromkeys([*self.inputs, *stored]))
        room = dict.fromkeys(stored, 0)
        for span in spans:
            if isinstance(span.home, str) and span.home in room:
                room[span.home] = greatest(room[span.home], span.nbytes)
        read = {span.home for span in spans}.union(self._prepacked.get(piece) for piece in self.pieces)
        read.update(value.span.home for piece in everything if piece.compiled.may_fail for value in piece.outputs)
        made: list[str | Hoisted | None] = []
        for piece in everything:
            made += [self._prepacked.get(piece), *(value.span.home for value in piece.outputs)]
        self.hoisted = list(dict.fromkeys(home for home in made if isinstance(home, Hoisted) and home in read))

        self._varying = [type for type in dict.fromkeys(self.results.values()) if not type.is_static]
        sizes = arena_bytes, *room.values(), *(size for type in self._varying for size in type.shape)
        regions = FIRST_BLOB + len(self.blobs) + len(self.hoisted)
        code = list(zip((piece.compiled.code for piece in self.pieces), self._places(), strict=True))
        self.executable = Executable(CommandBuffer(code, regions, self.threads, env, sizes))
        self._expected = {name: _plain(type) for name, type in self.inputs.items() if type.is_static}
        self.dynamic = [name for name in self.inputs if name not in self._expected]
        self._dynamic_types = [self.inputs[name] for name in self.dynamic]
        self._symbols = {symbol.key: at for at, symbol in enumerate(env.symbols)}
        self._values: list[int] = []
        self._sizes: list[int] = []

    def takes(self, name: str, type: TensorType | None) -> bool:
        """Whether a blob of this type suits it, unless the blob is among the `dynamic` ones, which `bind` checks."""
        return self._expected.get(name, type) is type

    def bind(self, types: Sequence[TensorType | None]) -> bool:
        """Work the sizes out for `dynamic` inputs of these types. False if the plan doesn't hold for them."""
        values = [-1] * len(self._symbols)
        for planned, found in dict.fromkeys(zip(self._dynamic_types, types, strict=True)):
            if found is None or found.dtype != planned.dtype or len(found.shape) != len(planned.shape):
                return False
            if found.channels_last != planned.channels_last and layout_matters(found.shape):
                return False
            if found.outer_axis != planned.outer_axis:
                return False
            for size, actual in zip(planned.shape, found.shape, strict=True):
                if not isinstance(size, SymInt):
                    fits = size == actual
                else:
                    fits = values[at := self._symbols[size.key]] in (-1, actual) and actual >= (size.low or 0)
                    values[at] = actual
                if not fits:
                    return False
        if (sizes := self.executable.bind_sizes([max(value, 0) for value in values])) is None:
            return False
        self._values, self._sizes = values, sizes
        return True

    @property
    def arena_bytes(self) -> int:
        """The arena's size, for the sizes that were last bound."""
        return self._sizes[0]

    def room(self) -> Iterator[tuple[str, int]]:
        """The bytes that each blob of `results` needs, for the sizes that were last bound."""
        return zip(self.results, self._sizes[1:], strict=False)

    def result_types(self) -> dict[str, TensorType]:
        """The types that a run leaves in the blobs, for the sizes that were last bound."""
        sizes = iter(self._sizes[1 + len(self.results) :])
        actual = {type: _plain(type, tuple(itertools.islice(sizes, len(type.shape)))) for type in self._varying}
        return {name: actual.get(type, type) for name, type in self.results.items()}

    def error(self, failure: StepFailed) -> NetError:
        self.env.set_hints(self._values)
        return self._explain(self.pieces[failure.piece], False, failure)

    def left_behind(self, failed: int, has_begun: bool) -> dict[str, TensorType | None]:
        """What the written blobs hold if the run stops at piece `failed`: None where that is nothing of use."""
        self.env.set_hints(self._values)
        types: dict[str, TensorType | None] = {}
        for time, piece in enumerate(self.pieces[: failed + has_begun]):
            for value in (value for value in piece.outputs if value.has_memory):
                if not isinstance(home := value.span.home, str):
                    continue
                if time < failed:
                    type = _plain(value.type, tuple(map(hint_of, value.type.shape)))
                    types[home] = type if value.name == home else None
                elif value.span.born == time:  # an update in place checks its data before it writes
                    types[home] = None
        for deferral in self.deferrals:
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
            value = pieces.copy(value.piece.operation, value, name)
            value.span.born = value.span.dies = len(self.pieces)
            self.pieces.append(pieces.list[-1])
        value.span.home = name
        return _plain(value.type)

    def _places(self) -> Iterator[dict[Buffer, Place]]:
        """For each piece, the region and offset of each of its buffers."""
        regions: dict[str | Hoisted | None, int] = {None: ARENA}
        regions.update(zip(self.blobs, itertools.count(FIRST_BLOB)))
        regions.update(zip(self.hoisted, itertools.count(FIRST_BLOB + len(self.blobs))))
        for piece in self.pieces:
            lowered = piece.compiled.lowered
            used = [(lowered.inputs[at], piece.inputs[at]) for at in piece.compiled.reads]
            used += itertools.compress(zip(lowered.outputs, piece.outputs, strict=True), piece.compiled.has_memory)
            places = {
                tensor.buffer: (regions[value.span.home], value.span.offset + value.offset) for tensor, value in used
            }
            places |= {buffer: (ARENA, span.offset) for buffer, span in piece.scratch.items()}
            if prepacked := self._prepacked.get(piece):
                places |= {buffer: (regions[prepacked], offset) for buffer, offset in prepacked.offsets.items()}
            if lowered.counter:
                places[lowered.counter] = RNG_COUNTER, 0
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
        if is_alias and _appends(source := piece.inputs[0], name) and not is_stored(str(source.name)):
            source.name, stored[name] = name, source  # the Copy that carries it over to the next run
        elif is_alias or (piece.is_hoisted and value.has_memory):
            stored[name] = value.stored or pieces.copy(piece.operation, value, name)
        elif value.has_memory:
            stored[name] = value
    return stored


def _appends(value: Value, name: str) -> bool:
    """Whether a Concat makes the value by adding to this blob."""
    if (piece := value.piece) is None or piece.is_copy or value is not piece.outputs[0] or not value.has_memory:
        return False
    operation = piece.operation
    return operation.appends([value.type]) and operation.appending is not None and operation.appending.source == name


def _extends(value: Value, old: Value | None) -> bool:
    """Whether the value starts with the bytes of the old one, and so can be written over it while that is read."""
    is_appended = old and value.piece and _appends(value, str(old.name)) and value.piece.inputs[0] is old
    return bool(is_appended and old and value.type.outer_axis == old.type.outer_axis)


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
        if compiled.hoisted.scratch:
            sources = _sources(piece, compiled.hoisted_reads)
            prepacked[piece] = Hoisted(
                compiled.hoisted, sources, compiled.hoisted.scratch, functools.partial(explain, piece, True)
            )
        if piece.is_hoisted:
            sources = _sources(piece, compiled.reads)
            if own := prepacked.get(piece):
                sources |= {buffer: (own, offset) for buffer, offset in own.offsets.items()}
            made = list(itertools.compress(zip(lowered.outputs, piece.outputs, strict=True), compiled.has_memory))
            results = {tensor.buffer: tensor.nbytes for tensor, _ in made}
            recipe = Hoisted(compiled.code, sources, results, functools.partial(explain, piece, False))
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
    compiled = piece.compiled if piece.is_copy else piece.operation.compile(piece.compiled.lowered.input_types, threads)
    return program.explain(failure.error(compiled.hoisted if in_hoisted else compiled.code), piece.operation.index)


def _spans(piece: Piece) -> list[Span]:
    outputs = (value.span for value in piece.outputs if value.has_memory)
    return [*(piece.inputs[at].span for at in piece.compiled.reads), *outputs, *piece.scratch.values()]


def _plain(type: TensorType, shape: Shape | None = None) -> TensorType:
    """The type that a blob has if it holds such a value, perhaps in another shape."""
    return TensorType.of(shape or type.shape, type.dtype, type.channels_last, outer_axis=type.outer_axis)
