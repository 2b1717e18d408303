"""Building the replicas, their gradients and their updates."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from netbrew.net import _hooks, core, scope
from netbrew.net.core._blob import Blobs, scoped_names
from netbrew.net.data_parallel_model._batch_norm import combine_batch_norms
from netbrew.net.data_parallel_model._memory import OptimizeGradientMemory
from netbrew.net.data_parallel_model._ranks import Ranks, outline_of
from netbrew.net.data_parallel_model._reduction import reduce_gradients
from netbrew.net.data_parallel_model._replicas import Replicas, written_by
from netbrew.net.data_parallel_model._sharing import share_parameters
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2

Builder: TypeAlias = Callable[[Any], object]
ForwardBuilder: TypeAlias = Callable[[Any, float], Blobs | None]

_DEVICE_TYPES = {"cpu": caffe2_pb2.PROTO_CPU, "gpu": caffe2_pb2.PROTO_CUDA, "ideep": caffe2_pb2.PROTO_IDEEP}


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
    rendezvous: Mapping[str, Any] | None = None,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    optimize_gradient_memory: bool = False,
    dynamic_memory_management: bool = False,
    blobs_to_keep: Blobs | None = None,
    use_nccl: bool = False,
    max_concurrent_distributed_ops: int = 16,
    cpu_device: bool = False,
    ideep: bool = False,
    num_threads_per_device: int = 4,
    shared_model: bool = False,
    combine_spatial_bn: bool = False,
    barrier_net_timeout_sec: float = Ranks.timeout_sec,
) -> None:
    """Build a replica of the model on each device, under "cpu_0/" or "gpu_0/" and so on. All of them run on the CPU.

    The steps, of which 3, 5 and 7 are left out when there is neither an update builder nor an optimizer builder:

    1. On each device, `input_builder_fun(model)`, then `forward_pass_builder_fun(model, loss_scale)` for the losses.
    2. `pre_grad_net_transformer_fun(model)`.
    3. The gradient operators are added. With or without them, `combine_spatial_bn` then pools the devices' batches.
    4. `net_transformer_fun(model, num_devices, device_prefix, device_type)`.
    5. Gradients are summed. Then `param_update_builder_fun(model)` on each device, or `optimizer_builder_fun(model)`.
    6. The init net copies the first device's parameters to the others.
    7. On each device, `post_sync_builder_fun(model)`.

    With a `rendezvous`, such as `MPIRendezvous()`, steps 5 and 6 span all ranks, and each reads its own shard.
    With `shared_model`, all devices use the first one's parameters from step 5 on.
    `optimize_gradient_memory` lets the activations' gradients share blobs.
    On an error the model is left as it was.
    """
    if dynamic_memory_management or blobs_to_keep:
        raise NotImplementedError(
            "Parallelize supports neither dynamic_memory_management nor blobs_to_keep."
            " To free all blobs but a few, call workspace.CreateNet(model.net, keep=[...])."
        )
    if param_update_builder_fun is not None and optimizer_builder_fun is not None:
        raise ValueError("Parallelize takes param_update_builder_fun or optimizer_builder_fun, not both")
    trains = param_update_builder_fun is not None or optimizer_builder_fun is not None
    model, ranks = model_helper_obj, Ranks.from_rendezvous(rendezvous, barrier_net_timeout_sec)

    with _hooks.all_or_nothing(model):
        replicas = _place(model, devices, "ideep" if ideep else "cpu" if cpu_device else "gpu")
        losses, inputs = _add_forward_passes(model, replicas, ranks, input_builder_fun, forward_pass_builder_fun)
        loss_names = [str(loss) for device_losses in losses.values() for loss in device_losses]

        _hooks.run_before_gradients(model, pre_grad_net_transformer_fun, loss_names)
        if trains:
            _add_gradients(model, replicas, losses)
        if combine_spatial_bn:
            combine_batch_norms(model)
        _hooks.run_after_gradients(model, net_transformer_fun, loss_names)

        if trains:
            reduce_gradients(model, ranks, to_all_devices=not shared_model)
        if trains and broadcast_computed_params:
            _share_computed_params(model, replicas, ranks)
        if shared_model:
            share_parameters(model)
        _on_each_device(model, replicas, param_update_builder_fun)
        if optimizer_builder_fun is not None:
            optimizer_builder_fun(model)

        shards = [] if rendezvous is None else ranks.shard_readers(model)
        _start_equal(model, replicas, ranks, inputs, shards)
        if trains:
            _on_each_device(model, replicas, post_sync_builder_fun)
        if trains and optimize_gradient_memory:
            OptimizeGradientMemory(model, {}, (), recycle_activations=False)

    # Hints for Caffe2's executor, should it load this net.
    model.Proto().type = net_type
    model.Proto().num_workers = num_threads_per_device * len(replicas.devices)
    if model._device_prefix == "gpu":
        _say_that_it_runs_on_the_cpu()


def Parallelize_CPU(*args: Any, **kwargs: Any) -> None:
    """`Parallelize`, with replicas under "cpu_0/", "cpu_1/" and so on."""
    kwargs["cpu_device"] = True
    Parallelize(*args, **kwargs)


def Parallelize_GPU(*args: Any, **kwargs: Any) -> None:
    """`Parallelize`, with replicas under "gpu_0/", "gpu_1/" and so on. They still run on the CPU."""
    kwargs["cpu_device"] = False
    Parallelize(*args, **kwargs)


@functools.cache
def _say_that_it_runs_on_the_cpu() -> None:
    logging.getLogger("netbrew").warning('netbrew has no GPU kernels: the replicas under "gpu_N/" run on the CPU.')


def _place(model: ModelHelper, devices: Iterable[int] | None, kind: str) -> Replicas:
    if model._devices:
        raise RuntimeError(f'Model "{model.name}" is parallelized already')
    if scope.CurrentNameScope():
        raise ValueError(f'Parallelize names its own scopes, so call it outside "{scope.CurrentNameScope()}"')
    if devices is None:
        devices = range(1 if kind == "gpu" else os.cpu_count() or 1)
    model._devices = list(devices)
    if not model._devices or len(set(model._devices)) < len(model._devices):
        raise ValueError(f"devices must list one or more different ids, not {model._devices}")
    model._device_prefix, model._device_type = kind, _DEVICE_TYPES[kind]
    return Replicas(model)


def _add_forward_passes(
    model: ModelHelper, replicas: Replicas, ranks: Ranks, add_inputs: Builder, add_forward_pass: ForwardBuilder
) -> tuple[dict[int, list[core.BlobReference]], set[str]]:
    """Returns each device's losses, and the blobs that the input builder writes."""
    losses, inputs = {}, set[str]()
    for device in replicas.devices:
        with replicas.scope(device):
            start = len(model.Proto().op)
            add_inputs(model)
            inputs.update(name for op in model.Proto().op[start:] for name in op.output)
            returned = add_forward_pass(model, 1 / (len(replicas.devices) * ranks.num_shards))
            losses[device] = [core.BlobReference(name) for name in scoped_names(returned)]
    return losses, inputs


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


def _share_computed_params(model: ModelHelper, replicas: Replicas, ranks: Ranks) -> None:
    updated = set(written_by(model.net))
    computed = [param for param in model.GetComputedParams("") if param in updated and param not in model._own_state]
    ranks.broadcast(model.net, replicas.one_of_each(computed))
    replicas.broadcast(model.net, computed)


def _start_equal(model: ModelHelper, replicas: Replicas, ranks: Ranks, inputs: set[str], shards: list[str]) -> None:
    """Make the replicas start equal. The input builder's state, such as a place in the data, stays each one's own."""
    init_net, state = model.param_init_net, [name for name in replicas.state() if name not in inputs]
    if ranks.are_several:
        ranks.join(init_net, [*shards, *outline_of(model.Proto(), state, inputs)])
    initialised = set(written_by(init_net))
    state = [name for name in state if name in initialised]
    ranks.broadcast(init_net, replicas.one_of_each(state))
    replicas.broadcast(init_net, state)
