"""One training job, run whole, on several devices, and under mpiexec: `parallel_job.py MISHAP DEVICES`."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import Initializer
from netbrew.proto import caffe2_pb2, numpy_to_tensor
from netbrew.proto.minidb import write_minidb

BATCH, STEPS, EPOCH = 12, 4, 2
ALONE = {"engine": "MPI", "shard_id": 0, "num_shards": 1}


def write_examples():
    rng = np.random.default_rng(0)
    examples = [
        (rng.standard_normal(5, np.float32), np.array(rng.integers(7), np.int32), np.array(number % 3, np.int32))
        for number in range(BATCH * EPOCH)
    ]
    records = (caffe2_pb2.TensorProtos(protos=map(numpy_to_tensor, example)) for example in examples)
    write_minidb("examples.minidb", [(f"{key:02}", record.SerializeToString()) for key, record in enumerate(records)])


def add_inputs(model, batch):
    brew.db_input(model, ["x", "ids", "label"], batch, "examples.minidb", "minidb")


def forward(model, loss_scale, norm):
    rows = model.Gather([model.create_param("table", [7, 4], Initializer("GaussianFill")), "ids"], "rows")
    x = model.Sum([brew.fc(model, "x", "fc", 5, 4), rows], "sum")
    for layer in range(2):
        x = brew.tanh(model, brew.spatial_bn(model, x, f"bn{layer}", 4, is_test=False) if norm else x, f"act{layer}")
    _, loss = model.SoftmaxWithLoss([brew.fc(model, x, "scores", 4, 3), "label"], ["softmax", "loss"], scale=loss_scale)
    return [loss]


def add_updates(model, rate=0.2):
    optimizer.build_sgd(model, rate, momentum=0.9, policy="step", stepsize=1, gamma=0.9, max_gradient_norm=0.5)


def parallel_model(devices, rendezvous=ALONE, norm=False, rate=0.2, **options):
    model = ModelHelper("job")
    data_parallel_model.Parallelize_CPU(
        model,
        lambda model: add_inputs(model, BATCH // len(devices) // rendezvous["num_shards"]),
        lambda model, loss_scale: forward(model, loss_scale, norm),
        optimizer_builder_fun=lambda model: add_updates(model, rate),
        devices=devices,
        rendezvous=rendezvous,
        **options,
    )
    return model


def weights_of(model, prefix):
    return {str(param).removeprefix(prefix): workspace.FetchBlob(param) for param in model.GetAllParams(prefix)}


def expected_weights(norm=False):
    """What the same net learns from the whole batches, with no data_parallel_model."""
    model = ModelHelper("whole")
    add_inputs(model, BATCH)
    model.AddGradientOperators(forward(model, 1.0, norm))
    add_updates(model)
    ops.set_seed(0)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, STEPS)
    return weights_of(model, "")


def assert_same_weights(found, expected):
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=2e-5, err_msg=name)


def main(mishap, device_count):
    """Train, from the checkpoint if there is one. The mishap befalls rank 1."""
    rendezvous = data_parallel_model.MPIRendezvous()
    rank = rendezvous["shard_id"]
    own_mishap = mishap if rank == 1 else None
    devices = range(rank * device_count, (rank + 1) * device_count)
    rate = 0.25 if own_mishap == "differs" else 0.2
    model = parallel_model(devices, rendezvous | {"bucket_bytes": 32}, rate=rate)
    ops.set_seed(rank)
    data_parallel_model.RunInitNet(model)

    saved = sorted(data_parallel_model.GetCheckpointParams(model), key=str)
    if rank == 0 and Path("checkpoint").exists():
        workspace.RunOperatorOnce(core.CreateOperator("Load", [], saved, db="checkpoint", db_type="minidb"))
    data_parallel_model.FinalizeAfterCheckpoint(model)

    for step in range(first := workspace.FetchBlob("optimizer_iteration").item(), STEPS):
        if step == EPOCH and rank == 0:
            workspace.RunOperatorOnce(core.CreateOperator("Save", saved, [], db="checkpoint", db_type="minidb"))
        if step == EPOCH + 1:
            suffer(own_mishap)
            data_parallel_model.Synchronize(model, 0.5 if mishap == "sticks" else None)
        data_parallel_model.RunNet(model, 1)
    np.savez(f"rank{rank}.npz", **weights_of(model, f"cpu_{devices[-1]}/"))
    print(f"steps {first} to {STEPS} on {ops.get_num_threads()} threads\n", end="")


def suffer(mishap):
    if mishap == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif mishap == "raises":
        raise OSError("the disk is full")
    elif mishap == "exits":
        sys.exit(0)
    elif mishap == "sticks":
        time.sleep(3600)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
