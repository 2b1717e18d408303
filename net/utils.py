"""Small conversions, under the names of `caffe2.python.utils`."""

import functools
import traceback
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from netbrew.net import core
from netbrew.proto import caffe2_pb2, caffe_blob_to_numpy, numpy_to_tensor, tensor_to_numpy
from netbrew.proto.arguments import argument_value, make_argument

__all__ = [
    "ITERATION_MUTEX_NAME",
    "NCHW2NHWC",
    "NHWC2NCHW",
    "OPTIMIZER_ITERATION_NAME",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "CaffeBlobToNumpyArray",
    "GetGPUMemoryUsageStats",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "debug",
    "raiseIfNotEqual",
]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"
_MAX_GPUS = 16  # the length of Caffe2's statistics, which scripts slice


def MakeArgument(key: str, value: Any) -> caffe2_pb2.Argument:
    """Caffe2's name for `netbrew.proto.make_argument`."""
    return make_argument(key, value)


def ArgsToDict(args: Iterable[caffe2_pb2.Argument]) -> dict[str, Any]:
    """The arguments' values by name."""
    return {arg.name: argument_value(arg) for arg in args}


def NumpyArrayToCaffe2Tensor(arr: NDArray[Any], name: str | None = None) -> caffe2_pb2.TensorProto:
    """`netbrew.proto.numpy_to_tensor`, with a name for the tensor."""
    tensor = numpy_to_tensor(arr)
    if name:
        tensor.name = name
    return tensor


def Caffe2TensorToNumpyArray(tensor: caffe2_pb2.TensorProto) -> NDArray[Any]:
    """Caffe2's name for `netbrew.proto.tensor_to_numpy`."""
    return tensor_to_numpy(tensor)


def CaffeBlobToNumpyArray(blob: Any) -> NDArray[np.float32]:
    """The values of a Caffe 1 BlobProto, as float32. One of the old kind has four axes."""
    return caffe_blob_to_numpy(blob)


def raiseIfNotEqual(a: object, b: object, msg: str) -> None:
    """Raise a ValueError that starts with `msg`, unless the two are equal."""
    if a != b:
        raise ValueError(f"{msg}. {a} != {b}")


def NHWC2NCHW(tensor: NDArray[Any]) -> NDArray[Any]:
    """A view with the channels after the batch."""
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: NDArray[Any]) -> NDArray[Any]:
    """A view with the channels last."""
    return np.moveaxis(tensor, 1, -1)


def BuildUniqueMutexIter(
    init_net: core.Net, net: core.Net, iter: str | None = None, iter_mutex: str | None = None, iter_val: int = 0
) -> core.BlobReference:
    """The counter of `net`'s runs. Its operators are added on the first call only, outside any name scope."""
    counter = core.BlobReference(iter or OPTIMIZER_ITERATION_NAME, init_net)
    if not init_net.BlobIsDefined(counter):
        mutex = core.BlobReference(iter_mutex or ITERATION_MUTEX_NAME, init_net)
        with core.DeviceScope(core.DeviceOption(caffe2_pb2.PROTO_CPU, extra_info=["device_type_override:cpu"])):
            init_net.ConstantFill([], counter, shape=[1], value=iter_val, dtype=core.DataType.INT64)
            init_net.CreateMutex([], mutex)
            net.AtomicIter([mutex, counter], counter)
    return counter


def GetGPUMemoryUsageStats() -> dict[str, Any]:
    """Zeros, since netbrew takes no GPU memory. Training loops log these."""
    by_gpu = {name: np.zeros(_MAX_GPUS, np.int64) for name in ("total_by_gpu", "max_by_gpu")}
    return {**by_gpu, "total": 0, "max_total": 0}


def debug(f: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a script's main function: an exception opens the debugger where it was raised, and then exits."""

    @functools.wraps(f)
    def debugged(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return f(*args, **kwargs)
        except Exception as error:
            import pdb  # slow to import, and it changes how `input` reads a line

            traceback.print_exc()
            pdb.post_mortem(error.__traceback__)
            raise SystemExit(1) from error

    return debugged
