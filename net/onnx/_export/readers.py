"""What an input's readers tell of its element type and its rank, where nothing declares them."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from netbrew.net._runtime import Workspace
from netbrew.ops import NetError
from netbrew.ops._schema import Call
from netbrew.ops.kit import DType
from netbrew.transforms import Node
from netbrew.transforms import Value as Version
from netbrew.transforms._analysis import natural_type

# The rank that an input has, or may as well have, by its reader and its place there.
_RANKS = {
    r"\w+ (lengths|segment_ids|weights)|SparseLengths\w+ indices": 1,
    r"(Int8)?FC\w* X|MatMul [AB]|\w+ (im_info|rois)": 2,
    r"\w+1D X": 3,
    r"\w+3D X": 5,
    r"(Int8)?(Conv|\w+Pool|RoI|Resize|Upsample|PadImage|LRN|NCHW2|NHWC2)\w* X": 4,
}
_KEEP_RANK = re.compile(r"Add|Sub|Mul|Div|Scale|Cast|Clip|Copy\w*|Alias\w*|StopGradient|Int8Quantize|SpatialBN|Relu")


def _readers(version: Version) -> Iterable[tuple[Node, Call, int]]:
    for node in version.readers:
        try:
            yield node, Call(node.op), node.inputs.index(version)
        except (NetError, ValueError):  # it is reported in its turn, or only its nested net reads the blob
            continue


def input_type(version: Version | None, filled: object) -> DType:
    """An input's element type. Exporters fill one with float32 if they don't know it, so then its reader is asked."""
    if isinstance(filled, np.ndarray) and filled.dtype != np.float32:
        return np.dtype(filled.dtype)
    types = (natural_type(call, position) for _, call, position in (_readers(version) if version else ()))
    return next(types, np.dtype(np.float32))


def needed_rank(version: Version, weights: Workspace) -> int | None:
    """The rank that an input needs, by the first operator that cares."""
    for node, call, position in _readers(version):
        place = f"{node.type} {call.operator.inputs.label(position)}"
        if re.fullmatch(r"(Int8)?Conv\w* X", place) and weights.has_blob(node.op.input[1]):
            return int(np.ndim(weights.fetch_blob(node.op.input[1])))
        for pattern, rank in _RANKS.items():
            if re.fullmatch(pattern, place):
                return rank
        if position == 0 and _KEEP_RANK.fullmatch(node.type) and (later := needed_rank(node.outputs[0], weights)):
            return later
    return None
