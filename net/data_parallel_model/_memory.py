"""Recycling the blobs of each replica."""

from collections.abc import Iterable, Mapping

from netbrew.net import memonger
from netbrew.net.core._blob import Blob, Blobs, as_list, name_of
from netbrew.net.data_parallel_model._replicas import Replicas, written_by
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms._graph import parts_of
from netbrew.transforms.shapes import infer_shapes


def OptimizeGradientMemory(
    model: ModelHelper,
    input_shapes: Mapping[Blob, Iterable[int]] | None,
    excluded_blobs: Blobs | None,
    recycle_activations: bool,
) -> None:
    """Apply `memonger.share_grad_blobs` to each device. The names in both arguments have no device prefix."""
    replicas, losses = Replicas(model), model._losses
    prefixes = [replicas.prefix(device) for device in replicas.devices]
    shapes = None
    if input_shapes:
        fed = {prefix + name_of(blob): shape for prefix in prefixes for blob, shape in input_shapes.items()}
        specs = infer_shapes(model.Proto(), {**infer_shapes(model.InitProto(), {}), **fed})
        shapes = {name: spec.shape for name, spec in specs.items()}

    before = set(written_by(model.net))
    for prefix in prefixes:
        excluded = [prefix + name_of(blob) for blob in as_list(excluded_blobs)]
        gradients = model.param_to_grad.values()
        model.net._overwrite(
            memonger.share_grad_blobs(model.net, losses, gradients, prefix, excluded, recycle_activations, shapes)
        )
    gone = before.difference(written_by(model.net))
    for blob, gradient in list(model.grad_map.items()):
        if not gone.isdisjoint(map(str, parts_of(gradient))):
            del model.grad_map[blob]
