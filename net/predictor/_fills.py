"""An init net of saved values, and of stand-ins for the inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from netbrew.ops import BlobError
from netbrew.ops.kit import DType
from netbrew.proto import caffe2_pb2
from netbrew.proto.limits import check_size
from netbrew.transforms._graph import fill_operators

WAY_ROUND = 'use pair.save with weights="safetensors", or predictor_exporter.save_to_db'


def least_bytes(shape: Iterable[int], dtype: DType) -> int:
    """What a tensor's fills take in a net's file, at least."""
    return math.prod(shape) * (5 if dtype.kind == "f" else 1)  # a float has a tag of its own


def init_net(
    name: str, saved: Iterable[str], inputs: Iterable[str], fetch: Callable[[str], object]
) -> caffe2_pb2.NetDef:
    """A net that restores the `saved` blobs. It also makes the `inputs`, which Caffe2's Predictor needs to exist."""
    net, least = caffe2_pb2.NetDef(name=name), 0
    for blob in saved:
        try:
            if isinstance(value := fetch(blob), np.ndarray):
                least += least_bytes(value.shape, value.dtype)
                check_size(least, f'Cannot save the weights up to "{blob}"', WAY_ROUND)
            net.op.extend(fill_operators(blob, value))
        except BlobError as error:
            raise error.at(f'Cannot save "{blob}"') from None
    # Empty, so that an input which is never fed can't pass for zeros.
    net.op.extend(fill for blob in inputs for fill in fill_operators(blob, np.empty(0, np.float32)))
    return net
