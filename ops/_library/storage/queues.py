"""Bounded queues of records, between nets on different threads."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbrew.ops._schema import check_cancellation, new_lock
from netbrew.ops.kit import (
    OPAQUE,
    DataError,
    OperatorError,
    Refused,
    Sample,
    Scope,
    ShapeError,
    Spec,
    ValuesNeeded,
    no_gradient,
    operator,
)
from netbrew.proto.caffe2_pb2 import OperatorDef

_PATIENCE = 0.05  # seconds between looks at whether a waiting thread is still wanted


class BlobsQueue:
    def __init__(self, capacity: int, num_blobs: int) -> None:
        self.num_blobs = num_blobs
        self._capacity = capacity
        self._records: deque[list[Any]] = deque()
        self._changed = threading.Condition(new_lock())
        self._closed = False

    def put(self, values: Sequence[Any]) -> bool:
        """Wait for room, and add copies. False if the queue is closed."""
        record = [value.copy() if isinstance(value, np.ndarray) else value for value in values]
        with self._changed:
            self._wait(lambda: len(self._records) < self._capacity, math.inf)
            if not self._closed:
                self._records.append(record)
                self._changed.notify_all()
            return not self._closed

    def take(self, timeout: float = math.inf) -> list[Any] | None:
        """Wait for the oldest record. None if the queue is closed and empty."""
        with self._changed:
            self._wait(lambda: bool(self._records), timeout)
            self._changed.notify_all()
            return self._records.popleft() if self._records else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not (self._closed or is_ready()):
            check_cancellation()
            if (left := deadline - time.monotonic()) <= 0:
                raise DataError(f"no record came within timeout_secs={timeout:g}")
            self._changed.wait(min(left, _PATIENCE))


def _queue(value: object, op: OperatorDef, blobs: int | None = None) -> BlobsQueue:
    if not isinstance(value, BlobsQueue):
        raise DataError(f'"{op.input[0]}" is not a queue', "Make one with CreateBlobsQueue.")
    if blobs not in (None, value.num_blobs):
        raise OperatorError(f'has {blobs} blobs, but the records of "{op.input[0]}" have {value.num_blobs}')
    return value


@operator(
    outputs="queue",
    pure=False,
    gradient=no_gradient,
    ignores="enforce_unique_name field_names",  # they label Caffe2's statistics
    samples=[Sample(capacity=2, num_blobs=3), Refused(capacity=0, says="at least 1")],
)
def CreateBlobsQueue(*, capacity: int = 1, num_blobs: int = 1) -> Spec:
    """A first-in, first-out queue with room for `capacity` records of `num_blobs` blobs."""
    return Spec((), OPAQUE)


@CreateBlobsQueue.on_host
def _(capacity: int, num_blobs: int) -> BlobsQueue:
    if capacity < 1 or num_blobs < 1:
        raise OperatorError(f"capacity and num_blobs must be at least 1, not {capacity} and {num_blobs}")
    return BlobsQueue(capacity, num_blobs)


_on_a_queue = functools.partial(
    operator, types={}, pure=False, gradient=no_gradient, samples=[Refused((1,), says="CreateBlobsQueue")]
)


@_on_a_queue(outputs="*Ys")
def EnqueueBlobs(queue: Spec, *Xs: Spec) -> list[Spec]:
    """Waits for room, and adds copies of the inputs as one record. The outputs are the inputs, usually in place.

    It fails if the queue is closed.
    """
    return [X.like() for X in Xs]


@EnqueueBlobs.on_host
def _(queue: object, Xs: list[Any], op: OperatorDef) -> list[Any]:
    opened = _queue(queue, op, len(Xs))
    if len(op.output) > len(Xs):
        raise OperatorError(f"has {len(op.output)} outputs for {len(Xs)} blobs")
    if not opened.put(Xs):
        raise DataError(f'the queue "{op.input[0]}" is closed')
    return Xs


@_on_a_queue(outputs="*Ys")
def SafeEnqueueBlobs(queue: Spec, *Xs: Spec) -> list[Spec]:
    """Like EnqueueBlobs, with one more output: a bool that is true if the queue was closed, and so took nothing."""
    return [*(X.like() for X in Xs), Spec((), np.bool_)]


@SafeEnqueueBlobs.on_host
def _(queue: object, Xs: list[Any], op: OperatorDef) -> list[Any]:
    opened = _queue(queue, op, len(Xs))
    if len(op.output) != len(Xs) + 1:
        raise OperatorError(f"needs {len(Xs) + 1} outputs, for the blobs and the status, but has {len(op.output)}")
    return [*Xs, np.array(not opened.put(Xs))]


@_on_a_queue(outputs="*Ys")
def DequeueBlobs(queue: Spec, *, timeout_secs: float = 0.0) -> list[Spec]:
    """Waits for the oldest record. It fails if the queue is closed and empty, or after `timeout_secs` if not 0."""
    raise ValuesNeeded("the shapes are in the queue")


@DequeueBlobs.on_host
def _(queue: object, timeout_secs: float, op: OperatorDef) -> list[Any]:
    record = _queue(queue, op, len(op.output)).take(timeout_secs if timeout_secs > 0 else math.inf)
    if record is None:
        raise DataError(f'the queue "{op.input[0]}" is closed and empty')
    return record


@_on_a_queue(outputs="Y *Ys")
def SafeDequeueBlobs(queue: Spec, *, num_records: int = 1) -> list[Spec]:
    """Like DequeueBlobs, with one more output: a bool that is true if the queue was closed and empty.

    The other outputs then stay as they were. Up to `num_records` records are joined along their first axis.
    """
    raise ValuesNeeded("the shapes are in the queue")


@SafeDequeueBlobs.on_host
def _(scope: Scope, num_records: int, op: OperatorDef) -> None:
    *outputs, status = op.output
    queue = _queue(scope.peek(op.input[0]), op, len(outputs))
    if num_records < 1:
        raise OperatorError(f"num_records must be at least 1, not {num_records}")
    records: list[list[Any]] = []
    while len(records) < num_records and (record := queue.take()) is not None:
        records.append(record)
    for name, column in zip(outputs, zip(*records, strict=True), strict=False):
        scope.set(name, column[0] if len(column) == 1 else _joined(column, name))
    scope.set(status, np.array(not records))


def _joined(column: Sequence[Any], name: str) -> Any:
    is_joinable = all(isinstance(part, np.ndarray) and part.ndim for part in column)
    if not is_joinable or len({(part.dtype, part.shape[1:]) for part in column}) > 1:
        raise ShapeError(f'the records for "{name}" must be tensors that differ only in their first axis')
    return np.concatenate(column)


@operator(
    outputs="",
    host=lambda queue, op: _queue(queue, op).close(),
    types={},
    pure=False,
    gradient=no_gradient,
    samples=[Refused((1,), outputs=0, says="CreateBlobsQueue")],
)
def CloseBlobsQueue(queue: Spec) -> None:
    """Closes the queue, and wakes all who wait on it. The records in it can still be taken."""
