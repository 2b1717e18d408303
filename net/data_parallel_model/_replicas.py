"""Where a model's replicas live, and the operators that keep them equal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from netbrew import ops
from netbrew.net import core
from netbrew.net.model_helper import ModelHelper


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

    def copies_of(self, blobs: Iterable[object]) -> list[list[core.BlobReference]]:
        """Group the blobs that differ only in their device, in the devices' order. Those with no peer are left out."""
        names = dict.fromkeys(map(str, blobs))
        groups: dict[str, list[core.BlobReference]] = {}
        for prefix in map(self.prefix, self.devices):
            for name in names:
                if name.startswith(prefix):
                    groups.setdefault(name.removeprefix(prefix), []).append(core.BlobReference(name))
        return [copies for copies in groups.values() if len(copies) > 1]

    def state(self) -> list[str]:
        """What training changes: the parameters, and whatever else the init net makes and the net updates."""
        updated = set(written_by(self._model.net))
        carried = [name for name in written_by(self._model.param_init_net) if name in updated]
        return list(dict.fromkeys([*map(str, self._model.GetAllParams("")), *carried]))

    def broadcast(self, net: core.Net, blobs: Iterable[object]) -> None:
        """Add operators that copy the master's value of each blob to the other devices."""
        with self.scope(self.master):
            for source, *targets in self.copies_of(blobs):
                for target in targets:
                    net.Copy(source, target)

    def reduce_gradients(self) -> None:
        """Add operators that give every copy of a parameter the sum of all the copies' gradients."""
        dense: dict[tuple[Any, ...], None] = {}  # parameters may share a gradient blob, which must be summed once
        with self.scope(self.master):
            for params in self.copies_of(self._model.params):
                gradients: list[Any] = [self._model.param_to_grad.get(param) for param in params]
                if len({(gradient is None, isinstance(gradient, core.GradientSlice)) for gradient in gradients}) > 1:
                    raise ops.GradientError(
                        f'The copies of "{params[0]}" must all have a dense gradient, a sparse one or none,'
                        f" but they have {gradients}"
                    )
                if isinstance(gradients[0], core.GradientSlice):
                    self._join_slices(params, gradients)
                elif gradients[0] is not None:
                    dense[tuple(map(core.BlobReference, gradients))] = None
            for total, *others in dense:
                self._model.net.Sum([total, *others], total)
                for other in others:
                    self._model.net.Copy(total, other)

    def _join_slices(self, params: Sequence[core.BlobReference], slices: Sequence[core.GradientSlice]) -> None:
        """Sparse gradients add up by joining their rows. These go to new blobs, since the indices are the user's."""
        model = self._model
        for param in params:
            joined = []
            for field, parts in zip(core.GradientSlice._fields, zip(*slices, strict=True), strict=True):
                whole = model.net.NextBlob(f"{param}_grad_{field}")
                model.net.Concat(map(core.BlobReference, parts), [whole, whole + "_split"], axis=0)
                joined.append(whole)
            model.param_to_grad[param] = model.grad_map[param] = core.GradientSlice(*joined)


def written_by(net: core.Net) -> list[str]:
    return list(dict.fromkeys(name for op in net.Proto().op for name in op.output))
