"""State dicts: the arrays that training carries from step to step, by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from netbrew.ops import BlobError, ShapeError, Spec
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import Array, type_name

if TYPE_CHECKING:
    from netbrew.net._runtime import Workspace


def checked(state: Mapping[str, Any], wanted: Mapping[str, Spec], owner: str) -> dict[str, Array]:
    """The state's arrays, once they are known to have the wanted names, shapes and kinds of number."""
    if not isinstance(state, Mapping):
        raise TypeError(f"{owner} loads a dict of arrays, as state_dict gives it, not a {type(state).__name__}")
    if unknown := [name for name in state if name not in wanted]:
        raise BlobError(f'{owner} has no state "{unknown[0]}"', did_you_mean(str(unknown[0]), wanted))
    if missing := [name for name in wanted if name not in state]:
        raise BlobError(f'the state has no value for "{missing[0]}" of {owner}')
    arrays = {}
    for name, spec in wanted.items():
        array = np.asarray(state[name])
        if array.shape != spec.shape or not np.can_cast(array.dtype, spec.dtype, "same_kind"):
            have, got = (f"{type_name(each.dtype)} of shape {each.shape}" for each in (spec, array))
            raise ShapeError(f'"{name}" of {owner} is {have}, but the state has {got}')
        arrays[name] = array.astype(spec.dtype, copy=False)
    return arrays


def holding(workspace: Workspace | None, names: Iterable[str]) -> Workspace:
    """That workspace or else the current one, which must have these blobs of an init net."""
    from netbrew.net._runtime import Workspace  # only now: building a net doesn't need the runtime

    workspace = workspace or Workspace.current
    for name in names:
        if name not in workspace.blobs or workspace.blobs[name].type is None:
            raise BlobError(f'the workspace has no blob "{name}"', "Run the model's init net in it first.")
    return workspace


def specs_in(workspace: Workspace, names: Iterable[str]) -> dict[str, Spec]:
    arrays = {name: workspace.blobs[name].peek() for name in names}
    return {name: Spec(array.shape, array.dtype) for name, array in arrays.items()}
