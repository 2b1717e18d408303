"""The two factors that scale the learning rate from run to run: the clipping ratio, and the user's injection."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from netbrew import ops
from netbrew.net import core
from netbrew.net._state_dicts import holding
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterInfo
from netbrew.net.optimizer._gradients import sum_of_squares
from netbrew.net.optimizer._placement import Placement
from netbrew.proto import caffe2_pb2

if TYPE_CHECKING:
    from netbrew.net._runtime import Workspace

_INJECTION = "lr_injection"


def clipping_ratio(
    model: ModelHelper, infos: list[ParameterInfo], placement: Placement, max_norm: float
) -> core.BlobReference:
    """`max_norm` over the norm of all the gradients together, or 1 if that is less."""
    if not max_norm > 0:
        raise ValueError(f"max_gradient_norm must be more than 0, not {max_norm}")
    net, squares = model.net, []
    with core.NameScope("norm_clipped_grad_update"):
        for number, info in enumerate(placement.one_of_each(infos)):
            with placement.beside(info):
                squares.append(net.EnsureCPUOutput(sum_of_squares(net, info, f"grad_{number}_squared_sum")))
        with core.DeviceScope(core.DeviceOption(caffe2_pb2.PROTO_CPU)):
            init_net = model.param_init_net
            limit = init_net.ConstantFill([], init_net.NextScopedBlob("clip_norm"), shape=[], value=float(max_norm))
            norm = net.Pow(net.Sum(squares, "grad_squared_full_sum"), "global_norm", exponent=0.5)
            ratio: core.BlobReference = net.Div([limit, net.Max([norm, limit], "max_norm")], "norm_ratio")
    return ratio


def injection(model: ModelHelper) -> core.BlobReference:
    blob = core.BlobReference(_INJECTION, model.param_init_net)
    if not model.param_init_net.BlobIsDefined(blob):
        model.param_init_net.ConstantFill([], blob, shape=[1], value=1.0)
    return blob


def get_lr_injection(workspace: Workspace | None = None) -> float:
    """The factor that `set_lr_injection` last set, or 1 after the init net has run."""
    workspace = holding(workspace, [])
    if not workspace.has_blob(_INJECTION):
        raise ops.BlobError(
            f'There is no blob "{_INJECTION}".',
            "Build the optimizer with allow_lr_injection=True, and run the init net.",
        )
    return float(workspace.fetch_blob(_INJECTION).item())


def set_lr_injection(lr_injection_value: float, workspace: Workspace | None = None) -> None:
    """Multiply the learning rate by this from now on, in nets built with `allow_lr_injection=True`."""
    holding(workspace, []).feed_blob(_INJECTION, np.array([lr_injection_value], np.float32).reshape(1))
