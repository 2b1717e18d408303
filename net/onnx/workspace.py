"""A workspace of one's own, with the functions of the `workspace` module as its methods."""

from collections.abc import Callable
from typing import Any

from netbrew.net import workspace as _functions
from netbrew.net._runtime import Workspace as _Workspace
from netbrew.ops._schema import new_lock

__all__ = ["Workspace"]

_BY_NAME = {"CurrentWorkspace", "SwitchWorkspace", "WorkspaceGuard", "Workspaces"}
_switching = new_lock()


class Workspace:
    """`ws.FeedBlob(...)` is `workspace.FeedBlob(...)` on this one's blobs. It is the current one during such a call.

    `wrapped` is the `workspace.Workspace` under it, whose own methods leave the current one alone.
    """

    def __init__(self) -> None:
        self.wrapped = _Workspace()

    def ResetWorkspace(self) -> bool:
        """Drop all its blobs and nets."""
        self.wrapped = _Workspace()
        return True

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(_functions, name) if name in _functions.__all__ and name not in _BY_NAME else None
        if not callable(function):
            raise AttributeError(f"an ONNX backend's workspace has no method {name}")

        def method(*args: Any, **kwargs: Any) -> Any:
            with _switching:
                outer, _Workspace.current = _Workspace.current, self.wrapped
                try:
                    return function(*args, **kwargs)
                finally:
                    _Workspace.current = outer

        return method
