"""Summing blobs across devices. The device options are recorded for Caffe2's sake, and all of it runs on the CPU."""

from collections.abc import Sequence

from netbrew.net import core
from netbrew.proto import caffe2_pb2

__all__ = ["Allreduce", "OnCPU", "OnGPU"]


def OnGPU(gpu_id: int) -> caffe2_pb2.DeviceOption:
    """The device option of a GPU. Operators that have it still run on the CPU."""
    return core.DeviceOption(caffe2_pb2.PROTO_CUDA, gpu_id)


def OnCPU() -> caffe2_pb2.DeviceOption:
    """The device option of the CPU."""
    return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.PROTO_CPU)


def Allreduce(
    net: core.Net,
    blobs: Sequence[str | core.BlobReference],
    reduced_affix: str = "_reduced",
    gpu_indices: Sequence[int] | None = None,
) -> list[core.BlobReference]:
    """Give each blob's device the sum of them all, under the blob's name plus `reduced_affix`."""
    devices = range(len(blobs)) if gpu_indices is None else gpu_indices
    if not blobs or len(devices) != len(blobs):
        raise ValueError(f"Allreduce needs one blob or more and a GPU for each, not {len(blobs)} and {len(devices)}")
    total = net.Sum(blobs, blobs[0] + reduced_affix, device_option=OnGPU(devices[0]))
    others = zip(blobs[1:], devices[1:], strict=True)
    return [total, *(net.Copy(total, blob + reduced_affix, device_option=OnGPU(device)) for blob, device in others)]
