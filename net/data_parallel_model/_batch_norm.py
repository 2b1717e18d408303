"""Normalising by the batches of all devices together, with operators that Caffe2 runs too.

Each device sums over its own batch, and SpatialBN and its gradient are given the totals of those sums.
"""

from collections import Counter, defaultdict

from netbrew import ops
from netbrew.net import core
from netbrew.net.data_parallel_model._replicas import Replicas, reorder
from netbrew.net.model_helper import ModelHelper
from netbrew.ops._schema import Call
from netbrew.proto import caffe2_pb2, make_argument

_UNEQUAL = "combine_spatial_bn needs batches of the same size on all devices"


def combine_batch_norms(model: ModelHelper) -> None:
    """Call it once the net has its gradient operators, if it is to have any."""
    replicas, net = Replicas(model), model.net
    forward, backward = (_layers(model.Proto(), replicas, kind) for kind in ("SpatialBN", "SpatialBNGradient"))
    if len(replicas.devices) == 1 or not forward:
        return
    phases = _phases(model.Proto(), forward, backward)
    for number, layer in enumerate([*forward, *backward]):
        peers = [model.Proto().op[at] for at in layer]
        add_totals = _total_statistics if number < len(forward) else _total_gradients
        with replicas.scope(replicas.master):
            totals = add_totals(net, peers)
        phases += [_phase_of(number) - 1] * (len(model.Proto().op) - len(phases))
        for op in peers:
            op.input.extend(map(str, totals))
            op.arg.append(make_argument("num_batches", len(peers)))
    reorder(net, phases)


def _total_statistics(net: core.Net, peers: list[caffe2_pb2.OperatorDef]) -> list[core.BlobReference]:
    """Add the operators for each channel's sum and sum of squares over all devices."""
    sizes, parts = [], []
    for op in peers:
        X, order = core.BlobReference(op.input[0]), Call(op).arguments["settings"].order
        size, *sums = (net.NextBlob(f"{op.output[0]}_{kind}") for kind in ("size", "sums", "sumsq"))
        sizes.append(net.Size(X, size, device_option=op.device_option))
        parts.append(net.ChannelStats(X, sums, order=order, device_option=op.device_option))
    for size in sizes[1:]:  # SpatialBN takes the other batches to be like its own
        net.Assert(net.EQ([sizes[0], size], net.NextBlob(f"{size}_fits")), [], error_msg=_UNEQUAL)
    return _totals(net, parts)


def _total_gradients(net: core.Net, peers: list[caffe2_pb2.OperatorDef]) -> list[core.BlobReference]:
    """Add the operators for the scale's and the bias's gradients over all devices."""
    parts = []
    for op in peers:
        # Caffe2's ChannelBackpropStats takes only NCHW images. This dX is overwritten unread, so it isn't computed.
        dX = str(net.NextBlob(f"{op.output[0]}_unused")) if op.output[0] in op.input else op.output[0]
        parts.append(tuple(net.NextBlob(f"{op.input[3]}_{kind}") for kind in ("scale_grad", "bias_grad")))
        local = net.Proto().op.add()
        local.CopyFrom(op)
        local.output[:] = [dX, *map(str, parts[-1])]
    totals = _totals(net, parts)
    for op in net.Proto().op[-len(totals) :]:
        op.is_gradient_op = True
    return totals


def _totals(net: core.Net, parts: list[tuple[core.BlobReference, ...]]) -> list[core.BlobReference]:
    return [net.Sum(list(terms), net.NextBlob(f"{terms[0]}_combined")) for terms in zip(*parts, strict=True)]


def _layers(net: caffe2_pb2.NetDef, replicas: Replicas, kind: str) -> list[list[int]]:
    """The positions of every device's first such operator that uses its own batch, then of its second, and so on."""
    layers: defaultdict[int, list[int]] = defaultdict(list)
    counts = Counter(dict.fromkeys(map(replicas.prefix, replicas.devices), 0))
    for at, op in enumerate(net.op):
        if op.type == kind and len(op.input) == 5 and _uses_own_batch(op):
            own = op.output[0] if kind == "SpatialBN" else op.input[3]  # either is an output of the SpatialBN
            prefix = own.partition("/")[0] + "/"
            if prefix in counts:
                layers[counts[prefix]].append(at)
                counts[prefix] += 1
    if len(set(counts.values())) > 1:
        raise ops.OperatorError(f"combine_spatial_bn needs as many {kind} on each device, not {dict(counts)}")
    return list(layers.values())


def _uses_own_batch(op: caffe2_pb2.OperatorDef) -> bool:
    settings = Call(op).arguments["settings"]
    return not (settings.is_test or settings.is_pooled)


def _phase_of(layer: int) -> int:
    """The phase of a SpatialBN or its gradient. The two before it are for what leads to it, and for the sums."""
    return 3 * layer + 2


def _phases(net: caffe2_pb2.NetDef, forward: list[list[int]], backward: list[list[int]]) -> list[int]:
    """When to run each operator so that the devices reach each layer together, and every read sees the same value."""
    fixed = {at: _phase_of(number) for number, layer in enumerate([*forward, *backward]) for at in layer}
    written: Counter[str] = Counter()  # the phase of each blob's last write, and of its last use
    used: Counter[str] = Counter()
    phases = []
    for at, op in enumerate(net.op):
        earliest = _phase_of(len(forward)) - 2 if op.is_gradient_op else 0
        phase = max([earliest, *(written[name] for name in op.input), *(used[name] for name in op.output)])
        if at in fixed:
            if phase > fixed[at] or any(written[name] >= fixed[at] for name in _summed(op)):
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


def _summed(op: caffe2_pb2.OperatorDef) -> list[str]:
    """The inputs that the sums are taken from."""
    return op.input[:1] if op.type == "SpatialBN" else op.input[:]
