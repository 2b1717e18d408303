"""The calls to Windows that Python's own modules don't make.

Python opens files so that nobody can rename or remove them, and its locks can't wait for more than ten seconds.
"""

import ctypes
import errno
import msvcrt
import os
import re
import struct
import sys
import time
from collections.abc import Iterator
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"  # so that mypy skips the rest on other systems

PATIENCE = 5.0  # seconds for which a file that is in use is waited for; a virus scanner opens each new one

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateFileW.restype = wintypes.HANDLE
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)

_INVALID_HANDLE = wintypes.HANDLE(-1).value
_THIS_PROCESS = wintypes.HANDLE(-1)
_GENERIC_READ, _GENERIC_WRITE, _DELETE = 0x8000_0000, 0x4000_0000, 0x1_0000
_SHARE_ALL, _OPEN_EXISTING, _OPEN_ALWAYS, _ATTRIBUTE_NORMAL = 7, 3, 4, 0x80
_NOT_SUPPORTED, _SHARING_VIOLATION, _LOCK_VIOLATION = (1, 50), 32, 33
_LOCK_EXCLUSIVELY_NOW = 3
_RENAME_INFO_EX, _REPLACE_AS_POSIX_DOES = 22, 3
_ACCESS_LIST = 4
_PROCESSOR_CORE = 0

_LOCKED_BYTE = 1 << 62  # Nobody else can read what is locked, so it lies beyond the end of any file.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[\d¹²³]) *(\.|$)", re.IGNORECASE)


def open_descriptor(path: str, flags: int, follow_links: bool) -> int:
    """Open a file that others may rename or remove. Of the flags, O_RDWR and O_CREAT count."""
    if "\0" in path:
        raise ValueError("embedded null byte")
    if not follow_links and os.path.islink(path):
        raise OSError(errno.ELOOP, "The file is a symbolic link", path)
    access = _GENERIC_READ | (_GENERIC_WRITE if flags & os.O_RDWR else 0)
    for _ in _tries(PATIENCE):
        if handle := _create_file(path, access, _OPEN_ALWAYS if flags & os.O_CREAT else _OPEN_EXISTING):
            return msvcrt.open_osfhandle(handle.value or 0, os.O_NOINHERIT)
        if (error := _last_error(path)).winerror != _SHARING_VIOLATION:
            break
    if os.path.isdir(path):  # of which Windows only says that access is denied
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if isinstance(error, FileNotFoundError):  # in the words of `open`
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    raise error


def replace(source: str, target: str) -> None:
    """Rename a file over another in one step. Where that can't be done under its readers, wait for them."""
    for _ in _tries(PATIENCE):
        try:
            os.replace(source, target)
            return
        except PermissionError:
            if _replace_open_file(source, target):
                return
    cause = "The file is open in this program or another, or is protected, so Windows won't let it be replaced"
    raise PermissionError(errno.EACCES, cause, target)


def _replace_open_file(source: str, target: str) -> bool:
    """Try the rename that NTFS has since Windows 10. Readers that allow removal keep the old contents."""
    if not (handle := _create_file(source, _DELETE, _OPEN_EXISTING)):
        return False
    name = os.path.abspath(target).encode("utf-16-le", "surrogatepass")
    request = struct.pack("IPI", _REPLACE_AS_POSIX_DOES, 0, len(name)) + name + bytes(4)  # a FILE_RENAME_INFO
    try:
        return bool(_kernel32.SetFileInformationByHandle(handle, _RENAME_INFO_EX, request, len(request)))
    finally:
        _kernel32.CloseHandle(handle)


def lock(descriptor: int, wait: bool) -> None:
    """Take the file's lock. It polls, since Ctrl-C would not end Windows's own wait."""
    for _ in _tries(float("inf") if wait else 0):
        if _kernel32.LockFileEx(_handle(descriptor), _LOCK_EXCLUSIVELY_NOW, 0, 1, 0, _locked_place()):
            return
        if (error := _last_error()).winerror != _LOCK_VIOLATION:
            break
    raise error


def unlock(descriptor: int) -> None:
    if not _kernel32.UnlockFileEx(_handle(descriptor), 0, 1, 0, _locked_place()):
        raise _last_error()


def copy_access_list(source: str, target: str) -> None:
    """Give a file another's permissions, if the file system has any."""
    size = wintypes.DWORD()
    _advapi32.GetFileSecurityW(source, _ACCESS_LIST, None, 0, ctypes.byref(size))
    security = ctypes.create_string_buffer(size.value)
    if _advapi32.GetFileSecurityW(source, _ACCESS_LIST, security, size, ctypes.byref(size)):
        _advapi32.SetFileSecurityW(target, _ACCESS_LIST, security)


def file_name(text: str) -> str:
    """The text with an underscore for each character that a name can't have, and before the name of a device."""
    name = re.sub(r'[\0-\x1f<>:"/\\|?*]', "_", text)
    return f"_{name}" if _DEVICE.match(name) else name


def drive(path: str | os.PathLike[str]) -> str:
    """The drive, server or device that a path starts from. The disk and the network are not asked."""
    if (text := os.fspath(path).replace("/", "\\")).startswith("\\??\\"):  # the kernel's own spelling, of any of them
        return text
    return os.path.splitdrive(os.path.abspath(text))[0].lower()


def affinity() -> set[int]:
    """The logical CPUs that this process may run on, or none if the machine has more than one mask can hold."""
    own, machine = ctypes.c_size_t(), ctypes.c_size_t()
    _kernel32.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(machine))
    return {cpu for cpu in range(64) if own.value >> cpu & 1}


def count_cores() -> int:
    """How many physical cores this process may run on, in its group of at most 64 logical CPUs."""
    size, own = wintypes.DWORD(), sum(1 << cpu for cpu in affinity())
    _kernel32.GetLogicalProcessorInformation(None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    if not _kernel32.GetLogicalProcessorInformation(records, ctypes.byref(size)):
        return 0
    return sum(kind == _PROCESSOR_CORE and bool(cpus & own) for cpus, kind, *_ in struct.iter_unpack("PIQQ", records))


def physical_memory() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size
    if not _kernel32.GlobalMemoryStatusEx(status):
        raise _last_error()
    return int(status[1])


def _tries(seconds: float) -> Iterator[None]:
    """Yield at once, and then after short pauses until the time is up."""
    started = time.monotonic()
    yield
    while (waited := time.monotonic() - started) < seconds:
        time.sleep(min(0.001 + waited / 16, 0.02))
        yield


def _create_file(path: str, access: int, disposition: int) -> wintypes.HANDLE | None:
    handle = _kernel32.CreateFileW(path, wintypes.DWORD(access), _SHARE_ALL, None, disposition, _ATTRIBUTE_NORMAL, None)
    return None if handle == _INVALID_HANDLE else wintypes.HANDLE(handle)


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _locked_place() -> Any:
    return (ctypes.c_uint64 * 4)(0, 0, _LOCKED_BYTE, 0)  # an OVERLAPPED, with its offset


def _last_error(path: str | None = None) -> OSError:
    code = ctypes.get_last_error()
    if code in _NOT_SUPPORTED:  # which Python would take for an invalid argument
        return OSError(errno.ENOSYS, ctypes.FormatError(code).strip(), path)
    return OSError(0, ctypes.FormatError(code).strip(), path, code)  # Python picks the errno and the class by the code
