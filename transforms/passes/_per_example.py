"""Clipping each example's gradient, and adding noise, as differentially private training (DP-SGD) does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from netbrew.proto import data_type_of
from netbrew.transforms import Builder, GradientSlice, Graph, Value, graph_pass
from netbrew.transforms.autodiff import ExampleGradients

_SUMS = ("SumElements", "SumSqrElements", "ReduceSum", "ReduceFrontSum", "ReduceBackSum")


@graph_pass(preserves=False)
def clip_per_example(graph: Graph, limit: float = 1.0, noise: float = 0.0) -> int:
    """Scale each example's gradient down to the L2 norm `limit`, over all parameters, before the mean is taken.

    Their sum also gets Gaussian noise with the standard deviation `noise * limit`.
    """
    if not (limit > 0 and noise >= 0):
        raise ValueError(f"clip_per_example takes a limit above 0 and noise of 0 or more, not {limit} and {noise}")
    replicas, count = ExampleGradients.replicas(graph), 0
    for replica, examples in [(each, ExampleGradients(graph, each)) for each in replicas]:
        op, parameters = examples.op, {graph.inputs[name]: each for name, each in examples.gradients.items()}
        loss = next((graph[name] for name in graph.losses if name.startswith(replica)), None)
        is_mean, shares = _reduction(loss, replica, len(replicas))
        divisor = _divisor(op, loss, examples.batch_size) if is_mean else op.constant([1])
        # What turns an example's share of the gradient into the gradient of its own loss.
        whole = op.Scale(op.Cast(divisor, to=data_type_of(next(iter(parameters)).dtype)), scale=float(shares))
        squares = op.Sum(*(_squared_norms(op, *each, examples.batch_size) for each in parameters.items()))
        factors = op.Reciprocal(op.Clip(op.Scale(op.Mul(op.Sqrt(squares), whole), scale=1 / limit), min=1.0))
        for parameter, each in parameters.items():
            gradient = _weighted_sum(op, parameter, each, factors)
            if noise:
                spread = noise * limit / math.sqrt(max(shares, len(replicas)))  # the replicas' variances add up
                dense = gradient if isinstance(gradient, Value) else op.SparseToDense(*gradient, parameter)
                gradient = op.Add(dense, op.Div(op.GaussianFill(parameter, std=spread), whole))
            old = graph.gradients.get(parameter.name) or graph[f"{parameter.name}_grad"]
            if isinstance(old, Value) and isinstance(gradient, Value):
                graph.replace(old, gradient)
            else:
                graph.set_gradient(parameter.name, gradient)
        count += len(parameters)
    return count


def _reduction(loss: Value | None, replica: str, replicas: int) -> tuple[bool, int]:
    """Whether the loss is a mean and not a sum, and among how many replicas and ranks its scale shares the batch."""
    node, scale = loss.producer if loss else None, 1.0
    while node and node.type in ("Scale", "Copy", "Add", "Sum"):
        scale *= node.args.get("scale", 1.0)
        node = node.inputs[0].producer
    arguments = dict(node.args) if node else {}
    is_sum = node is not None and node.type in _SUMS and not arguments.get("average")
    shares = 1 / (scale * arguments.get("scale", 1.0) or 1.0)
    is_shared = replica and math.isclose(shares, round(shares), rel_tol=1e-5) and round(shares) % replicas == 0
    return not is_sum, round(shares) if is_shared else 1


def _divisor(op: Builder, loss: Value | None, batch_size: Value) -> Any:
    """What the sum of the examples' losses was divided by. A loss with a row for each example counts as their sum."""
    one = op.constant([1])
    rows = op.Slice(op.Concat(op.Shape(loss), one, axis=0, outputs=2)[0], starts=[0], ends=[1]) if loss else one
    is_mean = op.Cast(op.NE(rows, batch_size), to=data_type_of(np.dtype(np.int64)))
    return op.Max(op.Mul(batch_size, is_mean), one)  # an empty batch still gets its noise


def _squared_norms(op: Builder, parameter: Value, gradients: Value | GradientSlice, batch_size: Value) -> Any:
    if isinstance(gradients, Value):
        return op.ReduceSum(op.Sqr(op.Flatten(gradients)), axes=[1], keepdims=0)
    ids, places = op.Unique(gradients.indices, outputs=2)  # an example's rows with the same id add up
    squares = op.ReduceSum(op.Sqr(op.Flatten(op.UnsortedSegmentSum(gradients.values, places))), axes=[1], keepdims=0)
    return op.SparseToDense(_examples(op, ids, parameter), squares, op.ConstantFill(batch_size, input_as_shape=1))


def _weighted_sum(op: Builder, parameter: Value, gradients: Value | GradientSlice, factors: Value) -> Any:
    if isinstance(gradients, Value):
        return op.ResizeLike(op.MatMul(op.ExpandDims(factors, dims=[0]), gradients), parameter)
    own = op.Gather(factors, _examples(op, gradients.indices, parameter))
    rows = op.Mul(gradients.values, own, broadcast=1, axis=0)
    return GradientSlice(op.Mod(gradients.indices, divisor=parameter.shape[0]), rows)


def _examples(op: Builder, ids: Value, table: Value) -> Any:
    return op.Div(ids, op.constant(np.int64(table.shape[0])))
