"""How many operators, parameters and floating-point operations a net has."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from netbrew.ops import Spec
from netbrew.ops.kit import OPAQUE
from netbrew.transforms._analysis import Graph, Shapes
from netbrew.transforms._graph import NetLike, Node
from netbrew.transforms.show._text import counted, decoded, name_text, names_text, table
from netbrew.transforms.show._view import View, is_backward, is_product

_MOST_TYPES = 12


@dataclass
class Totals:
    """Counts for some operators. `flops` is two for each multiply-add of a convolution or a matrix product."""

    operators: int = 0
    parameters: int = 0
    flops: int = 0


@dataclass(frozen=True)
class Summary:
    """A net's totals, without what has no shape. A parameter counts for the type of its first reader."""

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
    """Count the operators, parameters and FLOPs by type. A nested net counts once, however often it would run."""
    view = View()
    graph = view.open(net, shapes, init_net)
    by_type: dict[str, Totals] = defaultdict(Totals)
    first_readers: dict[str, str] = {}
    uncounted = 0
    for node in view.walk(graph):
        type, flops = decoded(node.type), _flops(view, node)
        uncounted += flops is None
        by_type[type].operators += 1
        by_type[type].flops += flops or 0
        for name in node.op.input:
            first_readers.setdefault(name, type)

    parameters = _parameters(view, graph)
    for name, spec in parameters.items():
        by_type[first_readers[name]].parameters += spec.size if spec else 0
    inputs = {name: view.specs.get(value) for name, value in graph.inputs.items() if value not in view.parameters}
    return Summary(_sum(by_type.values()), dict(by_type), inputs, parameters, uncounted)


class Costs:
    """The totals of any of a net's operators. A parameter counts for its first reader."""

    def __init__(self, view: View, graph: Graph) -> None:
        self._view = view
        self._parameters: dict[Node, int] = defaultdict(int)
        sizes = {name: spec.size for name, spec in _parameters(view, graph).items() if spec}
        for node in view.walk(graph):
            self._parameters[node] = sum(sizes.pop(name, 0) for name in node.op.input)

    def of(self, nodes: Iterable[Node]) -> Totals:
        return _sum(Totals(1, self._parameters[node], _flops(self._view, node) or 0) for node in nodes)


def _sum(rows: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*((row.operators, row.parameters, row.flops) for row in rows), strict=True)))


def _parameters(view: View, graph: Graph) -> dict[str, Spec | None]:
    """The parameters of the forward pass: what a training net first reads later is its optimizer's state."""
    backward = next((node.position for node in graph if is_backward(node)), math.inf)
    found = (v for v in graph.inputs.values() if v in view.parameters and v.readers[0].position < backward)
    return {v.name: spec for v in found if (spec := view.specs.get(v)) is None or spec.dtype != OPAQUE}


def _flops(view: View, node: Node) -> int | None:
    if not is_product(node):
        return 0
    base_type, is_gradient = node.type.removeprefix("Int8").removesuffix("Gradient"), node.type.endswith("Gradient")
    specs = [view.specs[value] for value in (*node.reads, *node.writes) if value in view.specs]
    if len(specs) < len(node.reads) + len(node.writes) or not node.writes or node in view.problems:
        return None
    # Gradients read X, W and dY, and repeat the forward product for each of dX and dW that they give.
    X, W, Y = specs[0], specs[1], specs[2 if is_gradient else len(node.reads)]
    if not (X.size and W.size and Y.size):
        return 0
    if base_type == "ConvTranspose":
        products = X.size * W.size // W.shape[0]
    elif base_type.startswith("Conv"):
        products = Y.size * W.size // W.shape[0]
    elif base_type == "BatchMatMul":
        products = Y.size * X.shape[-2 if "trans_a" in view.settings(node) and X.ndim > 1 else -1]
    else:  # the sizes are MK, KN and MN, however the axes are folded
        products = math.isqrt(X.size * W.size * Y.size)
    has_bias = base_type != "BatchMatMul" and "no_bias" not in view.settings(node)
    return 2 * products * (len(node.writes) - has_bias if is_gradient else 1)
