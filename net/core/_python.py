"""Making an operator of a Python function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from netbrew.net.core._blob import Blobs
from netbrew.net.core._operator import CreateOperator
from netbrew.ops._library import Function, register
from netbrew.proto import caffe2_pb2

# The function, or a builder with the arguments from which it makes the function.
Source: TypeAlias = Function | tuple[Function, Sequence[Any], Mapping[str, Any]]


def CreatePythonOperator(
    f: Source,
    inputs: Blobs,
    outputs: Blobs,
    grad_f: Source | None = None,
    pass_workspace: bool = False,
    python_func_type: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> caffe2_pb2.OperatorDef:
    """An operator that calls `f`, as `Net.Python` describes."""
    token = token_for(f, grad_f, pass_workspace, python_func_type)
    return CreateOperator("Python", inputs, outputs, *args, token=token, **kwargs)


def token_for(f: Source, grad_f: Source | None, pass_workspace: bool, python_func_type: str | None) -> str:
    if python_func_type:
        raise NotImplementedError(f"python_func_type={python_func_type!r} is not supported: functions get NumPy arrays")
    return register(_built(f), None if grad_f is None else _built(grad_f), pass_workspace)


def _built(source: Source) -> Function:
    function = source[0](*source[1], **source[2]) if isinstance(source, tuple) else source
    if not callable(function):
        raise TypeError(
            f"Python takes a function, as in net.Python(f)(inputs, outputs), not a {type(function).__name__}"
        )
    return function
