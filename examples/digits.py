"""Train a small convolutional net on handwritten digits, rewriting it in both hooks. Then save it, load it, predict."""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from netbrew import ops
from netbrew.net import brew, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper

folder = sys.argv[1] if len(sys.argv) > 1 else "build/digits"
ops.set_seed(0)
rng = np.random.default_rng(0)

pixels, labels = load_digits(return_X_y=True)
images = (pixels.reshape(-1, 1, 8, 8) / 16).astype(np.float32)
train_x, test_x, train_y, test_y = train_test_split(images, labels, test_size=0.25, random_state=0)

model = ModelHelper("digits")
x = brew.tanh(model, brew.conv(model, "image", "conv1", 1, 16, kernel=3, pad=1), "act1")
x = brew.tanh(model, brew.conv(model, x, "conv2", 16, 32, kernel=3, pad=1), "act2")
x = brew.max_pool(model, x, "pool", kernel=2, stride=2)
scores = brew.fc(model, x, "scores", 32 * 4 * 4, 10)
_, loss = model.SoftmaxWithLoss([scores, "label"], ["probabilities", "loss"])


def use_relu(model):
    """Runs before the gradients are added, so they follow the change."""
    for op in model.Proto().op:
        if op.type == "Tanh":
            op.type = "Relu"
            print(f"forward hook:  {op.output[0]} = Tanh({op.input[0]}) is now a Relu")


def clip_gradients(model, num_devices, device_prefix, device_type):
    """Runs after them, and before the optimizer reads them."""
    for weight in model.weights:
        gradient = model.param_to_grad[weight]
        model.net.Clip(gradient, gradient, min=-0.1, max=0.1)
        print(f"gradient hook: {gradient} is clipped to [-0.1, 0.1]")


model.AddGradientOperators([loss], pre_grad_net_transformer_fun=use_relu, net_transformer_fun=clip_gradients)
optimizer.build_sgd(model, 0.05, momentum=0.9, policy="step", stepsize=400, gamma=0.3)

workspace.RunNetOnce(model.param_init_net)
workspace.CreateNet(model.net, input_blobs=["image", "label"], keep=[loss])
for _ in (progress := trange(1200, desc="training")):
    batch = rng.choice(len(train_x), 32)
    workspace.FeedBlob("image", train_x[batch])
    workspace.FeedBlob("label", train_y[batch])
    workspace.RunNet(model.net)
    progress.set_postfix(loss=f"{workspace.FetchBlob(loss):.4f}", refresh=False)

pair.save(folder, model, inputs=["image"], outputs=[scores])
print(f"saved init_net.pb and predict_net.pb in {folder}")

workspace.ResetWorkspace()
predictor = workspace.Predictor(*pair.load(folder))
(predicted,) = predictor.run([test_x])
print(f"accuracy on {len(test_y)} held-out digits: {np.mean(predicted.argmax(axis=1) == test_y):.1%}")
