"""A net as text, a layer to a line; and sums by those layers."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from netbrew.transforms._analysis import Shapes
from netbrew.transforms._graph import NetLike, Node, Value
from netbrew.transforms.show._flow import Flow
from netbrew.transforms.show._folding import Folding, within
from netbrew.transforms.show._layers import Layer, Part, nodes_of
from netbrew.transforms.show._listing import declaration, heading
from netbrew.transforms.show._scopes import scope_name, stem
from netbrew.transforms.show._summary import Costs
from netbrew.transforms.show._text import abridged, counted, decoded, name_text, printable, spec_text, table
from netbrew.transforms.show._view import View, is_product

_MOST_BLOBS = 8
_TYPES_WIDTH = 36  # characters
_MOST_PROBLEMS = 3
_FEWEST_ALIKE = 4


def outline(
    net: NetLike, shapes: Shapes | None = None, *, init_net: NetLike | None = None, open: str | Iterable[str] = ()
) -> str:
    """The net's inputs, outputs and layers, with a repeated layer shown once. `open` names layers to look into."""
    view = View()
    graph = view.open(net, shapes, init_net)
    flow, costs = Flow(view, graph), Costs(view, graph)
    folding = Folding(flow, open)

    def counts(nodes: list[Node]) -> list[str]:
        totals = costs.of(nodes)
        return [f"{count:,}" if count else "-" for count in (totals.operators, totals.parameters, totals.flops)]

    def rows_in(layer: Layer, scope: str, indent: str) -> Iterator[list[str]]:
        for part in folding.inside(layer):
            nodes, inside = nodes_of(part), folding.inside(part)
            last = nodes[-1].outputs[:1] if flow.phases[nodes[-1]] == "forward" else ()
            shape = "".join(spec_text(view.specs[value]) for value in last if value in view.specs)
            types = types_text(nodes) if isinstance(part, Layer) and not inside else ""
            yield [indent + printable(_title(folding, part, scope)), *counts(nodes), shape, types]
            if isinstance(part, Layer):
                yield from rows_in(part, scope_inside(folding, part, scope), indent + "  ")

    parameters = costs.of(view.walk(graph)).parameters
    lines = [heading(graph) + (f", {counted(parameters, 'parameter')}" if parameters else "")]
    inputs = [value for value in graph.inputs.values() if value not in view.parameters]
    for side, values in ("inputs", inputs), ("outputs", flow.outputs()):
        texts = [_blobs_text(view, group) for group in alike(view, values)]
        lines += [f"{side}: {abridged(texts, _MOST_BLOBS)}"] if values else []
    problems = [f"{printable(str(node))}: {view.problems[node]}" for node in view.walk(graph) if node in view.problems]
    lines += problems[:_MOST_PROBLEMS]
    if more := problems[_MOST_PROBLEMS:]:
        lines.append(f"... and {len(more):,} more operators that refuse their inputs")

    rows = [["layer", "operators", "parameters", "FLOPs", "output", ""], *rows_in(folding.root, "", "")]
    rows += [["shapes and constants", *counts(flow.hidden), "", ""]] if flow.hidden else []
    return "\n".join([*lines, "", table(rows, "<>>><<")])


def by_layer(net: NetLike, init_net: NetLike | None = None) -> list[tuple[str, dict[str, list[int]]]]:
    """The outline's layers, each with its operators' positions by phase; or nothing, if the net has no layers.

    A layer has the gradients, updates and shape arithmetic that work for it, and those of its copies.
    """
    view = View()
    graph = view.open(net, None, init_net, with_shapes=False)
    flow = Flow(view, graph)
    folding = Folding(flow, only_layers=True)
    found: dict[Part, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    members: Counter[Part] = Counter(folding.boxes.values())
    for position, node in enumerate(graph):
        owner = flow.owners.get(node, node)
        found[folding.boxes.get(owner, folding.root)][flow.phases.get(node, "forward")].append(position)
    if not any(isinstance(part, Layer) for part in found if part is not folding.root):
        return []
    rows = []
    for part, positions in found.items():
        title = "shapes and constants" if part is folding.root else printable(_title(folding, part, "", False))
        copies = members[part] // len(nodes_of(part.copies[0] if isinstance(part, Layer) else part))
        rows.append((title + (f" ... x{copies}" if copies > 1 else ""), dict(positions)))
    return rows


def scope_inside(folding: Folding, layer: Layer, scope: str) -> str:
    """The scope that names are shown without, in an open layer that is itself shown in `scope`."""
    shown = folding.shown(layer)
    return shown.name if shown.is_named else scope


def types_text(nodes: Iterable[Node]) -> str:
    """The operators' commonest types, with the products first."""
    counts = Counter((is_product(node), decoded(node.type)) for node in nodes)
    ranked = sorted(counts, key=lambda key: (not key[0], -counts[key]))
    texts = [(f"{counts[key]:,} " if counts[key] > 1 else "") + name_text(key[1]) for key in ranked]
    shown = max(1, sum(end <= _TYPES_WIDTH for end in itertools.accumulate(len(text) + 2 for text in texts)))
    return ", ".join(texts[:shown]) + ", ..." * (len(texts) > shown)


def alike(view: View, values: Iterable[Value]) -> list[Sequence[Value]]:
    """The values in groups: several with one shape and one name but for numbers, or else each alone."""
    groups: dict[object, list[Value]] = defaultdict(list)
    for value in values:
        groups[stem(value.name), value in view.specs and spec_text(view.specs[value])].append(value)
    found: list[Sequence[Value]] = []
    for group in groups.values():
        found += [group] if len(group) >= _FEWEST_ALIKE else [[value] for value in group]
    return found


def _blobs_text(view: View, values: Sequence[Value]) -> str:
    return declaration(view, values[0]) + (f" ... x{len(values)}" if len(values) > 1 else "")


def _title(folding: Folding, part: Part, scope: str, with_copies: bool = True) -> str:
    if isinstance(part, Node):
        name = scope_name(folding.flow.scopes[part])
        return str(part) if name == scope else f"{within(name, scope)}, {part}"
    copies = len(part.copies)
    return within(folding.shown(part).name, scope) + (f" ... x{copies}" if copies > 1 and with_copies else "")
