"""Optimizers for eager tensors. They run the operators that `netbrew.net.optimizer` adds to a net."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.net import optimizer as builders
from netbrew.net.eager import _backward
from netbrew.net.eager._module import Module
from netbrew.net.eager._operation import explained, operation_for, run, run_all
from netbrew.net.eager._state import current, switched
from netbrew.net.eager._tensor import Tensor
from netbrew.net.eager._terms import Leaf, Term, literal, number
from netbrew.ops import GradientError, NetError, find_operator
from netbrew.ops._stored import Stored
from netbrew.ops.kit import Slices


class Optimizer:
    """`lr` may be changed between steps. `weight_decay` spares parameters with under two axes, such as biases.

    A sparse gradient updates only its rows, each once.
    """

    _dense: str
    _sparse: str
    _state_names: Sequence[str]
    _sign = -1  # that the operators want on the learning rate

    def __init__(self, parameters: Module | Iterable[Tensor], lr: float, weight_decay: float, **settings: Any) -> None:
        kind = type(self).__name__
        if isinstance(parameters, Tensor):
            raise TypeError(f"{kind} takes a module or a list of tensors. Pass one tensor as [w].")
        given = parameters.named_parameters() if isinstance(parameters, Module) else parameters
        self.parameters = list({id(p): p for p in (given.values() if isinstance(given, Mapping) else given)}.values())
        if not self.parameters:
            raise ValueError(f"{kind} got no parameters")
        if not all(isinstance(each, Tensor) and isinstance(each._term.origin, Leaf) for each in self.parameters):
            raise TypeError(f"{kind}: each parameter must be a tensor that was made with requires_grad=True")
        for name, value in {"lr": lr, "weight_decay": weight_decay, **settings}.items():
            if not value >= 0:
                raise ValueError(f"{kind}: {name} must be 0 or more, not {value}")
        self.lr, self.weight_decay = lr, weight_decay
        self.steps = 0
        self._settings = settings
        self._states: dict[int, dict[str, Tensor]] = {}  # by the parameter's position

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient. Pending gradients still use the values from before."""
        if current.mode.trace:
            raise GradientError("an optimizer can't step inside a trace", "Pass it to eager.to_trainable.")
        rate = self._sign * self.lr
        shared = {"lr": literal([rate], np.float32), "iteration": literal([self.steps + 1])}  # as a net counts
        with switched(grad=False), _stepping:
            for position, parameter in enumerate(self.parameters):
                if parameter._grad is not None and parameter.requires_grad:
                    if position not in self._states:
                        zeros = np.zeros(parameter.shape, parameter.dtype)
                        self._states[position] = {name: Tensor(zeros) for name in self._state_names}
                    if parameter.dtype != shared["lr"].dtype:
                        shared["lr"] = literal([rate], parameter.dtype)
                    carried = {"param": parameter, **self._states[position]}
                    self._update(carried, shared | self._prepared(parameter, parameter._grad._as_gradient()))
        self.steps += 1

    def _prepared(self, parameter: Tensor, gradient: _backward.Gradient) -> dict[str, Term]:
        """The inputs `grad` and perhaps `indices`: with each row once, and with the weight decay."""
        weights, found = parameter._term, {}
        if isinstance(gradient, Slices):
            indices, values = _backward.flattened(gradient)
            found["indices"], places = run_all("Unique", run("WrapIndices", weights, indices), outputs=2)
            gradient = run("UnsortedSegmentSum", values, places, num_segments=found["indices"].shape[0])
        if self.weight_decay and weights.ndim > 1:
            touched = run("Gather", weights, found["indices"]) if found else weights
            factors = [number(factor, weights.dtype) for factor in (1, self.weight_decay)]
            gradient = run("WeightedSum", gradient, factors[0], touched, factors[1])
        return found | {"grad": gradient}

    def _update(self, carried: dict[str, Tensor], given: dict[str, Term]) -> None:
        """Run the operator on the inputs that it names. Those that are `carried` become its outputs "new_..."."""
        operator = find_operator(self._sparse if "indices" in given else self._dense)
        inputs = [name for name in operator.inputs.names if name in carried or name in given]
        outputs = str(operator.outputs).split()
        results = {outputs.index(f"new_{name}"): tensor for name, tensor in carried.items()}
        _in_place(operator.name, [(carried | given)[name] for name in inputs], results, self._settings)

    def _rule(self) -> builders.Optimizer:
        """The same optimizer for a net."""
        raise NotImplementedError


