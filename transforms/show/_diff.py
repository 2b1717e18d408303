"""What differs between two nets, by data flow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from netbrew.transforms._net_defs import NetLike
from netbrew.transforms.show._align import Alignment
from netbrew.transforms.show._flow import Flow, Step, Version
from netbrew.transforms.show._listing import step_text
from netbrew.transforms.show._text import abridged, name_text, names_text

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


@dataclass(frozen=True)
class Change:
    """`place` is the operator's position: in the old net if it was removed, and otherwise in the new one."""

    kind: Literal["added", "removed", "changed"]
    place: str
    text: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diff:
    """True if the nets differ. It prints a line for each change."""

    changes: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        width = max((len(change.place) for change in self.changes), default=0)
        return "\n".join(
            f"{_SIGNS[c.kind]} {c.place:>{width}}  {c.text}" + (f"  # {'; '.join(c.notes)}" if c.notes else "")
            for c in self.changes
        )


def diff(old: NetLike, new: NetLike) -> Diff:
    """The operators that were added, removed or changed. To compare weights, give it two init nets.

    These are no difference: the order of independent operators, the names of blobs that only pass from one operator to
    another, tuning hints, and arguments at their defaults.
    """
    return Diff(tuple(Comparison(Flow(old), Flow(new)).changes()))


class Comparison:
    """`shared` names the blobs that an enclosing net sees."""

    def __init__(self, old: Flow, new: Flow, shared: Iterable[str] = ()) -> None:
        self.old, self.new = old, new
        self.partner = Alignment(old, new).partner
        self._shared = set(shared)
        self._declared = {flow: set(flow.net_def.external_output) for flow in (old, new)}
        # An operator that was added or removed hands on its first input: its readers aren't changed on its account.
        self._origins: dict[Version, Version] = {}
        for step in (*old.steps, *new.steps):
            if step not in self.partner and step.inputs:
                self._origins.update(dict.fromkeys(step.outputs, self._origin(step.inputs[0])))

    def changes(self) -> Iterator[Change]:
        for step, kind in self.merged():
            if kind != "kept":
                yield Change(
                    kind, str(step.index), step_text(step), tuple(self._feeding(step) if kind == "added" else ())
                )
                continue
            old = self.partner[step]
            if notes := tuple(self.notes(step)):
                yield Change("changed", str(step.index), step_text(step), notes)
            for name, comparison in self.nested(old, step).items():
                place = f"{step.index}.{name_text(name)}."
                yield from (replace(change, place=place + change.place) for change in comparison.changes())
        before, after = (list(flow.net_def.external_output) for flow in (self.old, self.new))
        if before != after:
            yield Change("changed", "outputs", names_text(after) or "none", (f"was {names_text(before) or 'none'}",))

    def merged(self) -> Iterator[tuple[Step, Literal["added", "removed", "kept"]]]:
        """The new net's steps, with each removed one after the step that it used to follow."""
        removed: dict[Step | None, list[Step]] = {}
        previous = None
        for step in self.old.steps:
            if step in self.partner:
                previous = self.partner[step]
            else:
                removed.setdefault(previous, []).append(step)
        yield from ((each, "removed") for each in removed.get(None, ()))
        for step in self.new.steps:
            yield step, "kept" if step in self.partner else "added"
            yield from ((each, "removed") for each in removed.get(step, ()))

    def nested(self, old: Step, new: Step) -> dict[str, Comparison]:
        shared = [
            version.name for version in new.outputs if version.readers or version.name in self._declared[self.new]
        ]
        names = [name for name in new.nested if name in old.nested]
        return {name: Comparison(old.nested[name], new.nested[name], shared) for name in names}

    def notes(self, new: Step) -> Iterator[str]:
        """How a step of the new net differs from its partner."""
        old = self.partner[new]
        for name in {**old.settings, **new.settings}:
            before, after = old.settings.get(name), new.settings.get(name)
            if before is None or after is None:
                yield f"{name}: {before or 'default'} -> {after or 'default'}"
            elif before.key != after.key:
                yield f"{name}: {before.change_to(after)}"
        if old.nested.keys() != new.nested.keys():
            yield f"nested nets were {names_text(old.nested) or 'none'}"

        yield from self._rewiring(old, new)

    def _rewiring(self, old: Step, new: Step) -> Iterator[str]:
        if len(old.op.input) != len(new.op.input) or (new.nested and old.op.input != new.op.input):
            yield f"inputs were {names_text(old.op.input) or 'none'}"
        else:
            by_name = {version.name: version for version in old.inputs}  # as nested nets read them
            pairs = [*zip(old.named_inputs, new.named_inputs, strict=True)]
            pairs += [(by_name[v.name], v) for v in new.inputs[len(pairs) :] if v.name in by_name]
            for before, after in pairs:
                if not self._is_same_input(before, after):
                    yield f"reads {_described(after)} in place of {_described(before)}"
        is_renamed = any(map(self._is_renamed, old.named_outputs, new.named_outputs))
        if is_renamed or len(old.op.output) != len(new.op.output) or (new.nested and old.op.output != new.op.output):
            yield f"outputs were {names_text(old.op.output) or 'none'}"

    def counterpart(self, version: Version) -> Version | None:
        """The new net's version for one of the old net's."""
        if version.writer is None:
            return self.new.inputs.get(version.name)
        outputs = self.partner[version.writer].outputs if version.writer in self.partner else []
        return outputs[version.position] if version.position < len(outputs) else None

    def _origin(self, version: Version) -> Version:
        return self._origins.get(version, version)

    def _is_same_input(self, old: Version, new: Version) -> bool:
        if old.name == new.name and (self._is_edited(old) or self._is_edited(new)):
            return True
        return self.counterpart(self._origin(old)) is self._origin(new)

    def _is_edited(self, version: Version | None) -> bool:
        return version is not None and version.writer is not None and version.writer not in self.partner

    def _is_renamed(self, old: Version, new: Version) -> bool:
        """Whether the change of a name, or of which write of it is the last, can be seen from outside."""
        for version, twin, flow, other in ((old, new, self.old, self.new), (new, old, self.new, self.old)):
            name = version.name
            is_promised = name in self._declared[flow] or name in self._shared or name in flow.inputs
            is_result = is_promised or not (self._declared[flow] or version.readers or twin.readers)
            if is_result and flow.final[name] is version:
                holder = other.final.get(name)
                if holder is not twin and not self._is_edited(holder):
                    return True
        return False

    def _feeding(self, step: Step) -> Iterator[str]:
        """The operators that stay and now read an added one's outputs."""
        readers = dict.fromkeys(reader for v in step.outputs for reader in v.readers if reader in self.partner)
        if readers:
            yield "read by " + abridged([f"op {reader.index} ({name_text(reader.type)})" for reader in readers], 3)


def _described(version: Version) -> str:
    return name_text(version.name) + (f" (from {name_text(version.writer.type)})" if version.writer else "")
