"""Moving arrays of any size between the ranks, in messages that MPI can count.

Before MPI 4, and so in Open MPI 5, a message's count and its offsets are 32-bit integers. Every rank must give arrays
of the same type and size, so that all cut them alike.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from netbrew.ops.kit import Array

T = TypeVar("T")

MOST_BYTES = 1 << 30  # in bytes whatever the type, since a library may convert a count to those


def add_up(comm: Any, values: Array) -> None:
    """Replace a contiguous vector by its sum over the ranks."""
    from mpi4py.MPI import IN_PLACE

    for piece in _pieces(values):
        comm.Allreduce(IN_PLACE, piece)


def broadcast(comm: Any, values: Array, root: int) -> None:
    """Replace a contiguous vector by that of rank `root`."""
    for piece in _pieces(values.view(np.uint8)):
        comm.Bcast(piece, root)


def gather_rows(comm: Any, own: Array, lengths: Array) -> Array:
    """The ranks' arrays, which have these `lengths`, joined along the first axis."""
    whole = np.empty((lengths.sum(), *own.shape[1:]), own.dtype)
    parts = np.split(whole, np.cumsum(lengths[:-1]))
    if whole.nbytes <= MOST_BYTES:
        comm.Allgatherv(own.ravel().view(np.uint8), [whole.ravel().view(np.uint8), [part.nbytes for part in parts]])
        return whole
    parts[comm.rank][...] = own
    for rank, part in enumerate(parts):
        broadcast(comm, part.ravel(), rank)
    return whole


def gather_counts(comm: Any, own: list[int]) -> Array:
    """For each of a few numbers, a row of the ranks' values."""
    counts = np.empty((comm.size, len(own)), np.int64)
    comm.Allgather(np.array(own, np.int64), counts)
    return counts.T


def gather_objects(comm: Any, own: T) -> list[T]:
    """Each rank's Python object."""
    pickled = np.frombuffer(pickle.dumps(own), np.uint8)
    (lengths,) = gather_counts(comm, [len(pickled)])
    return [pickle.loads(part.data) for part in np.split(gather_rows(comm, pickled, lengths), np.cumsum(lengths[:-1]))]


def _pieces(values: Array) -> Iterator[Array]:
    step = MOST_BYTES // values.itemsize
    return (values[start : start + step] for start in range(0, len(values), step))
