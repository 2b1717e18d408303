"""Running the user's two graph hooks, and checking what they leave. ModelHelper and Parallelize share this."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from netbrew import ops
from netbrew.net import core
from netbrew.net.core._net import Gradient
from netbrew.net.core._ssa import free_inputs
from netbrew.ops._machine import user_frame
from netbrew.proto import caffe2_pb2
from netbrew.transforms import sites

if TYPE_CHECKING:
    from netbrew.net.model_helper import ModelHelper

ForwardHook: TypeAlias = Callable[[Any], object]  # (model)
BackwardHook: TypeAlias = Callable[[Any, int, str, int], object]  # (model, num_devices, device_prefix, device_type)


def run_before_gradients(model: ModelHelper, hook: ForwardHook | None, losses: Sequence[str]) -> None:
    if hook is not None:
        _Edit(model, "pre_grad_net_transformer_fun", hook).run(losses)


def run_after_gradients(model: ModelHelper, hook: BackwardHook | None, losses: Sequence[str]) -> None:
    if hook is not None:
        edit = _Edit(model, "net_transformer_fun", hook)
        edit.run(losses, len(model._devices) or 1, model._device_prefix, model._device_type)
        edit.warn_of_outdated_gradients()


@contextmanager
def all_or_nothing(model: ModelHelper) -> Iterator[None]:
    """On an exception, put the model's nets, parameters and gradients back, so that the call can be tried again."""
    attributes = dict(vars(model))
    # Other models and the user hold these objects too, so each is refilled rather than replaced.
    nets = [(net, _copy(net._proto)) for net in (model.net, model.param_init_net)]
    lists = [(value, list(value)) for value in attributes.values() if isinstance(value, list)]
    dicts = [(value, dict(value)) for value in attributes.values() if isinstance(value, dict)]
    try:
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(attributes)
        for net, proto in nets:
            net._overwrite(proto)
        for values, items in lists:
            values[:] = items
        for mapping, entries in dicts:
            mapping.clear()
            mapping.update(entries)
        raise


