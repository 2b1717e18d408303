"""Scaling a model's gradients down to a norm that they have together."""

import itertools
from collections.abc import Iterable

from netbrew import ops
from netbrew.net import _hooks, core
from netbrew.net.core._blob import Blob
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterInfo
from netbrew.net.optimizer._gradients import gradients_of_their_own, sum_of_squares, values_of, with_gradients
from netbrew.net.optimizer._placement import Placement


def clip_grad_norm(model: ModelHelper, max_norm: float, parameters: Iterable[Blob] | None = None) -> core.BlobReference:
    """Scale the gradients, or those of `parameters`, so that their joint L2 norm is at most `max_norm`.

    Call it before the optimizer's builder. Returns the blob that holds the norm from before the scaling.
    """
    if not max_norm > 0:
        raise ValueError(f"clip_grad_norm: max_norm must be more than 0, not {max_norm}")
    with _hooks.all_or_nothing(model):
        infos, chosen = gradients_of_their_own(model), with_gradients(model, parameters)
        net, placement = model.net, Placement(model)
        infos = [info for info in placement.in_reach(infos) if chosen is None or info.blob in chosen]
        if not infos:
            raise ops.GradientError(f'clip_grad_norm finds no gradients to clip in model "{model.name}"')
        _require_right_moment(model, placement, infos)

        squares = []
        for info in placement.one_of_each(infos):
            with placement.beside(info):
                squares.append(sum_of_squares(net, info, net.NextBlob(f"{info.blob}_grad_squares")))
        with placement.beside(infos[0]):
            total = net.Sum(squares, net.NextScopedBlob("grad_squares"))
            norm: core.BlobReference = net.Sqrt(total, net.NextScopedBlob("grad_norm"))
        for info in infos:
            with placement.beside(info):
                values = values_of(info.grad)
                net.ClipTensorByScaling([values, norm], values, threshold=float(max_norm))
    return norm


def _require_right_moment(model: ModelHelper, placement: Placement, infos: list[ParameterInfo]) -> None:
    """Refuse to clip gradients that an update has used already, or that are only one device's part."""
    later = list(itertools.dropwhile(lambda op: not op.is_gradient_op, model.Proto().op))
    written = {name for op in later for name in op.output}
    if updated := [info.name for info in infos if info.name in written]:
        cause = f'clip_grad_norm would come after the update of "{updated[0]}"'
        raise ops.GradientError(cause, "Call it before the optimizer's builder.")
    joins = (op for op in later if op.type in ("Sum", "Concat") and not op.is_gradient_op)
    if placement.spans_devices(map(str, model.params)) and not any(placement.spans_devices(op.input) for op in joins):
        cause = "clip_grad_norm would come before the devices' gradients are summed"
        raise ops.GradientError(cause, "Call it in optimizer_builder_fun or param_update_builder_fun.")
