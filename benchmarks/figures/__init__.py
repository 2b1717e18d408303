"""The figures of runtime.py, a module for each. A module's `measure` yields them, and its docstring says what it is."""

from __future__ import annotations

import math
from typing import NamedTuple


class Figure(NamedTuple):
    label: str
    value: float
    unit: str
    at_least: float = -math.inf
    at_most: float = math.inf
    note: str = ""

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(f"{words} {bound:.4g}" for words, bound in bounds.items() if math.isfinite(bound))
        verdict = "" if not target else "met" if self.at_least <= self.value <= self.at_most else "MISSED"
        return f"  {self.label:44}{self.value:9.2f} {self.unit:4}{target:15}{verdict:8}{self.note}".rstrip()
