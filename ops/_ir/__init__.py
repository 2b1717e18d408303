"""The lowered IR, the one driver that lowers an operator to it, and its passes. It knows no address, and no Numba."""

from netbrew.ops._ir import moves
from netbrew.ops._ir.checks import check_indices, check_lengths
from netbrew.ops._ir.driver import Lowered, lower, lower_call, lower_copy, lower_inline, lower_move
from netbrew.ops._ir.fusion import Tiling, add_tiles, find_tiling
from netbrew.ops._ir.nests import Nest, nest_of
from netbrew.ops._ir.nodes import (
    Alloc,
    Branch,
    Contraction,
    Copy,
    Epilogue,
    Fill,
    For,
    Hoist,
    KernelCall,
    Loop,
    Map,
    Node,
    Reduce,
    count_iterations,
)
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Buffer, Strided, Tensor, View, dense_strides
from netbrew.ops._ir.text import lines_of
from netbrew.ops._ir.types import TensorType
from netbrew.ops._ir.views import follow_view, merge_axes

__all__ = [
    "Alloc",
    "Branch",
    "Buffer",
    "Contraction",
    "Copy",
    "Epilogue",
    "Fill",
    "For",
    "Hoist",
    "KernelCall",
    "Loop",
    "Lowered",
    "Map",
    "Nest",
    "Node",
    "Reduce",
    "Steps",
    "Strided",
    "Tensor",
    "TensorType",
    "Tiling",
    "View",
    "add_tiles",
    "check_indices",
    "check_lengths",
    "count_iterations",
    "dense_strides",
    "find_tiling",
    "follow_view",
    "lines_of",
    "lower",
    "lower_call",
    "lower_copy",
    "lower_inline",
    "lower_move",
    "merge_axes",
    "moves",
    "nest_of",
]
