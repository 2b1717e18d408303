"""The collectives. Every rank of MPI_COMM_WORLD must run the same ones, in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops._library.collective import messages
from netbrew.ops._library.collective.world import DEFAULT_TIMEOUT, RankError, Work, World, join
from netbrew.ops.kit import (
    NUMBERS,
    OPAQUE,
    PLAIN,
    Array,
    DataError,
    DType,
    OperatorError,
    Refused,
    ShapeError,
    Spec,
    ValuesNeeded,
    dtypes,
    no_gradient,
    operator,
    type_name,
)

_SUMMABLE = tuple(dict.fromkeys((*NUMBERS, *dtypes("float16"))))


@dataclass(frozen=True)
class Patience:
    """How long to wait for the other ranks."""

    timeout_sec: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if not self.timeout_sec > 0:
            raise OperatorError(f"timeout_sec must be positive, not {self.timeout_sec}")

    @property
    def world(self) -> World:
        return join(self.timeout_sec)

    def run(self, plan: Sequence[str], work: Work = lambda comm: None) -> Any:
        return self.world.wait(self.world.start(plan, work), self.timeout_sec)


@operator(
    outputs="",
    pure=False,
    gradient=no_gradient,
    samples=[Refused(outputs=0, shard_id=2, num_shards=2, says="below num_shards=2")],
)
def JoinRanks(*, shard_id: int, num_shards: int, outline: tuple[str, ...] = (), patience: Patience) -> None:
    """Checks that this process is rank `shard_id` of `num_shards`, and that all ranks have the same `outline`."""


@JoinRanks.on_host
def _(shard_id: int, num_shards: int, outline: tuple[str, ...], patience: Patience) -> None:
    if not 0 <= shard_id < num_shards:
        raise OperatorError(f"shard_id must be at least 0 and below num_shards={num_shards}, not {shard_id}")
    world = patience.world
    if (shard_id, num_shards) != (world.rank, world.size):
        raise RankError(
            f"the net was built for rank {shard_id} of {num_shards}, but this is rank {world.rank} of {world.size}",
            f"Start the program with mpiexec -n {num_shards}, from the MPI that mpi4py uses.",
        )
    patience.run(["JoinRanks", *outline])


@operator(
    outputs="",
    pure=False,
    host=lambda patience: patience.run(["Barrier"]),
    gradient=no_gradient,
    samples=[Refused(outputs=0, timeout_sec=0.0, says="timeout_sec must be positive")],
)
def Barrier(*, patience: Patience) -> None:
    """Waits for all ranks."""


@operator(outputs="Y *Ys", types={}, pure=False, samples=[Refused(np.array([True]), says="is bool")])
def Allreduce(X: Spec, *Xs: Spec, background: bool = False, patience: Patience) -> list[Spec]:
    """Each input summed over all ranks. Those of one element type travel together.

    With `background`, the net goes on at once, and the one output is a ticket to give to AllreduceWait.
    """
    return [Spec((), OPAQUE)] if background else [each.like() for each in (X, *Xs)]


@Allreduce.on_host
def _(X: object, Xs: list[object], background: bool, patience: Patience, num_outputs: int) -> object:
    tensors = _checked([X, *Xs], _SUMMABLE)
    _require_outputs(num_outputs, 1 if background else len(tensors))
    # MPI has no sum for float16.
    parcel = _Parcel([each.astype(np.float32) if each.dtype == np.float16 else each for each in tensors])
    types = [each.dtype for each in tensors]

    def add_up(comm: Any) -> list[Array]:
        for vector in parcel.vectors.values():
            messages.add_up(comm, vector)
        return [total.astype(dtype, copy=False) for total, dtype in zip(parcel.unpack(), types, strict=True)]

    plan = _plan("Allreduce", tensors)
    return patience.world.start(plan, add_up) if background else patience.run(plan, add_up)


@operator(outputs="Y *Ys", types={}, pure=False, samples=[Refused((2,), (2,), says="not a ticket")])
def AllreduceWait(ticket: Spec, X: Spec, *Xs: Spec, patience: Patience) -> list[Spec]:
    """The sums from an Allreduce in the background. The other inputs are that one's, and only give the shapes."""
    return [each.like() for each in (X, *Xs)]


