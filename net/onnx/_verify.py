"""Running an ONNX model in ONNX Runtime and a pair of nets in netbrew, on the same inputs."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netbrew.net._runtime import blob_name
from netbrew.net.onnx._export.model import nets_and_inputs
from netbrew.net.onnx._export.sources import evaluated
from netbrew.net.onnx._export.training import needs_gradients, state_names
from netbrew.net.onnx._export.walk import needed_operators
from netbrew.net.onnx._export.writing import output_names
from netbrew.net.onnx._import.files import external_data, external_tensors, parse_model
from netbrew.net.onnx._masks import share_masks, with_masks
from netbrew.net.onnx._saving import save_model
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import as_tensor, did_you_mean
from netbrew.ops.kit import STRING, Array
from netbrew.proto import quantization_of
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Graph, VerificationError
from netbrew.transforms._analysis import confine
from netbrew.transforms._graph import nested_names
from netbrew.transforms._verify import INPUT_STYLES, random_input
from netbrew.transforms.show import names_text

# How to draw inputs: the style of the values, the batch, and the size of the other free axes.
_TRIALS = [
    (style, batch, size) for batch in (1, 4) for style in (INPUT_STYLES[0], INPUT_STYLES[-1]) for size in (64, 224, 8)
]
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
    session = _session(model)
    given = {blob_name(name): value for name, value in (inputs or {}).items()}
    workspace = evaluated(init)
    for name in filter(workspace.has_blob, state_names(session.get_modelmeta().custom_metadata_map)):
        if not isinstance(given.get(name), np.ndarray | np.generic):
            given[name] = workspace.fetch_blob(name)
    names = [each.name for each in session.get_outputs()]
    overridden = (each for each in session.get_overridable_initializers() if each.name in given)
    fed = [each.name for each in (*session.get_inputs(), *overridden)]
    renamed = {new: blob for blob, new in output_names(net, fed).items()}
    blobs = [renamed.get(name, name) for name in names]
    needed = NetDef(name=net.name, op=[op for _, op, _ in needed_operators(net, blobs)])
    trains = needs_gradients(net, blobs)
    masks = share_masks(needed) if trains else []
    if masks:
        session = _session(with_masks(model if isinstance(model, onnx.ModelProto) else onnx.load(model), len(masks)))
    arrays, results = _run(session, given, init, net)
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
        if (ours := _raw(ours, text=False)).shape != theirs.shape or ours.dtype != theirs.dtype:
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


def _session(model: onnx.ModelProto | str | os.PathLike[str]) -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise ModuleNotFoundError('Verifying needs ONNX Runtime: pip install ".[onnx]"', name="onnxruntime") from None
    # ONNX Runtime reads external data by itself, and not all of its releases keep to the model's folder.
    if not isinstance(model, onnx.ModelProto):
        external_data(parse_model(model), model)
    elif tensor := next(external_tensors(model), None):
        raise VerificationError(f'the data of "{tensor.name}" is in another file; give the model\'s path')
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what it would print, it also raises
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, onnx.ModelProto):
            save_model(model, model := Path(folder, "model.onnx"))
        try:
            return onnxruntime.InferenceSession(os.fspath(model), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other class
            raise VerificationError(f"ONNX Runtime can't load the model: {error}") from None


def _run(session: Any, given: Mapping[str, Any], init: NetDef, net: NetDef) -> tuple[dict[str, Array], list[Any]]:
    """The first inputs that suit the model, and ONNX Runtime's results. A model doesn't say which sizes and ids do."""
    overridden = (each for each in session.get_overridable_initializers() if each.name in given)
    declared = {each.name: each for each in (*session.get_inputs(), *overridden)}
    for name in given.keys() - declared.keys():
        raise BlobError(f'the model has no input "{name}"', did_you_mean(name, declared))
    real = {name: as_tensor(value) for name, value in given.items() if isinstance(value, np.ndarray | np.generic)}
    drawn = [name for name in declared if name not in real]
    errors, blank = [], list[str]()
    for style, batch, size in _TRIALS if drawn else _TRIALS[:1]:
        specs = {name: _spec(each, real.get(name, given.get(name)), batch, size) for name, each in declared.items()}
        values, arrays = Graph(net, specs, init_net=init).inputs, dict(real)
        for name in drawn:
            spec = specs[name]
            arrays[name] = (
                random_input(values[name], spec, style) if name in values else np.zeros(spec.shape, spec.dtype)
            )
        try:
            results = session.run(None, {name: _raw(array) for name, array in arrays.items()})
        except Exception as error:  # its errors share no other class
            errors.append(error)
            continue
        blank = [
            each.name for each, found in zip(session.get_outputs(), results, strict=True) if _is_blank(each, found)
        ]
        if not (drawn and blank):
            return arrays, results
    if blank:
        advice = f"give real values for {names_text(drawn)}"
        raise VerificationError(f"made-up inputs leave nothing in {names_text(blank)} to compare; {advice}")
    advice = f" with made-up {names_text(drawn)}, so verifying needs a shape or a value" if drawn else ""
    raise VerificationError(f"ONNX Runtime can't run the model{advice}: {errors[0]}")


def _is_blank(declared: Any, result: Any) -> bool:
    """Whether an output that could hold numbers holds none. Any net agrees on no elements, and most do on NaN."""
    array = np.asarray(result)
    return 0 not in declared.shape and not (np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def _spec(declared: Any, given: Any, batch: int, free_size: int) -> Spec:
    if hasattr(given, "dtype"):
        return Spec(given.shape, given.dtype)
    if given is None:
        given = [
            size if isinstance(size, int) else free_size if axis else batch for axis, size in enumerate(declared.shape)
        ]
    kind = declared.type.removeprefix("tensor(").removesuffix(")").upper()
    return Spec(given, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind)))


def _raw(array: Array, text: bool = True) -> Array:
    """The array as ONNX Runtime takes it: strings decoded if `text`, and quantized elements as plain integers."""
    if array.dtype == STRING and text:
        return np.array([item.decode() for item in array.flat], STRING).reshape(array.shape)
    return array.view(quantization.storage) if (quantization := quantization_of(array.dtype)) else array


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
