"""What each operator means. `evaluate` runs one alone, and `netbrew.ops.kit` defines new ones."""

from netbrew.ops import _library as _families
from netbrew.ops._schema.call import check, default_output_count
from netbrew.ops._schema.errors import (
    ArgumentWarning,
    BlobError,
    DataError,
    GradientError,
    NetError,
    OperatorError,
    ShapeError,
)
from netbrew.ops._cpu.evaluate import evaluate
from netbrew.ops._cpu.jit import compiled_kernels
from netbrew.ops._cpu.pool import get_num_threads, set_num_threads
from netbrew.ops._schema.operator import find_operator, is_operator, operator_names, unknown_operator
from netbrew.ops._schema.operator import load_families as _load_families
from netbrew.ops._schema.seeds import set_seed
from netbrew.ops._schema.spec import Spec

__all__ = [
    "ArgumentWarning",
    "BlobError",
    "DataError",
    "GradientError",
    "NetError",
    "OperatorError",
    "ShapeError",
    "Spec",
    "check",
    "compiled_kernels",
    "default_output_count",
    "evaluate",
    "find_operator",
    "get_num_threads",
    "is_operator",
    "operator_names",
    "set_num_threads",
    "set_seed",
    "unknown_operator",
]

_load_families(_families)
