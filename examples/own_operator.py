"""Define an operator, check its gradient, and train a net with it.  Usage: python examples/own_operator.py"""

import math

import numpy as np

from netbrew.net import brew, core, optimizer, workspace
from netbrew.net.gradient_checker import check_gradients
from netbrew.net.model_helper import ModelHelper
from netbrew.ops.kit import Flat, Spec, gradient_operator, kernel, operator


@kernel
def snake(X: Flat, Y: Flat, a: float):
    for i in range(len(X)):
        Y[i] = X[i] + math.sin(a * X[i]) ** 2 / a


@kernel
def snake_gradient(X: Flat, dY: Flat, dX: Flat, a: float):
    for i in range(len(X)):
        dX[i] = dY[i] * (1 + math.sin(2 * a * X[i]))


@operator(kernel=snake)
def Snake(X: Spec, *, a: float = 1.0):
    """X + sin²(a X) / a, an activation for periodic data."""
    return X.like()


gradient_operator(Snake, reads="X dY", writes="dX", kernel=snake_gradient)


def main():
    x = np.linspace(-3, 3, 128, dtype=np.float32).reshape(-1, 1)
    check_gradients(core.CreateOperator("Snake", "x", "y", a=3.0), [x])
    print("Snake's gradient matches finite differences")

    model = ModelHelper("wave")
    hidden = model.net.Snake(brew.fc(model, "x", "fc1", dim_in=1, dim_out=32), "hidden", a=3.0)
    guess = brew.fc(model, hidden, "guess", dim_in=32, dim_out=1)
    loss = model.AveragedLoss(model.SquaredL2Distance([guess, "y"], "distance"), "loss")
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, 0.02)

    workspace.FeedBlob("x", x)
    workspace.FeedBlob("y", np.sin(4 * x))
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    for steps in 1, 999:
        workspace.RunNet(model.net, steps)
        print(f"loss {workspace.FetchBlob(loss):.5f}")


if __name__ == "__main__":
    main()