_stepping = threading.RLock()


class _Awaited(Term):
    """Stands in a tensor while its memory is overwritten. Another thread that reads it gets the new value."""

    __slots__ = ("result",)

    def __init__(self, before: Term) -> None:
        self.origin, self.index = before.origin, 0
        self.result = Stored(before.value.kind, before.value.memory, before.value.address)

    @property
    def value(self) -> Stored:  # type: ignore[override]
        with _stepping:
            return self.result


def _in_place(type: str, inputs: Sequence[Tensor | Term], results: Mapping[int, Tensor], arguments: Any) -> None:
    """Run an operator whose outputs replace some of its inputs. It overwrites those that nothing else holds.

    So a sparse update costs only its rows, and yet no graph, view or detached tensor ever sees a value change.
    """
    awaited, into = {}, {}
    for output, tensor in results.items():
        before = weakref.ref(tensor._term.value)
        tensor._term = awaited[output] = _Awaited(tensor._term)
        if before() is None:
            into[output] = awaited[output].result
        else:
            awaited[output].result = before() or awaited[output].result
    try:
        terms = [item if isinstance(item, Term) else item._term for item in inputs]
        values = operation_for(type, terms, arguments).routine.run([term.value for term in terms], into=into)
        for output, term in awaited.items():
            term.result = values[output]
    except NetError as error:  # an update checks its data before it writes
        raise explained(error, type) from None
    finally:
        for output, tensor in results.items():
            tensor._term = Term(awaited[output].result, awaited[output].origin)


class SGD(Optimizer):
    """Plain steps, or steps with `momentum`."""

    _dense, _sparse = "MomentumSGDUpdate", "SparseMomentumSGDUpdate"

    def __init__(
        self,
        parameters: Module | Iterable[Tensor],
        lr: float = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, momentum=momentum, nesterov=nesterov)
        self._state_names, self._sign = (["moment"], 1) if momentum else ([], -1)

    def _update(self, carried: dict[str, Tensor], given: dict[str, Term]) -> None:
        if self._state_names:
            super()._update(carried, given)
            return
        parameter, rows = carried["param"], [given["indices"]] if "indices" in given else []
        inputs: list[Tensor | Term] = [parameter, number(1, parameter.dtype), *rows, given["grad"], given["lr"]]
        _in_place("ScatterWeightedSum" if rows else "WeightedSum", inputs, {0: parameter}, {})

    def _rule(self) -> builders.Optimizer:
        return builders.SgdOptimizer(self.lr, **self._settings)


class Adam(Optimizer):
    """Steps by the gradients' running mean over the root of their running mean square."""

    _dense, _sparse, _state_names = "Adam", "SparseAdam", ("moment_1", "moment_2")

    def __init__(
        self,
        parameters: Module | Iterable[Tensor],
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, beta1=beta1, beta2=beta2, epsilon=epsilon)

    def _rule(self) -> builders.Optimizer:
        return builders.AdamOptimizer(self.lr, **self._settings)


class Adagrad(Optimizer):
    """Divides by the root of the summed squares."""

    _dense, _sparse, _state_names = "Adagrad", "SparseAdagrad", ("moment",)

    def __init__(
        self, parameters: Module | Iterable[Tensor], lr: float = 0.01, epsilon: float = 1e-4, weight_decay: float = 0.0
    ) -> None:
        super().__init__(parameters, lr, weight_decay, epsilon=epsilon)

    def _rule(self) -> builders.Optimizer:
        return builders.AdagradOptimizer(self.lr, **self._settings)


class Adadelta(Optimizer):
    """Scales by the ratio of the recent steps' size to the recent gradients'."""

    _dense, _sparse, _state_names = "Adadelta", "SparseAdadelta", ("moment", "moment_delta")

    def __init__(
        self,
        parameters: Module | Iterable[Tensor],
        lr: float = 1.0,
        decay: float = 0.95,
        epsilon: float = 1e-4,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, decay=decay, epsilon=epsilon)

    def _rule(self) -> builders.Optimizer:
        return builders.AdadeltaOptimizer(self.lr, **self._settings)
