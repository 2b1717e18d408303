"""ONNX in both directions. Importing this needs the `onnx` extra.

model = export_model(init_net, predict_net, {"data": (1, 3, 224, 224)})
verify(model, init_net, predict_net)
save_model(model, "model.onnx")

The modules `backend`, `backend_rep`, `frontend`, `helper` and `workspace` are those of `caffe2.python.onnx`.
"""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError('ONNX needs the onnx package: pip install ".[onnx]"', name="onnx") from None

from netbrew.net.onnx._errors import ConversionError
from netbrew.net.onnx._export.model import export_model
from netbrew.net.onnx._export.training import initial_state
from netbrew.net.onnx._import import import_model
from netbrew.net.onnx._import.files import parse_model
from netbrew.net.onnx._saving import save_model
from netbrew.net.onnx._verify import verify

__all__ = ["ConversionError", "export_model", "import_model", "initial_state", "parse_model", "save_model", "verify"]
