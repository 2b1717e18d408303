"""Applying an optimizer to a whole model. Keywords that a builder doesn't name go to its optimizer's class."""

from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from netbrew import ops
from netbrew.net import _hooks, core
from netbrew.net.core._blob import Blob
from netbrew.net.model_helper import ModelHelper
from netbrew.net.optimizer._adamw import AdamWOptimizer
from netbrew.net.optimizer._adaptive import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    RmsPropOptimizer,
    WngradOptimizer,
)
from netbrew.net.optimizer._base import Optimizer
from netbrew.net.optimizer._gradients import decay, gradients_of_their_own, with_gradients
from netbrew.net.optimizer._multipliers import clipping_ratio, injection
from netbrew.net.optimizer._placement import Placement
from netbrew.net.optimizer._rule import one, per_device
from netbrew.net.optimizer._sgd import MultiPrecisionSgdOptimizer, SgdOptimizer

Chosen = TypeVar("Chosen", bound=Optimizer)


def build(
    model: ModelHelper,
    optimizer: Chosen,
    weights_only: bool = False,
    use_param_info_optim: bool = True,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    parameters: Iterable[Blob] | None = None,
) -> Chosen:
    """Add the update of each parameter that has a gradient, or of those in `parameters`, and return the optimizer.

    A parameter whose ParameterInfo has an `optimizer` is left to that one. The others' learning rate shrinks while the
    norm of all gradients exceeds `max_gradient_norm`, and follows `set_lr_injection` if `allow_lr_injection`.
    On an error the model is left as it was.
    """
    with _hooks.all_or_nothing(model):
        infos = gradients_of_their_own(model)
        placement = Placement(model)
        infos = placement.in_reach(infos)
        for chosen in (model.weights if weights_only else None, with_gradients(model, parameters)):
            if chosen is not None:
                names = set(chosen)
                infos = [info for info in infos if info.blob in names]

        if not infos:
            raise _nothing_to_train(model)
        names_in_model = [str(param) for param in model.GetAllParams("")]
        for each in dict.fromkeys([optimizer, *(info.optimizer for info in infos)]):
            if isinstance(each, Optimizer):
                each._check_names(names_in_model)

        factors = []
        if max_gradient_norm is not None:
            factors.append(clipping_ratio(model, infos, placement, max_gradient_norm))
        if allow_lr_injection:
            factors.append(injection(model))
        if factors:
            product = factors[0] if len(factors) == 1 else model.net.Mul(factors, "lr_multiplier", broadcast=1)
            optimizer.add_lr_multiplier(product)

        for info in infos:
            with placement.beside(info):
                update = info.optimizer if use_param_info_optim and info.optimizer else optimizer
                update(model.net, model.param_init_net, info)
    return optimizer


def _nothing_to_train(model: ModelHelper) -> ops.GradientError:
    if not model.params:
        reason = "all its parameters are frozen" if model._frozen else "it has no parameters"
        hint = "Freeze fewer layers." if model._frozen else "Register a blob as one with model.AddParameter."
    elif not model.param_to_grad:
        reason, hint = "no loss depends on a parameter", "Look for a StopGradient or a cast to integers on the way."
    else:
        reason, hint = "none of its parameters is among the chosen ones, or in the current scope", ""
    return ops.GradientError(f'the optimizer would train nothing in model "{model.name}": {reason}', hint)


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add `weight_decay` times each weight to its gradient. Biases are spared. Call it before the optimizer's builder.

    A sparse gradient stays sparse: the rows that it touches decay, once each.
    """
    infos = gradients_of_their_own(model)
    placement, weights, init_net = Placement(model), set(model.weights), model.param_init_net
    rates: dict[str, core.BlobReference] = {}
    for info in placement.in_reach(infos):
        if info.blob in weights:
            with placement.beside(info):
                unit, name = one(init_net), per_device("wd")
                if name not in rates:
                    rate = init_net.NextScopedBlob(name)
                    rates[name] = init_net.ConstantFill([], rate, shape=[1], value=float(weight_decay))
                decay(model, info, unit, rates[name])


def build_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> SgdOptimizer:
    """Add the updates of an `SgdOptimizer` to the model. Further keywords go to that class."""
    optimizer = SgdOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, max_gradient_norm=max_gradient_norm, allow_lr_injection=allow_lr_injection)


def build_multi_precision_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> MultiPrecisionSgdOptimizer:
    """Add the updates of a `MultiPrecisionSgdOptimizer` to the model. Further keywords go to that class."""
    optimizer = MultiPrecisionSgdOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, max_gradient_norm=max_gradient_norm, allow_lr_injection=allow_lr_injection)


def build_fp16_sgd(model: ModelHelper, base_learning_rate: float, **kwargs: Any) -> NoReturn:
    """Not supported: it raises an error that names the alternatives."""
    raise NotImplementedError(
        "build_fp16_sgd needs FP16MomentumSGDUpdate, an operator for GPUs only. Call add_weight_decay and then"
        " build_sgd, or build_multi_precision_sgd to keep float16 parameters."
    )


def build_adam(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdamOptimizer:
    """Add the updates of an `AdamOptimizer` to the model. Further keywords go to that class."""
    optimizer = AdamOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, max_gradient_norm=max_gradient_norm, allow_lr_injection=allow_lr_injection)


def build_adamw(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    parameters: Iterable[Blob] | None = None,
    **kwargs: Any,
) -> AdamWOptimizer:
    """Add the updates of an `AdamWOptimizer` to the model. Further keywords go to that class."""
    optimizer = AdamWOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, False, True, max_gradient_norm, allow_lr_injection, parameters)


def build_rms_prop(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> RmsPropOptimizer:
    """Add the updates of an `RmsPropOptimizer` to the model. Further keywords go to that class."""
    optimizer = RmsPropOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, max_gradient_norm=max_gradient_norm, allow_lr_injection=allow_lr_injection)


def build_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdagradOptimizer:
    """Add the updates of an `AdagradOptimizer` to the model. Further keywords go to that class."""
    optimizer = AdagradOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, False, True, max_gradient_norm, allow_lr_injection, parameters)


def build_adadelta(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdadeltaOptimizer:
    """Add the updates of an `AdadeltaOptimizer` to the model. Further keywords go to that class."""
    optimizer = AdadeltaOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, False, True, max_gradient_norm, allow_lr_injection, parameters)


def build_wngrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Blob] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> WngradOptimizer:
    """Add the updates of a `WngradOptimizer` to the model. Further keywords go to that class."""
    optimizer = WngradOptimizer(base_learning_rate, **kwargs)
    return build(model, optimizer, False, True, max_gradient_norm, allow_lr_injection, parameters)


def build_ftrl(model: ModelHelper, engine: str = "SIMD", **kwargs: Any) -> FtrlOptimizer:
    """Add the updates of an `FtrlOptimizer` to the model. Further keywords go to that class."""
    return build(model, FtrlOptimizer(engine=engine, **kwargs))
