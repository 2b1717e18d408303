"""Where a model's replicas live, and the operators that keep them equal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from netbrew.net import core
from netbrew.net.model_helper import ModelHelper
from netbrew.ops.kit import OPAQUE
from netbrew.transforms.shapes import infer_shapes


class Replicas:
    """The copies of a model. The one on device 3 has its blobs in the scope "cpu_3/", and the first is the master."""

    def __init__(self, model: ModelHelper) -> None:
        self._model = model
        self.devices = model.GetDevices()
        self.master = self.devices[0]

    def prefix(self, device: int) -> str:
        return f"{self._model._device_prefix}_{device}/"

    @contextmanager
    def scope(self, device: int) -> Iterator[None]:
        option = core.DeviceOption(self._model._device_type, device)
        with core.DeviceScope(option), core.NameScope(self.prefix(device).removesuffix("/")):
            yield

    def unscoped(self, name: str) -> str:
        """The name without its device's prefix."""
        return name.partition("/")[2] if name.startswith(tuple(map(self.prefix, self.devices))) else name

    def copies_of(self, blobs: Iterable[object]) -> list[list[core.BlobReference]]:
        """Group the blobs that differ only in their device, in the devices' order. One on no device is alone."""
        names = dict.fromkeys(map(str, blobs))
        groups: dict[str, list[core.BlobReference]] = {}
        for prefix in map(self.prefix, self.devices):
            for name in names:
                if name.startswith(prefix):
                    groups.setdefault(name.removeprefix(prefix), []).append(core.BlobReference(name))
        return [*groups.values(), *([core.BlobReference(name)] for name in names if self.unscoped(name) == name)]

    def one_of_each(self, blobs: Iterable[object]) -> list[core.BlobReference]:
        return [copies[0] for copies in self.copies_of(blobs)]

    def state(self) -> list[str]:
        """What training changes: the parameters, and the other tensors that the init net makes and the net updates."""
        specs = infer_shapes(self._model.InitProto(), {})
        updated = {name for name in written_by(self._model.net) if name not in specs or specs[name].dtype != OPAQUE}
        carried = [name for name in written_by(self._model.param_init_net) if name in updated]
        return list(dict.fromkeys([*map(str, self._model.GetAllParams("")), *carried]))

    def broadcast(self, net: core.Net, blobs: Iterable[object]) -> None:
        """Add operators that copy the master's value of each blob to the other devices."""
        with self.scope(self.master):
            for source, *targets in self.copies_of(blobs):
                for target in targets:
                    net.Copy(source, target)


def written_by(net: core.Net) -> list[str]:
    return list(dict.fromkeys(name for op in net.Proto().op for name in op.output))


def reorder(net: core.Net, phases: Sequence[int]) -> None:
    """Sort the operators by their phases. Those of one phase keep their order."""
    operators = net.Proto().op
    ordered = [operators[at] for at in sorted(range(len(operators)), key=phases.__getitem__)]
    del operators[:]
    operators.extend(ordered)
