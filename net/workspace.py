"""Blobs and runs, under the names of `caffe2.python.workspace`: a thin face over the current `Workspace`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.net import _import_c_extension as C
from netbrew.net import compat, scope
from netbrew.net._immediate import (
    FeedImmediate,
    FetchImmediate,
    ImmediateBlobs,
    IsImmediate,
    StartImmediate,
    StopImmediate,
)
from netbrew.net._runtime import Predictor, Workspace, as_net_def, blob_name, net_name, net_names, run_plan
from netbrew.ops.kit import OPAQUE, Array
from netbrew.proto import DTYPES, caffe2_pb2, data_type_of, dequantize, quantization_of, quantized_type
from netbrew.transforms._graph import every_name
from netbrew.transforms.shapes import infer_shapes

__all__ = [
    "BenchmarkNet",
    "Blobs",
    "C",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FeedImmediate",
    "FetchBlob",
    "FetchBlobs",
    "FetchImmediate",
    "FetchInt8Blob",
    "FetchInt8BlobRealVal",
    "GetCUDAVersion",
    "GetCuDNNVersion",
    "GetNameScope",
    "GetNetName",
    "GlobalInit",
    "GpuDeviceType",
    "HasBlob",
    "ImmediateBlobs",
    "InferShapesAndTypes",
    "Int8Tensor",
    "IsImmediate",
    "Nets",
    "NumCudaDevices",
    "NumGpuDevices",
    "Predictor",
    "RegisteredOperators",
    "ResetBlob",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorMultiple",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "SerializeBlob",
    "StartImmediate",
    "StopImmediate",
    "StringifyBlobName",
    "SwitchWorkspace",
    "Workspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "has_cuda_support",
    "has_gpu_support",
    "has_hip_support",
]

# Blobs


def FeedBlob(name: object, arr: Any, device_option: object = None) -> bool:
    """Store a copy of an array, a TensorProto or a string. Every device is the CPU."""
    return Workspace.current.feed_blob(name, arr)


def FetchBlob(name: object) -> Any:
    """A copy of the blob's value, which no later run changes."""
    value = _fetch(name)
    if isinstance(value, np.ndarray) and quantization_of(value.dtype):
        raise TypeError(f'The blob "{blob_name(name)}" is quantized. Use FetchInt8Blob or FetchInt8BlobRealVal.')
    return value


def _fetch(name: object) -> Any:
    """Caffe2's programs fetch every blob, and expect a message in place of a missing value."""
    try:
        return Workspace.current.fetch_blob(name)
    except ops.BlobError:
        blob = Workspace.current.blobs.get(blob_name(name))
        if blob and blob.is_unset and compat.is_installed():
            return compat.no_value(blob.name)
        raise


class Int8Tensor(NamedTuple):
    """Each integer `q` of `data` stands for `scale * (q - zero_point)`."""

    data: Array
    scale: float
    zero_point: int


def FetchInt8Blob(name: object) -> Int8Tensor:
    """A copy of a quantized blob's integers, with their scale and zero point."""
    value = Workspace.current.fetch_blob(name)
    if not isinstance(value, np.ndarray) or (found := quantization_of(value.dtype)) is None:
        raise TypeError(f'The blob "{blob_name(name)}" is not quantized. Use FetchBlob.')
    return Int8Tensor(value.view(found.storage), found.scale, found.zero_point)


def FetchInt8BlobRealVal(name: object) -> Array:
    """The float32 values that a quantized blob stands for."""
    data, scale, zero_point = FetchInt8Blob(name)
    return dequantize(data.view(quantized_type(scale, zero_point, data.dtype)))


def FetchBlobs(names: Iterable[object]) -> list[Any]:
    """`FetchBlob` for each name."""
    return [FetchBlob(name) for name in names]


def HasBlob(name: object) -> bool:
    """Whether the current workspace has the blob, with or without a value."""
    return Workspace.current.has_blob(name)


def Blobs() -> list[str]:
    """The names of the current workspace's blobs."""
    return list(Workspace.current.blobs)


def CreateBlob(name: object) -> bool:
    """Make a blob that holds nothing yet. One that exists is left as it is."""
    Workspace.current.create_blob(name)
    return True


def ResetBlob(name: object) -> None:
    """Take the blob's value away."""
    Workspace.current.create_blob(name).clear()


StringifyBlobName = blob_name
SerializeBlob, DeserializeBlob = C.serialize_blob, C.deserialize_blob
GetNameScope = scope.CurrentNameScope


class _NoSuchBlob(ops.BlobError, KeyError):
    """Also a KeyError, which `get`, `pop` and `setdefault` rely on."""

    __str__ = RuntimeError.__str__


class _Blobs(MutableMapping[str, Any]):
    """`blobs[name]` fetches, and assigning to it feeds."""

    def __getitem__(self, name: object) -> Any:
        try:
            return _fetch(name)
        except ops.BlobError as error:
            raise _NoSuchBlob(error.cause, error.hint) from None

    def __setitem__(self, name: object, value: Any) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: object) -> None:
        Workspace.current.remove_blob(name)

    def __contains__(self, name: object) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Workspace.current.blobs)


blobs = _Blobs()

# Nets


def CreateNet(
    net: object,
    overwrite: bool = False,
    input_blobs: Iterable[object] | None = None,
    *,
    keep: Iterable[object] | None = None,
) -> bool:
    """Make a net ready for RunNet. The blobs that it reads must exist; `input_blobs` creates empty ones.

    With `keep`, only those blobs, the external outputs and the state carried between runs can be fetched afterwards.
    That saves memory and time.
    """
    for name in input_blobs or ():
        CreateBlob(name)
    Workspace.current.create_net(net, overwrite, keep)
    return True


