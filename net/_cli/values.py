"""The text of `--input`: `name=1x3x224x224` or `name=file.npy`, either of them with an optional `:type`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

import numpy as np

from netbrew.net._cli import terminal
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import as_tensor
from netbrew.ops.kit import ANY, STRING, TENSORS, Array, DType, Shape, is_among, is_float
from netbrew.proto import stray_file_at

_SHAPE = re.compile(r"\d{1,15}(x\d{1,15}){0,31}|scalar", re.ASCII)
_TYPED = re.compile(r"(.+):(\w+)", re.DOTALL)
_TYPES = {dtype.name: dtype for dtype in ANY if dtype != STRING}


def parse(texts: Iterable[str], names: Collection[str], hint: Callable[[str], str]) -> dict[str, Array | Spec | Shape]:
    """The arrays, Specs or shapes by name. `hint` says what to do about a name that isn't among `names`."""
    given = {}
    for text in texts:
        # A name may hold "=" as well as a path may.
        cuts = [match.start() for match in re.finditer("=", text)]
        if not cuts:
            raise ValueError(f"--input {text}: expected a name and a value, as in data=1x3x224x224 or data=x.npy")
        name = next((text[:cut] for cut in cuts if text[:cut] in names), text[: cuts[0]])
        if name not in names:
            raise BlobError(f'--input: the net has no blob "{name}"', hint(name))
        if name in given:
            raise ValueError(f'--input: "{name}" is given twice')
        given[name] = _value(text[len(name) + 1 :])
    return given


def _value(text: str) -> Array | Spec | Shape:
    dtype = None
    if typed := _TYPED.fullmatch(text):
        text, dtype = typed[1], _TYPES.get(typed[2])
        if dtype is None:
            raise ValueError(f'--input: there is no type "{typed[2]}"; the types are {", ".join(_TYPES)}')
    if _SHAPE.fullmatch(text):
        shape = () if text == "scalar" else tuple(map(int, text.split("x")))
        return shape if dtype is None else Spec(shape, dtype)
    if not text.lower().endswith(".npy"):
        raise ValueError(f'--input: "{text}" is neither a shape, such as 1x3x224x224, nor a .npy file')
    return _load(text, dtype)


def _read(path: str) -> Array:
    """Read a .npy file. It is mapped first, so that a header which claims more than is there allocates nothing."""
    if cause := stray_file_at(path):
        raise ValueError(f"{path} {cause}")
    try:
        with np.errstate(over="raise"):
            mapped = np.lib.format.open_memmap(path, mode="r")
        if not mapped.itemsize:
            raise ValueError("its elements have no size")
    except Exception as error:  # NumPy's header parser lets several kinds through
        raise ValueError(f"{path} is cut off, or is not a .npy file of numbers or strings: {error!s:.200}") from None
    return as_tensor(np.array(mapped))


def _load(path: str, dtype: DType | None) -> Array:
    array = _read(path)
    if dtype is None and array.dtype == np.float64:
        terminal.note(f"{path} is float64, and is read as float32; write {path}:float64 to keep its type")
        dtype = np.dtype(np.float32)
    if dtype is not None and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        before, after = (np.isfinite(array), np.isfinite(converted)) if is_float(dtype) else (array, converted)
        if not np.array_equal(before, after):
            raise ValueError(f"{path} has values that {dtype} can't hold")
        return converted
    if dtype is not None or not is_among(array.dtype, TENSORS):
        nearest = {"u": "int64", "f": "float32"}.get(array.dtype.kind)
        fix = f"; convert it with {path}:{nearest}" if nearest else ""
        raise ValueError(f"{path} holds {array.dtype}, which can't be read as {dtype or 'a tensor'}{fix}")
    return array


def parse_axes(text: str) -> tuple[str, list[int]]:
    """One value of `--free-axes`."""
    if not (match := re.fullmatch(r"(.+)=(\d{1,2}(,\d{1,2})*)?", text, re.ASCII | re.DOTALL)):
        raise ValueError(f"--free-axes {text}: expected a name and axes, as in data=0,2,3")
    return match[1], [int(axis) for axis in (match[2] or "").split(",") if axis]
