"""Operators that stand in a program as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netbrew.ops._ir import Buffer, Steps, Tensor
from netbrew.ops._schema import Call, ShapeError, Spec


class Unsuited(ShapeError):
    """The shapes are fine, but the parts of a group have to run apart."""

    def __init__(self) -> None:
        super().__init__("can't be fused")


class Group:
    """Stands in for a Call. Nothing else reads what its parts hand to each other, and its outputs are the last one's.

    Wherever it raises, `fallback` is run in its place, and so an error comes from the operator that is at fault.
    """

    def __init__(self, *parts: Call | Group, lead: Call | Group) -> None:
        """The `lead` does most of the work, and has the group's time in a profile."""
        self.parts = parts
        self.fallback: Sequence[Call | Group] = parts  # may have smaller groups
        self.lead: Call = lead.lead if isinstance(lead, Group) else lead
        self.operator = self.lead.operator
        self.inputs: list[str] = []
        self.outputs: list[str] = parts[-1].outputs
        self.sources: list[list[int | tuple[int, int]]] = []  # for each input of a part: the group's, or (part, output)
        made: dict[str, tuple[int, int]] = {}
        for number, part in enumerate(parts):
            self.sources.append([made.get(name) or self._add_input(name) for name in part.inputs])
            made |= {name: (number, slot) for slot, name in enumerate(part.outputs)}

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        return self.flow(inputs)[-1][1]

    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]:
        """Each input as its part wants it."""
        wanted, made = list(channels_last), list[list[bool]]()
        for part, sources, specs in zip(self.parts, self.sources, self.flow(inputs), strict=True):
            last_in, last_out = part.layouts(*specs, _pick(sources, channels_last, made))
            made.append(last_out)
            for source, last in zip(sources, last_in, strict=True):
                if isinstance(source, int):
                    wanted[source] = last
        return wanted, made[-1]

    def may_overwrite(self, output: int) -> list[int]:
        return []

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        raise NotImplementedError

    def tensors(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[tuple[list[Tensor], list[Tensor]]]:
        """Each part's inputs and outputs. Those between the parts have shapes and layouts, but get no memory."""
        given, made = [], list[list[Tensor]]()
        for part, sources, (_, specs) in zip(self.parts, self.sources, self.flow(inputs), strict=True):
            given.append(own := _pick(sources, inputs, made))
            last = part.layouts(own, specs, [tensor.channels_last for tensor in own])[1]
            made.append([Tensor(spec, Buffer(0), 0, each) for spec, each in zip(specs, last, strict=True)])
        return list(zip(given, [*made[:-1], list(outputs)], strict=True))

    def flow(self, inputs: Sequence[Spec]) -> list[tuple[list[Spec], list[Spec]]]:
        """The specs of each part's inputs and outputs."""
        given, made = [], list[list[Spec]]()
        for part, sources in zip(self.parts, self.sources, strict=True):
            given.append(_pick(sources, inputs, made))
            made.append(part.infer(given[-1]))
        return list(zip(given, made, strict=True))

    def _add_input(self, name: str) -> int:
        self.inputs.append(name)
        return len(self.inputs) - 1


def _pick(sources: list[int | tuple[int, int]], inputs: Sequence[Any], made: list[list[Any]]) -> list[Any]:
    return [inputs[source] if isinstance(source, int) else made[source[0]][source[1]] for source in sources]
