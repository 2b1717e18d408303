"""Drafts: hidden files that take another's place once they are complete.

A writer locks its draft. So one that isn't locked was left by a dead writer, and the next in that folder removes it.
"""

import contextlib
import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from netbrew.proto._hidden import HIDDEN_NAME, hidden_path
from netbrew.proto._locks import locked, remove_unless_locked
from netbrew.proto._system import copy_access, open_descriptor, remove, replace

_CROWDED = 500  # files
_saves_until_listing: dict[str, int] = {}


@dataclass
class Draft:
    """The future contents of `target`. Write them to `file`, or to `path`."""

    target: str
    path: str
    file: BinaryIO
    descriptor: int

    def sync(self) -> None:
        """Put all that was written on the disk."""
        if not self.file.closed:  # A wrapper such as TextIOWrapper closes the file that it is given.
            self.file.flush()
        os.fsync(self.descriptor)

    def publish(self) -> None:
        """Take the target's place."""
        replace(self.path, self.target)


@contextlib.contextmanager
def drafting(path: str | os.PathLike[str], *, folder: str | None = None, like: str | None = None) -> Iterator[Draft]:
    """A draft for the file that `path` leads to, beside it or in `folder`. Unless published, it ends with the block.

    It has the owner, group and permissions of the old file, or of `like`.
    """
    name, target = os.fspath(path), os.path.realpath(path)
    require_writable(name)
    folder = folder or os.path.dirname(target)
    _remove_leftovers(folder)
    with (
        _hidden_file(folder, secrets.token_hex(8), name) as hidden,
        open(hidden, "r+b", buffering=0, opener=open_descriptor) as raw,
        open(raw.fileno(), "wb", closefd=False) as file,
    ):
        copy_access(like or target, hidden, raw.fileno())
        yield Draft(target, hidden, file, raw.fileno())


def writers_lock(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[object]:
    """A lock on the file's name, which outlasts its being replaced."""
    folder, name = os.path.split(os.path.realpath(path))
    return _hidden_file(folder, hashlib.sha256(os.fsencode(name)).hexdigest()[:16], os.fspath(path))


def require_writable(path: str) -> None:
    """Refuse a read-only file, even to root. Renaming over it would need only the right to write to its folder."""
    with contextlib.suppress(FileNotFoundError):
        effective = os.access in os.supports_effective_ids
        if not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK, effective_ids=effective)):
            raise PermissionError(errno.EACCES, "The file is read-only", path)


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Give the path to an OSError that has none, as from a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = os.fspath(path)
        raise


@contextlib.contextmanager
def _hidden_file(folder: str, token: str, name: str) -> Iterator[str]:
    path = hidden_path(folder, token)
    with naming(name), locked(path, name) as lock:
        try:
            yield path
        finally:
            if not lock.closed:  # or this is a forked child, and the file is its parent's
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    remove(path)


def _remove_leftovers(folder: str) -> None:
    """Delete the hidden files that killed writers have left in the folder.

    A crowded folder is listed only now and then, or filling one with shards would take quadratic time.
    """
    if (due := _saves_until_listing.pop(folder, 0)) > 0:
        _saves_until_listing[folder] = due - 1
        return
    with contextlib.suppress(OSError):  # A folder may be writable without being readable.
        if len(names := os.listdir(folder)) > _CROWDED:
            _saves_until_listing[folder] = len(names) // _CROWDED
        for name in filter(HIDDEN_NAME.fullmatch, names):
            remove_unless_locked(os.path.join(folder, name))
