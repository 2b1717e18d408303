"""Getting a model's gradients ready for the update."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from netbrew import ops
from netbrew.net import core
from netbrew.net.core._blob import Blob, as_list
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


def with_gradients(model: ModelHelper, parameters: Iterable[Blob] | None) -> list[Blob] | None:
    """The parameters that a caller has chosen, each of which must have a gradient."""
    if parameters is None:
        return None
    chosen = as_list(parameters)
    for param in chosen:
        if param not in model.param_to_grad:
            raise ops.GradientError(f'"{param!s}" is not a parameter of model "{model.name}" that has a gradient')
    return chosen


def values_of(grad: Any) -> core.BlobReference:
    return core.BlobReference(grad.values if isinstance(grad, core.GradientSlice) else grad)


def sum_of_squares(net: core.Net, info: ParameterInfo, name: Blob) -> Any:
    """The squared norm of a parameter's gradient. Repeated rows of a sparse one add up before they are squared."""
    grad = net.DeduplicateGradientSlices(info.grad) if isinstance(info.grad, core.GradientSlice) else info.grad
    return net.SumSqrElements(values_of(grad), name)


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
