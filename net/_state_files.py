"""Checking a safetensors file against the tensors of a model, before any of them is changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from netbrew.ops import BlobError, Spec
from netbrew.ops.kit import is_float, type_name
from netbrew.proto import SafetensorsFile

_MOST_NAMED = 20


def require_match(
    file: SafetensorsFile, wanted: Mapping[str, Spec], missing: Sequence[str], owner: str, strict: bool
) -> None:
    """Raise one error that names all that doesn't fit.

    `wanted` has what the model holds for each of the file's tensors that it knows. `missing` are its other tensors.
    Without `strict`, names that either side lacks are passed over, unless that is all of them.
    """
    misshapen = []
    for name, spec in wanted.items():
        shape, dtype, _ = file[name]
        is_plain = not (dtype.names or spec.dtype.names)
        converts = is_plain and (is_float(spec.dtype) if is_float(dtype) else np.can_cast(dtype, spec.dtype))
        if shape != spec.shape or not (dtype == spec.dtype or converts):
            misshapen.append(f'"{name}" is {type_name(dtype)} {shape}, not {type_name(spec.dtype)} {spec.shape}')
    # PyTorch's BatchNorm also counts its batches.
    unexpected = [name for name in file if name not in wanted and not name.endswith("num_batches_tracked")]
    unmatched = {"missing": missing, "unexpected": unexpected} if strict or not wanted else {}
    problems = {kind: [f'"{name}"' for name in names] for kind, names in unmatched.items()} | {"misshapen": misshapen}
    if lines := [f"\n  {kind}: {_listed(items)}" for kind, items in problems.items() if items]:
        hint = "Pass strict=False to load the rest." if wanted and not misshapen else ""
        raise BlobError(f"{file.name} doesn't fit {owner}, so nothing was loaded{''.join(lines)}", hint)


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_NAMED]) + f" and {len(items) - _MOST_NAMED:,} more" * (len(items) > _MOST_NAMED)
