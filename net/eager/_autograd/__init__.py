"""Tensors, the operators that run on them at once, and their gradients. A trace listens through `Tracer`."""

from netbrew.net.eager._autograd.backward import Gradient, dense, flattened
from netbrew.net.eager._autograd.calling import operator_function
from netbrew.net.eager._autograd.creation import arange, from_dlpack, ones, zeros
from netbrew.net.eager._autograd.functions import cast, floor_quotient, move, refuse
from netbrew.net.eager._autograd.operation import Operation, apply, explained, operation_for, run, run_all
from netbrew.net.eager._autograd.sizes import is_natural, specialize
from netbrew.net.eager._autograd.state import current, no_grad, switched, traces
from netbrew.net.eager._autograd.tensor import (
    SparseGradient,
    Tensor,
    grad,
    gradient_of,
    is_parameter,
    matching,
    set_gradient,
    wrap,
)
from netbrew.net.eager._autograd.terms import (
    Holder,
    Leaf,
    Literal,
    Node,
    Term,
    as_array,
    literal,
    number,
    set_term,
    term_of,
)
from netbrew.net.eager._autograd.tracer import TraceError, Tracer, TraceWarning, trace_error

__all__ = [
    "Gradient",
    "Holder",
    "Leaf",
    "Literal",
    "Node",
    "Operation",
    "SparseGradient",
    "Tensor",
    "Term",
    "TraceError",
    "TraceWarning",
    "Tracer",
    "apply",
    "arange",
    "as_array",
    "cast",
    "current",
    "dense",
    "explained",
    "flattened",
    "floor_quotient",
    "from_dlpack",
    "grad",
    "gradient_of",
    "is_natural",
    "is_parameter",
    "literal",
    "matching",
    "move",
    "no_grad",
    "number",
    "ones",
    "operation_for",
    "operator_function",
    "refuse",
    "run",
    "run_all",
    "set_gradient",
    "set_term",
    "specialize",
    "switched",
    "term_of",
    "trace_error",
    "traces",
    "wrap",
    "zeros",
]
