"""The two modes of SpatialBN, Dropout and FakeQuantize."""

from collections.abc import Callable

from netbrew.proto import caffe2_pb2
from netbrew.transforms import Arguments
from netbrew.transforms.passes import has_modes


def in_test_mode(op: caffe2_pb2.OperatorDef) -> bool:
    return any(arg.name == "is_test" and arg.i for arg in op.arg)


def to_training_mode(op: caffe2_pb2.OperatorDef, fresh: Callable[[str], str]) -> None:
    """Switch an operator that has modes to training. `fresh` makes an unused blob name from a hint."""
    if op.type == "SpatialBN" and len(op.output) == 1:
        op.output.extend([*op.input[3:5], fresh(f"{op.output[0]}_sm"), fresh(f"{op.output[0]}_siv")])
    elif op.type == "Dropout" and len(op.output) == 1:
        op.output.append(fresh(f"_{op.output[0]}_mask"))
    elif op.type == "FakeQuantize" and has_modes(op) and len(op.output) == 1:
        op.output.extend([op.input[1], fresh(f"{op.input[1]}_used")])
    if has_modes(op):
        Arguments(op).update(is_test=False, num_batches=None)
