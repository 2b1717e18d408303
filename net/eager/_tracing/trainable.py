"""From a module and a loss to a model that the planned runtime trains."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from netbrew.net import _hooks, core, scope
from netbrew.net._runtime import Runner, Workspace
from netbrew.net._state_dicts import checked, specs_in
from netbrew.net.eager._autograd import Leaf, Tensor, as_array, is_parameter, term_of
from netbrew.net.eager._modules import Optimizer, add_update
from netbrew.net.eager._tracing.recording import TracedValue
from netbrew.net.eager._tracing.trace import FreeAxes, Function, input_names, record, title_of
from netbrew.net.eager._tracing.writing import Written
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import ExternalInitializer
from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.net.optimizer._rule import LEARNING_RATE, UpdateRule, rate_in
from netbrew.ops import BlobError, GradientError, Spec
from netbrew.ops.kit import Array
from netbrew.proto import declarations
from netbrew.transforms._graph import every_operator, fill_operators

_LOSS = "loss"


class TrainableModel(ModelHelper):
    """A ModelHelper that knows the tensors that it came from. `inputs` and `loss` are the names of those blobs.

    Run its nets as any model's, or call `step`, which keeps them in a workspace of their own, `workspace`.
    `optimizer` is the builder's optimizer that updates it, if `to_trainable` got one.
    """

    def __init__(self, name: str, written: Written) -> None:
        super().__init__(name)
        self.inputs, self.loss = written.inputs, _LOSS
        self.workspace = Workspace()
        self._runner: Runner | None = None
        self._is_initialised = False
        self.optimizer: UpdateRule | None = None
        self._eager: Optimizer | None = None  # whose `lr` the net follows
        self._followed_lr = 0.0
        self._tensors = {blob: s.tensor for blob, s in written.weights.items() if isinstance(s.tensor, Tensor)}
        for blob, value in written.weights.items():
            self.param_init_net.extend_ops(fill_operators(blob, value.term.value.peek()))
            if blob in self._tensors:
                reference = core.BlobReference(blob, self.param_init_net)
                self.create_param(reference, value.term.shape, ExternalInitializer(), _tag(value))
        self.net.AddExternalInput(*written.inputs, *written.weights)
        self.net.extend_ops(op_def for op_def, _ in written.operators)
        self.net.AddExternalOutput(_LOSS)
        declarations.record_shapes(self.Proto(), written.shapes)
        written.credit(self.Proto())
        self._has_fixed_layers = _has_fixed_layers(written)
        self._frozen.update(blob for blob, tensor in self._tensors.items() if _is_frozen(tensor))

    @property
    def _trains_in_part(self) -> bool:
        return self._has_fixed_layers or super()._trains_in_part

    def step(self, *batch: Any) -> float:
        """Run the net on the module's inputs and then the loss's, and return the loss.

        The first call creates the net. It also runs the init net, unless another method has needed its values. Any
        transform must come before both.
        """
        if len(batch) != len(self.inputs):
            raise BlobError(f'model "{self.name}" takes the inputs {self.inputs}, but got {len(batch)}')
        workspace = self.workspace
        for name, value in zip(self.inputs, batch, strict=True):
            workspace.feed_blob(name, as_array(value) if isinstance(value, Tensor | list | float | int) else value)
        self._prepare()
        if self._runner is None:
            self._runner = workspace.create_net(self.net, overwrite=True, keep=[])
        self._runner.run()
        return float(workspace.blobs[_LOSS].peek().item())

    def set_learning_rate(self, rate: float) -> None:
        """Use this base rate from the next `step` on. Setting an eager optimizer's `lr` does the same."""
        if self.optimizer is None:
            hint = "Give to_trainable an eager optimizer, or a function that returns what its builder gave."
            raise BlobError(f'model "{self.name}" knows no optimizer whose learning rate it could set', hint)
        self._initialise()
        self.optimizer.set_learning_rate(rate, self.workspace)
        if self._eager:
            self._eager.lr = self._followed_lr = rate

    def state_dict(self) -> dict[str, Array]:
        """Copies of all that `step` carries along: the module's tensors, the optimizer's state, and its rate."""
        self._prepare()
        state = {name: self.workspace.fetch_blob(name) for name in self._state_names()}
        if self.optimizer and self.optimizer.adjustable_lr:
            rate = self._eager.lr if self._eager else self.optimizer.get_learning_rate(self.workspace)
            state[LEARNING_RATE] = np.array(rate, np.float64)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set all that `state_dict` gave, or on an error nothing. `update_module` hands the weights to the module."""
        self._initialise()
        owner, wanted = f'model "{self.name}"', specs_in(self.workspace, self._state_names())
        if has_rate := self.optimizer and self.optimizer.adjustable_lr:
            wanted[LEARNING_RATE] = Spec((), np.float64)
        arrays = checked(state, wanted, owner)
        if has_rate:
            self.set_learning_rate(rate_in(arrays, owner))
            del arrays[LEARNING_RATE]
        for name, array in arrays.items():
            self.workspace.feed_blob(name, array)

    def _state_names(self) -> list[str]:
        """The parameters, and the other tensors that the init net makes and the net updates."""
        updated = {name for op in every_operator(self.Proto()) for name in op.output}
        carried = (name for op in self.InitProto().op for name in op.output if name in updated)
        blobs, names = self.workspace.blobs, dict.fromkeys([*map(str, self.GetAllParams("")), *carried])
        return [name for name in names if name in blobs and blobs[name].is_tensor()]

    def _add_optimizer(self, optimizer: Optimizer | Callable[[ModelHelper], object]) -> None:
        if isinstance(optimizer, Optimizer):
            blobs = {tensor: blob for blob, tensor in self._tensors.items() if blob in self.param_to_grad}
            self.optimizer = add_update(self, optimizer, blobs)
            self._eager, self._followed_lr = optimizer, optimizer.lr
        elif isinstance(built := optimizer(self), UpdateRule):
            self.optimizer = built

    def _initialise(self) -> None:
        if not self._is_initialised:
            self.workspace.run(self.param_init_net)
            self._is_initialised = True

    def _prepare(self) -> None:
        self._initialise()
        if self._eager and self._eager.lr != self._followed_lr:
            self.set_learning_rate(self._eager.lr)

    def update_module(self, workspace: Workspace | None = None) -> None:
        """Give the module the trained values, from where `step` keeps them, or else from the current workspace."""
        source = workspace or (self.workspace if self._is_initialised else Workspace.current)
        values = [(tensor, source.fetch_blob(blob)) for blob, tensor in self._tensors.items()]
        for tensor, value in values:
            tensor.set_data(value)


def _is_frozen(tensor: Tensor) -> bool:
    return is_parameter(tensor) and not tensor.requires_grad


def _tag(value: TracedValue) -> str:
    if not isinstance(value.term.origin, Leaf):
        return ParameterTags.COMPUTED_PARAM
    return ParameterTags.WEIGHT if value.term.ndim > 1 else ParameterTags.BIAS


def to_trainable(
    module: Function,
    loss: Function,
    inputs: Any,
    *targets: Any,
    optimizer: Optimizer | Callable[[ModelHelper], object] | None = None,
    pre_grad_net_transformer_fun: _hooks.ForwardHook | None = None,
    net_transformer_fun: _hooks.BackwardHook | None = None,
    free_axes: FreeAxes | None = None,
    name: str = "",
) -> TrainableModel:
    """Trace `loss(module(inputs), *targets)` in the module's present mode, and add the gradients and the update.

    `inputs` is an example, or a tuple of them. `optimizer` is an eager one, whose settings and choice of parameters
    count, but not what it has learnt, and whose `lr` each `step` follows; or a function that adds one to the model, as
    `optimizer.build_sgd` does. `free_axes` is as for `trace`.
    """
    examples = inputs if isinstance(inputs, tuple) else (inputs,)

    def forward(*tensors: Tensor) -> Any:
        result = loss(module(*tensors[: len(examples)]), *tensors[len(examples) :])
        if not isinstance(result, Tensor) or any(size != 1 for size in term_of(result).shape):
            found = (
                f"a tensor of shape {term_of(result).shape}" if isinstance(result, Tensor) else type(result).__name__
            )
            raise GradientError(f"the loss must be a tensor with one element, not {found}")
        if not result.requires_grad:
            raise GradientError("the loss doesn't depend on any tensor that requires a gradient")
        return result

    names = input_names(module, len(examples))
    for name_hint in input_names(loss, 1 + len(targets))[1:]:
        names.append(f"target_{len(names)}" if name_hint in (*names, _LOSS) else name_hint)
    written = record(forward, [module, loss], [*examples, *targets], names, [_LOSS], free_axes)
    with scope.EmptyNameScope():  # the traced names are full names
        model = TrainableModel(name or f"{title_of(module)}_train", written)
        model.AddGradientOperators(
            [_LOSS], pre_grad_net_transformer_fun=pre_grad_net_transformer_fun, net_transformer_fun=net_transformer_fun
        )
        if optimizer:
            model._add_optimizer(optimizer)
    return model


def _has_fixed_layers(written: Written) -> bool:
    """Whether the backward pass would go where nothing learns: through frozen weights, or to an operator with none."""
    return any(
        step.operation.differentiable
        and all(value.term.origin is None for value in step.inputs)
        and (step.operation.call.operator.gradient is None or any(s.tensor is not None for s in step.inputs))
        for step in written.steps
    )
