"""Values that follow from weights alone, such as their packed form. They are computed outside the run, and kept."""

from __future__ import annotations

import hashlib
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

from netbrew.net._runtime.blob import Blob
from netbrew.ops._cpu import Code, Memory, StepFailed, packed, run_once
from netbrew.ops._ir import Buffer
from netbrew.ops._schema import NetError, new_lock

Source: TypeAlias = "tuple[str | Hoisted, int]"  # a blob or another hoisted value, and an offset in it


class Hoisted:
    """The recipe for a hoisted value: code that reads its `sources`, and writes its results to one piece of memory."""

    def __init__(
        self,
        code: Code,
        sources: Mapping[Buffer, Source],
        results: Mapping[Buffer, int],
        explain: Callable[[StepFailed], NetError],
    ) -> None:
        self.code, self.sources, self.explain = code, sources, explain
        self.offsets, self.nbytes = packed(results)
        self.parents = list(dict.fromkeys(home for home, _ in sources.values() if isinstance(home, Hoisted)))
        own = (home for home, _ in sources.values() if isinstance(home, str))
        self.blobs: list[str] = sorted({*own, *(name for parent in self.parents for name in parent.blobs)})
        read = [(home if isinstance(home, str) else home.digest, offset) for home, offset in sources.values()]
        text = repr((code.fingerprint([*sources, *results]), read, list(results.values())))
        self.digest: bytes = hashlib.blake2b(text.encode(), digest_size=16).digest()


class Kept:
    """A hoisted value's memory, which is tied to the versions of the blobs that it follows from."""

    def __init__(self, memory: Memory, blobs: tuple[Blob, ...]) -> None:
        self.memory = memory
        self.blobs = blobs
        self._versions: list[int] | None = None
        self._lock = new_lock()

    def refresh(self, recipe: Hoisted, known: Mapping[Hoisted, Kept], threads: int) -> None:
        """Compute it again if a blob has changed. The `known` values are fresh."""
        with self._lock:
            for blob in self.blobs:
                blob.watched = True
            versions = [blob.version for blob in self.blobs]
            if versions != self._versions:
                self._versions = None
                self._compute(recipe, known, threads)
                self._versions = versions
                for blob in self.blobs:
                    blob.release_pages()

    def _compute(self, wanted: Hoisted, known: Mapping[Hoisted, Kept], threads: int) -> None:
        """Run a recipe after those that it needs. Their values are freed once used, so a weight is held in one form."""
        order = _ancestry(wanted, known)
        readers = Counter(parent for recipe in order for parent in recipe.parents)
        memories: dict[str | Hoisted, Memory] = {blob.name: blob.memory for blob in self.blobs}
        memories |= {parent: known[parent].memory for parent in readers if parent in known}
        for recipe in order:
            memories[recipe] = memory = self.memory if recipe is wanted else Memory(recipe.nbytes)
            temporary = {buffer: n for buffer, n in recipe.code.scratch.items() if buffer not in recipe.offsets}
            offsets, nbytes = packed(temporary)
            scratch = Memory(nbytes)
            addresses = {buffer: memories[home].address + offset for buffer, (home, offset) in recipe.sources.items()}
            addresses |= {buffer: memory.address + offset for buffer, offset in recipe.offsets.items()}
            addresses |= {buffer: scratch.address + offset for buffer, offset in offsets.items()}
            run_once(recipe.code, addresses, threads, recipe.explain)
            for parent in recipe.parents:
                readers[parent] -= 1
                if not readers[parent]:
                    del memories[parent]


class Keeper:
    """The live hoisted values, so that a program's plans and a Predictor's concurrent calls share one copy of each."""

    def __init__(self) -> None:
        self._kept: weakref.WeakValueDictionary[Hashable, Kept] = weakref.WeakValueDictionary()

    def find(self, recipes: Sequence[Hoisted], blobs: Mapping[str, Blob]) -> list[Kept]:
        """The recipes' values. The new ones share one block of memory, which is large enough to get huge pages."""
        sources = [tuple(blobs[name] for name in recipe.blobs) for recipe in recipes]
        keys = [(recipe.digest, own) for recipe, own in zip(recipes, sources, strict=True)]
        found = {key: kept for key in keys if (kept := self._kept.get(key))}
        sizes = {key: recipe.nbytes for key, recipe in zip(keys, recipes, strict=True) if key not in found}
        offsets, nbytes = packed(sizes)
        block = Memory(nbytes).bytes
        for key, offset in offsets.items():
            found[key] = self._kept.setdefault(key, Kept(Memory.of(block[offset:][: sizes[key]]), key[1]))
        return [found[key] for key in keys]


def _ancestry(wanted: Hoisted, known: Mapping[Hoisted, Kept]) -> list[Hoisted]:
    """The recipe after all those that it needs and that aren't known."""
    order: dict[Hoisted, None] = {}
    pending = [wanted]
    while pending:
        if missing := [parent for parent in pending[-1].parents if parent not in order and parent not in known]:
            pending += missing
        else:
            order[pending.pop()] = None
    return list(order)
