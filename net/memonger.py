"""Letting blobs that are never needed at once share a name, and so their memory. The net given isn't changed.

A recycled blob can no longer be fetched. `CreateNet(net, keep=[...])` saves as much or more, and renames nothing.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from netbrew.net._runtime import Workspace, blob_name
from netbrew.net.core._blob import Blobs, as_list
from netbrew.proto import DTYPES, caffe2_pb2
from netbrew.transforms import Graph
from netbrew.transforms._analysis import liveness
from netbrew.transforms._graph import NetLike, parts_of, proto_of, sites

__all__ = [
    "AssignmentAlgorithm",
    "LiveRange",
    "Optimization",
    "Statistics",
    "blob_nbytes",
    "collect_blob_sizes",
    "compute_statistics",
    "estimate_memory_usage",
    "optimize_inference_fast",
    "optimize_inference_for_dag",
    "optimize_interference",
    "share_grad_blobs",
    "verify_graph_equality",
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


class Statistics(NamedTuple):
    """The bytes that some blobs take apart, and when they share."""

    baseline_nbytes: int
    optimized_nbytes: int


class AssignmentAlgorithm(enum.Enum):
    """Caffe2's ways to search for blobs that can share. netbrew has one way, which serves for both."""

    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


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
    net: NetLike,
    static_blobs: Blobs,
    ordering_function: Callable[..., Any] | None = None,
    blob_sizes: Mapping[str, int] | None = None,
    algo: AssignmentAlgorithm = AssignmentAlgorithm.GREEDY,
) -> Optimization:
    """`optimize_inference_fast`, with an account of what was shared.

    The operators keep their order. `ordering_function` and `algo` are tuning hints, which change nothing here.
    """
    return _recycled(net, lambda graph: graph.final, as_list(static_blobs), sizes=blob_sizes)


def blob_nbytes(blob: object) -> int:
    """The size of a tensor in the current workspace, or 0 if it has no such tensor."""
    found = Workspace.current.blobs.get(blob_name(blob))
    if found is None or found.type is None or not found.is_tensor():
        return 0
    return math.prod(found.type.shape) * found.type.dtype.itemsize


def collect_blob_sizes(net: NetLike) -> dict[str, int]:
    """`blob_nbytes` for each blob of a net that has run, as `optimize_interference` takes them."""
    return {name: blob_nbytes(name) for op in proto_of(net).op for name in (*op.input, *op.output)}


def compute_statistics(assignments: Iterable[Iterable[tuple[str, LiveRange]]]) -> Statistics:
    """What an Optimization's `assignments` save, by the sizes that the original net has left in the workspace."""
    groups = [[blob_nbytes(name) for name, _ in group] for group in assignments]
    return Statistics(sum(map(sum, groups)), sum(max(sizes, default=0) for sizes in groups))


def estimate_memory_usage(
    protos: Iterable[NetLike],
    shapes: Mapping[str, Sequence[int]],
    types: Mapping[str, int],
    devicescope: caffe2_pb2.DeviceOption,
) -> tuple[int, int, dict[str, int]]:
    """The bytes that one device's operators write to new blobs: in all, at most at once, and by operator type.

    `shapes` and `types` are what `InferShapesAndTypes` gives. A blob that they lack counts as 0.
    """
    held: dict[str, int] = {}
    by_type: dict[str, int] = defaultdict(int)
    current = highest = 0
    for op in (op for net in protos for op in proto_of(net).op):
        for name in op.output:
            if op.type in ("Free", "Alias"):  # in Caffe2, neither leaves its output any memory of its own
                current -= held.pop(name, 0)
            elif op.device_option == devicescope and name not in held:
                is_known = name in shapes and name in types
                held[name] = math.prod(shapes[name]) * DTYPES[types[name]].itemsize if is_known else 0
                by_type[op.type] += held[name]
                current += held[name]
                highest = max(highest, current)
    return sum(by_type.values()), highest, by_type


def verify_graph_equality(net_a: NetLike, net_b: NetLike) -> bool:
    """Whether two nets have the same types of operators, wired alike, whatever their blobs are called."""
    return _wiring(proto_of(net_a)) == _wiring(proto_of(net_b))


def _wiring(net: caffe2_pb2.NetDef) -> list[tuple[Any, ...]]:
    """Each operator, with the operator and the output that each of its inputs comes from."""
    sources: dict[str, tuple[int, int]] = {}
    wiring = []
    for position, op in enumerate(net.op):
        wiring.append((op.type, op.engine, op.device_option, [sources.get(name) for name in op.input]))
        sources.update({name: (position, slot) for slot, name in enumerate(op.output)})
    return wiring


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
