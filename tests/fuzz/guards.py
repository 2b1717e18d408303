"""Memory in which a stray read or write kills the process: each buffer lies flush against inaccessible pages.

The tiles are raw LLVM, so Numba's bounds checks don't see them.
"""

import collections
import ctypes
import mmap

import numpy as np

from netbrew.net._runtime import plan
from netbrew.ops._cpu import evaluate as _evaluate
from netbrew.ops._cpu import routine as _routine
from netbrew.ops._ir import steps as _steps
from netbrew.ops._cpu import storage as _stored
from netbrew.ops._cpu import memory
from netbrew.ops._cpu.commands import LinkedTable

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


def _guarded_copy(array):
    copy = np.ndarray(array.shape, array.dtype, allocate(array.nbytes)[0])
    copy[...] = array
    return copy


_lent = []  # arrays that were given straight to a kernel, each with the copy that the kernel got


def _constant(value, earlier, plain=_steps._constant):
    _lent.append((array := plain(value, earlier), copy := _guarded_copy(array)))
    return copy


def _run(table, plain=LinkedTable.run):
    """Host operators have kernels write to such arrays."""
    lent, _lent[:] = list(_lent), []
    plain(table)
    for array, copy in lent:
        if array.flags.writeable:
            array[...] = copy


def _init_memory(self, nbytes):
    memory.require_fit(nbytes, "the net")
    self.bytes, self.address = allocate(nbytes)
    if not nbytes:
        self.address = 0


def _place(spans, in_arena=plan.place):
    """An empty arena starts at address 0, so its offsets can be the addresses of buffers that lie anywhere."""
    if Mode.apart is None:
        return in_arena(spans)
    spans = list(spans)
    memory.require_fit(sum(span.nbytes for span in spans), "the net")
    for span in spans:
        array, span.offset = allocate(span.nbytes)
        Mode.apart.append(array)
    return 0


def install(patch):
    """Substitute every allocator, through a `pytest.MonkeyPatch`."""
    patch.setattr(memory, "PHYSICAL_BYTES", LARGEST)
    patch.setattr(memory.Memory, "__init__", _init_memory)
    patch.setattr(plan, "place", _place)
    patch.setattr(_evaluate, "_stored", lambda tensor, plain=_evaluate._stored: _guarded_copy(plain(tensor)))
    patch.setattr(_steps, "_constant", _constant)
    patch.setattr(LinkedTable, "run", _run)
    for module in _stored, _routine:
        patch.setattr(module, "allocate", lambda nbytes: allocate(nbytes or 1))
