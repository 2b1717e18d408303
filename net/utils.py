"""Small conversions, under the names of `caffe2.python.utils`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbrew.net import core
from netbrew.proto import caffe2_pb2, numpy_to_tensor, tensor_to_numpy
from netbrew.proto.arguments import argument_value, make_argument

__all__ = [
    "ITERATION_MUTEX_NAME",
    "NCHW2NHWC",
    "NHWC2NCHW",
    "OPTIMIZER_ITERATION_NAME",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
]

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"


def MakeArgument(key: str, value: Any) -> caffe2_pb2.Argument:
    return make_argument(key, value)


def ArgsToDict(args: Iterable[caffe2_pb2.Argument]) -> dict[str, Any]:
    return {arg.name: argument_value(arg) for arg in args}


def NumpyArrayToCaffe2Tensor(arr: NDArray[Any], name: str | None = None) -> caffe2_pb2.TensorProto:
    tensor = numpy_to_tensor(arr)
    if name:
        tensor.name = name
    return tensor


def Caffe2TensorToNumpyArray(tensor: caffe2_pb2.TensorProto) -> NDArray[Any]:
    return tensor_to_numpy(tensor)


def NHWC2NCHW(tensor: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: NDArray[Any]) -> NDArray[Any]:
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
