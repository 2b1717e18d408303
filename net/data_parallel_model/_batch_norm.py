"""Normalising by the batches of all devices together. Autodiff then takes the gradient through the joint statistics."""

from collections import Counter, defaultdict

from netbrew import ops
from netbrew.net import core
from netbrew.net.data_parallel_model._replicas import Replicas, reorder
from netbrew.net.model_helper import ModelHelper
from netbrew.ops._schema import Call
from netbrew.proto import caffe2_pb2, make_argument


def combine_batch_norms(model: ModelHelper) -> None:
    replicas, net = Replicas(model), model.net
    layers = _layers(model.Proto(), replicas)
    if len(replicas.devices) == 1 or not layers:
        return
    phases = _phases(model.Proto(), layers)
    for number, layer in enumerate(layers):
        peers = [model.Proto().op[at] for at in layer]
        sums = [net.NextBlob(f"{peers[0].output[0]}_{kind}_combined") for kind in ("sums", "sumsq")]
        with replicas.scope(replicas.master):
            inputs = [core.BlobReference(op.input[0]) for op in peers]
            net.ChannelStats(inputs, sums, order=Call(peers[0]).arguments["settings"].order)
        phases.append(_phase_of(number) - 1)
        for op in peers:
            op.input.extend(map(str, sums))
            op.arg.append(make_argument("num_batches", len(peers)))
    reorder(net, phases)


def _layers(net: caffe2_pb2.NetDef, replicas: Replicas) -> list[list[int]]:
    """The positions of every device's first SpatialBN that trains, then of every device's second, and so on."""
    layers: defaultdict[int, list[int]] = defaultdict(list)
    counts = Counter(dict.fromkeys(map(replicas.prefix, replicas.devices), 0))
    for at, op in enumerate(net.op):
        if op.type == "SpatialBN" and len(op.input) == 5 and not Call(op).arguments["settings"].is_test:
            prefix = op.output[0].partition("/")[0] + "/"
            if prefix in counts:
                layers[counts[prefix]].append(at)
                counts[prefix] += 1
    if len(set(counts.values())) > 1:
        raise ops.OperatorError(f"combine_spatial_bn needs as many SpatialBN on each device, not {dict(counts)}")
    return list(layers.values())


def _phase_of(layer: int) -> int:
    """The phase of a layer's SpatialBN. The two before it are for what leads to the layer, and for its statistics."""
    return 3 * layer + 2


def _phases(net: caffe2_pb2.NetDef, layers: list[list[int]]) -> list[int]:
    """When to run each operator so that the devices reach each layer together, and every read sees the same value."""
    fixed = {at: _phase_of(number) for number, layer in enumerate(layers) for at in layer}
    written: Counter[str] = Counter()  # the phase of each blob's last write, and of its last use
    used: Counter[str] = Counter()
    phases = []
    for at, op in enumerate(net.op):
        phase = max([0, *(written[name] for name in op.input), *(used[name] for name in op.output)])
        if at in fixed:
            if phase > fixed[at] or written[op.input[0]] >= fixed[at]:
                raise ops.OperatorError(
                    f'combine_spatial_bn needs independent replicas, but "{op.output[0]}" depends on another device\'s'
                )
            phase = fixed[at]
        elif phase % 3:
            phase += 1  # after all devices' SpatialBN
        phases.append(phase)
        for name in (*op.input, *op.output):
            used[name] = max(used[name], phase)
        for name in op.output:
            written[name] = phase
    return phases
