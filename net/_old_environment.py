"""What Caffe2's programs assume around it: NumPy's removed names, and a file for Detectron to find."""

import atexit
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

DETECTRON_LIBRARY = "libcaffe2_detectron_ops_gpu.so"

_BUILT_IN = {"bool": bool, "complex": complex, "float": float, "int": int, "long": int, "object": object, "str": str}
_RENAMED = {
    "Inf": "inf",
    "Infinity": "inf",
    "NAN": "nan",
    "NaN": "nan",
    "PINF": "inf",
    "alltrue": "all",
    "bool8": "bool_",
    "cfloat": "complex128",
    "complex_": "complex128",
    "cumproduct": "cumprod",
    "float_": "float64",
    "infty": "inf",
    "int0": "intp",
    "longfloat": "longdouble",
    "mat": "asmatrix",
    "product": "prod",
    "round_": "round",
    "row_stack": "vstack",
    "sometrue": "any",
    "string_": "bytes_",
    "trapz": "trapezoid",
    "uint0": "uintp",
    "unicode_": "str_",
}


def restore_numpy_names(np: Any) -> None:
    """Give the NumPy module the names that it has dropped. Those that it still has keep their meaning."""
    present = vars(np)  # hasattr would warn
    for name, kind in (_BUILT_IN | {"unicode": str}).items():
        present.setdefault(name, kind)

    def asfarray(a: Any, dtype: Any = float) -> Any:
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)

    def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
        return np.isin(np.ravel(ar1), ar2, assume_unique, invert)

    others = {old: present[new] for old, new in _RENAMED.items() if new in present}
    others |= {"NINF": -np.inf, "NZERO": -0.0, "PZERO": 0.0, "asfarray": asfarray, "in1d": in1d}
    others |= {"asscalar": lambda a: a.item(), "alen": lambda a: len(np.atleast_1d(a))}
    missing = {name: value for name, value in others.items() if name not in present}
    present.update(missing)
    np.__all__ = [*np.__all__, *missing]
    np.fromstring = _reading_bytes_too(np)


def _reading_bytes_too(np: Any) -> Callable[..., Any]:
    """`fromstring` with its binary mode, which is how programs read the pixels of a Datum."""
    from_text = np.fromstring

    @functools.wraps(from_text)
    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **kwargs: Any) -> Any:
        if sep:
            return from_text(string, dtype, count, sep=sep, **kwargs)
        return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count, **kwargs).copy()

    return fromstring


def offer_detectron_library() -> None:
    """Add a folder to `sys.path` with an empty file where Detectron looks for its operators. Nothing ever loads it."""
    for find_folder in (_cache_folder, _temporary_folder):
        try:
            folder = find_folder()
            library = folder / "lib" / DETECTRON_LIBRARY
            if not library.exists():
                library.parent.mkdir(parents=True, exist_ok=True)
                library.touch()
        except (OSError, RuntimeError):  # no home, or none that can be written; most programs aren't Detectron
            continue
        sys.path.append(str(folder))
        return


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "netbrew", "detectron").absolute()


def _temporary_folder() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="netbrew-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child leaves it to its parent
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)