def RunNet(name: object, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net. With `allow_fail`, bad data makes this return False in place of raising."""
    try:
        Workspace.current.run_net(name, num_iter)
    except ops.DataError:
        if allow_fail:
            return False
        raise
    return True


def RunNetOnce(net: object) -> bool:
    """Run a net without creating it. To run one often, `CreateNet` and `RunNet` are faster."""
    Workspace.current.run(as_net_def(net))
    return True


def RunOperatorOnce(operator: caffe2_pb2.OperatorDef | bytes) -> bool:
    """Run an OperatorDef, or its bytes, on the current workspace's blobs."""
    Workspace.current.run(caffe2_pb2.OperatorDef.FromString(operator) if isinstance(operator, bytes) else operator)
    return True


def RunOperatorsOnce(operators: Iterable[caffe2_pb2.OperatorDef]) -> bool:
    """`RunOperatorOnce` for each, in order."""
    return all(RunOperatorOnce(operator) for operator in operators)


def RunOperatorMultiple(operator: caffe2_pb2.OperatorDef, num_runs: int) -> bool:
    """`RunOperatorOnce`, `num_runs` times."""
    return RunOperatorsOnce([operator] * num_runs)


def RunPlan(plan_or_step: Any) -> bool:
    """Run a Plan, a PlanDef or its bytes, or one ExecutionStep. An error on one of its threads ends them all."""
    run_plan(plan_or_step, Workspace.current)
    return True


def Nets() -> list[str]:
    """The names of the nets created in the current workspace."""
    return list(Workspace.current.nets)


GetNetName = net_name


BenchmarkNet = C.benchmark_net


def InferShapesAndTypes(
    nets: Sequence[object],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Every blob's shape and TensorProto type, from the given inputs, or else from the workspace's blobs.

    Nets and NetDefs are both taken, whatever `nets_proto` says.
    """
    known: dict[str, Any]
    if blob_dimensions is None:
        if blob_types is not None:
            raise ValueError("InferShapesAndTypes needs blob_dimensions to go with blob_types")
        known = {name: blob.type.spec() for name, blob in Workspace.current.blobs.items() if blob.type}
    else:
        known = {blob_name(name): shape for name, shape in blob_dimensions.items()}
        types = {blob_name(name): DTYPES[kind] for name, kind in (blob_types or {}).items()}
        known |= {name: ops.Spec(known[name], dtype) for name, dtype in types.items() if name in known}
    specs: dict[str, ops.Spec] = {}
    for net in nets:
        net_def = as_net_def(net)
        specs = infer_shapes(net_def, known)
        used = {name for op_def in net_def.op for name in every_name(op_def)}
        known = {name: spec if name in used else known[name] for name, spec in specs.items()}
    tensors = {name: spec for name, spec in specs.items() if spec.dtype != OPAQUE}
    return {n: list(spec.shape) for n, spec in tensors.items()}, {n: data_type_of(s.dtype) for n, s in tensors.items()}


# Workspaces. Which one is current holds for the whole process.

_workspaces = {"default": Workspace.current}
_current_name = "default"


def CurrentWorkspace() -> str:
    """The current workspace's name."""
    return _current_name


def Workspaces() -> list[str]:
    """The names that `SwitchWorkspace` knows."""
    return list(_workspaces)


def SwitchWorkspace(name: str, create_if_missing: bool | None = False) -> None:
    """Make the named workspace the current one, for all threads."""
    global _current_name
    if name not in _workspaces:
        if not create_if_missing:
            raise ops.BlobError(f'there is no workspace "{name}"', "Pass True as the second argument to create it.")
        _workspaces[name] = Workspace()
    Workspace.current, _current_name = _workspaces[name], name


@contextlib.contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Work in another workspace for the length of the block."""
    outer = CurrentWorkspace()
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(outer)


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Replace the current workspace by an empty one. A net that is then built again can be run by its old name."""
    if root_folder is not None:
        os.makedirs(root_folder, exist_ok=True)
    folder = RootFolder() if root_folder is None else os.fspath(root_folder)
    Workspace.current = _workspaces[_current_name] = Workspace(root_folder=folder)
    net_names.first_claims.clear()
    return True


def RootFolder() -> str:
    """Where operators' relative paths start."""
    return Workspace.current.root_folder


# The process

_THREAD_FLAGS = ("caffe2_omp_num_threads", "caffe2_mkl_num_threads")


def GlobalInit(args: Sequence[str]) -> None:
    """Take Caffe2's flags. Its thread counts set netbrew's, OMP before MKL. The rest are tuning hints."""
    words = [part for arg in args[1:] for part in arg.split("=", 1)]
    values = {flag.lstrip("-"): value for flag, value in zip(words, [*words[1:], ""], strict=False)}
    for flag in filter(values.__contains__, _THREAD_FLAGS):
        if not values[flag].isdecimal():
            raise ValueError(f"--{flag} must be a number of threads, not {values[flag]!r}")
        if int(values[flag]):
            ops.set_num_threads(int(values[flag]))
            return


def RegisteredOperators() -> list[str]:
    """All operator types, in alphabetical order."""
    return ops.operator_names()


has_gpu_support = has_cuda_support = has_hip_support = C.has_gpu_support
GpuDeviceType = caffe2_pb2.CUDA


NumGpuDevices = NumCudaDevices = GetCUDAVersion = GetCuDNNVersion = C.num_cuda_devices
