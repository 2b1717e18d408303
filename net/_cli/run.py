"""`netbrew run`."""

from __future__ import annotations

import contextlib
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from netbrew.net._cli import profile, terminal
from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.net._runtime import Workspace
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import STRING
from netbrew.proto import atomic_write, dequantize, quantization_of
from netbrew.transforms import Roles
from netbrew.transforms._graph import free_inputs, mentioned_blobs, results_of, written_blobs
from netbrew.transforms.show import name_text, names_text, spec_text

_PROFILED_RUNS = 10


def main(options: Namespace) -> None:
    if options.output and not options.output.lower().endswith(".npz"):
        raise ValueError(f"{options.output}: the outputs are saved as an archive, whose name must end in .npz")
    if (options.all or options.runs) and not options.profile:
        raise ValueError(f"{'--all' if options.all else '--runs'} is for --profile")
    model = Model.read(options.net, options.init, options.inputs)
    model.require_utf8()
    if not options.allow_writes:
        model.refuse_writes()
    inputs = Inputs.parse(options.inputs, model)
    names = _chosen(model, options.fetch)

    # Opened first, so that a bad path doesn't cost a run.
    with atomic_write(options.output) if options.output else contextlib.nullcontext() as file:
        workspace = Workspace()
        workspace.run(model.init_net)
        for name, array in inputs.arrays(model).items():
            workspace.feed_blob(name, array)
        _require_inputs(model, inputs, workspace)
        runner = workspace.create_net(model.net, keep=written_blobs(model.net).intersection(names))
        runner.run()
        outputs = {name: workspace.fetch_blob(name) for name in names}
        timings = profile.report(model, runner, options.runs or _PROFILED_RUNS, options.all) if options.profile else ""
        if file:
            _save(outputs, file)
    for name, value in outputs.items():
        print(f"{name_text(name)}: {_described(value)}")
    if timings:
        print(f"\n{timings}")


def _require_inputs(model: Model, inputs: Inputs, workspace: Workspace) -> None:
    """Say in the command line's terms what the workspace lacks after the init net."""
    roles = Roles(model.net, model.init_net, inputs.given or None)
    missing = [name for name in free_inputs(model.net.op, nested=True) if not workspace.has_blob(name)]
    if weights := [name for name in missing if roles[name] != "input"]:
        cause = f"nothing fills the parameters {names_text(weights, 4)}"
        raise BlobError(cause, "Give their init net with --init INIT.")
    stand_ins = [name for name in roles.inputs if name not in inputs.given and name not in missing]
    if missing := missing + [name for name in stand_ins if not np.size(workspace.fetch_blob(name))]:
        hint = f"Give each with --input, as in {missing[0]}=x.npy or {missing[0]}=1x3x224x224."
        raise BlobError(f"the net needs a value for {names_text(missing)}", hint)
    for name in dict.fromkeys(stand_ins):
        terminal.note(f'"{name}" has no --input, so it holds the init net\'s zeros')


def _chosen(model: Model, fetched: list[str] | None) -> list[str]:
    known = mentioned_blobs(model.init_net, model.net)
    for name in fetched or ():
        if name not in known:
            raise BlobError(f'--fetch: the net has no blob "{name}"', did_you_mean(name, known))
    return list(dict.fromkeys(fetched or results_of(model.net)))


def _described(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "not a tensor"
    shape = spec_text(Spec(value.shape, value.dtype))
    if value.dtype == STRING or not value.size:
        return shape
    if quantization_of(value.dtype):
        value = dequantize(value)
    if value.size == 1:
        return f"{shape}, value {value.item():.6g}"
    with np.errstate(all="ignore"):
        return f"{shape}, from {value.min():.6g} to {value.max():.6g}, mean {value.mean(dtype=np.float64):.6g}"


def _save(outputs: Mapping[str, Any], file: BinaryIO) -> None:
    """Write a .npz archive. `np.savez` can't take every name as a keyword, and would pickle strings."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in outputs.items():
            if not isinstance(value, np.ndarray):
                raise BlobError(f'"{name}" is not a tensor, so it can\'t be saved', "Choose others with --fetch.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value.astype(bytes) if value.dtype == STRING else value)
