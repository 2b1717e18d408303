"""What a control-flow operator sees of a run: blobs by name, and its nested nets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netbrew.net._runtime.store import Store
from netbrew.ops._schema import check_cancellation


class RunScope:
    """Implements `ops.kit.Scope`. The blobs that such operators name are never private, so all are in `store`.

    `bind` gives the function that runs the net in an argument on a store.
    """

    def __init__(self, store: Store, bind: Callable[[str, Store], Callable[[], None]]) -> None:
        self._store = store
        self._bind = bind
        self._runs: dict[str, Callable[[], None]] = {}
        self._apart: RunScope | None = None

    def peek(self, name: str) -> Any:
        return self._store.find(name).peek()

    def fetch(self, name: str) -> Any:
        blob = self._store.own.get(name) or self._store.visible.get(name)
        return blob.fetch() if blob and blob.type else None

    def set(self, name: str, value: Any) -> None:
        if value is None:
            self._store.create(name).clear()
        else:
            self._store.create(name).set(value)

    def names(self) -> list[str]:
        return list(self._store.visible)

    def run(self, argument: str) -> None:
        check_cancellation()
        if argument not in self._runs:
            self._runs[argument] = self._bind(argument, self._store)
        self._runs[argument]()

    def apart(self) -> RunScope:
        self._apart = self._apart or RunScope(Store(), self._bind)
        return self._apart
