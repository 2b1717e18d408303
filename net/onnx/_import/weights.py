"""What an exporter has lost of a model's weights: which are trained, what they were called, and which are tied."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from netbrew.net.onnx._import.values import Step, Value
from netbrew.ops.kit import Array

_MAX_RANK = 8
_NUMBERED = re.compile(r"(onnx::\w+_|val_|_v_)?\d+")
_SCOPES = "pkg.torch.onnx.name_scopes"


def looks_trained(array: Array) -> bool:
    """Whether an initializer is a weight. These aren't: one number, a few sizes, and a mask (0 and one other value)."""
    if array.dtype.kind != "f" or array.size < 2:
        return False
    if array.ndim == 1 and array.size <= _MAX_RANK and (array == array.round()).all() and array.max() > 1:
        return False
    low, high = array.min(), array.max()
    is_mask = (low == 0) != (high == 0) and np.count_nonzero(array) == np.count_nonzero(array == (low or high))
    return not is_mask


def is_numbered(name: str) -> bool:
    """Whether the exporter made this name up, so that nobody knows the tensor by it."""
    return bool(_NUMBERED.fullmatch(name))


def layer_of(node: onnx.NodeProto) -> str:
    """PyTorch's name for the module that a node came from, or nothing."""
    for entry in getattr(node, "metadata_props", ()):  # older onnx packages lack the field
        if entry.key == _SCOPES:  # as in "['', 'encoder', 'encoder.fc', 'linear']"
            return "".join(re.findall(r"'([^']*)'", str(entry.value))[-2:-1])
    if not isinstance(node.name, str) or not node.name.startswith("/"):
        return ""
    # In "/layer1/layer1.0/conv1/Conv", a container's child repeats the container's name.
    parts = [*node.name.split("/")[1:-1], ""]
    return ".".join(part for part, child in itertools.pairwise(parts) if not child.startswith(f"{part}."))


def tied(values: Iterable[Value]) -> Iterator[tuple[Value, Value, bool]]:
    """Each numbered matrix that repeats another, with that one, and whether it is its transpose.

    Two that have names stay apart, as does one that ONNX lets a run replace, since each can be fed on its own.
    """
    originals: defaultdict[object, list[tuple[Value, Array, bool]]] = defaultdict(list)
    for value in sorted(values, key=lambda value: value.is_numbered):
        if (array := value.array) is None or array.ndim != 2 or not value.is_weight or value.is_overridable:
            continue
        candidates = originals[_sample(array)] if value.is_numbered else []
        if found := next((each for each in candidates if _are_equal(each[1], array)), None):
            yield value, found[0], found[2]
        elif array.min() != array.max():  # weights of one number merely start out equal
            originals[_sample(array)].append((value, array, False))
            originals[_sample(array.T)].append((value, array.T, True))


def _sample(matrix: Array) -> object:
    rows, columns = (max(size // 4, 1) for size in matrix.shape)
    return matrix.dtype, matrix.shape, matrix[::rows, ::columns].tobytes()


def _are_equal(a: Array, b: Array) -> bool:
    return all(np.array_equal(a[at : at + 64], b[at : at + 64]) for at in range(0, len(a), 64))


def use_fc_layout(steps: Iterable[Step]) -> None:
    """Store a numbered weight as FC and PyTorch's Linear do, if only FCTransposed reads it."""
    readers: defaultdict[Value, list[Step]] = defaultdict(list)
    for step in steps:
        for value in step.inputs:
            if value.is_numbered:
                readers[value].append(step)
    for value, layers in readers.items():
        is_weight = all(step.inputs[0] is not value and step.op_def.type == "FCTransposed" for step in layers)
        if is_weight and value.array is not None and value.ndim == 2:
            value.array, value.dims, value.is_inlined = value.array.T, value.shape[::-1], True
            for step in layers:
                step.op_def.type = "FC"