class _Edit:
    """One call of a hook, judged by comparing the net before and after it."""

    def __init__(self, model: ModelHelper, keyword: str, hook: Callable[..., object]) -> None:
        if not callable(hook):
            raise TypeError(f"{keyword} must be callable, not a {type(hook).__name__}")
        self._model = model
        self._hook = hook
        self._culprit = f"{keyword} ({getattr(hook, '__name__', type(hook).__name__)})"
        self._before = _copy(model.Proto())
        self._gradients_before = dict(model.grad_map)

    def run(self, losses: Sequence[str], *arguments: object) -> None:
        self._call(arguments)
        net = self._model.Proto()
        self._check_operators(net)

        # A value that the hook moved to the init net still has a producer.
        moved = _written(self._model.InitProto())
        was_computed = _written(self._before) - moved
        lost = was_computed - _written(net)
        self._check_reads(net, was_computed.difference(free_inputs(self._before.op)))
        self._check_results(losses, lost)

        self._update_gradient_map(lost)
        self._update_external_lists(net, lost)

    def _call(self, arguments: Sequence[object]) -> None:
        try:
            result = self._hook(self._model, *arguments)
        except Exception as error:
            error.add_note(f"Raised in {self._culprit}. The model is as it was before.")
            raise
        # Any other result is an accident of the hook's last line, such as a lambda's blob or a rule's report.
        result = getattr(result, "net", result)
        replacement = result.Proto() if isinstance(result, core.Net) else result
        if isinstance(replacement, caffe2_pb2.NetDef) and replacement is not self._model.Proto():
            name = self._model.net.Name()
            sites.inherit(name, replacement.name)
            self._model.net._overwrite(replacement)
            self._model.Proto().name = name

    def _check_operators(self, net: caffe2_pb2.NetDef) -> None:
        untouched = set(map(_meaning, self._before.op))
        for position, op in enumerate(net.op):
            if _meaning(op) not in untouched:
                try:
                    ops.check(op)
                except ops.NetError as error:
                    raise ops.OperatorError(
                        f'{self._culprit} left op {position} of net "{net.name}" invalid: {error}'
                    ) from None

    def _check_reads(self, net: caffe2_pb2.NetDef, internal: set[str]) -> None:
        """Blobs in `internal` were computed before they were read, and must still be."""
        written: set[str] = set()
        for position, op in enumerate(net.op):
            for name in op.input:
                if name in internal and name not in written:
                    site = sites.site_of(net, position)
                    reader = f"op {position} ({op.type}{f', added at {site}' if site else ''})"
                    raise self._lost(name, f"{reader} still reads it", "Keep the operator ahead of it, or edit both")
            written.update(op.output)

    def _check_results(self, losses: Sequence[str], lost: set[str]) -> None:
        for loss in losses:
            if loss in lost:
                raise self._lost(loss, "it is a loss", "Write the new loss under the same name")
        for param, gradient in self._model.param_to_grad.items():
            for name in _blobs_of(gradient):
                if name in lost:
                    remedy = "Keep the operator, or change or delete the entry in model.param_to_grad"
                    raise self._lost(name, f'it is the gradient of the parameter "{param}"', remedy)

    def _lost(self, blob: str, why_needed: str, remedy: str) -> ops.BlobError:
        producer = next(op.type for op in self._before.op if blob in op.output)
        return ops.BlobError(
            f'{self._culprit} took away the {producer} that writes "{blob}" in net "{self._model.net}",'
            f" but {why_needed}.\n  {remedy}."
        )

    def _update_gradient_map(self, lost: set[str]) -> None:
        model = self._model
        if model.gradient_ops_added:
            entries = (model.grad_map | model.param_to_grad).items()
            model.grad_map = {
                blob: gradient for blob, gradient in entries if lost.isdisjoint([str(blob), *_blobs_of(gradient)])
            }

    def _update_external_lists(self, net: caffe2_pb2.NetDef, lost: set[str]) -> None:
        declared = set(net.external_input)
        net.external_input.extend(name for name in free_inputs(net.op) if name not in declared)
        net.external_output[:] = [name for name in net.external_output if name not in lost or name in declared]

    def warn_of_outdated_gradients(self) -> None:
        """Warn of a changed forward operator whose gradient operators are all as they were."""
        kept = set(map(_meaning, self._model.Proto().op))
        changed = [op for op in self._before.op if _meaning(op) not in kept]
        # The gradient operators of a forward operator are those that read the gradients of its outputs.
        revised = {name for op in changed if op.is_gradient_op for name in op.input}
        outdated = []
        for op in changed:
            gradients = [self._gradients_before[name] for name in op.output if name in self._gradients_before]
            if gradients and revised.isdisjoint(name for gradient in gradients for name in _blobs_of(gradient)):
                outdated.append(f'the {op.type} that writes "{op.output[0]}"')
        if outdated:
            others = f" and {len(outdated) - 1} more" if len(outdated) > 1 else ""
            warnings.warn(
                f"{self._culprit} changed {outdated[0]}{others}, but the gradient is still the old operator's."
                " To differentiate the new one, make the change in pre_grad_net_transformer_fun.",
                stacklevel=user_frame()[1],
            )


def _copy(net: caffe2_pb2.NetDef) -> caffe2_pb2.NetDef:
    copy = caffe2_pb2.NetDef()
    copy.CopyFrom(net)
    return copy


def _written(net: caffe2_pb2.NetDef) -> set[str]:
    return {name for op in net.op for name in op.output}


def _meaning(op: caffe2_pb2.OperatorDef) -> tuple[object, ...]:
    """What an operator computes, whatever its name, device and engine."""
    return op.type, tuple(op.input), tuple(op.output), *sorted(arg.SerializeToString() for arg in op.arg)


def _blobs_of(gradient: Gradient) -> list[str]:
    return [str(blob) for blob in (gradient if isinstance(gradient, core.GradientSlice) else [gradient])]
