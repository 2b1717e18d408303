"""Building the replicas, their gradients and their updates."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from netbrew.net import _hooks, core, scope
from netbrew.net.core._blob import Blobs, scoped_names
from netbrew.net.data_parallel_model._memory import OptimizeGradientMemory
from netbrew.net.data_parallel_model._replicas import Replicas, written_by
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2

Builder: TypeAlias = Callable[[Any], object]
ForwardBuilder: TypeAlias = Callable[[Any, float], Blobs | None]


def Parallelize(
    model_helper_obj: ModelHelper,
    input_builder_fun: Builder,
    forward_pass_builder_fun: ForwardBuilder,
    param_update_builder_fun: Builder | None = None,
    optimizer_builder_fun: Builder | None = None,
    post_sync_builder_fun: Builder | None = None,
    pre_grad_net_transformer_fun: _hooks.ForwardHook | None = None,
    net_transformer_fun: _hooks.BackwardHook | None = None,
    devices: Iterable[int] | None = None,
    *,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    optimize_gradient_memory: bool = False,
    cpu_device: bool = False,
    num_threads_per_device: int = 4,
    **options: object,
) -> None:
    """Build a replica of the model on each device, under "cpu_0/" or "gpu_0/" and so on. All of them run on the CPU.

    The steps, of which 3, 5 and 7 are left out when there is neither an update builder nor an optimizer builder:

    1. On each device, `input_builder_fun(model)`, then `forward_pass_builder_fun(model, loss_scale)` for the losses.
    2. `pre_grad_net_transformer_fun(model)`.
    3. The gradient operators are added.
    4. `net_transformer_fun(model, num_devices, device_prefix, device_type)`.
    5. Gradients are summed. Then `param_update_builder_fun(model)` on each device, or `optimizer_builder_fun(model)`.
    6. The init net copies the first device's parameters to the others.
    7. On each device, `post_sync_builder_fun(model)`.

    `optimize_gradient_memory` then lets the activations' gradients share blobs.
    On an error the model is left as it was.
    """
    _check_options(options)
    if param_update_builder_fun is not None and optimizer_builder_fun is not None:
        raise ValueError("Parallelize takes param_update_builder_fun or optimizer_builder_fun, not both")
    trains = param_update_builder_fun is not None or optimizer_builder_fun is not None
    model = model_helper_obj

    with _hooks.all_or_nothing(model):
        replicas = _place(model, devices, cpu_device)
        losses = _add_forward_passes(model, replicas, input_builder_fun, forward_pass_builder_fun)
        loss_names = [str(loss) for device_losses in losses.values() for loss in device_losses]

        _hooks.run_before_gradients(model, pre_grad_net_transformer_fun, loss_names)
        if trains:
            _add_gradients(model, replicas, losses)
        _hooks.run_after_gradients(model, net_transformer_fun, loss_names)

        if trains:
            if broadcast_computed_params:
                replicas.broadcast(model.net, model.GetComputedParams(""))
            replicas.reduce_gradients()
            _on_each_device(model, replicas, param_update_builder_fun)
            if optimizer_builder_fun is not None:
                optimizer_builder_fun(model)
        _start_equal(model, replicas)
        if trains:
            _on_each_device(model, replicas, post_sync_builder_fun)
        if trains and optimize_gradient_memory:
            OptimizeGradientMemory(model, {}, (), recycle_activations=False)

    # Hints for Caffe2's executor, should it load this net.
    model.Proto().type = net_type
    model.Proto().num_workers = num_threads_per_device * len(replicas.devices)


def Parallelize_CPU(*args: Any, **kwargs: Any) -> None:
    kwargs["cpu_device"] = True
    Parallelize(*args, **kwargs)


def Parallelize_GPU(*args: Any, **kwargs: Any) -> None:
    kwargs["cpu_device"] = False
    Parallelize(*args, **kwargs)


_TUNING_HINTS = {"barrier_net_timeout_sec", "max_concurrent_distributed_ops", "use_nccl"}
_UNSUPPORTED = {
    "blobs_to_keep",
    "combine_spatial_bn",
    "dynamic_memory_management",
    "ideep",
    "rendezvous",
    "shared_model",
}


def _check_options(options: dict[str, object]) -> None:
    for keyword, value in options.items():
        if keyword not in _TUNING_HINTS | _UNSUPPORTED:
            raise TypeError(f"Parallelize() got an unexpected keyword argument {keyword!r}")
        if keyword in _UNSUPPORTED and value:
            raise NotImplementedError(f"Parallelize does not support {keyword}: leave it out")


def _place(model: ModelHelper, devices: Iterable[int] | None, cpu_device: bool) -> Replicas:
    if model._devices:
        raise RuntimeError(f'Model "{model.name}" is parallelized already')
    if scope.CurrentNameScope():
        raise ValueError(f'Parallelize names its own scopes, so call it outside "{scope.CurrentNameScope()}"')
    if devices is None:
        devices = range((os.cpu_count() or 1) if cpu_device else 1)
    model._devices = list(devices)
    if not model._devices or len(set(model._devices)) < len(model._devices):
        raise ValueError(f"devices must list one or more different ids, not {model._devices}")
    model._device_prefix = "cpu" if cpu_device else "gpu"
    model._device_type = caffe2_pb2.PROTO_CPU if cpu_device else caffe2_pb2.PROTO_CUDA
    return Replicas(model)


def _add_forward_passes(
    model: ModelHelper, replicas: Replicas, add_inputs: Builder, add_forward_pass: ForwardBuilder
) -> dict[int, list[core.BlobReference]]:
    losses = {}
    for device in replicas.devices:
        with replicas.scope(device):
            add_inputs(model)
            returned = add_forward_pass(model, 1 / len(replicas.devices))
            losses[device] = [core.BlobReference(name) for name in scoped_names(returned)]
    return losses


def _add_gradients(model: ModelHelper, replicas: Replicas, losses: dict[int, list[core.BlobReference]]) -> None:
    if not any(losses.values()):
        raise ValueError("To train, forward_pass_builder_fun must return a list of losses")
    seeds = {}
    for device in replicas.devices:
        with replicas.scope(device):
            for loss in losses[device]:
                seeds[loss] = model.net.ConstantFill(loss, loss + "_grad", value=1.0)
    model.AddGradientOperators(seeds)


def _on_each_device(model: ModelHelper, replicas: Replicas, build: Builder | None) -> None:
    if build is not None:
        for device in replicas.devices:
            with replicas.scope(device):
                build(model)


def _start_equal(model: ModelHelper, replicas: Replicas) -> None:
    initialised = set(written_by(model.param_init_net))
    replicas.broadcast(model.param_init_net, [name for name in replicas.state() if name in initialised])
