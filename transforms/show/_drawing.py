"""Pictures of nets. pydot is an extra, so it is imported when the first one is asked for."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING

from netbrew.transforms._analysis import Graph, Shapes
from netbrew.transforms._graph import NetLike, proto_of
from netbrew.transforms.show._around import neighbourhood, versions_of
from netbrew.transforms.show._diff import Comparison
from netbrew.transforms.show._flow import Flow
from netbrew.transforms.show._folding import Folding, is_large
from netbrew.transforms.show._listing import listing
from netbrew.transforms.show._outline import outline
from netbrew.transforms.show._view import View

if TYPE_CHECKING:
    from netbrew.transforms.show.graphviz import Drawing

# A notebook shows an object unasked, so that must be quick and mustn't flood the page.
_MOST_DRAWN = 5000
_MOST_SECONDS = 10

_DEPTH = 4


def draw(
    net: NetLike,
    shapes: Shapes | None = None,
    *,
    init_net: NetLike | None = None,
    fold: bool | None = None,
    open: str | Iterable[str] = (),
    around: object = None,
    depth: int | None = None,
    constants: bool = False,
) -> Drawing:
    """Operators as boxes that list their parameters, and blobs as arrows with their shapes.

    A large net is folded into layers, unless `fold` says otherwise, and `open` names layers to look into. `around`
    draws only the operators up to `depth` steps before and after a blob. Shape arithmetic and constants are
    left out, unless `constants` is set or a small net is drawn whole.
    """
    view = View()
    graph = view.open(net, shapes, init_net)
    if around is None:
        if depth is not None:
            raise ValueError("a depth needs a blob to draw around")
        return _whole(view, graph, None, fold, open, constants)
    if fold or open:
        raise ValueError("the operators around a blob are not folded, so there is no layer to fold or open")
    if depth is not None and depth < 1:
        raise ValueError(f"the depth must be at least 1, not {depth}")
    from netbrew.transforms.show._large_pictures import draw_around

    focus, flow = versions_of(view, graph, str(around)), Flow(view, graph, keeps_constants=constants)
    if not all(value.producer in flow.order if value.producer else flow.readers[value] for value in focus):
        flow = Flow(view, graph, keeps_constants=True)  # the blob is itself part of the shape arithmetic
    return draw_around(flow, focus, *neighbourhood(flow, focus, depth or _DEPTH))


def draw_diff(
    old: NetLike,
    new: NetLike,
    shapes: Shapes | None = None,
    *,
    init_net: NetLike | None = None,
    old_init_net: NetLike | None = None,
    fold: bool | None = None,
    open: str | Iterable[str] = (),
    constants: bool = False,
) -> Drawing:
    """The new net with its added operators green and its changed ones amber, and the removed ones in red beside it.

    Large nets are folded as by `draw`, with the layers open that hold most of the changes.
    """
    view = View()
    before = view.open(old, shapes, init_net if old_init_net is None else old_init_net, with_shapes=False)
    after = view.open(new, shapes, init_net)
    return _whole(view, after, Comparison(view, before, after), fold, open, constants)


def notebook_html(net: NetLike) -> str:
    """A drawing if Graphviz is there and can make it soon, and otherwise the listing or the outline."""
    frame = '<div style="max-height: 48em; overflow: auto">{}</div>'
    if 0 < len(proto_of(net).op) <= _MOST_DRAWN:
        try:
            drawing = draw(net)
            drawing.timeout = _MOST_SECONDS
            svg = drawing.render("svg").decode()
            return frame.format(svg[svg.index("<svg") :])
        except (ModuleNotFoundError, OSError, RuntimeError):
            pass
    return frame.format("<pre>" + html.escape(outline(net) if is_large(net) else listing(net)) + "</pre>")


def _whole(
    view: View,
    graph: Graph,
    comparison: Comparison | None,
    fold: bool | None,
    open: str | Iterable[str],
    constants: bool,
) -> Drawing:
    from netbrew.transforms.show._large_pictures import draw_layers, draw_unfolded
    from netbrew.transforms.show._picture import Picture

    is_big = is_large(graph.net_def) or (comparison is not None and is_large(comparison.old.net_def))
    if fold or (fold is None and (open or is_big)):
        return draw_layers(Folding(Flow(view, graph, comparison, constants), open))
    if open:
        raise ValueError("a net that is not folded has no layer to open")
    if is_big:
        return draw_unfolded(Flow(view, graph, comparison, constants))
    return Picture(view, graph, comparison).drawing
