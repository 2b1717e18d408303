"""Run one operator on arrays, with no plan and no workspace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.ops._schema.call import Call, headline
from netbrew.ops._schema.errors import NetError, OperatorError, ShapeError
from netbrew.ops._cpu.memory import Memory
from netbrew.ops._cpu.pool import get_num_threads
from netbrew.ops._schema.seeds import seed_for
from netbrew.ops._schema.spec import STRING, Array, Spec, spec_of
from netbrew.ops._ir.steps import Steps
from netbrew.ops._cpu.commands import Table
from netbrew.ops._ir.tensor import Buffer, Tensor, declared_view
from netbrew.proto import caffe2_pb2
from netbrew.proto._arrays import plain_array


def evaluate(op_def: caffe2_pb2.OperatorDef, arrays: Sequence[Any]) -> list[Any]:
    """The operator's outputs, as new arrays, for one array per input. The inputs are left as they are."""
    try:
        call = Call(op_def)
        if len(arrays) != len(call.inputs):
            raise OperatorError(f"has {len(call.inputs)} inputs, but got {len(arrays)} arrays")
        if call.uses_workspace or call.uses_scope:
            raise OperatorError("works on a workspace", "Run it with workspace.RunOperatorOnce.")
        inputs = list(map(_input, call.inputs, arrays))
        return run_call(call, inputs, 0 if call.operator.pure else seed_for(op_def))
    except NetError as error:
        raise error.at(headline(op_def)) from error.__cause__


def _input(name: str, item: Any) -> Any:
    """What isn't like an array, such as a mutex or a reader, stays as it is."""
    if not isinstance(item, list | tuple | float | int | memoryview) and not hasattr(item, "__array__"):
        return item
    try:
        return as_tensor(item)
    except (TypeError, ValueError) as error:
        raise ShapeError(f'"{name}" can\'t be this {type(item).__name__}: {error}') from None


def as_tensor(value: Any) -> Array:
    """An array in the machine's byte order, with any strings as bytes objects."""
    array = plain_array(value)
    if array.dtype.kind not in "OSUT":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    if not all(isinstance(item, bytes) for item in items):
        raise TypeError("an array of objects must hold strings only")
    return np.array(items, STRING).reshape(array.shape)


def run_call(call: Call, inputs: Sequence[Any], seed: int = 0, turn: int = 0, workspace: object = None) -> list[Any]:
    """`evaluate` for an operator that is already checked. Host operators get the `workspace`."""
    if call.operator.host:
        call.check_types([spec_of(value) for value in inputs])
        results = call.apply(call.operator.host, inputs, workspace=workspace)
        return [as_tensor(value) if isinstance(value, np.ndarray | np.generic) else value for value in results]
    specs = call.infer([spec_of(value) for value in inputs])
    codes = _StringCodes()
    results = _run_kernels(call, list(map(codes.encode, inputs)), list(map(codes.encode_spec, specs)), seed, turn)
    return [codes.decode(result, spec) for result, spec in zip(results, specs[: len(call.outputs)], strict=False)]


def _run_kernels(call: Call, inputs: list[Any], specs: list[Spec], seed: int, turn: int) -> list[Array]:
    given = [spec_of(value) for value in inputs]
    last_in, last_out = call.layouts(given, specs, [False] * len(given))
    sources = [Tensor(spec, Buffer(spec.nbytes), 0, last) for spec, last in zip(given, last_in, strict=True)]
    targets = [
        Tensor(spec, Buffer(spec.nbytes, wanted=index < len(call.outputs)), 0, last)
        for index, (spec, last) in enumerate(zip(specs, last_out, strict=True))
    ]
    steps = Steps(get_num_threads(), seed)
    call.lower(steps, sources, targets)

    arrays = {tensor.buffer: _stored(tensor) for tensor in sources}
    if steps.turn_buffer:
        arrays[steps.turn_buffer] = np.array([turn], np.int64)
    made = [*(tensor.buffer for tensor in targets), *steps.preparation.scratch, *steps.each_run.scratch]
    arrays |= {buffer: Memory(buffer.nbytes).bytes for buffer in made}
    places = {buffer: (region, 0) for region, buffer in enumerate(arrays)}
    table = Table([(steps.preparation, places), (steps.each_run, places)])
    table.link([array.ctypes.data for array in arrays.values()]).run()

    stored = [np.ndarray(tensor.stored.shape, tensor.dtype, arrays[tensor.buffer]) for tensor in targets]
    return [declared_view(array).copy() if last else array for array, last in zip(stored, last_out, strict=True)]


def _stored(tensor: Tensor) -> Array:
    if tensor.value is None:  # not a tensor, so no kernel reads it
        return np.empty(1, np.uint8)
    return np.require(
        np.moveaxis(tensor.value, 1, -1) if tensor.channels_last else tensor.value, requirements=["C", "A"]
    )


class _StringCodes:
    """Strings go through kernels as numbers: equal strings get equal codes, and 0 is the empty string."""

    def __init__(self) -> None:
        self._codes = {b"": 0}

    def encode(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype != STRING:
            return value
        codes = [self._codes.setdefault(item, len(self._codes)) for item in value.flat]
        return np.array(codes, np.int64).reshape(value.shape)

    def encode_spec(self, spec: Spec) -> Spec:
        return Spec(spec.shape, np.int64, self.encode(spec.value), spec.label) if spec.dtype == STRING else spec

    def decode(self, array: Array, spec: Spec) -> Array:
        return np.array(list(self._codes), STRING)[array.ravel()].reshape(spec.shape) if spec.dtype == STRING else array
