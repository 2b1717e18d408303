"""What differs between Linux, macOS and Windows. Other modules don't ask which of them they run on.

The longer parts are in `_windows` and `_linux`, which only this module imports.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import math
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from netbrew.proto._hidden import hidden_path

if sys.platform == "win32":
    from netbrew.proto import _windows
else:
    import fcntl

    from netbrew.proto import _linux

YIELD_FUNCTION = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
"""The C function that lets another thread have the caller's core."""

REPLACES_MAPPED_FILES = sys.platform != "win32"
"""Whether a file can always be replaced while a process has it mapped."""

NO_WAITING: int = getattr(os, "O_NONBLOCK", 0)
"""The flag with which opening a pipe doesn't wait for its writer."""


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def yield_core() -> None:
    """Let another thread have the caller's core."""
    if sys.platform == "win32":
        time.sleep(0)
    else:
        os.sched_yield()


def usable_cpus() -> set[int]:
    """The logical CPUs that this process may run on."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    if sys.platform == "win32" and (cpus := _windows.affinity()):
        return cpus
    return set(range(os.cpu_count() or 1))


def usable_cores(on_its_cpus: int = 1, on_its_machine: int = 1) -> int:
    """How many threads this process can keep busy: one to a physical core, within its container's quota.

    Of several like it, those on its CPUs divide the cores, and all on its machine divide the quota.
    """
    cpus, quota = usable_cpus(), math.inf
    if sys.platform == "win32":
        cores = _windows.count_cores() or len(cpus)
    elif sys.platform == "darwin":
        cores = _sysctl("hw.physicalcpu") or len(cpus)
    else:
        cores, quota = _linux.count_cores(cpus), _linux.cpu_quota()
    return int(min(cores / on_its_cpus, quota / on_its_machine)) or 1


def memory_limit() -> int:
    """The most bytes of memory that this process can have: the machine's, or its container's."""
    if sys.platform == "win32":
        return _windows.physical_memory()
    else:
        return int(min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), _linux.memory_quota()))


def _sysctl(name: str) -> int:
    """One of macOS's integer settings, or 0 if it has none of that name."""
    value = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def cache_folder() -> Path:
    """netbrew's folder in the user's cache. It raises a RuntimeError if the user has no home."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen, "netbrew")
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local", "netbrew")
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "netbrew"


def file_name(text: str) -> str:
    """The text as the name of a file, with an underscore for whatever would lead to another folder or to a device."""
    if sys.platform == "win32":
        return _windows.file_name(text)
    else:
        return text.replace("/", "_")


def real_path_within(path: str, folder: str | os.PathLike[str], start: str = "") -> str | None:
    """The real path of a file that an untrusted model names, if that is in the folder. It is relative to `start`."""
    joined, home = os.path.join(start, path), os.path.realpath(folder)
    # Merely to resolve \\server\share, Windows would log in there. So the drive is judged first.
    if "\0" in joined or _drive(joined) not in (_drive(folder), _drive(home)):
        return None
    real = os.path.realpath(joined)
    return real if Path(real).is_relative_to(home) else None


def _drive(path: str | os.PathLike[str]) -> str:
    if sys.platform == "win32":
        return _windows.drive(path)
    else:
        return ""


def is_closed_pipe(error: BaseException) -> bool:
    """Whether writing failed because the pipe's reader has gone."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def open_descriptor(path: str | os.PathLike[str], flags: int, *, follow_links: bool = True) -> int:
    """`os.open` for a binary file that may be renamed or removed while it is open. It serves `open` as an opener."""
    if sys.platform == "win32":
        return _windows.open_descriptor(os.fspath(path), flags, follow_links)
    else:
        return os.open(path, flags if follow_links else flags | os.O_NOFOLLOW, 0o666)


def open_to_read(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a binary file without keeping its writers from replacing it."""
    return open(path, "rb", opener=open_descriptor)


def read_file(path: str | os.PathLike[str]) -> bytes:
    """The contents of a file that a writer may be replacing."""
    with open_to_read(path) as file:
        return file.read()


def read_at(descriptor: int, count: int, offset: int) -> bytes:
    """`os.pread`. On Windows, where no forked child shares the file's position, it moves that."""
    if sys.platform == "win32":
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count)
    else:
        return os.pread(descriptor, count, offset)


def lock(descriptor: int, *, wait: bool = True) -> None:
    """Take a file's lock, which keeps nobody from reading. Without `wait`, it raises an OSError if that is taken."""
    if sys.platform == "win32":
        _windows.lock(descriptor, wait)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    if sys.platform == "win32":
        _windows.unlock(descriptor)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def replace(source: str, target: str) -> None:
    """Rename a file over another in one step. If that fails, both stay as they were."""
    if sys.platform == "win32":
        _windows.replace(source, target)
    else:
        os.replace(source, target)


def remove(path: str) -> None:
    """Remove a file, and free its name at once though it may be open or mapped."""
    if sys.platform == "win32":  # The file lingers until it is closed, and so does that under a draft's name.
        os.rename(path, aside := hidden_path(os.path.dirname(path), os.urandom(8).hex()))
        with contextlib.suppress(OSError):  # then a later writer clears it
            os.unlink(aside)
    else:
        os.unlink(path)


def copy_access(source: str, path: str, descriptor: int) -> None:
    """Give the open file at `path` the permissions of `source`, if that exists, and its owner as far as is allowed."""
    try:
        old = os.stat(source)
    except FileNotFoundError:
        return
    if sys.platform == "win32":
        _windows.copy_access_list(source, path)
    else:
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):  # A member may keep the group, but only root the owner.
            with contextlib.suppress(OSError):
                os.chown(descriptor, owner, group)
        os.chmod(descriptor, stat.S_IMODE(old.st_mode))
