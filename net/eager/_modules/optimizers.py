"""Optimizers for eager tensors. They run the operators that `netbrew.net.optimizer` adds to a net."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from netbrew.net import optimizer as builders
from netbrew.net._state_dicts import checked
from netbrew.net.eager._autograd import (
    Gradient,
    Tensor,
    Term,
    current,
    dense,
    gradient_of,
    literal,
    number,
    run,
    switched,
    term_of,
)
from netbrew.net.eager._modules.clipping import clipped, merged_rows
from netbrew.net.eager._modules.in_place import run_in_place, stepping
from netbrew.net.eager._modules.module import parameters_of
from netbrew.net.model_helper import ModelHelper
from netbrew.net.optimizer._rule import LEARNING_RATE, UpdateRule, check_rate, rate_in
from netbrew.ops import BlobError, GradientError, Spec, find_operator
from netbrew.ops._schema import Operator
from netbrew.ops.kit import Array, Slices

_STEPS = "steps"
_NO_NUMBERS = ("parameters", "schedule", "clip_norm", "decayed")  # among the settings


@dataclass(eq=False, repr=False)
class Optimizer:
    """Updates `parameters`, a module or a list of tensors, by their gradients. Settings may change between steps.

    `weight_decay` spares parameters with under two axes, such as biases. A sparse gradient updates only its rows.
    `schedule` holds the `policy` that scales `lr`, and its arguments, as the LearningRate operator takes them.
    With `clip_norm`, a step uses the gradients as `clip_grad_norm` would leave them.
    """

    parameters: Any
    lr: float = 0.01
    _: KW_ONLY
    weight_decay: float = 0.0
    schedule: Mapping[str, Any] | None = None
    clip_norm: float | None = None

    _dense: ClassVar[str]  # the operator, whose sparse form has "Sparse" in front
    _builder: ClassVar[Callable[..., UpdateRule]]  # of the same optimizer for a net

    def __post_init__(self) -> None:
        kind = type(self).__name__
        self.parameters = parameters_of(self.parameters, kind)
        if not self.parameters:
            raise ValueError(f"{kind} got no parameters")
        if not any(each.requires_grad for each in self.parameters):
            raise ValueError(f"{kind} would train nothing, since all its parameters are frozen")
        for name in (each.name for each in fields(self) if each.name not in _NO_NUMBERS):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{kind}: {name} must be 0 or more, not {getattr(self, name)}")
            if name in ("beta1", "beta2", "decay") and getattr(self, name) >= 1:
                raise ValueError(f"{kind}: {name} must be below 1, not {getattr(self, name)}")
        if getattr(self, "nesterov", False) and not self._settings["momentum"]:
            raise ValueError(f"{kind}: nesterov needs a momentum above 0")
        if self.clip_norm is not None and not self.clip_norm > 0:
            raise ValueError(f"{kind}: clip_norm must be more than 0, not {self.clip_norm}")
        if self.schedule is not None and not (isinstance(self.schedule, Mapping) and "policy" in self.schedule):
            raise TypeError(f'{kind}: schedule must be a dict with a "policy" and its arguments, not {self.schedule!r}')
        self.steps = 0
        self._states: dict[tuple[int, str], Tensor] = {}  # by the parameter's position and the operator's input
        self.scheduled_lr()  # refuses a faulty schedule

    @property
    def _settings(self) -> dict[str, Any]:
        """The operator's arguments."""
        return {each.name: getattr(self, each.name) for each in fields(self)[len(fields(Optimizer)) :]}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def scheduled_lr(self) -> float:
        """The learning rate of the next step."""
        check_rate(self.lr, type(self).__name__)
        if self.schedule is None or self.lr == 0:
            return self.lr
        with switched(grad=False):
            rate = run("LearningRate", literal([self.steps + 1]), base_lr=float(self.lr), **self.schedule)
        return float(rate.value.peek().item())

    def step(self) -> None:
        """Update each parameter that has a gradient. Pending gradients still use the values from before."""
        if current.mode.trace:
            raise GradientError("an optimizer can't step inside a trace", "Pass it to eager.to_trainable.")
        iteration = literal([self.steps + 1])  # as a net counts
        rate, gradients = self._sign() * self.scheduled_lr(), self._gradients()
        with switched(grad=False), stepping:
            for position, parameter in enumerate(self.parameters):
                if parameter in gradients:
                    given = self._gradient_inputs(parameter, gradients[parameter])
                    self._update(position, given | {"lr": number(rate, parameter.dtype), "iteration": iteration})
        self.steps += 1

    def state_dict(self) -> dict[str, Array]:
        """The number of steps, `lr`, and copies of what it keeps for each parameter, by that one's position."""
        kept = {f"{position}.{name}": tensor.numpy() for (position, name), tensor in self._states.items()}
        return {_STEPS: np.array(self.steps, np.int64), LEARNING_RATE: np.array(self.lr, np.float64), **kept}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set all that `state_dict` gave, or on an error nothing. The parameters must be in the same order."""
        kind, wanted = type(self).__name__, {_STEPS: Spec((), np.int64), LEARNING_RATE: Spec((), np.float64)}
        slots: dict[str, tuple[int, str]] = {}
        for position in range(len(self.parameters)):
            own = {f"{position}.{name}": (position, name) for name in self._state_names()}
            if isinstance(state, Mapping) and any(key in state for key in own):  # one that has never stepped has none
                slots |= own
        arrays = checked(state, wanted | {key: self._state_spec(*slot) for key, slot in slots.items()}, kind)
        steps, rate = int(arrays[_STEPS]), rate_in(arrays, kind)
        if steps < 0:
            raise ValueError(f"{kind}: the state's steps must be 0 or more, not {steps}")
        if steps and self._state_names() and not slots:
            raise BlobError(f'the state has taken {steps} steps, but holds no "{self._state_names()[0]}" for {kind}')
        self._states = {slot: Tensor(arrays[key]) for key, slot in slots.items()}
        self.steps, self.lr = steps, rate

    def _gradients(self) -> Mapping[Tensor, Gradient]:
        trained = (parameter for parameter in self.parameters if parameter.requires_grad)
        found = {parameter: gradient for parameter in trained if (gradient := gradient_of(parameter)) is not None}
        return found if self.clip_norm is None else clipped(found, self.clip_norm)[0]

    def _gradient_inputs(self, parameter: Tensor, gradient: Gradient) -> dict[str, Term]:
        """The inputs `grad` and perhaps `indices`: with each row once, and with the weight decay."""
        weights, found = term_of(parameter), {}
        if isinstance(gradient, Slices):
            found["indices"], gradient = merged_rows(parameter, gradient)
        if self.weight_decay and weights.ndim > 1:
            touched = run("Gather", weights, found["indices"]) if found else weights
            factors = [number(factor, weights.dtype) for factor in (1, self.weight_decay)]
            gradient = run("WeightedSum", gradient, factors[0], touched, factors[1])
        return found | {"grad": gradient}

    def _sign(self) -> int:
        """The sign with which the operator takes the learning rate."""
        return -1

    def _state_names(self) -> list[str]:
        """The names of the state that it keeps for each parameter."""
        return _state_inputs(find_operator(self._dense))

    def _state_spec(self, position: int, name: str) -> Spec:
        return Spec(self.parameters[position].shape, self.parameters[position].dtype)

    def _state(self, position: int, name: str) -> Tensor:
        if (position, name) not in self._states:
            spec = self._state_spec(position, name)
            self._states[position, name] = Tensor(np.zeros(spec.shape, spec.dtype))
        return self._states[position, name]

    def _arguments(self, parameter: Tensor) -> dict[str, Any]:
        return self._settings

    def _update(self, position: int, given: dict[str, Term]) -> None:
        """Run the operator on one parameter, its state and the `given` inputs."""
        operator = find_operator("Sparse" * ("indices" in given) + self._dense)
        parameter, outputs = self.parameters[position], str(operator.outputs).split()
        carried = {"param": parameter} | {name: self._state(position, name) for name in _state_inputs(operator)}
        inputs = [(carried | given)[name] for name in operator.inputs.names]
        results = {outputs.index(f"new_{name}"): tensor for name, tensor in carried.items()}
        run_in_place(operator.name, inputs, results, self._arguments(parameter))

    def _for_net(self, model: ModelHelper, blobs: Mapping[Tensor, str]) -> UpdateRule:
        """The builder's optimizer with these settings. Any weight decay that isn't part of it is added to the model."""
        if self.weight_decay:
            builders.add_weight_decay(model, self.weight_decay)
        return type(self)._builder(self.lr, **self._settings, **self.schedule or {}, adjustable_lr=True)


def _state_inputs(operator: Operator) -> list[str]:
    """An update operator's state: the inputs, other than the parameter, for which it has an output "new_..."."""
    outputs = str(operator.outputs).split()
    return [name for name in operator.inputs.names if name != "param" and f"new_{name}" in outputs]


