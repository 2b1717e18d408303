"""How many operators, parameters and floating-point operations a net has."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from netbrew.ops import Spec
from netbrew.ops.kit import OPAQUE
from netbrew.transforms._net_defs import NetLike
from netbrew.transforms.show._flow import Flow, Shapes, Step, Version
from netbrew.transforms.show._text import counted, name_text, names_text, table

_MOST_TYPES = 12


@dataclass
class Totals:
    """`flops` is two for each multiply-add of a convolution or a matrix product. Other operators add nothing."""

    operators: int = 0
    parameters: int = 0
    flops: int = 0


@dataclass(frozen=True)
class Summary:
    """The totals leave out what has no shape. A parameter counts for the type of its first reader."""

    total: Totals
    by_type: dict[str, Totals]
    inputs: dict[str, Spec | None]
    parameters: dict[str, Spec | None]
    uncounted: int  # convolutions and matrix products that have no shape

    @property
    def unknown_inputs(self) -> list[str]:
        return [name for name, spec in self.inputs.items() if not spec]

    @property
    def unknown_parameters(self) -> list[str]:
        return [name for name, spec in self.parameters.items() if not spec]

    def __str__(self) -> str:
        ranked = sorted(self.by_type.items(), key=lambda row: (-row[1].flops, -row[1].parameters, -row[1].operators))
        rows = [["type", "operators", "parameters", "FLOPs"]]
        shown = [(name_text(name), totals) for name, totals in ranked]
        if len(rest := shown[_MOST_TYPES - 1 :]) > 1:
            shown[_MOST_TYPES - 1 :] = [(f"{len(rest)} other types", _sum(totals for _, totals in rest))]
        for name, totals in [*shown, ("total", self.total)]:
            rows.append([name, *(f"{count:,}" if count else "-" for count in astuple(totals))])
        lines = [table(rows, "<>>>")]
        for noun, names in (("input", self.unknown_inputs), ("parameter", self.unknown_parameters)):
            lines += [f"No shape is known for {counted(len(names), noun)}: {names_text(names, 4)}"] if names else []
        if self.uncounted:
            lines.append(f"The FLOPs leave out {counted(self.uncounted, 'operator')} with no shape.")
        return "\n".join(lines)


def summary(net: NetLike, shapes: Shapes | None = None, *, init_net: NetLike | None = None) -> Summary:
    """Count for each operator type. A nested net counts once, however often it would run."""
    flow = Flow(net, shapes, init_net).with_shapes()
    by_type: dict[str, Totals] = defaultdict(Totals)
    first_readers: dict[str, str] = {}
    uncounted = 0
    for step in flow.walk():
        flops = _flops(step)
        uncounted += flops is None
        by_type[step.type].operators += 1
        by_type[step.type].flops += flops or 0
        for name in step.op.input:
            first_readers.setdefault(name, step.type)

    parameters = _parameters(flow)
    for version in parameters:
        by_type[first_readers[version.name]].parameters += version.spec.size if version.spec else 0
    inputs = {name: version.spec for name, version in flow.inputs.items() if not version.is_parameter}
    return Summary(_sum(by_type.values()), dict(by_type), inputs, {v.name: v.spec for v in parameters}, uncounted)


def _sum(rows: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*map(astuple, rows), strict=True)))


def _parameters(flow: Flow) -> list[Version]:
    """Those of the forward pass: what a training net first reads later is its optimizer's state."""
    backward = next((step.index for step in flow.steps if step.is_gradient), len(flow.steps))
    found = (
        version for version in flow.inputs.values() if version.is_parameter and version.readers[0].index < backward
    )
    return [version for version in found if not version.spec or version.spec.dtype != OPAQUE]


def _flops(step: Step) -> int | None:
    if not step.is_product:
        return 0
    kind, is_gradient = step.type.removeprefix("Int8").removesuffix("Gradient"), step.type.endswith("Gradient")
    specs = [version.spec for version in (*step.inputs, *step.outputs) if version.spec]
    if len(specs) < len(step.inputs) + len(step.outputs) or not step.outputs or step.problem:
        return None
    # Gradients read X, W and dY, and repeat the forward product for each of dX and dW that they give.
    X, W, Y = specs[0], specs[1], specs[2 if is_gradient else len(step.inputs)]
    if not (X.size and W.size and Y.size):
        return 0
    if kind == "ConvTranspose":
        products = X.size * W.size // W.shape[0]
    elif kind.startswith("Conv"):
        products = Y.size * W.size // W.shape[0]
    elif kind == "BatchMatMul":
        products = Y.size * X.shape[-2 if "trans_a" in step.settings and X.ndim > 1 else -1]
    else:  # the sizes are MK, KN and MN, however the axes are folded
        products = math.isqrt(X.size * W.size * Y.size)
    has_bias = kind != "BatchMatMul" and "no_bias" not in step.settings
    return 2 * products * (len(step.outputs) - has_bias if is_gradient else 1)
