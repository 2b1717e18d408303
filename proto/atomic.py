"""Replacing files so that readers see the old contents or the new, never a part or a mix."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import BinaryIO, TypeVar

from netbrew.proto._drafts import drafting, writers_lock
from netbrew.proto._system import open_to_read

__all__ = ["atomic_read", "atomic_write", "atomic_writes"]

_Result = TypeVar("_Result")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` if the block ends without an error.

    An existing file keeps its permissions, and its owner and group where that is allowed; a read-only one is refused.
    A symbolic link keeps pointing at the file.
    """
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    with drafting(path) as draft:
        yield draft.file
        draft.sync()
        draft.publish()


@contextmanager
def atomic_writes(
    main: str | os.PathLike[str],
    *others: str | os.PathLike[str],
    bridge: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Iterator[list[BinaryIO]]:
    """`atomic_write` for files that belong together. All are complete before any is replaced, and writers take turns.

    No system renames two files at once, and so a kill could leave a mix. `bridge` is entered around the renames. It
    should replace `main` by a file that gives the whole new contents without the others. `main` is renamed last.
    """
    paths = (main, *others)
    with ExitStack() as stack:
        files: list[BinaryIO] = []
        drafts = []
        for path in paths:
            if _is_stream(path):
                files.append(stack.enter_context(open(path, "wb")))
            else:
                drafts.append(stack.enter_context(drafting(path)))
                files.append(drafts[-1].file)
        yield files
        for draft in drafts:
            draft.sync()
        if not drafts:
            return
        with writers_lock(drafts[0].target):
            before = list(map(_identity, paths))
            try:
                with bridge():
                    for draft in reversed(drafts):
                        draft.publish()
            finally:
                if list(map(_identity, paths)) != before:  # After Ctrl-C, it is too late to go back.
                    for draft in reversed(drafts):
                        if os.path.exists(draft.path):
                            draft.publish()


def atomic_read(main: str | os.PathLike[str], read: Callable[[], _Result]) -> _Result:
    """Call `read` until `main` wasn't replaced during the call, which is when files with a bridge are of one save.

    It takes no lock and writes nothing.
    """
    while True:
        # While it is open, no new file can be given its number.
        with open_to_read(main) if os.path.isfile(main) else nullcontext() as held:
            before = _identity(held.fileno()) if held else None
            try:
                result = read()
            except Exception:
                if _identity(main) == before:
                    raise
            else:
                if _identity(main) == before:
                    return result


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device must not be replaced by a file. A folder counts too, so that it gets open's own error."""
    return os.path.exists(path) and not os.path.isfile(path)


def _identity(file: int | str | os.PathLike[str]) -> tuple[int, int] | None:
    """What tells a regular file from the one that replaces it."""
    try:
        found = os.stat(file)
    except OSError:
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
