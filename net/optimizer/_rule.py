"""The skeleton of the built-in optimizers, each of which supplies a dense update and a sparse one."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.net import core, scope
from netbrew.net._state_dicts import checked, holding
from netbrew.net.modeling.parameter_info import ParameterInfo
from netbrew.net.optimizer._base import Optimizer
from netbrew.ops._schema import did_you_mean, ignore_or_refuse
from netbrew.ops.kit import Array
from netbrew.transforms.shapes import infer_shapes

if TYPE_CHECKING:
    from netbrew.net._runtime import Workspace

LEARNING_RATE = "learning_rate"  # its name in a state dict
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

    @property
    def rank(self) -> int:
        """The parameter's number of axes, by which weight decay tells a bias."""
        if self.info.shape is not None:
            return len(self.info.shape)
        spec = infer_shapes(self.init_net.Proto(), {}).get(str(self.param))
        if spec is None:
            raise ops.ShapeError(f'weight_decay needs the shape of "{self.param}": make it with model.create_param')
        return spec.ndim


class _Adjustment(NamedTuple):
    """The blob that scales a LearningRate operator's result, and the base rate that the operator has."""

    factor: core.BlobReference
    built_rate: float


class UpdateRule(Optimizer):
    """The base of the built-in optimizers.

    `schedule` holds the arguments of the LearningRate operator. With `adjustable_lr` among them, the learning rate
    can be set while the net runs. Without that, a learning rate of 0 freezes the parameters.
    """

    _how_to_adjust = "Build it with adjustable_lr=True."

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
        self.adjustable_lr = bool(schedule.get("adjustable_lr"))
        self.init_kwargs = self._without_typos({k: v for k, v in schedule.items() if k != "adjustable_lr"})
        self._adjustments: dict[str, _Adjustment] = {}  # by the rate that they scale, of which each device has one
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.lars = lars

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate, before the optimizer is applied. To steer a running net, see `set_learning_rate`."""
        self.base_learning_rate *= scale

    def get_learning_rate(self, workspace: Workspace | None = None) -> float:
        """The base rate that the next run will use, before the schedule scales it."""
        for factor, built_rate in self._adjustments.values():
            return built_rate * float(holding(workspace, [str(factor)]).fetch_blob(factor).item())
        return float(self.base_learning_rate)

    def set_learning_rate(self, rate: float, workspace: Workspace | None = None) -> None:
        """Use this base rate from the next run on, by default in the current workspace. The init net must have run."""
        target = self._to_adjust(rate, workspace)
        for factor, built_rate in self._adjustments.values():
            target.feed_blob(factor, np.array([rate / built_rate], np.float32))

    def state_dict(self, workspace: Workspace | None = None) -> dict[str, Array]:
        rate = {LEARNING_RATE: np.array(self.get_learning_rate(workspace))} if self._adjustments else {}
        return super().state_dict(workspace) | rate

    def load_state_dict(self, state: Mapping[str, Any], workspace: Workspace | None = None) -> None:
        if not self._adjustments or not isinstance(state, Mapping):
            super().load_state_dict(state, workspace)
            return
        rate = rate_in(state, type(self).__name__)
        self._to_adjust(rate, workspace)
        super().load_state_dict({name: state[name] for name in state if name != LEARNING_RATE}, workspace)
        self.set_learning_rate(rate, workspace)

    def _state_names(self) -> list[str]:
        """Of the shared blobs only the counter changes."""
        return list(dict.fromkeys(map(str, [*self._aux_params.local, *self._other_state])))

    def _to_adjust(self, rate: float, workspace: Workspace | None) -> Workspace:
        """The workspace, once it is known that the learning rate there can be set to this."""
        kind = type(self).__name__
        check_rate(rate, kind)
        if not self._adjustments:
            hint = "Apply it to a model first." if self.adjustable_lr else self._how_to_adjust
            raise ops.BlobError(f"{kind} has no learning rate that can be set", hint)
        return holding(workspace, (str(factor) for factor, _ in self._adjustments.values()))

    def _run(self, net: core.Net, param_init_net: core.Net, param_info: ParameterInfo) -> None:
        if self.base_learning_rate == 0 and not self.adjustable_lr:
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
        built_rate = self.base_learning_rate or 1.0  # no factor could raise a rate of 0
        rate, iteration = self.build_lr(net, init_net, -sign * built_rate, policy=self.policy, **self.init_kwargs)
        if self.adjustable_lr:
            rate = self._adjusted(site, rate, built_rate)
        if self.lars is not None and not isinstance(grad, core.GradientSlice):
            settings = [constant(init_net, self.make_unique_blob_name(k), v) for k, v in _LARS_INPUTS.items()]
            name = self.make_unique_blob_name(f"{site.param}_lars")
            trust = net.Lars([site.param, grad, *settings], name, offset=float(self.lars), lr_min=0.0)
            rate = net.Mul([rate, trust], self.make_unique_blob_name("local_scaled_lr"), broadcast=1)
        return rate, iteration

    def _adjusted(self, site: Site, rate: core.BlobReference, built_rate: float) -> core.BlobReference:
        """The rate times the factor that `set_learning_rate` feeds."""
        adjusted = core.BlobReference(f"{rate}_adjusted", site.net)
        if not site.net.BlobIsDefined(adjusted):
            # A checkpoint holds the factor, so it is named after a parameter: the optimizer's own number may differ.
            first = _Adjustment(core.BlobReference(f"{site.param}_lr_factor", site.init_net), built_rate)
            factor, _ = self._adjustments.setdefault(str(rate), first)
            if not site.init_net.BlobIsDefined(factor):
                site.init_net.ConstantFill([], factor, shape=[1], value=self.base_learning_rate / built_rate)
            site.net.Mul([rate, factor], adjusted, broadcast=1)
        return adjusted

    def _state(
        self, site: Site, suffix: str, like: core.BlobReference | list[Any] | None = None, **fill: Any
    ) -> core.BlobReference:
        """What the update carries from run to run, by default zeros in the parameter's shape."""
        init_net, name, fill = site.init_net, f"{site.param}_{suffix}", {"value": 0.0} | fill
        if like is None and not init_net.BlobIsDefined(site.param) and site.info.shape is not None:
            # An external parameter may be fed only after the init net has run.
            like, fill = [], fill | {"shape": [*site.info.shape, *fill.get("extra_shape", ())], "extra_shape": None}
        state: core.BlobReference = init_net.ConstantFill(site.param if like is None else like, name, **fill)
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
                hint = did_you_mean(
                    name, [*known, *options, "max_gradient_norm", "allow_lr_injection", "adjustable_lr"]
                )
                if name == "weight_decay":
                    hint = "Call optimizer.add_weight_decay first, or use build_adamw."
                try:
                    ignore_or_refuse(kind, name, ops.OperatorError(f'has no argument "{name}"', hint), is_new=True)
                except ops.OperatorError as error:
                    raise error.at(kind) from None
        return kept


def check_rate(rate: float, owner: str) -> None:
    if not 0 <= rate < math.inf:
        raise ValueError(f"{owner}: the learning rate must be 0 or more, and finite, not {rate}")


def rate_in(state: Mapping[str, Any], owner: str) -> float:
    """The learning rate that a state dict holds."""
    found = {LEARNING_RATE: state[LEARNING_RATE]} if LEARNING_RATE in state else {}
    rate = float(checked(found, {LEARNING_RATE: ops.Spec((), np.float64)}, owner)[LEARNING_RATE])
    check_rate(rate, owner)
    return rate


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
