"""ONNX in both directions. Importing this needs the `onnx` extra."""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError('ONNX needs the onnx package: pip install ".[onnx]"', name="onnx") from None

from netbrew.net.onnx._errors import ConversionError

__all__ = ["ConversionError"]
