"""Getting a model's gradients ready for the update."""

from collections import Counter
from typing import Any

from netbrew.net import core
from netbrew.net.core._net import Gradient
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterInfo


def gradients_of_their_own(model: ModelHelper) -> list[ParameterInfo]:
    """The parameters to update. Those that share a gradient blob get copies, since updates overwrite it."""
    model.Validate()
    infos = model.GetOptimizationParamInfo()
    readers = Counter(values_of(info.grad) for info in infos)
    for info in infos:
        shared = values_of(info.grad)
        if readers[shared] > 1:
            readers[shared] -= 1
            copy = model.net.Copy(shared, model.net.NextBlob(f"{info.blob}_grad"))
            _replace(
                model, info, info.grad._replace(values=copy) if isinstance(info.grad, core.GradientSlice) else copy
            )
    return infos


def values_of(grad: Any) -> core.BlobReference:
    return core.BlobReference(grad.values if isinstance(grad, core.GradientSlice) else grad)


def decay(model: ModelHelper, info: ParameterInfo, one: core.BlobReference, rate: core.BlobReference) -> None:
    """Add `rate` times a parameter to its gradient. A sparse gradient gets it once on each row that it touches."""
    net, weights = model.net, info.blob
    if isinstance(info.grad, core.GradientSlice):
        rows = net.DeduplicateGradientSlices(info.grad)
        _replace(model, info, rows)
        weights = net.Gather([weights, rows.indices], net.NextBlob(f"{weights}_touched_rows"))
    values = values_of(info.grad)
    net.WeightedSum([values, one, weights, rate], values)


def _replace(model: ModelHelper, info: ParameterInfo, grad: Gradient) -> None:
    info.grad = model.param_to_grad[info.blob] = model.grad_map[info.blob] = grad
