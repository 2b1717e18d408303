"""Running, checkpointing and exporting a parallelized model."""

from collections.abc import Iterable

from netbrew.net import core, model_helper, workspace
from netbrew.net.core._blob import Blob, name_of
from netbrew.net.data_parallel_model._replicas import Replicas, written_by
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2


def RunInitNet(model: ModelHelper) -> None:
    """Initialise the parameters and create the net."""
    workspace.RunNetOnce(model.param_init_net)
    CreateNet(model, overwrite=True)


def CreateNet(model: ModelHelper, overwrite: bool = False) -> None:
    workspace.CreateNet(model.net, overwrite=overwrite)


def RunNet(model: ModelHelper, num_iterations: int) -> None:
    workspace.RunNet(model.net, num_iterations)


def GetCheckpointParams(model: ModelHelper) -> set[core.BlobReference]:
    """The blobs to save: one device's parameters and optimizer state, and the state that all devices share."""
    replicas = Replicas(model)
    master = replicas.prefix(replicas.master)
    names = {*replicas.state(), *(name for name in written_by(model.param_init_net) if name.startswith(master))}
    copies = {copy for _, *others in replicas.copies_of(names) for copy in others}
    return set(map(core.BlobReference, names)) - copies


def FinalizeAfterCheckpoint(model: ModelHelper, blobs: Iterable[Blob] | None = None, cpu_mode: bool = False) -> None:
    """Copy loaded blobs, by default all parameters and optimizer state, from the first device to the others.

    The copies are made on the CPU, whatever `cpu_mode` says.
    """
    replicas = Replicas(model)
    if blobs is None:
        names = replicas.state()
    else:
        prefixes = [replicas.prefix(device) for device in replicas.devices]
        loaded = [name.partition("/")[2] for name in map(name_of, blobs) if name.startswith(tuple(prefixes))]
        names = [prefix + name for name in loaded for prefix in prefixes]
    net = core.Net("checkpoint_sync_net")
    replicas.broadcast(net, names)
    workspace.RunNetOnce(net)


def GetLearningRateBlobNames(model: ModelHelper) -> list[str]:
    return list(dict.fromkeys(op.output[0] for op in model.Proto().op if op.type == "LearningRate"))


def ExtractPredictorNet(
    model: ModelHelper, inputs: Iterable[Blob], outputs: Iterable[Blob], device: caffe2_pb2.DeviceOption | None
) -> tuple[core.Net, list[str]]:
    """`model_helper.ExtractPredictorNet` on the first device's replica. Inputs and outputs have no device prefix."""
    replicas = Replicas(model)
    master = replicas.prefix(replicas.master)
    full_inputs, full_outputs = ([master + name_of(blob) for blob in blobs] for blobs in (inputs, outputs))
    renames = {name: name.removeprefix(master) for name in full_inputs + full_outputs}
    return model_helper.ExtractPredictorNet(model.net, full_inputs, full_outputs, device, renames)
