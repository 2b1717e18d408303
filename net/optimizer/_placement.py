"""Which device each parameter lives on, so that its update is recorded there too."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from netbrew.net import core, scope
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterInfo
from netbrew.net.optimizer._gradients import values_of


class Placement:
    def __init__(self, model: ModelHelper) -> None:
        self._replicas = [f"{model._device_prefix}_{device}/" for device in model._devices]
        self._devices = {
            name: op.device_option if op.HasField("device_option") else net.device_option
            for net in (model.InitProto(), model.Proto())
            for op in net.op
            for name in op.output
        }

    def beside(self, info: ParameterInfo) -> AbstractContextManager[None]:
        """The scope of the device that writes the parameter, or else its gradient."""
        device = self._devices.get(info.name) or self._devices.get(str(values_of(info.grad))) or core.DeviceOption(0)
        return core.DeviceScope(core.DeviceOption(device.device_type, device.device_id), device.node_name)

    def in_reach(self, infos: list[ParameterInfo]) -> list[ParameterInfo]:
        """The parameters to update here: all, except that inside one replica's scope the others' are left out."""
        here = self._replica_of(scope.CurrentNameScope())
        return [info for info in infos if info.name.startswith(here)]

    def one_of_each(self, infos: list[ParameterInfo]) -> list[ParameterInfo]:
        """The first replica of each parameter. After the all-reduce, the others have the same gradient."""
        firsts: dict[str, ParameterInfo] = {}
        for info in infos:
            firsts.setdefault(info.name.removeprefix(self._replica_of(info.name)), info)
        return list(firsts.values())

    def spans_devices(self, names: Iterable[str]) -> bool:
        """Whether these blobs belong to more than one replica."""
        return len({self._replica_of(name) for name in names} - {""}) > 1

    def _replica_of(self, name: str) -> str:
        return next(filter(name.startswith, self._replicas), "")
