"""Names, shapes and tables as text that is safe to put on a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from netbrew.ops import Spec
from netbrew.ops._schema import type_name
from netbrew.ops.kit import OPAQUE

_PLAIN_NAME = re.compile(r"[\w./-]+")


def printable(text: str) -> str:
    """The text on one line, with control characters spelt as Python spells them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def decoded(text: str | bytes) -> str:
    """The name as a string. Protobuf gives bytes for one that isn't UTF-8."""
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def quoted(text: str | bytes) -> str:
    return '"' + printable(decoded(text).replace("\\", "\\\\").replace('"', '\\"')) + '"'


def name_text(name: str) -> str:
    """The name, in quotes if it could be taken for a listing's punctuation."""
    return name if _PLAIN_NAME.fullmatch(decoded(name)) else quoted(name)


def names_text(names: Iterable[str], most: int = 8) -> str:
    return abridged([name_text(name) for name in names], most)


def abridged(items: Sequence[str], most: int) -> str:
    return ", ".join(items if len(items) <= most else [*items[: most - 1], f"... {len(items) - most + 1:,} more"])


def spec_text(spec: Spec, times: str = "x") -> str:
    """A spec as text, as in "8x10" or "8 int32": float32 goes without saying."""
    if spec.dtype == OPAQUE:
        return "object"
    shape = times.join(map(str, spec.shape)) or "scalar"
    return shape if spec.dtype == np.float32 else f"{shape} {type_name(spec.dtype)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(rows: Sequence[Sequence[str]], align: str) -> str:
    """The rows in aligned columns. `align` has "<" or ">" for each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)
