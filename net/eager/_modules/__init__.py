"""Modules, the common layers, a pair of nets as a module, and the optimizers that train them eagerly."""

from netbrew.net.eager._modules.attention import MultiheadAttention, attention
from netbrew.net.eager._modules.clipping import clip_grad_norm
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
from netbrew.net.eager._modules.optimizers import SGD, Adadelta, Adagrad, Adam, AdamW, Optimizer, add_update

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "BatchNorm",
    "Conv",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiheadAttention",
    "NetModule",
    "Optimizer",
    "Sequential",
    "accept_shapes",
    "add_update",
    "attention",
    "clip_grad_norm",
    "cross_entropy",
    "introduce",
    "members",
]
