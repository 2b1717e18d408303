"""What each operator means. `evaluate` runs one alone, and `netbrew.ops.kit` defines new ones."""

from netbrew.ops import _library as _families
from netbrew.ops._cpu import compiled_kernels, evaluate, get_num_threads, set_num_threads
from netbrew.ops._schema import (
    ArgumentWarning,
    BlobError,
    DataError,
    GradientError,
    NetError,
    OperatorError,
    ShapeError,
    Spec,
    check,
    default_output_count,
    find_operator,
    is_operator,
    operator_names,
    set_seed,
    unknown_operator,
)
from netbrew.ops._schema import load_families as _load_families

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
