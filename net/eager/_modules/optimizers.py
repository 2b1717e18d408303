"""Optimizers for eager tensors. They run the operators that `netbrew.net.optimizer` adds to a net."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from netbrew.net import optimizer as builders
from netbrew.net.eager._autograd import (
    Gradient,
    Tensor,
    Term,
    current,
    explained,
    flattened,
    gradient_of,
    is_parameter,
    literal,
    number,
    operation_for,
    run,
    run_all,
    set_term,
    switched,
    term_of,
)
from netbrew.net.eager._modules.module import Module
from netbrew.ops import GradientError, NetError, find_operator
from netbrew.ops._cpu import Storage
from netbrew.ops._schema import new_lock
from netbrew.ops.kit import Slices


@dataclass(eq=False, repr=False)
class Optimizer:
    """Updates `parameters`, a module or a list of tensors, by their gradients. Settings may change between steps.

    `weight_decay` spares parameters with under two axes, such as biases. A sparse gradient updates only its rows.
    """

    parameters: Any
    lr: float = 0.01
    _: KW_ONLY
    weight_decay: float = 0.0

    _dense: ClassVar[str]  # the operator, whose sparse form has "Sparse" in front
    _builder: ClassVar[Callable[..., builders.Optimizer]]  # of the same optimizer for a net

    def __post_init__(self) -> None:
        kind, given = type(self).__name__, self.parameters
        if isinstance(given, Tensor):
            raise TypeError(f"{kind} takes a module or a list of tensors. Pass one tensor as [w].")
        given = given.named_parameters() if isinstance(given, Module) else given
        self.parameters = list({id(p): p for p in (given.values() if isinstance(given, Mapping) else given)}.values())
        if not self.parameters:
            raise ValueError(f"{kind} got no parameters")
        if not all(map(is_parameter, self.parameters)):
            raise TypeError(f"{kind}: each parameter must be a tensor that was made with requires_grad=True")
        if not any(each.requires_grad for each in self.parameters):
            raise ValueError(f"{kind} would train nothing, since all its parameters are frozen")
        for name in (field.name for field in fields(self)[1:]):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{kind}: {name} must be 0 or more, not {getattr(self, name)}")
            if name in ("beta1", "beta2", "decay") and getattr(self, name) >= 1:
                raise ValueError(f"{kind}: {name} must be below 1, not {getattr(self, name)}")
        if getattr(self, "nesterov", False) and not self._settings["momentum"]:
            raise ValueError(f"{kind}: nesterov needs a momentum above 0")
        self.steps = 0
        self._states: dict[tuple[int, str], Tensor] = {}  # by the parameter's position and the operator's input

    @property
    def _settings(self) -> dict[str, Any]:
        """The operator's arguments."""
        return {field.name: getattr(self, field.name) for field in fields(self)[len(fields(Optimizer)) :]}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient. Pending gradients still use the values from before."""
        if current.mode.trace:
            raise GradientError("an optimizer can't step inside a trace", "Pass it to eager.to_trainable.")
        iteration = literal([self.steps + 1])  # as a net counts
        with switched(grad=False), _stepping:
            for position, parameter in enumerate(self.parameters):
                if parameter.requires_grad and (gradient := gradient_of(parameter)) is not None:
                    given = self._gradient_inputs(parameter, gradient)
                    given |= {"lr": number(self._rate(), parameter.dtype), "iteration": iteration}
                    self._update(position, given)
        self.steps += 1

    def _gradient_inputs(self, parameter: Tensor, gradient: Gradient) -> dict[str, Term]:
        """The inputs `grad` and perhaps `indices`: with each row once, and with the weight decay."""
        weights, found = term_of(parameter), {}
        if isinstance(gradient, Slices):
            indices, values = flattened(gradient)
            found["indices"], places = run_all("Unique", run("WrapIndices", weights, indices), outputs=2)
            gradient = run("UnsortedSegmentSum", values, places, num_segments=found["indices"].shape[0])
        if self.weight_decay and weights.ndim > 1:
            touched = run("Gather", weights, found["indices"]) if found else weights
            factors = [number(factor, weights.dtype) for factor in (1, self.weight_decay)]
            gradient = run("WeightedSum", gradient, factors[0], touched, factors[1])
        return found | {"grad": gradient}

    def _rate(self) -> float:
        """The learning rate, with the sign that the operator wants."""
        return -self.lr

    def _update(self, position: int, given: dict[str, Term]) -> None:
        """Run the operator on the inputs that it names. What it has an output "new_..." for is carried along."""
        operator = find_operator("Sparse" * ("indices" in given) + self._dense)
        parameter, outputs = self.parameters[position], str(operator.outputs).split()
        carried = {"param": parameter}
        for name in operator.inputs.names:
            if name != "param" and f"new_{name}" in outputs:
                if (position, name) not in self._states:
                    self._states[position, name] = Tensor(np.zeros(parameter.shape, parameter.dtype))
                carried[name] = self._states[position, name]
        inputs = [(carried | given)[name] for name in operator.inputs.names]
        results = {outputs.index(f"new_{name}"): tensor for name, tensor in carried.items()}
        _in_place(operator.name, inputs, results, self._settings)


def net_optimizer(optimizer: Optimizer) -> builders.Optimizer:
    """The optimizer for nets that has this one's settings."""
    return type(optimizer)._builder(optimizer.lr, **optimizer._settings)


