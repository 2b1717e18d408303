"""What every optimizer has, including those that users write: names, a learning rate and a record of its state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from netbrew.net import core, scope, utils
from netbrew.net._state_dicts import checked, holding, specs_in
from netbrew.net.core._blob import Blob
from netbrew.net.core._net import Gradient
from netbrew.net.modeling.parameter_info import ParameterInfo
from netbrew.ops.kit import Array

if TYPE_CHECKING:
    from netbrew.net._runtime import Workspace

_instances: Counter[str] = Counter()


class AuxOptimizerParams(NamedTuple):
    """The blobs that an optimizer keeps: `local` ones for each parameter, and `shared` ones."""

    local: list[core.BlobReference]
    shared: list[core.BlobReference]


def reset_optimizer_instance_count() -> None:
    """Number optimizers from 0 again, as in "SgdOptimizer_0_lr_cpu"."""
    _instances.clear()


class Optimizer:
    """Adds the operators that update a parameter. A subclass defines `_run`."""

    def __init__(self) -> None:
        kind = type(self).__name__
        self._name = f"{kind}_{_instances[kind]}"
        _instances[kind] += 1
        self._aux_params = AuxOptimizerParams(local=[], shared=[])
        self._lr_multiplier: Blob | None = None
        self._other_state: dict[str, None] = {}  # what a resumed run needs that Caffe2 doesn't count as auxiliary

    def __call__(
        self, net: core.Net, param_init_net: core.Net, param: ParameterInfo | Blob, grad: Gradient | str | None = None
    ) -> None:
        """Update one parameter, given as a ParameterInfo, or as a blob and its gradient."""
        if not isinstance(param, ParameterInfo):
            gradient = core.BlobReference(grad) if isinstance(grad, str) else grad
            param = ParameterInfo(None, core.BlobReference(param), grad=gradient)
        if param.grad is None:
            raise ValueError(f'{type(self).__name__} needs the gradient of "{param}"')
        self._run(net, param_init_net, param)

    def _run(self, net: core.Net, param_init_net: core.Net, param_info: ParameterInfo) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _run(net, param_init_net, param_info)")

    def _check_names(self, parameters: Sequence[str]) -> None:
        """Refuse any setting that names a parameter which isn't among the model's."""

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params

    def state_dict(self, workspace: Workspace | None = None) -> dict[str, Array]:
        """Copies of what it carries from run to run, with the counter, by default from the current workspace."""
        names = self._state_names()
        source = holding(workspace, names)
        return {name: source.fetch_blob(name) for name in names}

    def load_state_dict(self, state: Mapping[str, Any], workspace: Workspace | None = None) -> None:
        """Set all that `state_dict` gave, or on an error nothing. The init net must have run."""
        names = self._state_names()
        target = holding(workspace, names)
        for name, array in checked(state, specs_in(target, names), type(self).__name__).items():
            target.feed_blob(name, array)

    def _state_names(self) -> list[str]:
        return list(dict.fromkeys(map(str, [*self._aux_params.local, *self._aux_params.shared, *self._other_state])))

    def add_lr_multiplier(self, lr_multiplier: Blob | None) -> None:
        """Multiply the learning rate by this blob on every run. Call it before the optimizer is applied."""
        self._lr_multiplier = lr_multiplier

    def get_cpu_blob_name(self, base_str: str, node_name: str = "") -> str:
        return f"{self._name}_{base_str}{node_name}_cpu"

    def get_gpu_blob_name(self, base_str: str, gpu_id: int, node_name: str = "") -> str:
        return f"{self._name}_{base_str}{node_name}_gpu{gpu_id}"

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name that belongs to this optimizer and the current device."""
        device = scope.CurrentDeviceScope()
        if device is not None and core.IsGPUDeviceType(device.device_type):
            return self.get_gpu_blob_name(base_str, device.device_id, device.node_name)
        return self.get_cpu_blob_name(base_str, device.node_name if device else "")

    def build_lr(
        self,
        net: core.Net,
        param_init_net: core.Net,
        base_learning_rate: float,
        learning_rate_blob: str | None = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[core.BlobReference, core.BlobReference]:
        """The negated learning rate, and the iteration counter. Their operators are added once for each device."""
        counter, mutex = map(core.ScopedName, (utils.OPTIMIZER_ITERATION_NAME, utils.ITERATION_MUTEX_NAME))
        iteration = utils.BuildUniqueMutexIter(param_init_net, net, counter, mutex, iter_val)
        self._other_state[str(iteration)] = None
        rate = core.ScopedBlobReference(learning_rate_blob or self.make_unique_blob_name("lr"), net)
        if not net.BlobIsDefined(rate):
            net.LearningRate(iteration, rate, base_lr=-float(base_learning_rate), policy=policy, **kwargs)
        if self._lr_multiplier is None:
            return rate, iteration
        scaled = core.ScopedBlobReference(self.make_unique_blob_name("scaled_lr"), net)
        if not net.BlobIsDefined(scaled):
            multiplier = net.CopyFromCPUInput(self._lr_multiplier, self.make_unique_blob_name("lr_multiplier"))
            net.Mul([rate, multiplier], scaled, broadcast=1)
        return scaled, iteration

    @staticmethod
    def dedup(net: core.Net, sparse_dedup_aggregator: str | None, grad: core.GradientSlice) -> core.GradientSlice:
        """Merge the rows that have the same index by their "sum" or "mean", or leave them be if None."""
        return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator) if sparse_dedup_aggregator else grad
