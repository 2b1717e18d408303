"""A module that is about to be quantized: its trace, and the samples on which that trace is true to it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from netbrew.net.eager._autograd import Tensor, no_grad, wrap
from netbrew.net.eager._modules import Module, NetModule, accept_shapes, members
from netbrew.net.eager._tracing.trace import Function, input_names, record, terms_in, title_of, within_reach
from netbrew.ops import NetError, ShapeError
from netbrew.ops.kit import Array
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms._quantize import Batch, batch_parts, checked

Container: TypeAlias = dict[Any, None] | list[Any] | tuple[Any, ...] | None  # of a module's results, without them


class Original:
    """The module in test mode, and its trace on the first batch."""

    def __init__(self, module: Function, example: Any) -> None:
        self._module = module
        self.names = input_names(module, len(batch_parts(example)))
        self._first = checked(example, self.names)
        self.container: Container = None
        outer = [(name, item) for name, item in members(within_reach(module)) if isinstance(item, Module)]
        self.inner = [(f"{n}.{path}".strip("."), each) for n, m in outer for path, each in m.named_modules().items()]
        self.init_net, self.net = self._trace()
        self.shapes = [declarations.shapes(self.net)]
        """The inputs for which the trace is known to be true. Each sample of a new shape adds to them."""

    def batches(self, samples: Iterable[Any]) -> Iterator[Batch]:
        """The samples by name. A trace fixes all axes but the first, so one of a new shape is tried on both."""
        traced = functools.cache(self._unguarded)
        tried = {self._shape_of(self._first)}
        for number, sample in enumerate(samples):
            batch = checked(sample, self.names, number)
            if (shape := self._shape_of(batch)) not in tried:
                if not self._agrees(traced(), [batch[name] for name in self.names]):
                    cause = (
                        f"batch {number} of the samples has the shapes {[batch[name].shape for name in self.names]}, "
                        "and there the module doesn't do what it did for the first batch"
                    )
                    raise ShapeError(cause, "A trace fixes all axes but the first. Pad the samples to one size.")
                tried.add(shape)
                self.shapes.append(dict(zip(self.names, shape, strict=True)))
            yield batch

    def _call(self, *inputs: Any) -> Any:
        modes = [(each, each.training) for _, each in self.inner]
        try:
            for each, _ in modes:
                each.training = False
            result = self._module(*inputs)
        finally:
            for each, mode in modes:
                each.training = mode
        if isinstance(result, Mapping):
            self.container = dict.fromkeys(result)
        elif isinstance(result, tuple | list):
            self.container = () if isinstance(result, tuple) else []
        return result

    def _trace(self) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
        examples = [self._first[name] for name in self.names]
        return record(self._call, [self._module], examples, self.names, []).nets(title_of(self._module))

    def _unguarded(self) -> NetModule:
        traced = NetModule(*self._trace(), self.names)
        accept_shapes(traced, [{}])
        return traced

    def _shape_of(self, batch: Batch) -> tuple[declarations.Sizes, ...]:
        """A batch's shapes, with None for a batch size that the trace leaves free."""
        shapes = ((batch[name].shape, self.shapes[0][name][:1] == (None,)) for name in self.names)
        return tuple((None, *shape[1:]) if is_free and shape else shape for shape, is_free in shapes)

    def _agrees(self, traced: NetModule, arrays: list[Array]) -> bool:
        with no_grad():
            expected = terms_in(self._call(*map(Tensor, arrays)))
            try:
                found = terms_in(traced(*arrays))
            except NetError:
                return False
        pairs = [(wrap(a).numpy(), wrap(b).numpy()) for a, b in zip(expected, found, strict=False)]
        return len(expected) == len(found) and all(
            a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-6, equal_nan=True) for a, b in pairs
        )
