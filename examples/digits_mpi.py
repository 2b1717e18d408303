"""Train the digits net on several processes: `mpiexec -n 2 python examples/digits_mpi.py`. It also runs alone."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from netbrew import ops
from netbrew.net import brew, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper

BATCH_PER_RANK, STEPS = 32, 600

rendezvous = data_parallel_model.MPIRendezvous()
rank, size = rendezvous["shard_id"], rendezvous["num_shards"]
ops.set_seed(rank)
rng = np.random.default_rng(rank)

pixels, labels = load_digits(return_X_y=True)
images = (pixels.reshape(-1, 1, 8, 8) / 16).astype(np.float32)
train_x, test_x, train_y, test_y = train_test_split(images, labels, test_size=0.25, random_state=0)
own_x, own_y = train_x[rank::size], train_y[rank::size]


def add_forward_pass(model, loss_scale):
    x = brew.relu(model, brew.conv(model, "image", "conv1", 1, 16, kernel=3, pad=1), "act1")
    x = brew.relu(model, brew.conv(model, x, "conv2", 16, 32, kernel=3, pad=1), "act2")
    x = brew.max_pool(model, x, "pool", kernel=2, stride=2)
    scores = brew.fc(model, x, "scores", 32 * 4 * 4, 10)
    _, loss = model.SoftmaxWithLoss([scores, "label"], ["probabilities", "loss"], scale=loss_scale)
    return [loss]


def add_updates(model):
    optimizer.build_sgd(model, 0.05, momentum=0.9, policy="step", stepsize=400, gamma=0.3)


model = ModelHelper("digits")
data_parallel_model.Parallelize_CPU(
    model,
    input_builder_fun=lambda model: None,  # the loop below feeds the batches
    forward_pass_builder_fun=add_forward_pass,
    optimizer_builder_fun=add_updates,
    devices=[0],
    rendezvous=rendezvous,
)

workspace.RunNetOnce(model.param_init_net)  # every rank now has rank 0's weights
workspace.CreateNet(model.net, input_blobs=["cpu_0/image", "cpu_0/label"], keep=["cpu_0/loss"])
for step in range(1, STEPS + 1):
    batch = rng.choice(len(own_x), BATCH_PER_RANK)
    workspace.FeedBlob("cpu_0/image", own_x[batch])
    workspace.FeedBlob("cpu_0/label", own_y[batch])
    workspace.RunNet(model.net)
    if rank == 0 and step % 100 == 0:
        print(f"step {step}: loss {workspace.FetchBlob('cpu_0/loss') * size:.4f}", flush=True)

if rank == 0:  # the predictor has no collectives, so one rank may run it alone
    predict_net, _ = data_parallel_model.ExtractPredictorNet(model, ["image"], ["scores"], device=None)
    workspace.FeedBlob("image", test_x)
    workspace.RunNetOnce(predict_net)
    accuracy = np.mean(workspace.FetchBlob("scores").argmax(axis=1) == test_y)
    print(f"accuracy on {len(test_y)} held-out digits, after training on {size} rank{'s' * (size > 1)}: {accuracy:.1%}")
