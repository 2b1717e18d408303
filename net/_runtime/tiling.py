"""Finding the runs of a segment's pieces that are worth fusing into one loop over tiles."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import cast

from netbrew.net._runtime.operation import Compiled, Compiler
from netbrew.net._runtime.pieces import Piece, Value
from netbrew.net._runtime.placement import Span
from netbrew.ops._ir import Alloc, Buffer, Lowered, Nest, Steps, Tensor, Tiling, add_tiles, find_tiling
from netbrew.ops._schema import Spec, env_of, key_of, typical

_LONGEST_RUN = 24
_OUTGROWN = 64  # a value with the bytes of so many `Steps.part_cost` doesn't stay in the cores' own caches


def fuse_pieces(pieces: list[Piece], stored: Container[Span], compiler: Compiler) -> list[Piece]:
    """The pieces, with each run that is worth fusing replaced by one piece. The `stored` spans outlast them all."""
    last_read = {value.span: at for at, piece in enumerate(pieces) for value in piece.read}
    result, at = [], 0
    while at < len(pieces):
        run = _longest_run(pieces, at)
        at += len(run)
        needed = {span for span in _made(run) if span in stored or last_read.get(span, -1) >= at}
        result.append(_fused(run, needed, compiler) if len(run) > 1 else run[0])
    return result


def _is_large(value: Value) -> bool:
    return typical(value.span.nbytes) >= _OUTGROWN * Steps.part_cost


def _made(run: Sequence[Piece]) -> dict[Span, Value]:
    return {value.span: value for piece in run for value in piece.outputs if value.has_memory}


def _longest_run(pieces: list[Piece], first: int) -> list[Piece]:
    """The most pieces from `first` on that are worth fusing, or else that piece alone.

    A run ends with a piece that reads a large value of the run. A product with a weight can only start one.
    """
    if not any(map(_is_large, _made(pieces[first : first + 1]).values())):
        return pieces[first : first + 1]
    run, length = list[Piece](), 1
    for piece in pieces[first : first + _LONGEST_RUN]:
        nests = piece.compiled.nests
        if not nests or piece.is_deferring or (run and any(nest.repeats_b for nest in nests)):
            break
        made = _made(run)
        run.append(piece)
        if not find_tiling(list(_nests(run, _buffers(run)))):
            break
        if any(value.span in made and _is_large(value) for value in piece.read):
            length = len(run)
    return pieces[first : first + length]


def _buffers(run: Sequence[Piece]) -> dict[Span, Buffer]:
    """One buffer for each span, however many pieces use it."""
    buffers: dict[Span, Buffer] = {}
    for piece in run:
        for value in (*piece.read, *_made([piece]).values()):
            buffers.setdefault(value.span, Buffer(value.span.nbytes, value.type.constant, value.type.may_be_constant))
    return buffers


def _nests(run: Sequence[Piece], buffers: dict[Span, Buffer]) -> Iterator[Nest]:
    for piece in run:
        lowered = piece.compiled.lowered
        pairs = zip((*lowered.inputs, *lowered.outputs), (*piece.inputs, *piece.outputs), strict=True)
        places = {
            tensor.buffer: (buffers[value.span], value.offset) for tensor, value in pairs if value.span in buffers
        }
        scratch = (node.tensor.buffer for node in lowered.nodes if isinstance(node, Alloc))
        places |= {buffer: (Buffer(buffer.nbytes), 0) for buffer in scratch}
        for nest in piece.compiled.nests:
            yield nest._replace(operands=[_moved(tensor, *places[tensor.buffer]) for tensor in nest.operands])


def _moved(tensor: Tensor, buffer: Buffer, offset: int) -> Tensor:
    return Tensor(tensor, buffer, tensor.offset + offset, tensor.channels_last)


def _fused(run: list[Piece], needed: set[Span], compiler: Compiler) -> Piece:
    """The piece for a run. Its inputs are whole spans, and its outputs are the `needed` ones."""
    made, buffers = _made(run), _buffers(run)
    read = {value.span: value for piece in run for value in piece.read if value.span not in made}
    inputs = [Value(value.name, value.type, span, None, 0, value.is_hoistable) for span, value in read.items()]
    outputs = [value for span, value in made.items() if span in needed]
    numbers = {span: number for number, span in enumerate(buffers)}

    def compile() -> Compiled:
        tiling = cast("Tiling", find_tiling(list(_nests(run, buffers))))
        given, results = ([Tensor(Spec((0,)), buffers[each.span]) for each in side] for side in (inputs, outputs))
        outer = {tensor.buffer for tensor in (*given, *results)}
        inner = dict.fromkeys(
            each.buffer for nest in tiling.nests for each in nest.operands if each.buffer not in outer
        )
        steps = Steps(compiler.threads, env=env_of(*(buffer.nbytes for buffer in buffers.values())))
        add_tiles(steps, tiling, inner, sum(step.cost for piece in run for step in piece.compiled.code.steps))
        before, after = ([value.type for value in side] for side in (inputs, outputs))
        compiled = Compiled(Lowered(steps.nodes, given, results, before, after, {}, None), compiler.threads)
        compiled.overwritable = [_overwritable(run, value, inputs, tiling.unit_bytes, buffers) for value in outputs]
        return compiled

    def described(value: Value) -> tuple[object, ...]:
        return numbers.get(value.span), key_of(value.offset), key_of(value.span.nbytes), value.span in needed

    key = tuple((piece.compiled, *map(described, (*piece.inputs, *piece.outputs))) for piece in run)
    lead = max(run, key=lambda piece: piece.compiled.cost)
    compiled = compiler.cached(key, [value.type for value in inputs], compile)
    return Piece(lead.operation, compiled, inputs, outputs, parts=run)


def _overwritable(
    run: list[Piece], output: Value, inputs: list[Value], dense: Container[Buffer], buffers: dict[Span, Buffer]
) -> list[int]:
    """The inputs that the output's own piece may overwrite, if no later piece and no other tile reads them."""
    at, piece = next((at, piece) for at, piece in enumerate(run) if output in piece.outputs)
    allowed = piece.may_overwrite(piece.outputs.index(output))
    spans = {value.span for slot, value in enumerate(piece.inputs) if slot in allowed and value.fills(output)}
    spans -= {
        piece.inputs[slot].span
        for slot in piece.compiled.reads
        if slot not in allowed or not piece.inputs[slot].fills(output)
    }
    spans -= {value.span for later in run[at + 1 :] for value in later.read}
    return [slot for slot, value in enumerate(inputs) if value.span in spans and buffers[value.span] in dense]
