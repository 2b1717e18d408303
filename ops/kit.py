"""All that it takes to define an operator. netbrew's own operators come through this door too."""

from netbrew.ops._schema.arguments import FloatArray
from netbrew.ops._ir.checks import check_indices, check_lengths
from netbrew.ops._schema.derived import gradient_operator
from netbrew.ops._schema.errors import (
    ArgumentWarning,
    BlobError,
    DataError,
    GradientError,
    OperatorError,
    ShapeError,
    did_you_mean,
)
from netbrew.ops._cpu.evaluate import as_tensor
from netbrew.ops._schema.gradient import Backward, GradientOp, Ref, Slices, no_gradient
from netbrew.ops._cpu.jit import generic, inline, intrinsic
from netbrew.ops._cpu.entry_points import Cube, Double, Fault, Flat, Kernel, Rank4, Rank5, Rows, kernel
from netbrew.ops._cpu.memory import require_fit
from netbrew.ops._schema.nesting import Nesting, Scope
from netbrew.ops._schema.operator import Operator, Options, operator
from netbrew.ops._schema.samples import Draw, Refused, Sample, integers, positive, uniform
from netbrew.ops._schema.spec import (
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
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Tensor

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
