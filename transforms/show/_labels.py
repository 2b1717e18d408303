"""What a drawing's boxes and arrows say, as the HTML-like labels of Graphviz."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from netbrew.transforms._graph import Node, Value
from netbrew.transforms.show._folding import within
from netbrew.transforms.show._listing import settings_text
from netbrew.transforms.show._text import decoded, printable, spec_text
from netbrew.transforms.show._view import View

INK, FAINT, ALARM = "#1f2937", "#64748b", "#b91c1c"
_WIDTH = 40  # characters
_MOST_ROWS = 6


def escaped(text: str) -> str:
    """The text as ASCII for an HTML-like label, in which Graphviz still expands backslashes."""
    plain = printable(decoded(text)).replace("\\", "\\\\")
    return html.escape(plain).replace("]", "&#93;").encode("ascii", "xmlcharrefreplace").decode() or " "


def box(
    view: View, node: Node, listed: Sequence[Value], sign: str = "", notes: Iterable[str] = (), scope: str = ""
) -> str:
    """The operator's type and settings, and the inputs that get no arrow. Names are shown without the `scope`."""
    settings = " ".join(text.replace(", ", ",") for text in settings_text(view, node))
    rows = [_row(f"<b>{escaped(sign + _cut(node.type))}</b>", 12, INK)]
    rows += [_row(escaped(line), 8, INK) for line in _wrapped(settings)]
    groups = list(_grouped(view, listed, scope))
    rows += [_row(group, 8, FAINT) for group in groups[:_MOST_ROWS]]
    rows += [_row("...", 8, FAINT)] * (len(groups) > _MOST_ROWS)
    remarks = (line for remark in (*notes, view.problems.get(node, "")) for line in _wrapped(remark))
    rows += [_row(escaped(line), 8, ALARM) for line in remarks]
    return _table(rows)


def layer(name: str, lines: Iterable[str], remarks: Iterable[str]) -> str:
    """A closed layer's name, what it holds, and what is amiss or changed in it."""
    rows = [_row(f"<b>{escaped(_cut(name))}</b>", 12, INK)]
    rows += [_row(escaped(line), 8, FAINT) for text in lines for line in _wrapped(text)]
    rows += [_row(escaped(line), 8, ALARM) for text in remarks for line in _wrapped(text)]
    return _table(rows)


def title(text: str) -> str:
    return _table([_row(escaped(_cut(text)), 11, FAINT)])


def caption(text: str) -> str:
    return _table([_row(escaped(text), 9, FAINT)])


def terminal(view: View, groups: Sequence[Sequence[Value]], scope: str = "") -> str:
    """Inputs or outputs of the net. Each group of alike ones is named by its first."""
    rows = []
    for first, *others in groups[:_MOST_ROWS]:
        rows.append(_row(escaped(_cut(within(decoded(first.name), scope)) + times(len(others) + 1)), 11, INK))
        rows += [_row(_shape(view, first), 9, FAINT)] * (first in view.specs)
    if more := sum(map(len, groups[_MOST_ROWS:])):
        rows.append(_row(f"and {more:,} more", 9, FAINT))
    return _table(rows)


def times(copies: int) -> str:
    return f" \N{HORIZONTAL ELLIPSIS} \N{MULTIPLICATION SIGN}{copies}" if copies > 1 else ""


def arrow(view: View, value: Value, named: bool, scope: str = "") -> str:
    rows = [_row(escaped(_cut(within(decoded(value.name), scope))), 8, FAINT, "left")] * named
    rows += [_row(_shape(view, value), 9, INK, "left")] * (value in view.specs)
    return _table(rows, margin=4) if rows else ""


def _grouped(view: View, values: Sequence[Value], scope: str) -> Iterator[str]:
    """Neighbours with one stem and one shape share a row, as in "bn_{s,b,rm,riv}  64"."""
    groups = itertools.groupby(values, lambda v: (_stem(v.name), _shape(view, v)))
    for (stem, shape), group in groups:
        names = [decoded(value.name) for value in group]
        if stem and len(names) > 1:
            names = [stem + "{" + ",".join(name.removeprefix(stem) for name in names) + "}"]
        yield from (f"{escaped(_cut(within(name, scope)))}  {shape}".rstrip() for name in names)


def _stem(name: str) -> str:
    """The name up to its last "_", or up to a "." after that. It is empty if there is no "_"."""
    text = decoded(name)
    return text[: max(text.rfind("_"), text.rfind(".")) + 1] if text.rfind("_") > 0 else ""


def _shape(view: View, value: Value) -> str:
    return spec_text(view.specs[value], times="&#215;") if value in view.specs else ""


def _cut(name: str) -> str:
    """The name, shortened at the front, where its scopes are."""
    text = decoded(name)
    return text if len(text) <= _WIDTH else "\N{HORIZONTAL ELLIPSIS}" + text[1 - _WIDTH :]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, max_lines=_MOST_ROWS, placeholder=" ...", break_on_hyphens=False)


def _row(markup: str, size: int, colour: str, align: str = "center") -> str:
    return f'<tr><td align="{align}"><font point-size="{size}" color="{colour}">{markup}</font></td></tr>'


def _table(rows: list[str], margin: int = 0) -> str:
    table = f'<table border="0" cellspacing="0" cellpadding="0">{"".join(rows)}</table>'
    if margin:
        table = f'<table border="0" cellspacing="0" cellpadding="{margin}"><tr><td>{table}</td></tr></table>'
    return f"<{table}>"
