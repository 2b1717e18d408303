"""Counting training steps."""

from __future__ import annotations

import threading

import numpy as np

from netbrew.ops._cpu import compare_exchange, evaluate, load_acquire
from netbrew.ops._ir import moves
from netbrew.ops._library.storage.checkpoints import present_value
from netbrew.ops._library.storage.database import Workspace
from netbrew.ops.kit import (
    OPAQUE,
    Array,
    Fault,
    Flat,
    Operator,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    dtypes,
    kernel,
    no_gradient,
    operator,
)
from netbrew.proto.caffe2_pb2 import OperatorDef

ITERATION = dtypes("int64")
_LAST = 2**63 - 1


@kernel(fault="the iteration is {0}, but must be from 0 to 2^63 - 2")
def _increment(counter: Flat) -> Fault:
    address = np.int64(counter.ctypes.data)
    while True:  # nets on other threads may be counting too
        count = load_acquire(address, 0)
        if not 0 <= count < _LAST:
            return count, 0
        if compare_exchange(address, 0, count, count + 1):
            return None


def _count(steps: Steps, iteration: Tensor, next_iteration: Tensor) -> None:
    moves.copy(steps, iteration, next_iteration)
    steps.run(_increment, next_iteration)


def _count_in_output(op: OperatorDef, workspace: Workspace) -> Array:
    before = present_value(workspace, op.output[0])
    counting = OperatorDef(type="Iter", input=op.output, output=op.output)
    [after] = evaluate(counting, [np.zeros(1, np.int64) if before is None else before])
    return np.asarray(after)


@operator(
    roles={"iteration": "state"},
    outputs="next_iteration",
    types=ITERATION,
    without_inputs=Operator("Iter", lambda: Spec((1,), np.int64), host=_count_in_output, pure=False),
    lower=_count,
    inplace={"next_iteration": "iteration"},
    gradient=no_gradient,
    reference=lambda iteration: iteration + 1,
    samples=[Sample(np.array([7])), Refused(np.array([-1]), says="is -1"), Refused(np.array([1, 2]), says="1 element")],
)
def Iter(iteration: Spec) -> Spec:
    """Adds one to an int64 counter, usually in place. With no input it counts in its output, which may start absent."""
    iteration.require_size(1)
    return iteration.like()


@operator(
    roles={"iteration": "state"},
    outputs="next_iteration",
    types={"mutex": (OPAQUE,), "iteration": ITERATION},
    lower=_count,
    inplace={"next_iteration": "iteration"},
    gradient=no_gradient,
    reference=lambda iteration: iteration + 1,
    samples=[Sample(lambda rng: threading.Lock(), np.array([7])), Refused((1,), np.array([7]), says="not a tensor")],
)
def AtomicIter(mutex: Spec, iteration: Spec) -> Spec:
    """Like Iter, for a counter that nets on several threads share. It adds atomically, so it never takes `mutex`."""
    iteration.require_size(1)
    return iteration.like()


@operator(outputs="mutex", host=lambda: threading.Lock(), pure=False, gradient=no_gradient, samples=[Sample()])
def CreateMutex() -> Spec:
    """A `threading.Lock`, for AtomicIter."""
    return Spec((), OPAQUE)
