"""Finding a transform by name."""

from __future__ import annotations

import copy
import importlib
import runpy
from importlib import metadata
from pathlib import Path

from netbrew.ops._schema import did_you_mean
from netbrew.transforms._graph import TransformError
from netbrew.transforms._rewriting.transform import Transform, as_transform

_BUILT_IN = "netbrew.transforms.passes"
_GROUP = "netbrew.passes"


def find_pass(name: str) -> Transform:
    """A built-in pass, `file.py:name` (which runs that file), or an entry point in the group "netbrew.passes"."""
    path, colon, attribute = name.rpartition(":")
    if colon:
        return _from_file(Path(path), attribute)
    if name.endswith(".py"):
        raise TransformError(f'"{name}" names a file, but no pass in it', f"Write {name}:NAME.")
    if name in (built_in := _built_in()):
        return _checked(built_in[name], name)
    points = {point.value: point for point in metadata.entry_points(group=_GROUP, name=name)}
    if not points:
        known = pass_names()
        raise TransformError(f'there is no pass "{name}"', did_you_mean(name, known) or f"Known: {', '.join(known)}.")
    if len(points) > 1:
        raise TransformError(f'several packages offer a pass "{name}": {", ".join(sorted(points))}')
    ((source, point),) = points.items()
    try:
        found = point.load()
    except Exception as error:
        raise TransformError(f'the pass "{name}" can\'t be loaded from {source}: {error!r}') from error
    return _checked(found, source)


def pass_names() -> list[str]:
    """The names that `find_pass` knows: the built-in ones, and those that installed packages offer."""
    return sorted({*_built_in(), *metadata.entry_points(group=_GROUP).names})


def _built_in() -> dict[str, object]:
    module = importlib.import_module(_BUILT_IN)  # late, since the passes import this package
    return {name: getattr(module, name) for name in module.__all__}


def _from_file(path: Path, name: str) -> Transform:
    if not path.is_file():
        raise TransformError(f'there is no file "{path}" to find the pass "{name}" in')
    try:
        namespace = runpy.run_path(str(path), run_name=f"netbrew_plugin_{path.stem}")
    except Exception as error:
        raise TransformError(f'running "{path}" failed: {type(error).__name__}: {error}') from error
    if name not in namespace:
        known = [key for key, value in namespace.items() if isinstance(value, Transform)]
        hint = did_you_mean(name, known) or (f"It has: {', '.join(known)}." if known else "")
        raise TransformError(f'"{path}" defines no "{name}"', hint)
    found = copy.copy(_checked(namespace[name], f"{path}:{name}"))
    found.name = name  # a lambda or a pipeline has none of its own
    return found


def _checked(found: object, source: str) -> Transform:
    if not callable(found):
        raise TransformError(f"{source} is a {type(found).__name__}, and not a rule, a pass or a function")
    return as_transform(found)
