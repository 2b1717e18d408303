"""Looking at a blob while a net runs."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netbrew.ops.kit import (
    NUMBERS,
    Array,
    OperatorError,
    Refused,
    Sample,
    ShapeError,
    Spec,
    no_gradient,
    operator,
    type_name,
)
from netbrew.proto import file_name, quantization_of
from netbrew.proto.caffe2_pb2 import OperatorDef

_DEFAULT_LIMIT = 1000


@dataclass
class Log:
    """Where an operator reports to.

    Each operator of a created net has its own, so this can count that operator's runs.
    """

    to_file: bool = False
    runs: int = field(default=0, init=False)

    def append(self, line: str, blob: str, suffix: str, workspace: Any) -> None:
        """Add to the blob's file in the root folder. The first run starts it afresh."""
        folder = workspace.root_folder if workspace else "."
        path = os.path.join(folder, file_name(blob + suffix))
        with open(path, "a" if self.runs else "w", encoding="utf-8") as file:
            print(line, file=file)


@operator(
    outputs="",
    types={},
    pure=False,
    gradient=no_gradient,
    samples=[Sample((2, 3), outputs=0, limit=4), Refused((2,), outputs=0, every_n=0, says="every_n")],
)
def Print(X: Spec, *, log: Log, limit: int = 0, every_n: int = 1) -> None:
    """Prints X's type, shape and first `limit` elements (1000 if 0), on the first of each `every_n` runs.

    The line goes to standard error, or with `to_file` to `<blob>.log` in the workspace's root folder.
    """


# These take the workspace as a further keyword: to ask for it by name would say that they touch blobs in it.
@Print.on_host
def _(X: object, log: Log, limit: int, every_n: int, op: OperatorDef, **run: Any) -> None:
    if every_n < 1 or limit < 0:
        raise OperatorError(f"needs every_n >= 1 and limit >= 0, not {every_n} and {limit}")
    if log.runs % every_n == 0:
        line = _described(op.input[0], X, limit or _DEFAULT_LIMIT)
        if log.to_file:
            log.append(line, op.input[0], ".log", run["workspace"])
        else:
            print(line, file=sys.stderr)
    log.runs += 1


def _described(name: str, value: object, limit: int) -> str:
    if not isinstance(value, np.ndarray):
        return f"Blob {name}: {value!r}"
    shown = value.view(value.dtype[0]) if quantization_of(value.dtype) else value
    items = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in shown.flat[:limit])
    dims = "".join(f"{size}," for size in value.shape)
    return f"Tensor {name} of type {type_name(value.dtype)}. Dims: ({dims}): {','.join(items)}"


@operator(
    outputs="summary?",
    types=NUMBERS,
    pure=False,
    gradient=no_gradient,
    reference=lambda X: np.array([X.min(), X.max(), X.mean(), X.std(ddof=1) if X.size > 1 else 0], np.float32),
    samples=[Sample((3, 19)), Sample((1,)), Refused((0, 3), says="no elements")],
)
def Summarize(X: Spec, *, log: Log) -> Spec:
    """The minimum, maximum, mean and sample standard deviation of X's elements.

    With `to_file`, each run also adds them as a line to `<blob>.summary` in the workspace's root folder.
    """
    return Spec((4,), np.float32)


@Summarize.on_host
def _(X: Array, log: Log, op: OperatorDef, **run: Any) -> Array:
    if not X.size:
        raise ShapeError(f'X "{op.input[0]}" {X.shape} has no elements')
    with np.errstate(all="ignore"):
        deviation = X.std(ddof=1, dtype=np.float64) if X.size > 1 else 0
        summary = np.array([X.min(), X.max(), X.mean(dtype=np.float64), deviation], np.float32)
    if log.to_file:
        log.append(" ".join(f"{number:g}" for number in summary), op.input[0], ".summary", run["workspace"])
    log.runs += 1
    return summary
