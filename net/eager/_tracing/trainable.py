"""From a module and a loss to a model that the planned runtime trains."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netbrew.net import _hooks, core, scope
from netbrew.net import optimizer as builders
from netbrew.net._runtime import Runner, Workspace
from netbrew.net.eager._autograd import Leaf, Tensor, as_array, is_parameter, term_of
from netbrew.net.eager._modules import Optimizer, net_optimizer
from netbrew.net.eager._tracing.recording import TracedValue
from netbrew.net.eager._tracing.trace import FreeAxes, Function, input_names, record, title_of
from netbrew.net.eager._tracing.writing import Written
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import ExternalInitializer
from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.ops import BlobError, GradientError
from netbrew.proto import declarations
from netbrew.transforms._graph import fill_operators

_LOSS = "loss"


class TrainableModel(ModelHelper):
    """A ModelHelper that knows the tensors that it came from. `inputs` and `loss` are the names of those blobs.

    Run its nets as any model's, or call `step`, which keeps them in a workspace of their own, `workspace`.
    """

    def __init__(self, name: str, written: Written) -> None:
        super().__init__(name)
        self.inputs, self.loss = written.inputs, _LOSS
        self.workspace = Workspace()
        self._runner: Runner | None = None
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

        The first call runs the init net and creates the net, so any transform must come before it.
        """
        if len(batch) != len(self.inputs):
            raise BlobError(f'model "{self.name}" takes the inputs {self.inputs}, but got {len(batch)}')
        workspace = self.workspace
        for name, value in zip(self.inputs, batch, strict=True):
            workspace.feed_blob(name, as_array(value) if isinstance(value, Tensor | list | float | int) else value)
        if self._runner is None:
            workspace.run(self.param_init_net)
            self._runner = workspace.create_net(self.net, overwrite=True, keep=[])
        self._runner.run()
        return float(workspace.blobs[_LOSS].peek().item())

    def update_module(self, workspace: Workspace | None = None) -> None:
        """Give the module the trained values, from where `step` keeps them, or else from the current workspace."""
        source = workspace or (self.workspace if self._runner else Workspace.current)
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
    count, but not what it has learnt; or a function that adds one to the model, as `optimizer.build_sgd` does.
    `free_axes` is as for `trace`.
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
        if isinstance(optimizer, Optimizer):
            _add_update(model, optimizer)
        elif optimizer:
            optimizer(model)
    return model


def _has_fixed_layers(written: Written) -> bool:
    """Whether the backward pass would go where nothing learns: through frozen weights, or to an operator with none."""
    return any(
        step.operation.differentiable
        and all(value.term.origin is None for value in step.inputs)
        and (step.operation.call.operator.gradient is None or any(s.tensor is not None for s in step.inputs))
        for step in written.steps
    )


def _add_update(model: TrainableModel, optimizer: Optimizer) -> None:
    own = set(map(id, optimizer.parameters))
    chosen = [blob for blob, tensor in model._tensors.items() if id(tensor) in own and blob in model.param_to_grad]
    if not chosen:
        raise GradientError("none of the optimizer's parameters gets a gradient from the loss")
    if optimizer.weight_decay:
        builders.add_weight_decay(model, optimizer.weight_decay)
    builders.build(model, net_optimizer(optimizer), parameters=chosen)
