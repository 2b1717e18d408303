"""Writing a file so that readers see the old content or the new, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

__all__ = ["atomic_write", "atomic_writes"]


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` if the block ends without an error.

    An existing file keeps its permissions, and a symbolic link keeps pointing at the file.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device must not be replaced by a file. A folder gets open's own error.
        with open(path, "wb") as stream:
            yield stream
        return

    target = Path(os.path.realpath(path))
    draft = target.with_name(f".netbrew-{secrets.token_hex(8)}.tmp")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o666)
    except OSError as error:  # Name the caller's file rather than the draft.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        try:
            if target.exists():
                shutil.copymode(target, draft)
            # The descriptor stays ours, since wrappers such as TextIOWrapper close the file that they are given.
            with open(descriptor, "wb", closefd=False) as file:
                yield file
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(draft, target)
    except OSError as error:
        if error.errno and error.filename is None:  # as from a full disk
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_writes(*paths: str | os.PathLike[str]) -> Iterator[list[BinaryIO]]:
    """`atomic_write` for files that belong together: all are on the disk in full before any replaces an old one."""
    with ExitStack() as drafts:
        files = [drafts.enter_context(atomic_write(path)) for path in paths]
        yield files
        for file in files:
            file.flush()
            os.fsync(file.fileno())
