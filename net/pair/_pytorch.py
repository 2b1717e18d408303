"""Loading weights that have PyTorch's names into a model's blobs."""

from __future__ import annotations

import os

import numpy as np

from netbrew.net._runtime import Workspace
from netbrew.net._state_files import require_match
from netbrew.net.model_helper import ModelHelper
from netbrew.ops import BlobError, Spec
from netbrew.proto import SafetensorsFile
from netbrew.transforms import Roles
from netbrew.transforms._graph import every_operator

_SUFFIXES = {
    "w": "weight",
    "s": "weight",
    "scale": "weight",
    "b": "bias",
    "bias": "bias",
    "rm": "running_mean",
    "riv": "running_var",
}


def load_safetensors(
    model: ModelHelper, path: str | os.PathLike[str], strict: bool = True, *, workspace: Workspace | None = None
) -> None:
    """Set the model's parameters, all or none, from a safetensors file. Run its `param_init_net` first.

    A blob takes the tensor of its own name, or else the one that PyTorch would give it: "block.fc.weight" for
    "block/fc_w". Floats are converted to the blob's type. Without `strict`, names that either side lacks are passed
    over. The blobs are those of the current workspace by default.
    """
    if not isinstance(model, ModelHelper):
        hint = " Make one of a pair with to_trainable." * isinstance(model, tuple)
        raise TypeError(f"load_safetensors takes a ModelHelper and then a path, not a {type(model).__name__}.{hint}")
    file, workspace = SafetensorsFile.open(path), workspace or Workspace.current
    required = dict.fromkeys(map(str, model.GetAllParams("")))
    constants = [name for name, role in Roles(model).items() if role == "constant" and name in file]
    keys = {blob: blob if blob in file else _pytorch_name(blob) for blob in (*required, *constants)}
    found = {blob: key for blob, key in keys.items() if key in file}
    filters = _channels_last_filters(model).intersection(blob for blob, key in found.items() if blob != key)

    wanted: dict[str, Spec] = {}
    for blob, key in found.items():
        if not (held := workspace.blobs.get(blob)) or not held.type:
            raise BlobError(f'the parameter "{blob}" has no value yet', "Run the model's param_init_net first.")
        if key in wanted:
            raise BlobError(f'"{key}" of {file.name} could be for "{blob}" and for another parameter', "Rename one.")
        shape = held.type.shape
        wanted[key] = Spec((shape[0], shape[-1], *shape[1:-1]) if blob in filters else shape, held.type.dtype)
    missing = [key for blob, key in keys.items() if blob not in found]
    require_match(file, wanted, missing, f'model "{model.name}"', strict)

    for blob, key in found.items():
        array = np.asarray(file[key].read(), wanted[key].dtype)
        workspace.create_blob(blob).set(np.moveaxis(array, 1, -1) if blob in filters else array)


def _pytorch_name(blob: str) -> str:
    layer, _, suffix = blob.rpartition("_")
    return (f"{layer}.{_SUFFIXES[suffix]}" if layer and suffix in _SUFFIXES else blob).replace("/", ".")


def _channels_last_filters(model: ModelHelper) -> set[str]:
    """The weights of NHWC convolutions. PyTorch's have their channels second."""
    convolutions = (op for op in every_operator(model.Proto()) if op.type.startswith("Conv") and len(op.input) > 1)
    return {op.input[1] for op in convolutions if any(arg.name == "order" and arg.s == b"NHWC" for arg in op.arg)}
