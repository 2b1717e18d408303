"""Running an ONNX model in ONNX Runtime and a pair of nets in netbrew, on the same inputs."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from netbrew.net._runtime import blob_name
from netbrew.net.onnx._export.model import nets_and_inputs
from netbrew.net.onnx._export.sources import evaluated
from netbrew.net.onnx._export.training import needs_gradients, state_names
from netbrew.net.onnx._export.walk import needed_operators
from netbrew.net.onnx._export.writing import output_names
from netbrew.net.onnx._masks import share_masks, with_masks
from netbrew.net.onnx._session import fed_inputs, load_session, raw, run_session
from netbrew.ops._schema import as_tensor
from netbrew.ops.kit import STRING, Array
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import VerificationError
from netbrew.transforms._analysis import confine
from netbrew.transforms._graph import nested_names

_NOISE = 10  # how many times its own rounding noise a gradient may differ by


def verify(
    model: onnx.ModelProto | str | os.PathLike[str],
    init_net: object,
    predict_net: object = None,
    inputs: Mapping[Any, Any] | None = None,
    *,
    tolerance: float = 1e-3,
    folder: str | os.PathLike[str] = ".",
    allow_writes: bool = False,
) -> dict[str, float]:
    """Each output's largest difference, as a share of its largest magnitude. The model may be a file.

    `inputs` gives arrays, or shapes to fill with random values. An input that it leaves out has the model's shape,
    with sizes that work for its free axes. `folder` and `allow_writes` are as for `export_model`, and so is a
    ModelHelper in place of the nets. A training step starts from the init net's state, and its outputs that are mostly
    rounding noise in netbrew itself are left out of the result.

    Raises a VerificationError if a difference is above `tolerance`, or integers differ at all; or if no
    random values give an output anything to compare.
    """
    init, net, inputs = nets_and_inputs(init_net, predict_net, inputs)
    confine(init, net, folder, allow_writes)
    session = load_session(model)
    given = {blob_name(name): value for name, value in (inputs or {}).items()}
    workspace = evaluated(init)
    for name in filter(workspace.has_blob, state_names(session.get_modelmeta().custom_metadata_map)):
        if not isinstance(given.get(name), np.ndarray | np.generic):
            given[name] = workspace.fetch_blob(name)
    names = [each.name for each in session.get_outputs()]
    renamed = {new: blob for blob, new in output_names(net, fed_inputs(session, given)).items()}
    blobs = [renamed.get(name, name) for name in names]
    needed = NetDef(name=net.name, op=[op for _, op, _ in needed_operators(net, blobs)])
    trains = needs_gradients(net, blobs)
    masks = share_masks(needed) if trains else []
    if masks:
        session = load_session(
            with_masks(model if isinstance(model, onnx.ModelProto) else onnx.load(model), len(masks))
        )
    arrays, results = run_session(session, given, init, net)
    arrays |= dict(zip(masks, results[len(names) :], strict=True))

    written = {name for op in needed.op for name in (*op.output, *nested_names(op)[1])}

    def run(feed: Mapping[str, Array]) -> list[Array]:
        for name, array in feed.items():
            workspace.feed_blob(name, array)
        workspace.create_net(needed, overwrite=True, keep=written.intersection(blobs)).run()
        return list(map(workspace.fetch_blob, blobs))

    expected = run(arrays)
    nudged = functools.cache(lambda: dict(zip(names, run(_nudged(arrays)), strict=True)))

    differences, faults = dict[str, float](), []
    for name, ours, theirs in zip(names, expected, results, strict=False):
        theirs, is_exact = as_tensor(theirs), ours.dtype.kind in "biuO"
        if (ours := raw(ours, text=False)).shape != theirs.shape or ours.dtype != theirs.dtype:
            faults.append(f'"{name}" is {ours.dtype} {ours.shape} here, and {theirs.dtype} {theirs.shape} there')
            continue
        differences[name] = _difference(ours, theirs)
        if differences[name] <= (0 if is_exact else tolerance):
            continue
        if trains and not is_exact and differences[name] < _NOISE * _noise(ours, nudged()[name]):
            del differences[name]
        else:
            faults.append(f'"{name}" differs by {differences[name]:.2g} of its largest magnitude')
    if faults:
        raise VerificationError(f"netbrew and ONNX Runtime disagree: {'; '.join(faults)}")
    return differences


def _nudged(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The floats with their last bits changed. Equal ones stay equal, so that ties stay ties."""
    return {
        name: np.asarray(array * (1 + 2 * np.finfo(array.dtype).eps), array.dtype) if array.dtype.kind == "f" else array
        for name, array in arrays.items()
    }


def _noise(result: Array, nudged: Array) -> float:
    """How much of a result is rounding. A bias before a batch norm has a gradient that is nothing else."""
    found = _difference(result, nudged) if result.shape == nudged.shape else 0
    return found if np.isfinite(found) else 0


def _difference(ours: Array, theirs: Array) -> float:
    if ours.dtype.kind in "iuO" and np.array_equal(ours, theirs):
        return 0.0
    if ours.dtype == STRING:
        return np.inf
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    is_finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~is_finite], b[~is_finite], equal_nan=True):
        return np.inf
    a, b = a[is_finite], b[is_finite]
    gap = np.abs(a - b).max(initial=ours.dtype.kind in "iu")  # float64 can't tell large integers apart
    return float(gap and gap / max(np.abs(a).max(), np.abs(b).max()))
