"""`netbrew transform`."""

from __future__ import annotations

import traceback
from argparse import Namespace

import numpy as np

from netbrew.net._cli import writers
from netbrew.net._cli.files import Model, is_folder
from netbrew.net._cli.inputs import Inputs
from netbrew.ops import NetError
from netbrew.transforms import Pipeline, TransformError, VerificationError, find_pass


def main(options: Namespace) -> None:
    is_folder(options.output)  # a bad name is refused before the work
    pipeline = Pipeline(map(find_pass, options.passes))
    model = Model.read(options.net, options.init)
    if not options.allow_writes:
        writers.refuse(model.init_net, "init net")  # folding evaluates it
        if options.verify:
            writers.refuse(model.net, "net")
    inputs = Inputs.parse(options.inputs, model)
    arrays = {name: value for name, value in inputs.given.items() if isinstance(value, np.ndarray)}

    count = len(model.net.op)
    try:
        report = pipeline.apply(
            model.net, inputs.specs(model), options.keep, model.init_net, inputs=arrays if options.verify else None
        )
    except VerificationError as error:
        hint = "Give its inputs with --input, and its weights with --init." if "shapes=" in error.hint else error.hint
        raise VerificationError(error.cause, f"{hint} Nothing was written.".lstrip()) from None
    except NetError:
        raise
    except Exception as error:  # a fault in the user's own pass
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"
        raise TransformError(cause, " ".join(getattr(error, "__notes__", ()))) from None
    model.write(options.output)
    print(report)
    if options.verify and not pipeline.preserves:
        names = ", ".join(step.name for step in pipeline.steps if not step.preserves)
        print(f"Not verified, as they are meant to change the results: {names}")
    print(f"Wrote {options.output}: {len(model.net.op):,} operators, from {count:,}")
