"""Blobs by name."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator

from netbrew.net._runtime.blob import Blob
from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean


class Store:
    """A table of blobs. Reads fall through to the parent's, and writes never do."""

    def __init__(self, parent: Store | None = None) -> None:
        self.own: dict[str, Blob] = {}
        self.net_names: set[str] = set()  # of the nets that were created or run on it
        self.visible: ChainMap[str, Blob] = parent.visible.new_child(self.own) if parent else ChainMap(self.own)

    def find(self, name: str) -> Blob:
        if blob := self.own.get(name) or self.visible.get(name):
            return blob
        hint = did_you_mean(name, self.visible) or "Feed it, or first run the net that makes it, such as the init net."
        raise BlobError(f'there is no blob "{name}" in the workspace', hint)

    def create(self, name: str) -> Blob:
        """The blob to write to."""
        return self.own.get(name) or self.add(Blob(name))

    def add(self, blob: Blob) -> Blob:
        with _announcing(self.visible.get(blob.name)):  # it may hide one of the parent's
            return self.own.setdefault(blob.name, blob)

    def adopt(self, name: str) -> Blob:
        """The blob to read and then write: one of the parent's is copied first."""
        blob = self.find(name)
        if name not in self.own:
            copy = Blob(name)
            copy.set(blob.peek())
            blob = self.add(copy)
        return blob

    def remove(self, name: str) -> None:
        if name in self.own:
            with _announcing(self.own.get(name)):
                self.own.pop(name, None)


@contextlib.contextmanager
def _announcing(old: Blob | None) -> Iterator[None]:
    """Notify a blob's watchers around a block that gives its name to another blob, or to none."""
    if old:
        old.notify()
    yield
    if old:
        old.notify()
