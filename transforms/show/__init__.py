"""Ways to look at a net: a listing, an outline, totals, a diff and a drawing. None of them runs or changes it."""

from netbrew.transforms.show._diff import Change, Diff, diff
from netbrew.transforms.show._drawing import draw, draw_diff, notebook_html
from netbrew.transforms.show._listing import listing
from netbrew.transforms.show._outline import outline
from netbrew.transforms.show._summary import Summary, Totals, summary

# isort: split
# For netbrew's other rooms. `__all__` has only what the manual documents.
from netbrew.transforms.show._folding import is_large as is_large
from netbrew.transforms.show._outline import by_layer as by_layer
from netbrew.transforms.show._text import counted as counted
from netbrew.transforms.show._text import decoded as decoded
from netbrew.transforms.show._text import name_text as name_text
from netbrew.transforms.show._text import names_text as names_text
from netbrew.transforms.show._text import printable as printable
from netbrew.transforms.show._text import spec_text as spec_text
from netbrew.transforms.show._text import table as table

__all__ = [
    "Change",
    "Diff",
    "Summary",
    "Totals",
    "diff",
    "draw",
    "draw_diff",
    "listing",
    "notebook_html",
    "outline",
    "summary",
]
