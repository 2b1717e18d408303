"""The two modes of SpatialBN and Dropout."""

from collections.abc import Callable

from netbrew.proto import caffe2_pb2
from netbrew.transforms import Arguments


def in_test_mode(op: caffe2_pb2.OperatorDef) -> bool:
    return any(arg.name == "is_test" and arg.i for arg in op.arg)


def to_training_mode(op: caffe2_pb2.OperatorDef, fresh: Callable[[str], str]) -> None:
    """Switch a SpatialBN or a Dropout to training. `fresh` makes an unused blob name from a hint."""
    if op.type == "SpatialBN" and len(op.output) == 1:
        op.output.extend([*op.input[3:5], fresh(f"{op.output[0]}_sm"), fresh(f"{op.output[0]}_siv")])
    elif op.type == "Dropout" and len(op.output) == 1:
        op.output.append(fresh(f"_{op.output[0]}_mask"))
    if op.type in ("SpatialBN", "Dropout"):
        Arguments(op).update(is_test=False, num_batches=None)
