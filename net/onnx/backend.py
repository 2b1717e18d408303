"""Running ONNX models, under the names of `caffe2.python.onnx.backend`: a thin face over `import_model`."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter
from onnx.backend.base import Backend

from netbrew.net.onnx._errors import ConversionError
from netbrew.net.onnx._import import import_model
from netbrew.net.onnx._import.nodes import OLDEST_OPSET, STANDARD
from netbrew.net.onnx.backend_rep import Caffe2Rep
from netbrew.net.onnx.workspace import Workspace
from netbrew.ops._schema import as_tensor, ignore_or_refuse_keywords
from netbrew.proto.caffe2_pb2 import NetDef

__all__ = ["Caffe2Backend", "Caffe2Rep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_CAFFE2_OPSET = 9  # what Caffe2 assumed of a node or a graph


class Caffe2Backend(Backend):
    """ONNX's interface for a backend. Every device is the CPU."""

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        raw_values_dict: Mapping[str, bytes] | None = None,
        **kwargs: Any,
    ) -> Caffe2Rep:
        """The model with its weights in a workspace of its own, and with ones for its inputs."""
        if raw_values_dict:
            raise NotImplementedError("prepare does not support raw_values_dict: put the values in the model")
        kwargs.pop("no_check_UNSAFE", None)  # the importer always checks what it converts
        ignore_or_refuse_keywords("prepare", kwargs)
        init_net, predict_net = cls.onnx_graph_to_caffe2_net(model, device)
        inputs = _inputs(model.graph)
        rep = Caffe2Rep(init_net, predict_net, Workspace(), [each.name for each in inputs], keep=())
        rep.workspace.wrapped.run(init_net)
        rep.ran_init_net = True
        for each in inputs:  # programs export or time the net before they feed it
            tensor = each.type.tensor_type
            shape = [max(dim.dim_value, 1) for dim in tensor.shape.dim]
            rep.workspace.wrapped.feed_blob(
                each.name, np.ones(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            )
        return rep

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        """Prepare the model and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(  # type: ignore[override]
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        opset_version: int = _CAFFE2_OPSET,
        outputs_info: object = None,
    ) -> tuple[Any, ...]:
        """Run one node on a list or a dict of arrays. `outputs_info` is a hint, which isn't needed."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ValueError(f"{node.op_type} has the inputs {names}, but the call gave {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        if missing := [name for name in names if name not in inputs]:
            raise ValueError(f'{node.op_type} needs a value for "{missing[0]}"')
        # All but the first become constants, since axes and the like must be known beforehand.
        arrays = {name: as_tensor(inputs[name]) for name in names}
        fed = {name: arrays.pop(name) for name in names[:1]}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in fed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
            [numpy_helper.from_array(array, name) for name, array in arrays.items()],
        )
        init_net, predict_net = cls.onnx_graph_to_caffe2_net(graph, device, opset_version)
        return Caffe2Rep(init_net, predict_net, Workspace(), list(fed), keep=()).run(fed)

    @classmethod
    def onnx_graph_to_caffe2_net(
        cls, model: onnx.ModelProto | onnx.GraphProto, device: str = "CPU", opset_version: int = _CAFFE2_OPSET
    ) -> tuple[NetDef, NetDef]:
        """An init net that fills the weights alone, and a predict net. `opset_version` is for a model that names none.

        Caffe2 ignored the sizes that a model declares, so the nets take any. Only a model that can't be converted for
        any sizes is held to its own.
        """
        _device_type(device)
        own = _copy_with_opset(model, opset_version)
        inputs = _inputs(own.graph)
        declared = [each.SerializeToString() for each in inputs]
        for dim in (dim for each in inputs for dim in each.type.tensor_type.shape.dim):
            dim.Clear()
        try:
            init_net, predict_net = import_model(own)
        except ConversionError:
            for each, original in zip(inputs, declared, strict=True):
                each.ParseFromString(original)
            init_net, predict_net = import_model(own)
        names = {each.name for each in inputs}  # programs find the inputs by what the init net leaves out
        for index in reversed(range(len(init_net.op))):
            if names.intersection(init_net.op[index].output):
                del init_net.op[index]
        return init_net, predict_net

    @classmethod
    def supports_device(cls, device_str: str) -> bool:
        """Whether it is "CPU". A model that is prepared for "CUDA" runs there too."""
        return _device_type(device_str) == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model can be converted."""
        ignore_or_refuse_keywords("is_compatible", kwargs)
        try:
            cls.onnx_graph_to_caffe2_net(model, device)
        except ConversionError:
            return False
        return True


def _device_type(device: str) -> str:
    kind, _, number = device.partition(":")
    if kind not in ("CPU", "CUDA") or (number and not number.isdecimal()):
        raise ValueError(f'the device must be "CPU", "CUDA" or one such as "CUDA:1", not {device!r}')
    return kind


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs, without the weights that old models list among them."""
    stored = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in stored]


def _copy_with_opset(given: onnx.ModelProto | onnx.GraphProto, default: int) -> onnx.ModelProto:
    """A model that may be edited. It names its opset, and is converted to a newer one if that is very old."""
    if not isinstance(given, onnx.ModelProto | onnx.GraphProto):
        raise TypeError(f"expected an ONNX model, as onnx.load gives it, not a {type(given).__name__}")
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
    if isinstance(given, onnx.GraphProto):
        model.graph.CopyFrom(given)
    else:
        model.CopyFrom(given)
    opset = next((each.version for each in model.opset_import if each.domain in STANDARD), None)
    if opset is None:
        opset = model.opset_import.add(domain="", version=default).version
    if opset < OLDEST_OPSET:
        with contextlib.suppress(RuntimeError, version_converter.ConvertError):  # the importer says what is in the way
            return version_converter.convert_version(model, OLDEST_OPSET)
    return model


prepare = Caffe2Backend.prepare
run_model = Caffe2Backend.run_model
run_node = Caffe2Backend.run_node
supports_device = Caffe2Backend.supports_device
is_compatible = Caffe2Backend.is_compatible
