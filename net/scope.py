"""Name and device scopes. Each thread has its own, and leaving a scope by an exception restores the outer one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from netbrew.proto import caffe2_pb2, own_message

__all__ = ["CurrentDeviceScope", "CurrentNameScope", "DeviceScope", "EmptyDeviceScope", "EmptyNameScope", "NameScope"]

_NAMESCOPE_SEPARATOR = "/"


class _Scopes(threading.local):
    name: str = ""
    device: caffe2_pb2.DeviceOption | None = None


_current = _Scopes()


def CurrentNameScope() -> str:
    """The prefix that blob names get here: empty, or ending in a slash."""
    return _current.name


def CurrentDeviceScope() -> caffe2_pb2.DeviceOption | None:
    """The device option that operators get here."""
    return _current.device


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Put `prefix/` before the blob names given as strings, inside the outer scopes unless `reset`."""
    if not isinstance(prefix, str):
        raise TypeError(f"NameScope takes a string, not {prefix!r}")
    outer = _current.name
    _current.name = ("" if reset else outer) + (prefix and prefix + _NAMESCOPE_SEPARATOR)
    try:
        yield
    finally:
        _current.name = outer


@contextmanager
def DeviceScope(scope: caffe2_pb2.DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """Give new operators this device option. The outer scope's node name and extra info carry over."""
    scope = own_message(scope)
    if not (isinstance(scope, caffe2_pb2.DeviceOption) or (scope is None and node_name)):
        raise TypeError(f"DeviceScope takes a DeviceOption, or None with a node_name, not {scope!r}")
    device = caffe2_pb2.DeviceOption()
    if scope is not None:
        device.CopyFrom(scope)
    if node_name:
        device.node_name = node_name
    if (outer := _current.device) is not None:
        if outer.HasField("node_name") and not device.HasField("node_name"):
            device.node_name = outer.node_name
        device.extra_info[:] = sorted([*device.extra_info, *outer.extra_info])
    with _on_device(device):
        yield


@contextmanager
def EmptyNameScope() -> Iterator[None]:
    """Suspend all name scopes."""
    with NameScope("", reset=True):
        yield


@contextmanager
def EmptyDeviceScope() -> Iterator[None]:
    """Suspend all device scopes."""
    with _on_device(None):
        yield


@contextmanager
def _on_device(device: caffe2_pb2.DeviceOption | None) -> Iterator[None]:
    outer, _current.device = _current.device, device
    try:
        yield
    finally:
        _current.device = outer
