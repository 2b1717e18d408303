"""The pydot graph that drawings are. Importing this needs the `draw` extra."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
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

    timeout: float = 60
    """The seconds after which Graphviz is stopped."""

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
        return self._run([_find_dot(), f"-T{format}"], "utf-8")

    def create(self, prog: Any = None, format: str = "ps", encoding: str | None = None) -> Any:
        """What pydot's `create_png`, `write_svg` and the like call. pydot's own would wait for ever."""
        prog = prog or self.prog
        program, *options = [prog] if isinstance(prog, str) else prog
        return self._run([_find_dot() if program == "dot" else program, f"-T{format}", *options], encoding or "utf-8")

    def _run(self, command: list[str], encoding: str) -> bytes:
        source = self.to_string().encode(encoding)
        with tempfile.TemporaryDirectory() as folder:
            for path in self.shape_files:  # images, which the source names without their folders
                shutil.copy(path, folder)
            cwd = folder if self.shape_files else None
            try:
                done = subprocess.run(command, input=source, capture_output=True, timeout=self.timeout, cwd=cwd)
            except subprocess.TimeoutExpired:
                raise TimeoutError(
                    f"Graphviz did not lay the drawing out in {self.timeout:g} s. Fold more of the net, draw the part "
                    "around one blob, or raise the timeout."
                ) from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
            raise RuntimeError(f"Graphviz could not draw the net: {cause or f'dot ended with {done.returncode}'}")
        return done.stdout

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


def _find_dot() -> str:
    if program := shutil.which("dot"):
        return program
    raise FileNotFoundError(
        "Drawing needs Graphviz's dot program: apt install graphviz, or brew install graphviz. "
        "A .dot file can be written without it."
    )
