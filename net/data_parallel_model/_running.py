"""Running, checkpointing and exporting a parallelized model."""

from collections.abc import Iterable

from netbrew.net import core, model_helper, workspace
from netbrew.net.core._blob import Blob, name_of
from netbrew.net.data_parallel_model._ranks import Ranks
from netbrew.net.data_parallel_model._replicas import Replicas
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2


def RunInitNet(model: ModelHelper) -> None:
    """Initialise the parameters and create the net."""
    workspace.RunNetOnce(model.param_init_net)
    CreateNet(model, overwrite=True)


def CreateNet(model: ModelHelper, overwrite: bool = False) -> None:
    """Create the model's net in the current workspace."""
    workspace.CreateNet(model.net, overwrite=overwrite)


def RunNet(model: ModelHelper, num_iterations: int) -> None:
    """Run the model's net, once `RunInitNet` or `CreateNet` has created it."""
    workspace.RunNet(model.net, num_iterations)


def Synchronize(model: ModelHelper, timeout_sec: float | None = None) -> None:
    """Wait until every rank has come here, by default for as long as the model's collectives wait."""
    ranks = Ranks.of(model)
    if ranks.are_several:
        limit = ranks.timeout_sec if timeout_sec is None else float(timeout_sec)
        workspace.RunOperatorOnce(core.CreateOperator("Barrier", [], [], timeout_sec=limit))


def GetCheckpointParams(model: ModelHelper) -> set[core.BlobReference]:
    """The blobs to save: one device's parameters and optimizer state, and the state that all devices share.

    Database readers are left out, since each belongs to one shard. State that a transform gave each replica is all in.
    """
    replicas = Replicas(model)
    master = replicas.prefix(replicas.master)
    made = (name for op in model.InitProto().op if op.type != "CreateDB" for name in op.output)
    common = replicas.one_of_each([*replicas.state(), *(name for name in made if name.startswith(master))])
    return {*common, *map(core.BlobReference, model._own_state)}


def FinalizeAfterCheckpoint(model: ModelHelper, blobs: Iterable[Blob] | None = None, cpu_mode: bool = False) -> None:
    """Copy loaded blobs, by default all parameters and optimizer state, from rank 0's first device to all others.

    Every rank must call it. The copies are made on the CPU, whatever `cpu_mode` says.
    """
    replicas = Replicas(model)
    if blobs is None:
        names = replicas.state()
    else:
        prefixes, names = [replicas.prefix(device) for device in replicas.devices], []
        for name in sorted(map(name_of, blobs)):  # a set's order differs from rank to rank
            stem = replicas.unscoped(name)
            names += [name] if stem == name else [prefix + stem for prefix in prefixes]
    net = core.Net("checkpoint_sync_net")
    own, common = ([name for name in names if (name in model._own_state) == is_own] for is_own in (True, False))
    Ranks.of(model).broadcast(net, [*replicas.one_of_each(common), *map(core.BlobReference, dict.fromkeys(own))])
    replicas.broadcast(net, common)
    workspace.RunNetOnce(net)


def GetLearningRateBlobNames(model: ModelHelper) -> list[str]:
    """The outputs of the model's LearningRate operators, on all devices."""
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
