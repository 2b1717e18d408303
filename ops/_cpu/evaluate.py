"""Run one operator on arrays, with no plan and no workspace."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.ops._cpu.memory import Memory
from netbrew.ops._cpu.pool import get_num_threads
from netbrew.ops._cpu.runnable import Runnable
from netbrew.ops._cpu.storage import Storage
from netbrew.ops._ir import TensorType, lower
from netbrew.ops._schema import (
    STRING,
    Array,
    Call,
    Invocation,
    NetError,
    OperatorError,
    ShapeError,
    Spec,
    as_tensor,
    declared_view,
    headline,
    seed_for,
    spec_of,
    stored_shape,
)
from netbrew.proto import caffe2_pb2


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


def run_call(
    call: Call,
    inputs: Sequence[Any],
    seed: int = 0,
    counter: int = 0,
    workspace: object = None,
    state: dict[str, Any] | None = None,
) -> list[Any]:
    """`evaluate` for an operator that is already checked. Host operators get the `workspace`, and their `state`."""
    if call.operator.host:
        call.check_types([spec_of(value) for value in inputs])
        results = call.apply(
            call.operator.host, inputs, workspace=workspace, invocation=Invocation(seed, counter, state)
        )
        return [as_tensor(value) if isinstance(value, np.ndarray | np.generic) else value for value in results]
    specs = call.infer([spec_of(value) for value in inputs])
    codes = _StringCodes()
    results = _run_kernels(call, list(map(codes.encode, inputs)), list(map(codes.encode_spec, specs)), seed, counter)
    return [codes.decode(result, spec) for result, spec in zip(results, specs[: len(call.outputs)], strict=False)]


def _run_kernels(call: Call, inputs: list[Any], specs: list[Spec], seed: int, counter: int) -> list[Array]:
    given, threads = list(map(spec_of, inputs)), get_num_threads()
    types = [TensorType.of(spec.shape, spec.dtype) for spec in given]
    lowered = lower(call, types, [True] * len(call.outputs), threads, seed, specs=(given, specs))
    runnable = Runnable(lowered, types, threads)
    memories = [Memory(type.nbytes) for type in runnable.types]
    into = {
        at: Storage(type, memory, memory.address)
        for at, (type, memory) in enumerate(zip(runnable.types, memories, strict=True))
    }
    runnable.run(list(map(_in_storage, types, inputs)), itertools.repeat(counter), into)
    return [
        declared_view(memory.array(stored_shape(type.shape), type.dtype)).copy()
        if type.channels_last
        else memory.array(type.shape, type.dtype)
        for type, memory in zip(runnable.types, memories, strict=True)
    ]


def _in_storage(type: TensorType, value: Any) -> Storage:
    """The value as a Storage, with no copy if kernels can read it as it lies. They read nothing but tensors."""
    array = np.require(value, requirements=["C", "A"]) if isinstance(value, np.ndarray) else np.empty(1, np.uint8)
    return Storage(type, array, array.ctypes.data)


class _StringCodes:
    """Strings go through kernels as numbers: equal strings get equal codes, and 0 is the empty string."""

    def __init__(self) -> None:
        self._codes = {b"": 0}

    def encode(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype != STRING:
            return value
        codes = [self._codes.setdefault(item, len(self._codes)) for item in value.ravel()]
        return np.array(codes, np.int64).reshape(value.shape)

    def encode_spec(self, spec: Spec) -> Spec:
        return Spec(spec.shape, np.int64, self.encode(spec.value), spec.label) if spec.dtype == STRING else spec

    def decode(self, array: Array, spec: Spec) -> Array:
        return np.array(list(self._codes), STRING)[array.ravel()].reshape(spec.shape) if spec.dtype == STRING else array
