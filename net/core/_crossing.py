"""Nets that span devices. All devices share the CPU's memory here, so nothing is copied between them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from netbrew.net.core._net import Net
from netbrew.proto import caffe2_pb2

Devices: TypeAlias = Mapping[Any, caffe2_pb2.DeviceOption]


def InjectDeviceCopiesAmongNets(
    nets: Iterable[Net], blob_to_device_init: Devices | None = None
) -> tuple[list[Net], Devices]:
    """A clone of each net, which needs no Copy added to run here, and each blob's device.

    That is its last writer's, or else the given one, or else the CPU.
    """
    devices = {str(blob): device for blob, device in (blob_to_device_init or {}).items()}
    clones = [net.Clone(f"{net}_cross_device") for net in nets]
    for net_def in (clone.Proto() for clone in clones):
        for op in net_def.op:
            for name in op.input:
                devices.setdefault(name, caffe2_pb2.DeviceOption())
            for name in op.output:
                devices[name] = caffe2_pb2.DeviceOption()
                devices[name].CopyFrom((op if op.HasField("device_option") else net_def).device_option)
    return clones, devices


def InjectDeviceCopiesAmongNetsWithoutB2D(nets: Iterable[Net], blob_to_device_init: Devices | None = None) -> list[Net]:
    """`InjectDeviceCopiesAmongNets`, returning only the nets."""
    return InjectDeviceCopiesAmongNets(nets, blob_to_device_init)[0]
