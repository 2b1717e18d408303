"""Making one OperatorDef."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from netbrew import ops
from netbrew.net import _immediate, scope
from netbrew.net.core._blob import Blobs, scoped_names
from netbrew.proto import caffe2_pb2, own_message
from netbrew.proto.arguments import make_argument
from netbrew.transforms._graph import sites


def IsOperator(op_type: str) -> bool:
    """Whether an operator of this type is defined, by netbrew or by the user."""
    return ops.is_operator(op_type)


def CreateOperator(
    operator_type: str, inputs: Blobs, outputs: Blobs, *args: Any, **kwargs: Any
) -> caffe2_pb2.OperatorDef:
    """Make an operator in the current scopes.

    `name`, `control_input`, `device_option`, `arg`, `engine`, `debug_info` and `random_seed` set those fields. Any
    other keyword is an argument, left out if None. A known type is checked here, and an unknown one when it is run.
    """
    op = make_operator(operator_type, inputs, outputs, *args, **kwargs)
    sites.record_loose(op)
    return op


def make_operator(
    operator_type: str,
    inputs: Blobs | None,
    outputs: Blobs | None,
    /,
    name: str = "",
    control_input: Blobs | None = None,
    device_option: caffe2_pb2.DeviceOption | None = None,
    arg: Iterable[caffe2_pb2.Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    random_seed: int | None = None,
    **arguments: Any,
) -> caffe2_pb2.OperatorDef:
    """CreateOperator, with no site recorded."""
    try:
        op = caffe2_pb2.OperatorDef(
            type=operator_type,
            name=name,
            input=scoped_names(inputs),
            output=scoped_names(outputs),
            control_input=scoped_names(control_input),
            device_option=scope.CurrentDeviceScope() if device_option is None else own_message(device_option),
            engine=engine,
            debug_info=debug_info,
            arg=map(own_message, arg or ()),
        )
        op.arg.extend(make_argument(key, value) for key, value in arguments.items() if value is not None)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{operator_type}: {error}") from None
    if random_seed is not None:
        op.device_option.random_seed = random_seed
    if ops.is_operator(operator_type):
        ops.check(op, arguments)
    _immediate.run_if_started(op)
    return op
