"""The pydot graph that drawings are. Importing this needs the `draw` extra."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from netbrew.proto import atomic_write

try:
    import pydot
except ModuleNotFoundError:
    raise ModuleNotFoundError('Drawing needs pydot: pip install ".[draw]"', name="pydot") from None

__all__ = ["Drawing", "pydot"]

_SOURCE_SUFFIXES = (".dot", ".gv")
_PICTURE_SUFFIXES = (".svg", ".png", ".pdf")


class Drawing(pydot.Dot):
    """A `pydot.Dot` that shows itself in a notebook, and that `save` writes in the format of the file's suffix."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .svg, .png or .pdf; or .dot, which doesn't need Graphviz. An old file is replaced atomically."""
        suffix = Path(path).suffix.lower()
        if suffix not in (suffixes := _PICTURE_SUFFIXES + _SOURCE_SUFFIXES):
            raise ValueError(f"{os.fspath(path)}: a drawing's name must end in one of {', '.join(suffixes)}")
        data = self.to_string().encode() if suffix in _SOURCE_SUFFIXES else self.render(suffix[1:])
        with atomic_write(path) as file:
            file.write(data)

    def render(self, format: str = "svg") -> bytes:
        """The picture, in one of the formats of Graphviz."""
        done = subprocess.run([_find_dot(), f"-T{format}"], input=self.to_string().encode(), capture_output=True)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
            raise RuntimeError(f"Graphviz could not draw the net: {cause or f'dot ended with {done.returncode}'}")
        return done.stdout

    def create(self, prog: Any = None, format: str = "ps", encoding: str | None = None) -> Any:
        """What pydot's `create_png`, `write_svg` and the like call."""
        if (prog or self.prog) == "dot":
            _find_dot()
        return super().create(prog, format, encoding or "utf-8")

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


def _find_dot() -> str:
    if program := shutil.which("dot"):
        return program
    raise FileNotFoundError(
        "Drawing needs Graphviz's dot program: apt install graphviz, or brew install graphviz. "
        "A .dot file can be written without it."
    )
