"""What a conversion raises. A rule refuses one operator, and the conversion lists all the refusals together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Refusal(Exception):
    """Raised by a rule, with the reason why its operator can't be converted."""


class Problem(NamedTuple):
    operator: str  # its type
    place: str  # as in 'op 3, output "pool1"'
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} ({self.place}): {self.reason}"


class ConversionError(ValueError):
    """A model can't be converted. `problems` holds every cause: an operator, its place and the reason."""

    def __init__(self, problems: Iterable[tuple[str, str, str]]) -> None:
        self.problems = [Problem(*problem) for problem in problems]
        super().__init__(self.problems)

    def __str__(self) -> str:
        count = len(self.problems)
        heading = f"the model can't be converted, for {'one reason' if count == 1 else f'{count} reasons'}:"
        return "\n  ".join([heading, *map(str, self.problems)])
