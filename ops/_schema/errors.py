"""What netbrew raises. Everything that can come from a run is a RuntimeError, as in Caffe2."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Self


class NetError(RuntimeError):
    """A net can't be built, differentiated or run. `hint` is a way out, where one is known."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause}\n  {hint}" if hint else cause)
        self.cause = cause
        self.hint = hint

    def at(self, place: str, notes: str = "") -> Self:
        """The same error, with the operator that it comes from in front and `notes` under it."""
        cause = f"{place}: {self.cause.rstrip('.')}."
        return type(self)(f"{cause}\n  {notes}" if notes else cause, self.hint)


class OperatorError(NetError):
    """An operator is unknown, or has the wrong inputs, outputs or arguments."""


class ShapeError(NetError):
    """An input has a shape or an element type that the operator can't take."""


class DataError(NetError):
    """An input holds a value that the operator can't take, such as a label out of range."""


class BlobError(NetError):
    """A blob or a net is missing, or has no value."""


class GradientError(NetError):
    """A net can't be differentiated."""


class ArgumentWarning(UserWarning):
    """An argument in a loaded net or a Caffe2 program has no effect, as it had none in Caffe2."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, or nothing if none is near."""
    folded = {candidate.lower(): candidate for candidate in known if candidate != name}
    nearest = difflib.get_close_matches(name.lower(), folded, n=1, cutoff=0.7)
    return f'Did you mean "{folded[nearest[0]]}"?' if nearest else ""
