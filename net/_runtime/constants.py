"""Small integer blobs whose contents a stretch's plans take for granted, such as a shape that the init net filled."""

from __future__ import annotations

import math
from collections.abc import Callable

from netbrew.net._runtime.blob import Blob, Form
from netbrew.ops import NetError
from netbrew.ops.kit import INDICES

_MOST_ELEMENTS = 64


class Constants:
    """A blob that is written after a plan took its contents joins `varying`, and is never taken again."""

    def __init__(self, read: Callable[[str], Blob], varying: set[str]) -> None:
        self.are_wanted = False  # until an operator needs values, so that most plans never rely on any
        self._read = read
        self._varying = varying
        self._taken: dict[str, tuple[Blob, int]] = {}

    def with_contents(self, name: str, form: Form) -> Form:
        """The blob's form, with its contents if it can count as a constant."""
        if not self.are_wanted or not form.steady or form.is_elastic or name in self._varying:
            return form
        if form.dtype not in INDICES or math.prod(form.shape) > _MOST_ELEMENTS:
            return form
        blob = self._read(name)
        blob.watched = True
        self._taken.setdefault(name, (blob, blob.version))
        return form._replace(contents=blob.peek().tobytes())

    def drop_changed(self) -> bool:
        """Whether any has changed, so that the plans so far are wrong."""
        return self._drop([name for name, taken in self._taken.items() if self._state_of(name) != taken])

    def drop_all(self) -> bool:
        """Whether there were any."""
        return self._drop(list(self._taken))

    def _drop(self, names: list[str]) -> bool:
        for name in names:
            self._varying.add(name)
            del self._taken[name]
        return bool(names)

    def _state_of(self, name: str) -> tuple[Blob, int] | None:
        try:
            blob = self._read(name)
        except NetError:  # planning meets the same fault, and knows the operator to blame
            return None
        return blob, blob.version
