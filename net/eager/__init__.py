"""Eager mode: operators that run at once, modules made of them, and a tracer that turns those into nets."""

from netbrew.net.eager import ops
from netbrew.net.eager._autograd import (
    SparseGradient,
    Tensor,
    TraceError,
    TraceWarning,
    arange,
    from_dlpack,
    grad,
    no_grad,
    ones,
    zeros,
)
from netbrew.net.eager._modules import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    AdamW,
    BatchNorm,
    Conv,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    Module,
    MultiheadAttention,
    NetModule,
    Optimizer,
    Sequential,
    attention,
    clip_grad_norm,
    cross_entropy,
)
from netbrew.net.eager._tracing import QuantizedModule, TrainableModel, quantize, to_trainable, trace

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
    "QuantizedModule",
    "Sequential",
    "SparseGradient",
    "Tensor",
    "TraceError",
    "TraceWarning",
    "TrainableModel",
    "arange",
    "attention",
    "clip_grad_norm",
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

# Pickles name a class or a function by its module, so they get the public one, which stays when the code moves.
for _name in set(__all__) - {"ops"}:
    globals()[_name].__module__ = __name__