def add_update(model: ModelHelper, optimizer: Optimizer, blobs: Mapping[Tensor, str]) -> UpdateRule:
    """Add to a model what the optimizer's `step` does. `blobs` names the tensors that get gradients there.

    The parameters that a hook has made, such as LoRA's, are updated too.
    """
    own, traced = set(optimizer.parameters), set(blobs.values())
    chosen = {tensor: blob for tensor, blob in blobs.items() if tensor in own}
    names = [*chosen.values(), *(str(blob) for blob in model.param_to_grad if blob not in traced)]
    if not names:
        raise GradientError("none of the optimizer's parameters gets a gradient from the loss")
    if optimizer.clip_norm is not None:
        builders.clip_grad_norm(model, optimizer.clip_norm, names)
    return builders.build(model, optimizer._for_net(model, chosen), parameters=names)


@dataclass(eq=False, repr=False)
class SGD(Optimizer):
    """Stochastic gradient descent, with optional `momentum`."""

    momentum: float = 0.0
    nesterov: bool = False

    _dense, _builder = "MomentumSGDUpdate", builders.SgdOptimizer

    def _sign(self) -> int:
        return 1 if self.momentum else -1

    def _state_names(self) -> list[str]:
        return super()._state_names() if self.momentum else []

    def _update(self, position: int, given: dict[str, Term]) -> None:
        if self.momentum:
            super()._update(position, given)
            return
        parameter, rows = self.parameters[position], [given["indices"]] if "indices" in given else []
        inputs = [parameter, number(1, parameter.dtype), *rows, given["grad"], given["lr"]]
        run_in_place("ScatterWeightedSum" if rows else "WeightedSum", inputs, {0: parameter}, {})


