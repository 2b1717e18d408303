"""The skeleton of the built-in optimizers, each of which supplies a dense update and a sparse one."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.net import core, scope
from netbrew.net.modeling.parameter_info import ParameterInfo
from netbrew.net.optimizer._base import Optimizer
from netbrew.ops._schema import did_you_mean, ignore_or_refuse

_LARS_INPUTS = {"weight_decay": 0.0, "trust": 1.0, "lr_max": float(np.finfo(np.float32).max)}


@dataclass(frozen=True)
class Site:
    """The parameter to update, and the nets to do it in."""

    net: core.Net
    init_net: core.Net
    info: ParameterInfo

    @property
    def param(self) -> core.BlobReference:
        return self.info.blob


class UpdateRule(Optimizer):
    """The base of the built-in optimizers.

    `schedule` holds the arguments of the LearningRate operator. A learning rate of 0 freezes the parameters.
    """

    def __init__(
        self,
        base_learning_rate: float,
        policy: str,
        schedule: dict[str, Any],
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("learning rate", base_learning_rate), ("lars", lars)):
            if value is not None and not value >= 0:
                raise ValueError(f"{type(self).__name__}: the {name} must be 0 or more, not {value}")
        self.base_learning_rate = base_learning_rate
        self.policy = policy
        self.init_kwargs = self._without_typos(schedule)
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.lars = lars

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate, before the optimizer is applied. To steer a running net, see `set_lr_injection`."""
        self.base_learning_rate *= scale

    def _run(self, net: core.Net, param_init_net: core.Net, param_info: ParameterInfo) -> None:
        if self.base_learning_rate == 0:
            return
        site, grad = Site(net, param_init_net, param_info), param_info.grad
        if isinstance(grad, core.GradientSlice):
            self._sparse(site, grad)
        elif grad is not None:
            self._dense(site, grad)

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        raise NotImplementedError

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        raise self._no_sparse_update(site)

    # The pieces that updates are made of

    def _rate(self, site: Site, sign: int = -1) -> tuple[core.BlobReference, core.BlobReference]:
        """The learning rate with the sign that the update's operator expects, and the iteration counter."""
        net, init_net, grad = site.net, site.init_net, site.info.grad
        base = -sign * self.base_learning_rate
        rate, iteration = self.build_lr(net, init_net, base, policy=self.policy, **self.init_kwargs)
        if self.lars is not None and not isinstance(grad, core.GradientSlice):
            settings = [constant(init_net, self.make_unique_blob_name(k), v) for k, v in _LARS_INPUTS.items()]
            name = self.make_unique_blob_name(f"{site.param}_lars")
            trust = net.Lars([site.param, grad, *settings], name, offset=float(self.lars), lr_min=0.0)
            rate = net.Mul([rate, trust], self.make_unique_blob_name("local_scaled_lr"), broadcast=1)
        return rate, iteration

    def _state(
        self, site: Site, suffix: str, like: core.BlobReference | list[Any] | None = None, **fill: Any
    ) -> core.BlobReference:
        """Zeros that the update carries from run to run, by default in the parameter's shape."""
        init_net, name = site.init_net, f"{site.param}_{suffix}"
        if like is None and not init_net.BlobIsDefined(site.param) and site.info.shape is not None:
            # An external parameter may be fed only after the init net has run.
            like, fill = [], fill | {"shape": [*site.info.shape, *fill.get("extra_shape", ())], "extra_shape": None}
        state: core.BlobReference = init_net.ConstantFill(site.param if like is None else like, name, value=0.0, **fill)
        self._aux_params.local.append(state)
        return state

    def _share(self, blob: core.BlobReference) -> core.BlobReference:
        if blob not in self._aux_params.shared:
            self._aux_params.shared.append(blob)
        return blob

    def _rows(self, site: Site, grad: core.GradientSlice) -> core.GradientSlice:
        """The gradient with each row once, since an update with state would otherwise step a repeated row twice."""
        return self.dedup(site.net, self.sparse_dedup_aggregator or "sum", grad)

    # What is refused

    def _no_sparse_update(self, site: Site, condition: str = "") -> ops.GradientError:
        return ops.GradientError(
            f'{type(self).__name__}{condition} has no sparse update, and "{site.param}" has a sparse gradient.',
            f'Give it another optimizer: model.get_param_info("{site.param}").optimizer = AdagradOptimizer(...)',
        )

    def _refuse(self, **options: object) -> None:
        for name, value in options.items():
            if value:
                raise NotImplementedError(f"{type(self).__name__} does not support {name}: leave it out")

    def _without_typos(self, schedule: dict[str, Any]) -> dict[str, Any]:
        """Every unknown keyword lands in the schedule. Refuse those that mean nothing there either."""
        kind = type(self).__name__
        known = {*ops.find_operator("LearningRate").argument_names, "engine", "iter_val", "learning_rate_blob"}
        kept = {name: value for name, value in schedule.items() if name in known or name.startswith("sub_policy_")}
        for name in schedule:
            if name not in kept:
                options = [option for cls in type(self).__mro__ for option in inspect.signature(cls).parameters]
                hint = did_you_mean(name, [*known, *options, "max_gradient_norm", "allow_lr_injection"])
                if name == "weight_decay":
                    hint = "Call optimizer.add_weight_decay first."
                try:
                    ignore_or_refuse(kind, name, ops.OperatorError(f'has no argument "{name}"', hint), is_new=True)
                except ops.OperatorError as error:
                    raise error.at(kind) from None
        return kept


def constant(init_net: core.Net, name: str, value: float) -> core.BlobReference:
    """A one-element blob, filled on first use."""
    blob = core.ScopedBlobReference(name, init_net)
    if not init_net.BlobIsDefined(blob):
        init_net.ConstantFill([], blob, shape=[1], value=float(value))
    return blob


def per_device(name: str) -> str:
    device = scope.CurrentDeviceScope() or core.DeviceOption(0)
    return f"{name}_{device.device_type}_{device.device_id}{device.node_name}"


def one(init_net: core.Net) -> core.BlobReference:
    return constant(init_net, per_device("ONE"), 1)
