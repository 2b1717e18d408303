"""`netbrew transform`."""

from __future__ import annotations

import ast
import re
import traceback
from argparse import Namespace

import numpy as np

from netbrew.net._cli.files import Model, is_folder
from netbrew.net._cli.inputs import Inputs
from netbrew.net._cli.terminal import ALLOW_WRITES
from netbrew.ops import NetError
from netbrew.transforms import Pass, Pipeline, Transform, TransformError, find_pass
from netbrew.transforms._analysis import refuse_writes
from netbrew.transforms.show import counted

_WITH_OPTIONS = re.compile(r"((?:.*?\.py:)?[\w.-]+)(\(.*\))", re.DOTALL)
# How the library's advice reads on the command line.
_FLAGS = {
    r"Pass shapes= or inputs=\.": "Give its inputs with --input, and its weights with --init.",
    r'shapes=\{"(.*?)": \(\.\.\.\)\}': r"--input \1=SHAPE",
    r"keep=\[\.\.\.\]": "--keep BLOB",
}


def main(options: Namespace) -> None:
    is_folder(options.output)  # a bad name is refused before the work
    pipeline = Pipeline(map(_configured, options.passes))
    model = Model.read(options.net, options.init, options.inputs)
    model.require_utf8()
    if not options.allow_writes:
        refuse_writes(model.init_net, "init net", ALLOW_WRITES)  # folding evaluates it
        if options.verify:
            refuse_writes(model.net, "net", ALLOW_WRITES)
    inputs = Inputs.parse(options.inputs, model)
    arrays = {name: value for name, value in inputs.given.items() if isinstance(value, np.ndarray)}

    count = len(model.net.op)
    try:
        report = pipeline.apply(
            model.net, inputs.specs(model), options.keep, model.init_net, inputs=arrays if options.verify else None
        )
    except NetError as error:
        raise TransformError(f"{_with_flags(str(error))}\n  Nothing was written.") from None
    except Exception as error:  # a wrong option, or a fault in the user's own pass
        raise TransformError(_located(error), " ".join(getattr(error, "__notes__", ()))) from None
    model.write(options.output)
    print(_with_flags(str(report)))
    print(f"Wrote {options.output}: {counted(len(model.net.op), 'operator')}, from {count:,}")


def _configured(text: str) -> Transform:
    """A pass by its name, which may be followed by options as in Python: `clip_gradients(limit=0.1)`."""
    if not (match := _WITH_OPTIONS.fullmatch(text)):
        return find_pass(text)
    found = find_pass(match[1])
    try:
        given = _keywords(match[2])
    except (SyntaxError, ValueError, TypeError):
        cause = f"--pass {text}: options must be literals with names, as in freeze(names=['conv1'])"
        raise TransformError(cause) from None
    if not given:
        return found
    if not isinstance(found, Pass):
        raise TransformError(f"{match[1]} takes no options")
    try:
        configured: Transform = found(**given)
    except TypeError as error:
        raise TransformError(str(error)) from None
    return configured


def _keywords(text: str) -> dict[str, object]:
    call = ast.parse(f"f{text}", mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise ValueError(text)
    return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}


def _with_flags(message: str) -> str:
    for advice, flag in _FLAGS.items():
        message = re.sub(advice, flag, message)
    return message


def _located(error: Exception) -> str:
    """The error with the user's line that raised it, if there is one."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_globals.get("__name__", "").startswith(("netbrew.", "contextlib")):
            return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}: {error}"
    return f"{type(error).__name__}: {error}"
