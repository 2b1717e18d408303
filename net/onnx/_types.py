"""Between ONNX's types and NumPy's, for both directions."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._sizes import Dim
from netbrew.ops._schema import SymInt
from netbrew.ops.kit import DType

Inferred = tuple[DType, tuple[Dim | None, ...] | None]
_DTYPES = {code: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in helper.get_all_tensor_dtypes()}


def read_type(type: onnx.TypeProto, symbols: dict[str, SymInt]) -> Inferred | None:
    """The element type and the dims of an ONNX type, or None for anything but a tensor."""
    tensor = type.tensor_type
    if tensor.elem_type not in _DTYPES:
        return None
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbols.get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return _DTYPES[tensor.elem_type], dims if tensor.HasField("shape") else None


def element_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def element_type(code: int) -> DType:
    if code not in _DTYPES:
        raise Refusal(f"{code} isn't an element type")
    return _DTYPES[code]