@dataclass(eq=False, repr=False)
class Adam(Optimizer):
    """Caffe2's Adam: steps by the gradients' running mean over the root of their running mean square."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    _dense, _builder = "Adam", builders.AdamOptimizer


@dataclass(eq=False, repr=False)
class AdamW(Optimizer):
    """PyTorch's AdamW: Adam, while each step also shrinks a parameter by the learning rate times `weight_decay`.

    `decayed` is "matrices" for the parameters with two or more axes, "all", or a list of tensors.
    A sparse gradient steps the whole table, as a dense one would, or with `lazy` only its own rows.
    """

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = field(default=0.01, kw_only=True)
    decayed: str | Sequence[Tensor] = field(default="matrices", kw_only=True)
    lazy: bool = field(default=False, kw_only=True)

    _dense, _builder = "AdamW", builders.AdamWOptimizer

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.decayed, str):
            self.decayed = parameters_of(self.decayed, "AdamW's decayed")
            if not set(self.decayed) <= set(self.parameters):
                raise ValueError("AdamW: decayed lists a tensor that isn't among its parameters")
        elif self.decayed not in ("matrices", "all"):
            raise ValueError(f'AdamW: decayed must be "matrices", "all" or a list of tensors, not {self.decayed!r}')

    @property
    def _settings(self) -> dict[str, Any]:
        return {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon, "weight_decay": self.weight_decay}

    def _decays(self, parameter: Tensor) -> bool:
        if isinstance(self.decayed, str):
            return self.decayed == "all" or parameter.ndim > 1
        return any(parameter is each for each in self.decayed)

    def _arguments(self, parameter: Tensor) -> dict[str, Any]:
        return self._settings if self._decays(parameter) else self._settings | {"weight_decay": 0.0}

    def _gradient_inputs(self, parameter: Tensor, gradient: Gradient) -> dict[str, Term]:
        if self.lazy and isinstance(gradient, Slices):
            indices, values = merged_rows(parameter, gradient)
            return {"indices": indices, "grad": values}
        return {"grad": dense(gradient, parameter.shape)}

    def _state_names(self) -> list[str]:
        return [*super()._state_names(), _STEPS]

    def _state_spec(self, position: int, name: str) -> Spec:
        return Spec((1,), np.int64) if name == _STEPS else super()._state_spec(position, name)

    def _update(self, position: int, given: dict[str, Term]) -> None:
        """Step a parameter by its own count, so that one which starts late gets the full bias correction."""
        count = self._state(position, _STEPS)
        iteration = run("Iter", term_of(count))
        super()._update(position, given | {"iteration": iteration})
        count.set_data(iteration)

    def _for_net(self, model: ModelHelper, blobs: Mapping[Tensor, str]) -> UpdateRule:
        decayed = self.decayed if isinstance(self.decayed, str) else [blobs[t] for t in self.decayed if t in blobs]
        return type(self)._builder(self.lr, **self._settings, **self.schedule or {}, decayed=decayed, lazy=self.lazy)


@dataclass(eq=False, repr=False)
class Adagrad(Optimizer):
    """Adagrad: steps by the gradient over the root of the sum of all the gradients' squares."""

    epsilon: float = 1e-4

    _dense, _builder = "Adagrad", builders.AdagradOptimizer


@dataclass(eq=False, repr=False)
class Adadelta(Optimizer):
    """Adadelta: scales the gradient by the ratio of the recent steps' size to the recent gradients'."""

    lr: float = 1.0
    decay: float = 0.95
    epsilon: float = 1e-4

    _dense, _builder = "Adadelta", builders.AdadeltaOptimizer
