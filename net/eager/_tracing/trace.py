"""Running a function once, and writing down its operators as a net."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from netbrew.net.eager._autograd import Holder, Term, set_term, switched, term_of, traces, wrap
from netbrew.net.eager._modules import Module, introduce
from netbrew.net.eager._tracing.recording import Recording
from netbrew.net.eager._tracing.writing import Written
from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import Spec
from netbrew.proto import caffe2_pb2

Function = Callable[..., Any]
FreeAxes = Mapping[Any, Iterable[int]]


def trace(
    function: Function,
    *examples: Any,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    free_axes: FreeAxes | None = None,
    name: str = "",
) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The init net and the predict net of a module, in its present mode, or of a function that returns tensors.

    `inputs` and `outputs` name those blobs; by default they are named after the function's parameters and the layers.
    An input's first axis may have any size in the net, unless `free_axes` lists others for it, as in
    `{"words": [0, 1]}`. The module is left as it was.
    """
    given = _listed(inputs) or input_names(function, len(examples))
    return record(function, [function], examples, given, _listed(outputs), free_axes).nets(name or title_of(function))


def record(
    function: Function,
    owners: Sequence[Function],
    examples: Sequence[Any],
    inputs: list[str],
    outputs: list[str],
    free_axes: FreeAxes | None = None,
) -> Written:
    """Trace the function. The tensors that it reads are named as `owners` know them."""
    _require_names(len(examples), inputs, outputs)
    terms = [Term(term_of(example).value) for example in examples]
    recording, free = Recording(), _free_axes(free_axes or {}, dict(zip(inputs, terms, strict=True)))
    for term, name in zip(terms, inputs, strict=True):
        recording.add_input(term, name, free.get(name))
    for owner in owners:
        introduce(recording, within_reach(owner))
    traces.append(recording)
    try:
        with switched(grad=True, trace=recording):
            result = function(*map(wrap, terms))
            results = recording.results(terms_in(result))
        updates = {recording.value(old): recording.value(term_of(tensor)) for tensor, old in recording.changed.values()}
    finally:
        traces.remove(recording)
        recording.shapes.finish()
        for tensor, old in recording.changed.values():
            set_term(tensor, old)
    if isinstance(result, Mapping) and not outputs:
        outputs = list(map(str, result))
        _require_names(len(examples), inputs, outputs)
    if outputs and len(outputs) != len(results):
        raise BlobError(f"{title_of(function)} returns {len(results)} tensors, but outputs has {len(outputs)} names")
    return Written(recording, results, outputs, updates)


def _free_axes(free_axes: FreeAxes, inputs: Mapping[str, Term]) -> dict[str, list[int]]:
    """The free axes by the inputs' names, counted from the front."""
    found = {}
    for key, axes in free_axes.items():
        if (name := str(key)) not in inputs:
            hint = did_you_mean(name, inputs) or f"The inputs are {list(inputs)}."
            raise BlobError(f'free_axes names "{name}", which is not an input', hint)
        labelled = Spec(inputs[name].shape, label=f'the input "{name}"')
        found[name] = sorted(set(map(labelled.axis, axes)))
    return found


def _require_names(examples: int, inputs: list[str], outputs: list[str]) -> None:
    if len(inputs) != examples or len({*inputs, *outputs} - {""}) < len(inputs) + len(outputs):
        raise BlobError(f"{examples} examples need as many names, all different, not {inputs} and outputs {outputs}")


def terms_in(result: Any) -> list[Term]:
    result = list(result.values()) if isinstance(result, Mapping) else result
    items = list(result) if isinstance(result, tuple | list) else [result]
    if not items or not all(isinstance(item, Holder) for item in items):
        found = ", ".join(type(item).__name__ for item in items) or "nothing"
        raise TypeError(f"a traced function must return a tensor, or a tuple or dict of them, not {found}")
    return [term_of(item) for item in items]


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def title_of(function: Function) -> str:
    title = getattr(function, "_title", None) or getattr(function, "__name__", type(function).__name__)
    return re.sub(r"[<>]", "", title)


def input_names(function: Function, count: int) -> list[str]:
    """The inputs' names: a net's, or those of the function's parameters, and then "input", "input_2" and so on."""
    names: list[str] = list(getattr(function, "_input_names", ()))
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(function.forward if isinstance(function, Module) else function).parameters
        names += [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    spare = (name for n in itertools.count(1) if (name := f"input_{n}".removesuffix("_1")) not in names)
    return list(itertools.islice(itertools.chain(names, spare), count))


def within_reach(function: Any) -> Iterator[tuple[str, Any]]:
    """The values that a function has names for. A module, or a method's own, needs no name."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        yield from function.keywords.items()
        function = function.func
    owner = getattr(function, "__self__", function)
    if isinstance(owner, Module):
        yield "", owner
    elif not inspect.isroutine(owner):
        yield from getattr(owner, "__dict__", {}).items()
    if inspect.isfunction(function) or inspect.ismethod(function):
        with contextlib.suppress(ValueError):  # a variable has no value yet
            found = inspect.getclosurevars(function)
            yield from (*found.nonlocals.items(), *found.globals.items())
        yield from ((name, each.default) for name, each in inspect.signature(function).parameters.items())
