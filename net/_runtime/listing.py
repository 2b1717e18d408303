"""What the runtime would make of a net, as text: each operator's lowered IR, and the kernels that carry it out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from netbrew.net._runtime.known_values import may_be_known
from netbrew.net._runtime.operation import Compiler, Operation
from netbrew.net._runtime.pieces import Piece, Pieces, Value
from netbrew.net._runtime.program import Program
from netbrew.ops._cpu import Code, pool
from netbrew.ops._ir import Buffer, TensorType, lines_of
from netbrew.ops._schema import NetError, Spec, ValuesNeeded, text_of
from netbrew.proto import caffe2_pb2
from netbrew.transforms.show import name_text, names_text


def lowered_listing(net_def: caffe2_pb2.NetDef, specs: Mapping[str, Spec], keep: Iterable[str] | None = None) -> str:
    """The net's lowered IR as text. `specs` describes the blobs that it reads, perhaps in symbols. Nothing is run."""
    return "\n".join(_Lister(Program(net_def, keep), specs).lines())


class _Lister:
    def __init__(self, program: Program, specs: Mapping[str, Spec]) -> None:
        self._program = program
        self._types = {name: self._first_type(name, spec) for name, spec in specs.items()}
        self._pieces = self._new_segment()

    def lines(self) -> Iterator[str]:
        for operation in self._program.operations:
            yield from self._add(operation)

    def _first_type(self, name: str, spec: Spec) -> TensorType:
        is_kept = name not in self._program.written
        type = TensorType.of(spec.shape, spec.dtype, may_be_constant=is_kept)
        type = type.but(constant=is_kept and type.is_static)
        return type.but(value=spec.value) if may_be_known(type) else type

    def _new_segment(self) -> Pieces:
        return Pieces(Compiler(pool.threads, self._program.compiled), self._types.__getitem__, self._program.weights)

    def _add(self, operation: Operation) -> Iterator[str]:
        call, pieces, before = operation.call, self._pieces, len(self._pieces.list)
        unknown = [name for name in call.inputs if name not in pieces.latest and name not in self._types]
        if call.operator.host:
            yield self._end_segment(operation, "a host step")
            return
        if unknown:
            yield self._end_segment(operation, f"not lowered, for want of the shape of {names_text(unknown)}")
            return
        try:
            pieces.add(operation)
        except ValuesNeeded:
            yield self._end_segment(operation, "a host step")
        except NetError as error:
            if not operation.parts:
                raise self._program.explain(error, operation.index) from None
            for part in operation.parts:
                yield from self._add(part)
        else:
            for piece in pieces.list[before:]:
                yield from _piece_lines(piece)

    def _end_segment(self, operation: Operation, why: str) -> str:
        """Start a new segment after this operator, and return its line. Its outputs get types if its rule gives any."""
        for name, value in self._pieces.latest.items():
            self._types[name] = value.type.but(view=None, constant=value.type.constant and value.piece is None)
        self._pieces, call, results = self._new_segment(), operation.call, []
        with contextlib.suppress(KeyError, NetError, ValuesNeeded):
            results = call.infer([self._types[name].spec() for name in call.inputs])
        for name in call.outputs:
            self._types.pop(name, None)
        for name, spec in zip(call.outputs, results, strict=False):
            self._types[name] = TensorType.of(spec.shape, spec.dtype)
        return f"{_title(operation)}: {why}"


def _title(operation: Operation) -> str:
    return " + ".join(map(_title, operation.parts)) or f"{operation.call.operator.name} (op {operation.index})"


def _piece_lines(piece: Piece) -> Iterator[str]:
    compiled, lowered = piece.compiled, piece.compiled.lowered
    titles = ("A copy for " * each.is_copy + _title(each.operation) for each in piece.parts or [piece])
    yield " + ".join(titles) + ", hoisted" * piece.is_hoisted + ", in tiles" * bool(piece.parts)
    names: dict[Buffer, str] = {}
    for side, tensors, values in ("in", lowered.inputs, piece.inputs), ("out", lowered.outputs, piece.outputs):
        for at, (tensor, value) in enumerate(zip(tensors, values, strict=True)):
            if tensor.wanted:
                name = _name(value)
                names[tensor.buffer] = name = name + "'" * (side == "out" and name in names.values())
                alias = lowered.aliases.get(at) if side == "out" else None
                notes = [f"a view of {_name(piece.inputs[alias.input])}"] if alias else []
                if view := value.type.view:
                    notes.append(f"strides [{', '.join(text_of(step) for _, step in view)}]")
                yield ", ".join([f"  {side:3} {name}: {value.type}", *notes])
    yield from (f"  {line}" for line in lines_of(lowered.nodes, names))
    for when, code in ("hoisted", compiled.hoisted), ("kernels", compiled.code):
        if code.steps:
            yield f"  {when}: {_kernels(code)}"


def _name(value: Value) -> str:
    """A value's name in the listing. A copy goes by the name of what it copies."""
    if value.name is None and value.piece and value.piece.is_copy:
        return _name(value.piece.inputs[0])
    return name_text(value.name or "_")


def _kernels(code: Code) -> str:
    return ", ".join(step.kernel.name for step in code.steps)
