"""Giving every copy of a parameter the sum of all the copies' gradients, over devices and over ranks."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from netbrew import ops
from netbrew.net import core
from netbrew.net.data_parallel_model._ranks import Ranks
from netbrew.net.data_parallel_model._replicas import Replicas, reorder
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms.shapes import infer_shapes


class _Dense(NamedTuple):
    """One parameter's gradient on each device. The first gets the total."""

    param: str
    copies: tuple[core.BlobReference, ...]


def reduce_gradients(model: ModelHelper, ranks: Ranks, to_all_devices: bool) -> None:
    replicas, net = Replicas(model), model.net
    dense, sparse = _sort_gradients(model, replicas)
    with replicas.scope(replicas.master):
        if ranks.are_several:
            _sum_over_ranks(model, ranks, dense)
        else:
            _sum_over_devices(net, dense)
        for total, *others in (gradient.copies for gradient in dense if to_all_devices):
            for other in others:
                net.Copy(total, other)

        joined = [_join_over_devices(model, params) for params in sparse]
        if joined and ranks.are_several:
            joined = _join_over_ranks(net, ranks, joined)
        for (first, *peers), whole in zip(sparse, joined, strict=True):
            model.param_to_grad[first] = model.grad_map[first] = whole
            for peer in peers if to_all_devices else ():
                own = net.Copy(whole.values, net.NextBlob(f"{peer}_grad_values"))  # updates may overwrite it
                model.param_to_grad[peer] = model.grad_map[peer] = core.GradientSlice(whole.indices, own)


def _sort_gradients(model: ModelHelper, replicas: Replicas) -> tuple[list[_Dense], list[list[core.BlobReference]]]:
    """The dense gradients, and the copies of each parameter that has a sparse one."""
    dense: dict[tuple[core.BlobReference, ...], str] = {}  # parameters may share a blob, which must be summed once
    sparse = []
    for params in replicas.copies_of(model.params):
        gradients: list[Any] = [model.param_to_grad.get(param) for param in params]
        if len({(gradient is None, isinstance(gradient, core.GradientSlice)) for gradient in gradients}) > 1:
            raise ops.GradientError(
                f'The copies of "{params[0]}" must all have a dense gradient, a sparse one or none,'
                f" but they have {gradients}"
            )
        if isinstance(gradients[0], core.GradientSlice):
            sparse.append(params)
        elif gradients[0] is not None:
            dense[tuple(map(core.BlobReference, gradients))] = str(params[0])
    return [_Dense(param, copies) for copies, param in dense.items()], sparse


def _sum_over_devices(net: core.Net, gradients: Sequence[_Dense]) -> None:
    for _, copies in gradients:
        if len(copies) > 1:
            net.Sum(copies, copies[0])


def _sum_over_ranks(model: ModelHelper, ranks: Ranks, gradients: Sequence[_Dense]) -> None:
    """Send each bucket off as soon as the backward pass is done with it, and wait for them all at the end."""
    net, operators = model.net, model.Proto().op
    end = len(operators)
    last_use = {name: at for at, op in enumerate(operators) for name in (*op.input, *op.output)}

    def ready(gradient: _Dense) -> int:
        return max(last_use.get(str(copy), end) for copy in gradient.copies)

    by_phase = {phase: list(group) for phase, group in itertools.groupby(sorted(gradients, key=ready), ready)}
    phases, tickets = list(range(end)), []
    for phase, bucket in _buckets(model, by_phase, ranks.bucket_bytes):
        _sum_over_devices(net, bucket)
        totals = [gradient.copies[0] for gradient in bucket]
        tickets.append((net.Allreduce(totals, net.NextBlob("allreduce_ticket"), background=True), totals))
        phases += [phase] * (len(operators) - len(phases))
    reorder(net, phases)
    for ticket, totals in tickets:
        net.AllreduceWait([ticket, *totals], totals, timeout_sec=ranks.timeout_sec)


def _buckets(
    model: ModelHelper, by_phase: Mapping[int, list[_Dense]], enough: int
) -> Iterator[tuple[int, list[_Dense]]]:
    """The buckets of gradients, each with the phase that completes it. A parameter of unknown size counts as large."""
    specs, last = infer_shapes(model.InitProto(), {}), max(by_phase, default=0)
    bucket, size = [], 0
    for phase, gradients in by_phase.items():
        bucket += gradients
        size += sum(specs[param].nbytes if param in specs else enough for param, _ in gradients)
        if size >= enough or phase == last:
            yield phase, bucket
            bucket, size = [], 0


def _join_over_devices(model: ModelHelper, params: Sequence[core.BlobReference]) -> core.GradientSlice:
    """Sparse gradients add up by joining their rows. These go to new blobs, since the indices are the user's."""
    net, slices = model.net, [model.param_to_grad[param] for param in params]
    if len(params) == 1:
        return core.GradientSlice(*slices[0])
    joined = []
    for field, parts in zip(core.GradientSlice._fields, zip(*slices, strict=True), strict=True):
        whole = net.NextBlob(f"{params[0]}_grad_{field}")
        net.Concat(map(core.BlobReference, parts), [whole, whole + "_split"], axis=0)
        joined.append(whole)
    return core.GradientSlice(*joined)


def _join_over_ranks(net: core.Net, ranks: Ranks, slices: Sequence[core.GradientSlice]) -> list[core.GradientSlice]:
    parts = [core.BlobReference(part) for each in slices for part in each]
    wholes = [net.NextBlob(f"{part}_gathered") for part in parts]
    net.Allgather(parts, wholes, timeout_sec=ranks.timeout_sec)
    return list(map(core.GradientSlice, wholes[::2], wholes[1::2]))