@AllreduceWait.on_host
def _(ticket: object, patience: Patience, num_outputs: int) -> list[Array]:
    if not isinstance(ticket, Future):
        raise DataError("the first input is not a ticket", "Get one from an Allreduce with background=1.")
    sums: list[Array] = patience.world.wait(ticket, patience.timeout_sec)
    _require_outputs(num_outputs, len(sums))
    return sums


@operator(outputs="Y *Ys", types={}, pure=False, samples=[Refused((2,), (2,), outputs=1, says="needs 2 outputs")])
def Broadcast(X: Spec, *Xs: Spec, root: int = 0, patience: Patience) -> list[Spec]:
    """Each input as rank `root` has it. The other ranks' inputs give the shapes."""
    return [each.like() for each in (X, *Xs)]


@Broadcast.on_host
def _(X: object, Xs: list[object], root: int, patience: Patience, num_outputs: int) -> list[Array]:
    tensors = _checked([X, *Xs], PLAIN)
    _require_outputs(num_outputs, len(tensors))
    if not 0 <= root < patience.world.size:
        raise OperatorError(f"root must be a rank, from 0 to {patience.world.size - 1}, not {root}")
    parcel = _Parcel(tensors)

    def spread(comm: Any) -> None:
        for vector in parcel.vectors.values():
            messages.broadcast(comm, vector, root)

    patience.run(_plan(f"Broadcast from rank {root}", tensors), spread)
    return parcel.unpack()


@operator(outputs="Y *Ys", types={}, pure=False, samples=[Refused((), says="no first axis")])
def Allgather(X: Spec, *Xs: Spec, patience: Patience) -> list[Spec]:
    """Each input joined over all ranks, in their order, along its first axis. The ranks' lengths may differ."""
    raise ValuesNeeded("the other ranks have the lengths")


@Allgather.on_host
def _(X: object, Xs: list[object], patience: Patience, num_outputs: int) -> list[Array]:
    tensors = _checked([X, *Xs], PLAIN)
    _require_outputs(num_outputs, len(tensors))
    if not all(each.ndim for each in tensors):
        raise ShapeError("a scalar has no first axis to join along", "Give it one with ExpandDims.")

    def gather(comm: Any) -> list[Array]:
        lengths = messages.gather_counts(comm, list(map(len, tensors)))
        return [messages.gather_rows(comm, own, each) for own, each in zip(tensors, lengths, strict=True)]

    plan = [f"Allgather of {type_name(each.dtype)} rows of shape {each.shape[1:]}" for each in tensors]
    results: list[Array] = patience.run(plan, gather)
    return results


class _Parcel:
    """Copies of tensors, end to end in one vector for each element type."""

    def __init__(self, tensors: list[Array]) -> None:
        self._forms = [(each.dtype, each.shape, each.size) for each in tensors]
        self.vectors = {
            dtype: np.concatenate([each for each in tensors if each.dtype == dtype], axis=None)
            for dtype in dict.fromkeys(each.dtype for each in tensors)
        }

    def unpack(self) -> list[Array]:
        tensors, rest = [], dict(self.vectors)
        for dtype, shape, size in self._forms:
            tensors.append(rest[dtype][:size].reshape(shape))
            rest[dtype] = rest[dtype][size:]
        return tensors


def _checked(values: list[Any], allowed: Sequence[DType]) -> list[Array]:
    """The inputs, if each has an allowed type. They need not share one, so the operators' `types` can't say this."""
    for index, value in enumerate(values):
        if not isinstance(value, np.ndarray) or value.dtype not in allowed:
            found = type_name(value.dtype) if isinstance(value, np.ndarray) else "not a tensor"
            raise ShapeError(f"input {index} is {found}, but must be {' or '.join(map(type_name, allowed))}")
    return values


def _require_outputs(count: int, needed: int) -> None:
    if count != needed:
        raise OperatorError(f"needs {needed} output{'s' * (needed != 1)} for these inputs, but has {count}")


def _plan(action: str, tensors: list[Array]) -> list[str]:
    """Blob names are left out, since each rank may name its devices as it likes."""
    return [f"{action} of {type_name(each.dtype)} {each.shape}" for each in tensors]
