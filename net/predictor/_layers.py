"""What exporting and fine-tuning know of layers: where their parameters are, and their two modes."""

from collections.abc import Callable, Iterable

from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Arguments

_WEIGHT, _BIAS, _COMPUTED = ParameterTags.WEIGHT, ParameterTags.BIAS, ParameterTags.COMPUTED_PARAM
_AFFINE = """AffineChannel Conv Conv1D Conv2D Conv3D ConvTranspose FC FCTransposed GroupNorm InstanceNorm LayerNorm
    ElementwiseLinear PRelu"""
_LOOKUPS = "Gather SparseLengthsMean SparseLengthsSum SparseLengthsWeightedSum"

# By operator type, the tag of the parameter at each input position.
_ROLES: dict[str, dict[int, str]] = {
    **{op_type: {1: _WEIGHT, 2: _BIAS} for op_type in _AFFINE.split()},
    **{op_type: {0: _WEIGHT} for op_type in _LOOKUPS.split()},
    "SpatialBN": {1: _WEIGHT, 2: _BIAS, 3: _COMPUTED, 4: _COMPUTED},
}


def parameter_tags(operators: Iterable[caffe2_pb2.OperatorDef]) -> dict[str, str]:
    """The tag of each blob that is read where a layer takes a parameter."""
    return {
        name: tag
        for op in operators
        for position, name in enumerate(op.input)
        if (tag := _ROLES.get(op.type, {}).get(position))
    }


def in_test_mode(op: caffe2_pb2.OperatorDef) -> bool:
    return any(arg.name == "is_test" and arg.i for arg in op.arg)


def to_training_mode(op: caffe2_pb2.OperatorDef, fresh: Callable[[str], str]) -> None:
    """Switch a SpatialBN or a Dropout to training. `fresh` makes an unused blob name from a wish."""
    if op.type == "SpatialBN" and len(op.output) == 1:
        op.output.extend([*op.input[3:5], fresh(f"{op.output[0]}_sm"), fresh(f"{op.output[0]}_siv")])
    elif op.type == "Dropout" and len(op.output) == 1:
        op.output.append(fresh(f"_{op.output[0]}_mask"))
    if op.type in ("SpatialBN", "Dropout"):
        Arguments(op).update(is_test=False, num_batches=None)
