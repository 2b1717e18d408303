"""What quantization did to each layer."""

from __future__ import annotations

from dataclasses import dataclass, field

from netbrew.transforms._rewriting import Report
from netbrew.transforms.show import counted, name_text, names_text, table


@dataclass(frozen=True)
class LayerReport:
    """One layer's sizes and errors.

    Each error is the root mean square of a difference from the float net, as a share of the float values'.
    """

    name: str
    type: str
    """The type of the operator that is now in the net."""
    float_bytes: int
    """The size of its weights before, with any batch norm folded in."""
    bytes: int
    weight_error: float | None = None
    error: float | None = None
    """The error of its output on the first batch, with what the layers before it added."""
    reason: str | None = None
    """Why it stays in float, if it does."""


@dataclass
class QuantizationReport(Report):
    """What `quantize` did. `applied` counts the operators that were converted. Print it for a table of the layers."""

    layers: list[LayerReport] = field(default_factory=list)
    float_bytes: int = 0
    """The size of all the weights that the net read before."""
    bytes: int = 0
    errors: dict[str, float] = field(default_factory=dict)
    """The error of each float output, on the first batch."""

    def __str__(self) -> str:
        rows = [["layer", "operator", "float bytes", "bytes", "weight error", "output error"]]
        left: dict[str, list[str]] = {}
        for layer in self.layers:
            if layer.reason:
                left.setdefault(f"{layer.type}, since {layer.reason}", []).append(layer.name)
            if layer.bytes or not layer.reason:
                sizes = (f"{size:,}" if size else "" for size in (layer.float_bytes, layer.bytes))
                errors = ("" if error is None else f"{error:.2%}" for error in (layer.weight_error, layer.error))
                rows.append([name_text(layer.name), layer.type, *sizes, *errors])
        lines = [table(rows, "<<>>>>"), ""] if rows[1:] else []
        lines += [f"Left in float: {reason}: {names_text(names, 4)}" for reason, names in left.items()]
        share = f" ({self.bytes / self.float_bytes:.1%})" if self.float_bytes else ""
        sizes_text = f"The weights take {self.bytes:,} bytes, from {self.float_bytes:,}{share}."
        lines.append(f"Quantized {counted(self.applied, 'operator')}. {sizes_text}")
        lines += [f"Error of the output {name_text(name)}: {error:.2%}" for name, error in self.errors.items()]
        return "\n".join(lines)
