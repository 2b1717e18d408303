"""Arrays that lie in a mapped file, so that only the pages in use take memory."""

import mmap
from typing import IO, Any

import numpy as np


class MappedFile:
    """A private mapping of a whole file. What is written to its arrays never reaches the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def array(self, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "MappedArray":
        """The tensor that starts at this byte. No two arrays of one mapping may overlap."""
        array = MappedArray(shape, dtype, self._mapping, start)
        array.pages = Pages(self._mapping, start, start + array.nbytes)
        return array


class Pages:
    """A range of bytes in a mapping."""

    def __init__(self, mapping: mmap.mmap, start: int, end: int) -> None:
        self._mapping = mapping
        self._start, self._end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE

    def release(self) -> None:
        """Give their memory back, and with it all that was written there. They are read again when they are used."""
        if self._start < self._end and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED, self._start, self._end - self._start)


class MappedArray(np.ndarray[Any, Any]):
    """An array that the first blob to be set to it takes over, with no copy. Its views and copies have no `pages`."""

    pages: Pages | None = None

    def claim(self) -> Pages | None:
        """Its pages, for the first caller only."""
        pages: Pages | None = vars(self).pop("pages", None)
        return pages
