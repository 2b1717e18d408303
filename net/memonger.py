"""Letting blobs that are never needed at once share a name, and so their memory. The net given isn't changed.

A recycled blob can no longer be fetched. `CreateNet(net, keep=[...])` saves as much or more, and renames nothing.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from netbrew.net.core._blob import Blobs, as_list
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Graph
from netbrew.transforms._analysis import liveness
from netbrew.transforms._graph import NetLike, parts_of, proto_of, sites

__all__ = [
    "LiveRange",
    "Optimization",
    "optimize_inference_fast",
    "optimize_inference_for_dag",
    "optimize_interference",
    "share_grad_blobs",
]


class LiveRange(NamedTuple):
    """The positions of a blob's first writer and last reader, and its size if that was given."""

    defined: int
    used: int
    size: int | None


class Optimization(NamedTuple):
    """The new net, the groups of blobs that share a name in it, and the new name of each such blob."""

    net: caffe2_pb2.NetDef
    assignments: list[list[tuple[str, LiveRange]]]
    blob_assignments: dict[str, str]


def share_grad_blobs(
    net: NetLike,
    losses: Blobs,
    param_grads: Iterable[Any],
    namescope: str,
    dont_share_blobs: Blobs | None = None,
    share_activations: bool = False,
    blob_shapes: Mapping[str, Sequence[int]] | None = None,
) -> caffe2_pb2.NetDef:
    """Recycle the gradients in a scope, but for `param_grads`.

    With `share_activations`, also the outputs of the layers with weights, but for the last two.
    """
    scope = namescope and namescope.removesuffix("/") + "/"

    def choose(graph: Graph) -> Iterable[str]:
        forward = {value.name for node in graph if not node.is_gradient for value in node.outputs}
        names = {value.name for node in graph for value in node.outputs} - forward
        if share_activations:
            layers = [node for node in graph if node.outputs and not node.is_gradient]
            weighted = [node for node in layers if any(w.name == f"{node.output.name}_w" for w in node.inputs)]
            names.update(node.output.name for node in weighted[:-2])
        return (name for name in names if name.startswith((scope, f"_{scope}")))

    static = [*as_list(losses), *as_list(dont_share_blobs), *(part for grad in param_grads for part in parts_of(grad))]
    sizes = {name: math.prod(shape) for name, shape in (blob_shapes or {}).items()}
    return _recycled(net, choose, static, scope, sizes).net


def optimize_inference_for_dag(net: NetLike, input_blobs: Blobs, namescope: str = "") -> caffe2_pb2.NetDef:
    """Recycle the blobs in a scope, but for the net's inputs and outputs."""
    return _recycled(
        net, lambda graph: (name for name in graph.final if name.startswith(namescope)), as_list(input_blobs), namescope
    ).net


def optimize_inference_fast(net: NetLike, static_blobs: Blobs) -> caffe2_pb2.NetDef:
    """Recycle all blobs but the net's inputs, its outputs and `static_blobs`."""
    return optimize_interference(net, static_blobs).net


def optimize_interference(
    net: NetLike, static_blobs: Blobs, *, blob_sizes: Mapping[str, int] | None = None
) -> Optimization:
    """`optimize_inference_fast`, with an account of what was shared. The operators keep their order."""
    return _recycled(net, lambda graph: graph.final, as_list(static_blobs), sizes=blob_sizes)


def _recycled(
    net: NetLike,
    choose: Callable[[Graph], Iterable[str]],
    static: Iterable[object],
    prefix: str = "",
    sizes: Mapping[str, int] | None = None,
) -> Optimization:
    graph = Graph(sites.copy_of(proto_of(net)))
    shared = liveness.share_names(graph, set(choose(graph)).difference(map(str, static)), prefix, sizes)
    graph.write()
    return Optimization(
        graph.net_def,
        [[(name, LiveRange(*life, (sizes or {}).get(name))) for name, life in group] for group in shared.values()],
        {name: new for new, group in shared.items() for name, _ in group},
    )
