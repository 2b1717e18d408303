"""Immediate mode: each operator also runs as it is made, in a workspace of its own, so that it can be inspected."""

import shutil
import tempfile
import weakref
from typing import Any

from netbrew.net._runtime import Workspace
from netbrew.ops import BlobError
from netbrew.proto import caffe2_pb2

_workspace: Workspace | None = None
_remove_folder: "weakref.finalize[..., Workspace] | None" = None


def StartImmediate(i_know: bool = False) -> None:
    """Start with no blobs, and a temporary root folder. `i_know` silences a notice that netbrew doesn't print."""
    global _workspace, _remove_folder
    StopImmediate()
    _workspace = Workspace(root_folder=tempfile.mkdtemp(prefix="netbrew-"))
    _remove_folder = weakref.finalize(_workspace, shutil.rmtree, _workspace.root_folder, ignore_errors=True)


def StopImmediate() -> None:
    """Drop the immediate blobs and the root folder."""
    global _workspace
    _workspace = None
    if _remove_folder:
        _remove_folder()


def IsImmediate() -> bool:
    """Whether `StartImmediate` is in force."""
    return _workspace is not None


def FeedImmediate(name: object, arr: Any, device_option: object = None) -> bool:
    """`FeedBlob` for the workspace of immediate mode."""
    return _started().feed_blob(name, arr)


def FetchImmediate(name: object) -> Any:
    """`FetchBlob` for the workspace of immediate mode."""
    return _started().fetch_blob(name)


def ImmediateBlobs() -> list[str]:
    """The names of the blobs of immediate mode; none if it is off."""
    return list(_workspace.blobs) if _workspace else []


def run_if_started(op: caffe2_pb2.OperatorDef) -> None:
    if _workspace:
        _workspace.run(op)


def _started() -> Workspace:
    if _workspace is None:
        raise BlobError("immediate mode is off", "Call workspace.StartImmediate first.")
    return _workspace
