"""Eager mode: operators that run at once, modules made of them, and a tracer that turns those into nets."""

from netbrew.net.eager import ops
from netbrew.net.eager._creation import arange, from_dlpack, ones, zeros
from netbrew.net.eager._layers import BatchNorm, Conv, Dropout, Embedding, LayerNorm, Linear, Sequential, cross_entropy
from netbrew.net.eager._module import Module
from netbrew.net.eager._net_module import NetModule
from netbrew.net.eager._optimizers import SGD, Adadelta, Adagrad, Adam, Optimizer
from netbrew.net.eager._quantize import QuantizedModule, quantize
from netbrew.net.eager._recording import TraceError, TraceWarning
from netbrew.net.eager._state import no_grad
from netbrew.net.eager._tensor import SparseGradient, Tensor, grad
from netbrew.net.eager._trace import trace
from netbrew.net.eager._trainable import TrainableModel, to_trainable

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
    "QuantizedModule",
    "Sequential",
    "SparseGradient",
    "Tensor",
    "TraceError",
    "TraceWarning",
    "TrainableModel",
    "arange",
    "cross_entropy",
    "from_dlpack",
    "grad",
    "no_grad",
    "ones",
    "ops",
    "quantize",
    "to_trainable",
    "trace",
    "zeros",
]
