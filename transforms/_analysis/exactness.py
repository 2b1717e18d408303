"""Finding the values whose last bit a rewrite may not change."""

from __future__ import annotations

from netbrew.ops._library import named_dtype
from netbrew.ops.kit import is_float
from netbrew.transforms._graph import Node, Value

_ROUNDING = frozenset(
    """ArgMax ArgMin Bucketize Ceil EQ Floor GE GT LE LT NE Range Sign ThresholdedRelu TopK""".split()  # noqa: SIM905
)
# A sum's last bit depends on the order of its terms, which no format lays down.
_SUMMING = ("BatchMatMul", "Conv", "FC", "MatMul", "ReduceL", "ReduceMean", "ReduceSum")
ROUNDED = "a rounding or a comparison follows, and could see that the last bit changes"


def is_rounded(value: Value) -> bool:
    """Whether a rounding or a comparison can see the value's last bit, and make a whole step of it."""
    pending, found = [value], set[Node]()
    while pending:
        for node in pending.pop().readers:
            if _rounds(node):
                return True
            if node not in found and node.type != "Shape" and not node.type.startswith(_SUMMING):
                found.add(node)
                pending += node.writes
    return False


def _rounds(node: Node) -> bool:
    if node.type == "Cast":
        return not is_float(named_dtype(node.args["to"]))
    is_nan_test = len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
    return node.type in _ROUNDING and not is_nan_test
