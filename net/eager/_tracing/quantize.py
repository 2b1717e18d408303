"""Quantizing a module: it is traced, and the pass for nets does the rest."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from netbrew.net.eager._autograd import Tensor
from netbrew.net.eager._modules import NetModule, accept_shapes
from netbrew.net.eager._tracing.original import Container, Original
from netbrew.net.eager._tracing.trace import Function
from netbrew.transforms import passes
from netbrew.transforms._quantize import MAX_ERROR, QuantizationReport, first_and_all


class QuantizedModule(NetModule):
    """What `quantize` returns. It takes and gives floats, as the module that it was made from does."""

    _how_to_fit = "Put each shape that the module will meet among the samples."

    def __init__(
        self, init_net: object, predict_net: object, inputs: Sequence[str], report: QuantizationReport
    ) -> None:
        super().__init__(init_net, predict_net, inputs)
        self.report = report
        """The size and the error of each layer."""
        self._container: Container = None
        for weight in self.weights.values():
            weight.requires_grad = False

    def _pack(self, results: tuple[Tensor, ...]) -> Any:
        if isinstance(self._container, dict):
            return dict(zip(self._container, results, strict=True))
        return super()._pack(results) if self._container is None else type(self._container)(results)


def quantize(
    module: Function,
    samples: Any,
    *,
    per_channel: bool = False,
    ranges: str = "mse",
    leave: Iterable[str] = (),
    max_error: float = MAX_ERROR,
) -> QuantizedModule:
    """A new module that does in int8 what this one does in test mode. It runs eagerly, and `trace` exports it.

    `samples` is a batch or an iterable of batches. A batch is the module's one argument, a tuple of its arguments, or
    a dict of them by name. The options are those of `netbrew.transforms.passes.quantize`, and `leave` takes the names
    of the modules inside this one.
    """
    example, batches = first_and_all(samples)
    original = Original(module, example)
    net, named = original.net, original.batches(batches)
    blobs, paths = [name for op_def in net.op for name in op_def.output[:1]], {path for path, _ in original.inner}
    patterns = [leave] if isinstance(leave, str) else list(leave)
    left = [name for pattern in patterns for name in _made_inside(pattern, blobs, paths) or [pattern]]
    step = passes.quantize(samples=named, per_channel=per_channel, ranges=ranges, leave=left, max_error=max_error)
    report = step.apply(net, init_net=original.init_net)
    quantized = QuantizedModule(original.init_net, net, original.names, report)
    accept_shapes(quantized, original.shapes)
    quantized._container = original.container
    return quantized


def _made_inside(path: str, blobs: Sequence[str], paths: Collection[str]) -> list[str]:
    """The blobs of a module. One that runs again numbers its results, as in "cell_2"."""
    again = re.compile(rf"{re.escape(path)}_\d+")
    return [
        blob
        for blob in blobs
        if f"{blob}.".startswith(f"{path}.") or (path in paths and blob not in paths and again.fullmatch(blob))
    ]
