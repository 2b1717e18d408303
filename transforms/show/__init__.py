"""Ways to look at a net: a listing, its totals, a structural diff and a drawing. None of them runs or changes it."""

from netbrew.transforms.show._diff import Change, Diff, diff
from netbrew.transforms.show._drawing import draw, draw_diff, notebook_html
from netbrew.transforms.show._listing import listing
from netbrew.transforms.show._summary import Summary, Totals, summary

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
    "summary",
]
