"""What a transform did, and why it didn't do more."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field

_SHOWN = 3
_SHOWN_REASONS = 5
# A Value prints its shape after its name, if that has been inferred.
_NAME_OR_NUMBER = re.compile(r'"[^"]*"(?: \([\d, ]*\))?|\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b')


@dataclass(frozen=True)
class Skip:
    """A reason for leaving a match alone, or for a pass doing nothing. Return it, and the report gives it."""

    reason: str = "the transform declined"


@dataclass(frozen=True)
class Miss:
    """A place where a rule didn't apply. `closeness` is the share of the pattern's operators that were found there."""

    place: str
    reason: str
    closeness: float = 1.0

    def __str__(self) -> str:
        return f"at {self.place}: {self.reason}"


@dataclass
class Report:
    """What a transform did. `applied` counts the rewrites. Print it to see the nearest misses."""

    name: str
    applied: int = 0
    misses: list[Miss] = field(default_factory=list)
    """The places where it didn't apply, nearest first."""
    steps: list[Report] = field(default_factory=list)
    """For a pipeline, one for each of its transforms."""
    verified: list[str] = field(default_factory=list)
    """The blobs that came out the same before and after, if the nets were run."""
    unverified: list[str] = field(default_factory=list)
    """What the verifier couldn't check: kept blobs, changed operators and nets that never ran, and whole steps."""

    @property
    def skipped(self) -> list[Miss]:
        """The places where all of the pattern's operators were found."""
        return [miss for miss in self.misses if miss.closeness == 1]

    def __str__(self) -> str:
        text, skipped = f"{self.applied} applied", self.skipped
        if len(skipped) == 1:
            text += f"; 1 skipped {skipped[0]}"
        elif skipped:
            groups = _grouped(skipped) if len(skipped) > _SHOWN else [[miss] for miss in skipped]
            text += f"; {len(skipped)} skipped" + "".join(f"\n  {_first_of(each)}" for each in groups[:_SHOWN_REASONS])
            if rest := sum(map(len, groups[_SHOWN_REASONS:])):
                text += f"\n  and {rest} more, for other reasons"
        elif self.misses and not self.applied:
            nearest = [miss for miss in self.misses if miss.closeness == self.misses[0].closeness]
            text += f"; the nearest miss is {_first_of(_grouped(nearest)[0])}"
        for step in self.steps:
            text += "\n" + textwrap.indent(f"{step.name}: {step}", "  ")
        if self.verified:
            text += f"\nVerified: {_some(self.verified)}"
        if self.unverified:
            text += f"\nNot verified: {_some(self.unverified)}"
        return text


def _grouped(misses: list[Miss]) -> list[list[Miss]]:
    """The misses by their reasons, in which names and numbers don't count. The commonest come first."""
    groups: dict[str, list[Miss]] = {}
    for miss in misses:
        groups.setdefault(_NAME_OR_NUMBER.sub("", miss.reason), []).append(miss)
    return sorted(groups.values(), key=len, reverse=True)


def _first_of(group: list[Miss]) -> str:
    return str(group[0]) + (f" (and {len(group) - 1} more like it)" if len(group) > 1 else "")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
