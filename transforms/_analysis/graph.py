"""The public Graph: a net's data flow, with its analysis and what is known of its training."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netbrew.proto import caffe2_pb2, declarations, require_utf8
from netbrew.transforms._analysis.analysis import Analysis, Shapes
from netbrew.transforms._analysis.interface import Interface
from netbrew.transforms._graph import (
    Dataflow,
    GradientSlice,
    NewWeight,
    NoInitialValue,
    TransformError,
    Value,
    parts_of,
    rename_in,
)


class Graph(Dataflow):
    """An editable view of a net. Each write of a blob name is a Value of its own, so edits can ignore in-place writes.

        for node in graph.find("Relu"):
            leaky = graph.before(node).LeakyRelu(node.inputs[0], alpha=0.1)
            graph.replace(node, leaky)
        graph.write()

    A pass gets its graph ready-made, and needn't write it. `shapes` gives those of the inputs that you feed, and the
    init net gives the rest. No edit can lose a kept blob: an external output, one in `keep`, a loss, a parameter's
    gradient, state that the net updates in place, or one that no operator reads.
    """

    analysis: Analysis

    def __init__(
        self,
        net_def: caffe2_pb2.NetDef,
        shapes: Shapes | None = None,
        keep: Iterable[Any] = (),
        init_net: caffe2_pb2.NetDef | None = None,
        *,
        check: bool = True,
    ) -> None:
        """Without `check`, it also takes a net that can only be looked at, as one whose names aren't UTF-8."""
        if check:
            require_utf8(net_def)
        super().__init__(net_def, keep=keep, init_net=init_net)
        self.analysis = Analysis(self, shapes or {})
        self.losses: list[str] = []
        self.parameters: set[str] = set()
        """The blobs that are trained. Add a name to make a parameter of it; see also `freeze`."""
        self.frozen: set[str] = set()
        """The parameters that are no longer trained."""
        self.dropped: set[str] = set()
        """The weights that others have superseded."""
        self.param_to_grad: dict[str, str | GradientSlice] = {}
        """Blob names. Change them through `set_gradient`."""
        self.grad_map: dict[str, str | GradientSlice] = {}
        self.renames: dict[str, str] = {}
        """The new names of blobs, by those that the NetDef had."""
        self._interface: Interface | None = None

    @property
    def gradients(self) -> dict[str, Value | GradientSlice]:
        """Each parameter's gradient, as it is after a run: a Value, or a GradientSlice of two."""
        return {
            name: GradientSlice(*map(self.value, found)) if isinstance(found, tuple) else self.value(found)
            for name, found in self.param_to_grad.items()
        }

    def set_gradient(self, parameter: Any, gradient: Value | GradientSlice | None) -> None:
        """Say which gradient optimizers get from now on. To alter a gradient where it stands, `replace` it."""
        name = str(parameter)
        old = self.param_to_grad.pop(name, ())
        self.grad_map.pop(name, None)
        others = self.param_to_grad.values() if isinstance(old, GradientSlice) else ()  # these may share their indices
        self.release(*set(parts_of(old)).difference(*map(parts_of, others)))
        if gradient is not None:
            parts = [part if part.producer else self.at_end().Copy(part) for part in parts_of(gradient)]
            names = [self.keep(part).name for part in parts]
            self.note_gradient(name, GradientSlice(*names) if names[1:] else names[0])

    def freeze(self, parameter: Any) -> None:
        """Stop training a parameter. Its gradient and its update are no longer kept, so `prune` can remove them."""
        self.parameters.discard(str(parameter))
        self.frozen.add(str(parameter))
        self.set_gradient(parameter, None)
        self.release(parameter)

    def initialize(self, weight: Value, array: ArrayLike) -> None:
        """Give a weight this value, in the init net and in the workspace where that has run."""
        self.analysis.require_weight(weight, "initialize")
        if (init := self.init_graph) is None:
            raise NoInitialValue(f"there is no init net to give {weight} a value in", "Pass init_net=.")
        if old := self.analysis.initial(weight.name):
            init.replace(init.keep(old), init.after(old).constant(np.asarray(array, old.dtype if old.spec else None)))
            if (fill := old.producer) and not any(value.is_used for value in fill.writes):
                init.remove(fill)
        else:
            init.keep(init.at_end().constant(array), weight.name)
        self.new_weights.restarted.add(weight.name)

    def drop_weight(self, name: str) -> None:
        """Forget a weight that the net no longer reads. It leaves the model too."""
        self.parameters.discard(name)
        self.dropped.add(name)

    def note_gradient(self, parameter: str, gradient: str | GradientSlice) -> None:
        """Record and keep a gradient that the net already leaves under these names."""
        self.param_to_grad[parameter] = self.grad_map[parameter] = gradient
        self.kept.update(dict.fromkeys(parts_of(gradient), f'it is the gradient of "{parameter}"'))

    def release(self, *names: Any) -> None:
        """Stop keeping these blobs. They also cease to be external outputs and losses."""
        super().release(*names)
        dropped = {name.name if isinstance(name, Value) else str(name) for name in names}
        self.losses[:] = [name for name in self.losses if name not in dropped]

    def rename(self, old: Any, new: str) -> None:
        """Rename a blob everywhere: in all its versions, in nested nets, the external lists and the init net."""
        old = self[old.name if isinstance(old, Value) else old].name
        if new in self.names:
            raise TransformError(f'"{old}" can\'t be renamed to "{new}", which is in use')
        self._remember_interface().rename(old, new)
        self.analysis.rename(old, new)
        declarations.rename(self.net_def, {old: new})
        self._rename(old, new)

        def swap(item: Any) -> Any:
            return GradientSlice(*map(swap, item)) if isinstance(item, tuple) else new if item == old else item

        self.renames[next((name for name, latest in self.renames.items() if latest == old), old)] = new
        rename_in(old, new, self.losses, self.parameters, self.frozen)
        self.param_to_grad, self.grad_map = (
            {swap(name): swap(gradient) for name, gradient in entries.items()}
            for entries in (self.param_to_grad, self.grad_map)
        )

    def write(self, declare: bool = True) -> None:
        """Store the edits in the NetDef and the init net. With `declare`, the external inputs and outputs follow."""
        interface = self._remember_interface() if declare and not self._is_nested else None
        were_written = self._were_written
        super().write(declare)
        lost = were_written - self._were_written
        for entries in (self.param_to_grad, self.grad_map):
            for name in [name for name, gradient in entries.items() if not lost.isdisjoint(parts_of(gradient))]:
                del entries[name]
        if interface:
            interface.restore(self)
        self._interface = None
        self.analysis.forget_roles()

    def adopt(self, name: str, weight: NewWeight) -> Value:
        self.parameters.update([name] * (weight.role == "parameter"))
        return super().adopt(name, weight)

    def _disown(self, name: str) -> None:
        self.parameters.discard(name)
        super()._disown(name)

    def _remember_interface(self) -> Interface:
        """The interface from before the edits. Call it before the NetDefs change."""
        self._interface = self._interface or Interface(self.net_def, self.init_net)
        return self._interface
