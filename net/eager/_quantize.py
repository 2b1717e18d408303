"""Quantizing a module: it is traced, and the pass for nets does the rest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netbrew.net.eager._module import Module
from netbrew.net.eager._net_module import NetModule
from netbrew.net.eager._trace import Function, input_names, trace
from netbrew.transforms import passes
from netbrew.transforms.passes._quantize.report import QuantizationReport
from netbrew.transforms.passes._quantize.samples import checked, parts_of, peek


class QuantizedModule(NetModule):
    """What `quantize` returns. It takes and gives floats, as the module that it was made from does."""

    def __init__(
        self, init_net: object, predict_net: object, inputs: Sequence[str], report: QuantizationReport
    ) -> None:
        super().__init__(init_net, predict_net, inputs)
        self.report = report
        """The size and the error of each layer."""
        for weight in self.weights.values():
            weight.requires_grad = False


def quantize(
    module: Function, samples: Any, *, per_channel: bool = False, ranges: str = "mse", leave: Iterable[str] = ()
) -> QuantizedModule:
    """A new module that does in int8 what this one does in test mode. It runs eagerly, and `trace` exports it.

    `samples` is a batch or an iterable of batches. A batch is the module's one argument, a tuple of its arguments, or
    a dict of them by name. The options are those of `netbrew.transforms.passes.quantize`, and `leave` takes the names
    of the modules inside this one.
    """
    example, batches = peek(samples)
    names = input_names(module, len(parts_of(example)))
    arrays = checked(example, names)
    modes = [(each, each.training) for each in (module.named_modules().values() if isinstance(module, Module) else ())]
    try:
        for each, _ in modes:
            each.training = False
        init_net, net = trace(module, *map(arrays.get, names), inputs=names)
    finally:
        for each, mode in modes:
            each.training = mode

    named = (batch if isinstance(batch, Mapping) else checked(batch, names, n) for n, batch in enumerate(batches))
    blobs = [name for op_def in net.op for name in op_def.output[:1]]
    patterns = [leave] if isinstance(leave, str) else list(leave)
    inner = [[blob for blob in blobs if f"{blob}.".startswith(f"{pattern}.")] or [pattern] for pattern in patterns]
    options = {"per_channel": per_channel, "ranges": ranges, "leave": [name for found in inner for name in found]}
    report = passes.quantize(samples=named, **options).apply(net, init_net=init_net)
    return QuantizedModule(init_net, net, names, report)
