"""Nets to ONNX, under the names of `caffe2.python.onnx.frontend`: a thin face over `export_model`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import onnx
from onnx import helper, numpy_helper

from netbrew.net._runtime import as_net_def, blob_name
from netbrew.net.core import get_ssa
from netbrew.net.onnx._export.builder import OPSET
from netbrew.net.onnx._export.model import export_model
from netbrew.net.onnx._export.sources import evaluated
from netbrew.ops import Spec
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._analysis import confine
from netbrew.transforms._graph import NameAllocator, free_inputs, mentioned_blobs, nested_nets

__all__ = [
    "Caffe2Frontend",
    "caffe2_init_net_to_initializer",
    "caffe2_net_to_onnx_graph",
    "caffe2_net_to_onnx_model",
    "ssa_rewrite",
]

ValueInfo: TypeAlias = Mapping[str, tuple[int, Sequence[int]]]


class Caffe2Frontend:
    """The module's functions, as Caffe2 also offered them."""

    target_opset_version = OPSET

    @classmethod
    def caffe2_net_to_onnx_model(
        cls, predict_net: object, init_net: object = None, value_info: ValueInfo | None = None
    ) -> onnx.ModelProto:
        """The nets as a model, for inputs of just the given shapes. Neither net is changed.

        `value_info` has each input's ONNX element type and shape. Its other blobs are worked out, and not looked up.
        """
        if cls.target_opset_version != OPSET:
            raise NotImplementedError(f"target_opset_version must stay {OPSET}, the opset that netbrew writes")
        if not isinstance(value_info, Mapping | None):
            raise ValueError('value_info must be a dict such as {"data": (onnx.TensorProto.FLOAT, (1, 3, 224, 224))}')
        net = as_net_def(predict_net)
        specs = {
            blob_name(name): Spec(shape, helper.tensor_dtype_to_np_dtype(element_type))
            for name, (element_type, shape) in (value_info or {}).items()
        }
        read = free_inputs(net.op, nested=True)
        computed = mentioned_blobs(net).difference(read)
        order = dict.fromkeys([*net.external_input, *read, *specs])
        inputs = {name: specs[name] for name in order if name in specs and name not in computed}
        init = NetDef() if init_net is None else init_net
        return export_model(init, net, inputs, free_axes=dict.fromkeys(inputs, ()))

    @classmethod
    def caffe2_net_to_onnx_graph(
        cls, predict_net: object, init_net: object = None, value_info: ValueInfo | None = None
    ) -> onnx.GraphProto:
        """The graph of `caffe2_net_to_onnx_model`, whose opset is `target_opset_version`."""
        return cls.caffe2_net_to_onnx_model(predict_net, init_net, value_info).graph

    @classmethod
    def caffe2_init_net_to_initializer(cls, init_net: object) -> list[onnx.TensorProto]:
        """The tensors that the init net makes, sorted by name."""
        init = as_net_def(init_net)
        confine(init, NetDef(), ".", False)
        blobs = evaluated(init).blobs
        return [numpy_helper.from_array(blobs[name].fetch(), name) for name in sorted(blobs) if blobs[name].is_tensor()]

    @classmethod
    def ssa_rewrite(cls, net: NetDef, init_net: NetDef | None, value_info: ValueInfo | None) -> None:
        """Rename the net's blobs in place so that each is written once: `x` becomes `x_1`, `x_2` and so on.

        What the net starts with keeps its name. No new name is one that the init net or `value_info` has.
        """
        if nesting := [op.type for op in net.op if nested_nets(op)]:
            raise NotImplementedError(f"ssa_rewrite can't rename the blobs in the nets nested in {nesting[0]}")
        listing, last = get_ssa(net)
        versions = defaultdict(set)
        for name, version in (value for reads, writes in listing for value in reads + writes):
            versions[name].add(version)
        names = NameAllocator([*last, *mentioned_blobs(init_net or NetDef()), *(value_info or ())])
        renamed = {
            (name, version): names.fresh(f"{name}_{version}")
            for name, numbers in versions.items()
            for version in sorted(numbers)
            if version and len(numbers) > 1
        }
        for op, (reads, writes) in zip(net.op, listing, strict=True):
            op.input[:] = [renamed.get(value, value[0]) for value in reads]
            op.output[:] = [renamed.get(value, value[0]) for value in writes]
        net.external_output[:] = [renamed.get((name, last.get(name, 0)), name) for name in net.external_output]


caffe2_net_to_onnx_model = Caffe2Frontend.caffe2_net_to_onnx_model
caffe2_net_to_onnx_graph = Caffe2Frontend.caffe2_net_to_onnx_graph
caffe2_init_net_to_initializer = Caffe2Frontend.caffe2_init_net_to_initializer
ssa_rewrite = Caffe2Frontend.ssa_rewrite
