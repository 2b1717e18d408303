"""Modules, the common layers, a pair of nets as a module, and the optimizers that train them eagerly."""

from netbrew.net.eager._modules.layers import (
    BatchNorm,
    Conv,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    Sequential,
    cross_entropy,
)
from netbrew.net.eager._modules.module import Module, introduce, members
from netbrew.net.eager._modules.net_module import NetModule, accept_shapes
from netbrew.net.eager._modules.optimizers import SGD, Adadelta, Adagrad, Adam, Optimizer, net_optimizer

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "BatchNorm",
    "Conv",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "NetModule",
    "Optimizer",
    "Sequential",
    "accept_shapes",
    "cross_entropy",
    "introduce",
    "members",
    "net_optimizer",
]
