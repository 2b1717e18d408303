"""Pictures of nets. pydot is an extra, so it is imported when the first one is asked for."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from netbrew.transforms._analysis import Shapes
from netbrew.transforms._graph import NetLike, proto_of
from netbrew.transforms.show._diff import Comparison
from netbrew.transforms.show._listing import listing
from netbrew.transforms.show._view import View

if TYPE_CHECKING:
    from netbrew.transforms.show.graphviz import Drawing

# A notebook shows an object unasked, so that must be quick and mustn't flood the page.
_MOST_DRAWN = 200
_MOST_LINES = 1000


def draw(net: NetLike, shapes: Shapes | None = None, *, init_net: NetLike | None = None) -> Drawing:
    """Operators as boxes that list their parameters, and blobs as arrows with their shapes."""
    from netbrew.transforms.show._picture import Picture

    view = View()
    return Picture(view, view.open(net, shapes, init_net)).drawing


def draw_diff(
    old: NetLike,
    new: NetLike,
    shapes: Shapes | None = None,
    *,
    init_net: NetLike | None = None,
    old_init_net: NetLike | None = None,
) -> Drawing:
    """The new net with its added operators green and its changed ones amber, and the removed ones in red beside it."""
    from netbrew.transforms.show._picture import Picture

    view = View()
    before = view.open(old, shapes, init_net if old_init_net is None else old_init_net, with_shapes=False)
    after = view.open(new, shapes, init_net)
    return Picture(view, after, Comparison(view, before, after)).drawing


def notebook_html(net: NetLike) -> str:
    """A drawing if the net is small and Graphviz is there, and otherwise the listing."""
    frame = '<div style="max-height: 48em; overflow: auto">{}</div>'
    if 0 < len(proto_of(net).op) <= _MOST_DRAWN:
        try:
            svg = draw(net).render("svg").decode()
            return frame.format(svg[svg.index("<svg") :])
        except (ModuleNotFoundError, OSError, RuntimeError):
            pass
    lines = listing(net).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... {len(lines) - _MOST_LINES:,} more lines"]
    return frame.format("<pre>" + html.escape("\n".join(lines)) + "</pre>")
