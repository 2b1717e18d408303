"""Allocating blob names, and following a change of one."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

_REPLICA = re.compile(r"(?:(?:cpu|gpu|ideep)_\d+/)?")


class NameAllocator:
    """Gives each name out once: `x`, then `x_2`, `x_3` and so on, or with numbers from `first` on."""

    def __init__(self, taken: Iterable[str] = (), first: int = 2) -> None:
        self._taken = set(taken)
        self._first = first
        self._numbers: dict[str, int] = {}  # the next to try for each hint, so that a long net is named in linear time
        self._outer: Container[str] = ()

    def __contains__(self, name: object) -> bool:
        return name in self._taken or name in self._outer

    def __iter__(self) -> Iterator[str]:
        return iter(self._taken)

    def reserve(self, names: Iterable[str]) -> None:
        """Never give these out."""
        self._taken.update(names)

    def fresh(self, name_hint: str) -> str:
        """Reserve the hint, or the hint with a number if it is in use."""
        name = name_hint
        while name in self:
            number = self._numbers.get(name_hint, self._first)
            name, self._numbers[name_hint] = f"{name_hint}_{number}", number + 1
        self._taken.add(name)
        return name

    def child(self) -> NameAllocator:
        """An allocator for a draft that may be dropped. It avoids this one's names, and reserves none here."""
        child = NameAllocator(first=self._first)
        child._outer, child._numbers = self, self._numbers
        return child


def numbered(name: str) -> Iterator[str]:
    """The names that an allocator tries for this hint."""
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def split_replica(name: str) -> tuple[str, str]:
    """The scope that Parallelize gave a blob, such as "cpu_1/" or "", and the rest of its name."""
    scope = _REPLICA.findall(name)[0]
    return scope, name.removeprefix(scope)


def rename_in(old: str, new: str, *collections: Any) -> None:
    """Replace a name in place, in each of these lists and sets, and among the keys of these dicts."""
    for names in (each for each in collections if old in each):
        if isinstance(names, dict):
            names[new] = names.pop(old)
        elif isinstance(names, set):
            names ^= {old, new}
        else:
            names[:] = [new if name == old else name for name in names]
