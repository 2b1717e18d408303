"""Optimizers, under the names of `caffe2.python.optimizer`. Call a builder after `model.AddGradientOperators`."""

from netbrew.net.optimizer._adamw import AdamWOptimizer
from netbrew.net.optimizer._adaptive import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    RmsPropOptimizer,
    WngradOptimizer,
)
from netbrew.net.optimizer._base import AuxOptimizerParams, Optimizer, reset_optimizer_instance_count
from netbrew.net.optimizer._builders import (
    add_weight_decay,
    build,
    build_adadelta,
    build_adagrad,
    build_adam,
    build_adamw,
    build_fp16_sgd,
    build_ftrl,
    build_multi_precision_sgd,
    build_rms_prop,
    build_sgd,
    build_wngrad,
)
from netbrew.net.optimizer._clipping import clip_grad_norm
from netbrew.net.optimizer._multipliers import get_lr_injection, set_lr_injection
from netbrew.net.optimizer._sgd import MultiPrecisionSgdOptimizer, SgdOptimizer

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AdamWOptimizer",
    "AuxOptimizerParams",
    "FtrlOptimizer",
    "MultiPrecisionSgdOptimizer",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "WngradOptimizer",
    "add_weight_decay",
    "build",
    "build_adadelta",
    "build_adagrad",
    "build_adam",
    "build_adamw",
    "build_fp16_sgd",
    "build_ftrl",
    "build_multi_precision_sgd",
    "build_rms_prop",
    "build_sgd",
    "build_wngrad",
    "clip_grad_norm",
    "get_lr_injection",
    "reset_optimizer_instance_count",
    "set_lr_injection",
]

_build = build  # Caffe2's name, which scripts with an optimizer of their own call
