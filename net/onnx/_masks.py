"""For verifying a net with Dropout in training mode: netbrew is given the masks that ONNX Runtime has drawn."""

from __future__ import annotations

import copy

import onnx

from netbrew.ops._schema import Call
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms import VerificationError
from netbrew.transforms._graph import NameAllocator, mentioned_blobs


def share_masks(net: NetDef) -> list[str]:
    """Make each Dropout of the net read its mask from a new blob, and return those blobs."""
    taken, masks, operators = NameAllocator(mentioned_blobs(net)), [], []
    for op in net.op:
        arguments = Call(op).arguments if op.type == "Dropout" else {}
        if not arguments.get("ratio") or arguments["is_test"]:
            operators.append(copy.deepcopy(op))
            continue
        masks.append(mask := taken.fresh("drawn_mask"))
        # DropoutGrad applies a mask just as Dropout does.
        operators.append(OperatorDef(type="DropoutGrad", input=[op.input[0], mask], output=op.output[:1], arg=op.arg))
        operators += [OperatorDef(type="Copy", input=[mask], output=[name]) for name in op.output[1:]]
    del net.op[:]
    net.op.extend(operators)
    return masks


def with_masks(model: onnx.ModelProto, count: int) -> onnx.ModelProto:
    """A copy of an exported model, with its `count` masks as further outputs."""
    drawn = {node.output[0] for node in model.graph.node if node.op_type == "RandomUniformLike"}
    masks = [node.output[0] for node in model.graph.node if drawn.intersection(node.input)]
    if len(masks) != count:
        raise VerificationError(f"the net has {count} Dropouts in training mode, and the model has {len(masks)}")
    model = copy.deepcopy(model)
    taken = NameAllocator(name for node in model.graph.node for name in (*node.input, *node.output))
    for mask in masks:
        model.graph.node.append(onnx.helper.make_node("Identity", [mask], [name := taken.fresh("drawn_mask")]))
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, None))
    return model
