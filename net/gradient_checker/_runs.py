"""Running a net again and again from the same start, away from the user's workspace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from netbrew.net._runtime import Workspace, as_net_def, blob_name
from netbrew.net.core._cloning import clone
from netbrew.ops._schema import as_tensor
from netbrew.ops.kit import FLOATS, Array
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph import free_inputs
from netbrew.transforms.autodiff import GradientSlice

Feeds: TypeAlias = dict[str, Any]


class GradientMismatch(AssertionError):
    """A gradient isn't what finite differences give."""


def is_float(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in FLOATS


def repeatable(op_or_net: object) -> NetDef:
    """A copy in which each random operator draws the same numbers on every run."""
    source = NetDef(op=[op_or_net]) if isinstance(op_or_net, OperatorDef) else as_net_def(op_or_net)
    net = copy_of(source)
    for position, op in enumerate(net.op):
        if not op.device_option.HasField("random_seed"):
            op.device_option.random_seed = position
    return net


def copy_of(net: NetDef) -> NetDef:
    return clone(net, net.name, {})


def feeds_for(net: NetDef, given: Mapping[Any, Any]) -> Feeds:
    """The given values, and those in the current workspace of what else the net reads."""
    feeds = {blob_name(name): _as_fed(value) for name, value in given.items()}
    return feeds | {name: Workspace.current.fetch_blob(name) for name in free_inputs(net.op) if name not in feeds}


def _as_fed(value: object) -> object:
    return as_tensor(value) if isinstance(value, np.ndarray | np.generic | list | float | int) else value


def run(net: NetDef, feeds: Feeds) -> Workspace:
    workspace = Workspace()
    for name, value in feeds.items():
        workspace.create_blob(name).set(value)
    workspace.run(net)
    return workspace


def dense_gradient(results: Workspace, gradient: str | GradientSlice | None, name: str, like: Array) -> Array:
    """The gradient of the blob `name` as a full tensor. Where there is none, that is zeros."""
    if isinstance(gradient, str):
        found: Array = results.fetch_blob(gradient)
        if found.shape != like.shape:
            raise GradientMismatch(f'"{name}" has shape {like.shape}, but its gradient has {found.shape}')
        return found
    dense = np.zeros_like(like)
    if gradient is not None:
        np.add.at(dense, results.fetch_blob(gradient.indices), results.fetch_blob(gradient.values))
    return dense
