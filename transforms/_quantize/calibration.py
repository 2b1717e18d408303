"""Calibration: statistics of the float net's tensors on the samples, in memory that doesn't grow with them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from netbrew.ops import DataError
from netbrew.ops.kit import Array, DType
from netbrew.proto import dequantize, quantization_of
from netbrew.transforms._graph import Value
from netbrew.transforms._quantize.moments import Moments
from netbrew.transforms._quantize.operators import Category
from netbrew.transforms._quantize.planning import Group, Plan
from netbrew.transforms._quantize.ranges import Histogram, type_for
from netbrew.transforms._quantize.running import BatchRunner
from netbrew.transforms._quantize.samples import Batch

_COMPARED = 1 << 15  # elements of a tensor that its error is measured on


class Calibration:
    """Histograms and moments of the float net's tensors, gathered batch by batch."""

    def __init__(self, plan: Plan, outputs: Iterable[Value]) -> None:
        steps = plan.steps.values()
        self._histograms = {group: Histogram() for group in dict.fromkeys(plan.groups.values())}
        self._watched = {value: seen for group, seen in self._histograms.items() for value in group.sources}
        self.moments = {step.node: Moments(step.node.type != "FC") for step in steps if step.category is Category.LAYER}
        """The moments of each layer's input."""
        self._ids = {step.node.inputs[1] for step in steps if step.node.type == "Gather"}
        self._compared = {*outputs, *(step.result for step in steps)}
        self._references: dict[Value, tuple[tuple[int, ...], Array]] = {}
        self._seen: set[Value] = set()
        self.negative_ids: set[Value] = set()

    def observe(self, runner: BatchRunner, batch: Batch, number: int) -> None:
        for value, array in runner.run(batch):
            if value in self._watched and array.size:
                self._seen.add(value)
                if not np.isfinite(array).all():
                    raise DataError(f'the float net gives NaN or infinity in "{value.name}" on batch {number}')
                self._watched[value].add(array)
            for reader in value.readers:
                if reader in self.moments and reader.inputs[0] is value:
                    self.moments[reader].add(array)
            if value in self._ids and (array < 0).any():
                self.negative_ids.add(value)
            if value in self._compared and not number and getattr(array, "dtype", None) == np.float32:
                self._references[value] = array.shape, _some_of(array)

    def type_of(self, group: Group, method: str) -> DType | None:
        """The group's quantized type. None if the samples showed only zeros, or nothing of one of its tensors."""
        if not self._seen.issuperset(group.sources):
            return None
        # The largest scores are the ones that matter, so they are never clipped.
        is_scores = any(v.is_kept or any(reader.type == "Softmax" for reader in v.readers) for v in group.members)
        return type_for(self._histograms[group], "minmax" if is_scores else method)

    def error(self, value: Value, array: Array) -> float | None:
        """How far the array is from what the value held for the first batch."""
        shape, reference = self._references.get(value, (None, array))
        if shape != getattr(array, "shape", ()):
            return None
        found = _some_of(array)
        return relative_error(dequantize(found) if quantization_of(found.dtype) else found, reference)


def relative_error(found: Array, reference: Array) -> float:
    """The root mean square of the difference, as a share of the reference's."""
    with np.errstate(all="ignore"):
        difference = np.square(found - reference, dtype=np.float64).sum()
        return float(np.sqrt(difference / np.square(reference, dtype=np.float64).sum())) if difference else 0.0


def _some_of(array: Array) -> Array:
    flat = array.ravel()
    return flat if flat.size <= _COMPARED else flat[np.random.default_rng(0).integers(flat.size, size=_COMPARED)]
