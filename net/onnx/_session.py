"""Loading a model in ONNX Runtime, and running it on given inputs or on random ones that suit it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netbrew.net.onnx._import.files import external_data, external_tensors, parse_model
from netbrew.net.onnx._saving import save_model
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import as_tensor, did_you_mean
from netbrew.ops.kit import STRING, Array
from netbrew.proto import quantization_of
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Graph, VerificationError
from netbrew.transforms._verify import INPUT_STYLES, random_input
from netbrew.transforms.show import names_text

# How to draw inputs: the style of the values, the batch, and the size of the other free axes.
_TRIALS = [
    (style, batch, size) for batch in (1, 4) for style in (INPUT_STYLES[0], INPUT_STYLES[-1]) for size in (64, 224, 8)
]


def load_session(model: onnx.ModelProto | str | os.PathLike[str]) -> Any:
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


def fed_inputs(session: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The declarations of the model's inputs, and of the initializers that are given in place of the stored ones."""
    overridden = (each for each in session.get_overridable_initializers() if each.name in given)
    return {each.name: each for each in (*session.get_inputs(), *overridden)}


def run_session(
    session: Any, given: Mapping[str, Any], init: NetDef, net: NetDef
) -> tuple[dict[str, Array], list[Any]]:
    """The first inputs that suit the model, and ONNX Runtime's results. A model doesn't say which sizes and ids do."""
    declared = fed_inputs(session, given)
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
            results = session.run(None, {name: raw(array) for name, array in arrays.items()})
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


def raw(array: Array, text: bool = True) -> Array:
    """The array as ONNX Runtime takes it: strings decoded if `text`, and quantized elements as plain integers."""
    if array.dtype == STRING and text:
        return np.array([item.decode() for item in array.flat], STRING).reshape(array.shape)
    return array.view(quantization.storage) if (quantization := quantization_of(array.dtype)) else array
