"""All that it takes to define an operator. netbrew's own operators come through this door too."""

from netbrew.ops._arguments import FloatArray
from netbrew.ops._checks import check_indices, check_lengths
from netbrew.ops._derived import gradient_operator
from netbrew.ops._errors import (
    ArgumentWarning,
    BlobError,
    DataError,
    GradientError,
    OperatorError,
    ShapeError,
    did_you_mean,
)
from netbrew.ops._evaluate import as_tensor
from netbrew.ops._gradient import Backward, GradientOp, Ref, Slices, no_gradient
from netbrew.ops._native.jit import generic, inline, intrinsic
from netbrew.ops._native.kernel import Cube, Double, Fault, Flat, Kernel, Rank4, Rank5, Rows, kernel
from netbrew.ops._native.memory import require_fit
from netbrew.ops._nesting import Nesting, Scope
from netbrew.ops._operator import Operator, Options, operator
from netbrew.ops._samples import Draw, Refused, Sample, integers, positive, uniform
from netbrew.ops._spec import (
    ANY,
    BOOLS,
    FLOATS,
    INDICES,
    NUMBERS,
    OPAQUE,
    PLAIN,
    QUANTIZED,
    QUANTIZED_INT32,
    STRING,
    TENSORS,
    Array,
    DType,
    Shape,
    Spec,
    Types,
    ValuesNeeded,
    dtypes,
    is_among,
    same_shape,
    type_name,
)
from netbrew.ops._steps import Steps
from netbrew.ops._tensor import Tensor

__all__ = [
    "ANY",
    "BOOLS",
    "FLOATS",
    "INDICES",
    "NUMBERS",
    "OPAQUE",
    "PLAIN",
    "QUANTIZED",
    "QUANTIZED_INT32",
    "STRING",
    "TENSORS",
    "ArgumentWarning",
    "Array",
    "Backward",
    "BlobError",
    "Cube",
    "DType",
    "DataError",
    "Double",
    "Draw",
    "Fault",
    "Flat",
    "FloatArray",
    "GradientError",
    "GradientOp",
    "Kernel",
    "Nesting",
    "Operator",
    "OperatorError",
    "Options",
    "Rank4",
    "Rank5",
    "Ref",
    "Refused",
    "Rows",
    "Sample",
    "Scope",
    "Shape",
    "ShapeError",
    "Slices",
    "Spec",
    "Steps",
    "Tensor",
    "Types",
    "ValuesNeeded",
    "as_tensor",
    "check_indices",
    "check_lengths",
    "did_you_mean",
    "dtypes",
    "generic",
    "gradient_operator",
    "inline",
    "integers",
    "intrinsic",
    "is_among",
    "kernel",
    "no_gradient",
    "operator",
    "positive",
    "require_fit",
    "same_shape",
    "type_name",
    "uniform",
]
