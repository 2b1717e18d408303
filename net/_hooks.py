"""Running the user's two graph hooks, and checking what they leave. ModelHelper and Parallelize share this."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from netbrew.net.core._net import Gradient
from netbrew.ops._schema import user_frame
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import parts_of
from netbrew.transforms._rewriting import PassContext, as_transform, is_trusted
from netbrew.transforms.passes import stop_needless_gradients

if TYPE_CHECKING:
    from netbrew.net.model_helper import ModelHelper

ForwardHook: TypeAlias = Callable[[Any], object]  # (model)
BackwardHook: TypeAlias = Callable[[Any, int, str, int], object]  # (model, num_devices, device_prefix, device_type)


def run_before_gradients(model: ModelHelper, hook: ForwardHook | None, losses: Sequence[str]) -> None:
    model._losses = list(losses)
    if hook is not None:
        _run(model, "pre_grad_net_transformer_fun", hook)
    if model._trains_in_part:  # only now, so that a parameter added after the freezing isn't cut off
        stop_needless_gradients.apply(model)


def run_after_gradients(model: ModelHelper, hook: BackwardHook | None, losses: Sequence[str]) -> None:
    if hook is None:
        return
    model._losses = list(losses)
    before, grad_map = copy.deepcopy(model.Proto()), dict(model.grad_map)
    devices = len(model._devices) or 1, model._device_prefix, model._device_type
    culprit = _run(model, "net_transformer_fun", hook, *devices)
    if not is_trusted(hook):
        _warn_of_outdated_gradients(culprit, before, model.Proto(), grad_map)


@contextmanager
def all_or_nothing(model: ModelHelper) -> Iterator[None]:
    """On an exception, put the model's nets, parameters and gradients back, so that the call can be tried again."""
    attributes = dict(vars(model))
    # Other models and the user hold these objects too, so each is refilled rather than replaced.
    nets = [(net, copy.deepcopy(net._proto)) for net in (model.net, model.param_init_net)]
    lists = [(value, list(value)) for value in attributes.values() if isinstance(value, list)]
    dicts: list[tuple[Any, Any]] = [
        (value, value.copy()) for value in attributes.values() if isinstance(value, dict | set)
    ]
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


def _run(model: ModelHelper, keyword: str, hook: Callable[..., object], *arguments: object) -> str:
    """Call a hook and check what it leaves. Returns how messages name it."""
    if not callable(hook):
        raise TypeError(f"{keyword} must be callable, not a {type(hook).__name__}")
    culprit = f"{keyword} ({as_transform(hook).name})"
    PassContext(model).call(culprit, hook, arguments)
    return culprit


def _warn_of_outdated_gradients(
    culprit: str, before: caffe2_pb2.NetDef, after: caffe2_pb2.NetDef, grad_map: Mapping[Any, Gradient]
) -> None:
    """Warn of a changed forward operator whose gradient operators are all as they were."""
    kept = set(map(_meaning, after.op))
    changed = [op for op in before.op if _meaning(op) not in kept]
    # The gradient operators of a forward operator are those that read the gradients of its outputs.
    revised = {name for op in changed if op.is_gradient_op for name in op.input}
    outdated = []
    for op in changed:
        gradients = [str(part) for name in op.output if name in grad_map for part in parts_of(grad_map[name])]
        if gradients and revised.isdisjoint(gradients):
            outdated.append(f'the {op.type} that writes "{op.output[0]}"')
    if outdated:
        others = f" and {len(outdated) - 1} more" if len(outdated) > 1 else ""
        warnings.warn(
            f"{culprit} changed {outdated[0]}{others}, but the gradient is still the old operator's."
            " To differentiate the new one, make the change in pre_grad_net_transformer_fun.",
            stacklevel=user_frame()[1],
        )


def _meaning(op: caffe2_pb2.OperatorDef) -> tuple[object, ...]:
    """What an operator computes, whatever its name, device and engine."""
    return op.type, tuple(op.input), tuple(op.output), *sorted(arg.SerializeToString() for arg in op.arg)
