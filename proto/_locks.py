"""Locks on files, between processes and threads. The system frees them when their process dies.

The lock packages lock a file of their own beside the data, and can't say whether a draft's writer is alive.
"""

import contextlib
import errno
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterator

from netbrew.proto._system import lock, open_descriptor, register_at_fork, remove, unlock

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some network file systems
_holders: weakref.WeakKeyDictionary[io.FileIO, int] = weakref.WeakKeyDictionary()  # each open file's thread


@contextlib.contextmanager
def locked(path: str, name: str) -> Iterator[io.FileIO]:
    """Open or create the file, and wait until nobody else holds it. `name` stands for it in errors.

    In a child that is forked during the block, the file is closed.
    """
    while True:
        try:
            file = _open(path, os.O_CREAT)
        except OSError as error:
            raise OSError(error.errno, error.strerror, name) from None
        with file:
            if _is_held_by_this_thread(file):  # as when a signal handler saves; waiting would never end
                raise OSError(errno.EDEADLK, "This thread is already writing to the file", name)
            _if_supported(lock, file)
            try:
                if _is_at(file, path):  # or it was removed or replaced during the wait
                    yield file
                    return
            finally:
                if not file.closed:  # Closing wouldn't be enough, if C code has forked.
                    _if_supported(unlock, file)
                _holders.pop(file, None)


def remove_unless_locked(path: str) -> None:
    """Remove the file if it is certain that nobody holds it."""
    with contextlib.suppress(OSError), _open(path, 0) as file:
        lock(file.fileno(), wait=False)
        if _is_at(file, path):
            remove(path)


def _open(path: str, flags: int) -> io.FileIO:
    def opener(path: str, _: int) -> int:
        try:
            return open_descriptor(path, flags | os.O_RDWR, follow_links=False)
        except PermissionError:  # Another user's. Only NFS needs a file to be writable to lock it.
            return open_descriptor(path, flags | os.O_RDONLY, follow_links=False)

    file = io.FileIO(path, "r+", opener=opener)
    _holders[file] = threading.get_ident()
    return file


def _if_supported(operation: Callable[[int], None], file: io.FileIO) -> None:
    try:
        operation(file.fileno())
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _is_at(file: io.FileIO, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def _open_files() -> list[io.FileIO]:
    files = (reference() for reference in _holders.keyrefs())  # a copy, as other threads may be opening files
    return [file for file in files if file and not file.closed]


def _is_held_by_this_thread(file: io.FileIO) -> bool:
    own = (other for other in _open_files() if other is not file and _holders.get(other) == threading.get_ident())
    return any(os.path.sameopenfile(file.fileno(), other.fileno()) for other in own)


def _close_inherited() -> None:
    for file in _open_files():
        file.close()


register_at_fork(after_in_child=_close_inherited)
