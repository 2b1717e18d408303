"""`netbrew quantize`."""

from __future__ import annotations

from argparse import Namespace

import numpy as np

from netbrew.net._cli.files import Model, is_folder
from netbrew.net._cli.inputs import Inputs
from netbrew.ops import NetError
from netbrew.ops.kit import Array
from netbrew.transforms import passes

_BATCH_SIZE = 16


def main(options: Namespace) -> None:
    if not is_folder(options.output):
        raise ValueError(f"{options.output} can hold only one net, and there is an init net too; name a folder")
    model = Model.read(options.net, options.init)
    model.require_utf8()
    if not model.init_net.op:
        raise ValueError(f"{options.net} comes with no weights; name its init net with --init")
    batches = _batches(_samples(options.calibrate, model), options.batch_size)
    chosen = {name: getattr(options, name) for name in ("per_channel", "ranges", "leave", "max_error")}
    step = passes.quantize(samples=batches, **{name: value for name, value in chosen.items() if value is not None})
    report = step.apply(model.net, keep=options.keep, init_net=model.init_net)
    if not report.applied:
        raise ValueError(f"no operator could be quantized, so nothing was written\n{report}")
    model.write(options.output)
    print(f"{report}\nWrote {options.output}")


def _samples(texts: list[str], model: Model) -> dict[str, Array]:
    try:
        given = Inputs.parse(texts, model).given
    except (NetError, ValueError) as error:
        raise ValueError(str(error).replace("--input", "--calibrate")) from None
    arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    for name in given.keys() - arrays.keys():
        raise ValueError(f'--calibrate: "{name}" needs real samples from a .npy file, and not just a shape')
    return arrays


def _batches(arrays: dict[str, Array], size: int | None) -> list[dict[str, Array]]:
    """The samples in batches. Inputs of different lengths, such as ids and their bags' lengths, make one batch."""
    first, *others = {array.shape[:1] for array in arrays.values()}
    if others or not first:
        if size:
            raise ValueError("--batch-size: the samples can't be cut into batches, since their first axes differ")
        return [arrays]
    size = size or _BATCH_SIZE
    return [{name: array[at : at + size] for name, array in arrays.items()} for at in range(0, first[0] or 1, size)]
