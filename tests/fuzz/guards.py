"""Memory in which a stray read or write kills the process: each buffer lies flush against inaccessible pages.

The microkernels are raw LLVM, so Numba's bounds checks don't see them.
"""

import collections
import ctypes
import importlib
import mmap

import numpy as np

from netbrew.net._runtime import layout
from netbrew.ops._cpu import code, memory, runnable, storage
from netbrew.ops._cpu.commands import Executable
from netbrew.ops._schema import limits
from netbrew.ops._schema.symbolic import is_static

evaluation = importlib.import_module("netbrew.ops._cpu.evaluate")  # the room's door has a function of that name

LARGEST = 2**23  # bytes. The product is told that the machine has no more, so that every case stays quick.
_GUARD, _NO_ACCESS = 2**20, 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Mode:
    at_end = False  # which end of a buffer touches its guard
    filling = 0x3F  # what new memory holds
    apart = None  # a list, to give each value of a plan its own buffer in place of the arena


class _Lease:
    """The owner of an array's memory. Mappings are reused, since making one costs more than most cases."""

    def __init__(self, nbytes):
        size = max(mmap.PAGESIZE, 1 << (nbytes - 1).bit_length())
        self._idle = _idle[size]
        self._pages = self._idle.pop() if self._idle else _map(size)
        self.address = self._pages[1] + (size - nbytes if Mode.at_end else 0)
        ctypes.memset(self.address, Mode.filling, nbytes)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (self.address, False)}

    def __del__(self):
        self._idle.append(self._pages)


_idle = collections.defaultdict(list)


def _map(size):
    pages = mmap.mmap(-1, size + 2 * _GUARD, flags=mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + _GUARD
    if _mprotect(start - _GUARD, _GUARD, _NO_ACCESS) or _mprotect(start + size, _GUARD, _NO_ACCESS):
        raise OSError(ctypes.get_errno(), "can't protect the guard pages")
    return pages, start


def allocate(nbytes):
    if nbytes > 8 * LARGEST:
        raise MemoryError(f"{nbytes:,} bytes were asked for with no check that they fit")
    lease = _Lease(nbytes)
    return np.asarray(lease), lease.address


def _allocate_some(nbytes):
    limits.require_fit(nbytes, "a tensor")
    return allocate(nbytes or 1)


def _guarded_copy(array):
    copy = np.ndarray(array.shape, array.dtype, allocate(array.nbytes)[0])
    copy[...] = array
    return copy


_lent = []  # arrays that were given straight to a kernel, each with the copy that the kernel got


def _constant(value, earlier, plain=code.constant_array):
    if (array := plain(value, earlier)).dtype == object:
        return array
    _lent.append((array, copy := _guarded_copy(array)))
    return copy


def _run(table, plain=Executable.run):
    """Host operators have kernels write to such arrays."""
    lent, _lent[:] = list(_lent), []
    plain(table)
    for array, copy in lent:
        if array.flags.writeable:
            array[...] = copy


def _init_memory(self, nbytes):
    limits.require_fit(nbytes, "the net")
    self.bytes, self.address = allocate(nbytes)
    if not nbytes:
        self.address = 0


def _place(spans, in_arena=layout.place):
    """An empty arena starts at address 0, so its offsets can be the addresses of buffers that lie anywhere."""
    spans = list(spans)
    if Mode.apart is None or not is_static(*(span.nbytes for span in spans)):
        return in_arena(spans)
    limits.require_fit(sum(span.nbytes for span in spans), "the net")
    for span in spans:
        array, span.offset = allocate(span.nbytes)
        Mode.apart.append(array)
    return 0


def _in_storage(type, value, plain=evaluation._in_storage):
    return plain(type, _guarded_copy(value) if isinstance(value, np.ndarray) else value)


def install(patch):
    """Substitute every allocator, through a `pytest.MonkeyPatch`."""
    patch.setattr(limits, "PHYSICAL_BYTES", LARGEST)
    patch.setattr(memory.Memory, "__init__", _init_memory)
    patch.setattr(layout, "place", _place)
    patch.setattr(evaluation, "_in_storage", _in_storage)
    patch.setattr(code, "constant_array", _constant)
    patch.setattr(Executable, "run", _run)
    for module in storage, runnable:
        patch.setattr(module, "allocate", _allocate_some)
