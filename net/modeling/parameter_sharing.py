"""Letting one name scope use the parameters of another."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from netbrew.net import scope

__all__ = ["ParameterSharing", "parameter_sharing_context"]


class _SharingContext(threading.local):
    """This thread's redirections, from one full scope to another."""

    def __init__(self) -> None:
        self.redirections: dict[str, str] = {}

    def get_parameter_name(self, name: str) -> str:
        """The full name of the parameter that `name` means in the current scope."""
        return self._resolve(scope.CurrentNameScope(), ()) + name

    def _resolve(self, name_scope: str, followed: tuple[str, ...]) -> str:
        source = max((source for source in self.redirections if name_scope.startswith(source)), key=len, default=None)
        if source is None or self.redirections[source] == source:
            return name_scope
        if source in followed:
            raise ValueError(f"ParameterSharing goes round in a circle: {' -> '.join((*followed, source))}")
        return self._resolve(self.redirections[source], (*followed, source)) + name_scope.removeprefix(source)


parameter_sharing_context = _SharingContext()


@contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """With `{"b": "a"}`, parameters created in scope "b" are those of "a". Both are relative to the current scope."""
    if not isinstance(shared_scopes, Mapping):
        raise TypeError(f"ParameterSharing takes a dict from scope to scope, not {shared_scopes!r}")

    def full(relative: str) -> str:
        return scope.CurrentNameScope() + (relative and relative.removesuffix("/") + "/")

    outer = parameter_sharing_context.redirections
    parameter_sharing_context.redirections = outer | {full(user): full(owner) for user, owner in shared_scopes.items()}
    try:
        yield
    finally:
        parameter_sharing_context.redirections = outer