_stepping = new_lock()


class _Awaited(Term):
    """Stands in a tensor while its memory is overwritten. Another thread that reads it gets the new value."""

    __slots__ = ("result",)

    def __init__(self, before: Term) -> None:
        self.origin, self.index = before.origin, 0
        self.result = Storage(before.value.type, before.value.memory, before.value.address)

    @property
    def value(self) -> Storage:  # type: ignore[override]
        with _stepping:
            return self.result


def _in_place(type: str, inputs: Sequence[Tensor | Term], results: Mapping[int, Tensor], arguments: Any) -> None:
    """Run an operator whose outputs replace some of its inputs. It overwrites those that nothing else holds.

    So a sparse update costs only its rows, and yet no graph, view or detached tensor ever sees a value change.
    """
    awaited, into = {}, {}
    for output, tensor in results.items():
        before = weakref.ref(term_of(tensor).value)
        awaited[output] = _Awaited(term_of(tensor))
        set_term(tensor, awaited[output])
        if before() is None:
            into[output] = awaited[output].result
        else:
            awaited[output].result = before() or awaited[output].result
    try:
        terms = list(map(term_of, inputs))
        values = operation_for(type, terms, arguments).routine.run([term.value for term in terms], into=into)
        for output, term in awaited.items():
            term.result = values[output]
    except NetError as error:  # an update checks its data before it writes
        raise explained(error, type) from None
    finally:
        for output, tensor in results.items():
            set_term(tensor, Term(awaited[output].result, awaited[output].origin))


@dataclass(eq=False, repr=False)
class SGD(Optimizer):
    """Plain steps, or steps with `momentum`."""

    momentum: float = 0.0
    nesterov: bool = False

    _dense, _builder = "MomentumSGDUpdate", builders.SgdOptimizer

    def _rate(self) -> float:
        return self.lr if self.momentum else -self.lr

    def _update(self, position: int, given: dict[str, Term]) -> None:
        if self.momentum:
            super()._update(position, given)
            return
        parameter, rows = self.parameters[position], [given["indices"]] if "indices" in given else []
        inputs = [parameter, number(1, parameter.dtype), *rows, given["grad"], given["lr"]]
        _in_place("ScatterWeightedSum" if rows else "WeightedSum", inputs, {0: parameter}, {})


@dataclass(eq=False, repr=False)
class Adam(Optimizer):
    """Steps by the gradients' running mean over the root of their running mean square."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    _dense, _builder = "Adam", builders.AdamOptimizer


@dataclass(eq=False, repr=False)
class Adagrad(Optimizer):
    """Divides by the root of the summed squares."""

    epsilon: float = 1e-4

    _dense, _builder = "Adagrad", builders.AdagradOptimizer


@dataclass(eq=False, repr=False)
class Adadelta(Optimizer):
    """Scales by the ratio of the recent steps' size to the recent gradients'."""

    lr: float = 1.0
    decay: float = 0.95
    epsilon: float = 1e-4

    _dense, _builder = "Adadelta", builders.AdadeltaOptimizer
