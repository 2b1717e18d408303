"""Caffe's rounding up in pools, as plain padding."""

from collections.abc import Mapping

from netbrew.ops import OperatorError, Spec
from netbrew.ops._library import CAFFE, Window
from netbrew.ops._schema import Call
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms import Arguments


def spell_out_padding(op: OperatorDef, specs: Mapping[str, Spec]) -> None:
    """Replace an operator's legacy_pad by the least padding that gives its output at the known size."""
    if not any(argument.name == "legacy_pad" and argument.i == CAFFE for argument in op.arg):
        return
    if op.input[0] not in specs:
        raise OperatorError(f'remove_legacy_pad needs the shape of "{op.input[0]}"', "Give input_dims.")
    window = next(group for group in Call(op).arguments.values() if isinstance(group, Window))
    where = window.over(specs[op.input[0]])
    axes = zip(where.input, where.output, where.kernel, where.stride, where.before, strict=True)
    after = [max(before, (count - 1) * stride + kernel - size - before) for size, count, kernel, stride, before in axes]
    others = dict.fromkeys(("legacy_pad", "pad", "pad_t", "pad_l", "pad_b", "pad_r"))
    Arguments(op).update(**others, pads=[*where.before, *after] if any((*where.before, *after)) else None)
