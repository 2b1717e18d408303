"""Turning a float inference net into an int8 one: prepare, plan, calibrate, try, convert, and measure the result."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from netbrew.ops import BlobError, NetError, Spec
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import ValuesNeeded, is_float
from netbrew.transforms import Graph, Miss, Node, TransformError, Value, graph_pass
from netbrew.transforms._analysis import infer, runs_alone, tidy_weights
from netbrew.transforms._graph import names_of
from netbrew.transforms._quantize import (
    MAX_ERROR,
    METHODS,
    Batch,
    BatchRunner,
    Calibration,
    Conversion,
    Exclusions,
    LayerReport,
    Plan,
    QuantizationReport,
    Trials,
    checked,
    peek,
)
from netbrew.transforms.passes._affine import SHIFTS
from netbrew.transforms.passes._int8_preparation import prepare


@graph_pass(preserves=False)
def quantize(
    graph: Graph,
    samples: Any,
    per_channel: bool = False,
    ranges: str = "mse",
    leave: Iterable[Any] = (),
    max_error: float = MAX_ERROR,
) -> QuantizationReport:
    """Convert a float inference net to Int8 operators, with scales that suit the samples.

    `samples` is a batch, or an iterable of batches that is read once. A batch is a dict of arrays by input name, a
    tuple of them in the inputs' order, or one array. `ranges` is "mse", "minmax" or "percentile". `leave` names what
    stays in float, by output, operator name or type, with wildcards. `per_channel` gives each output channel's weights
    their own scale, which Caffe2 can't run. If the results would be off by more than the share `max_error`, the
    operators that do most harm stay in float.
    """
    if ranges not in METHODS:
        raise TransformError(f"ranges must be one of {', '.join(map(repr, METHODS))}, not {ranges!r}")
    if not (isinstance(max_error, numbers.Real) and max_error > 0):
        raise TransformError(f"max_error must be a share above 0, such as 0.1 for 10%, or inf, not {max_error!r}")
    _require_inference(graph)
    exclusions = Exclusions(graph, names_of(leave), SHIFTS)
    example, batches = peek(samples)
    inputs = _input_names(graph, example)
    first = checked(example, inputs)
    graph.analysis.feed({name: Spec(array.shape, array.dtype) for name, array in first.items()})
    _require_fit(graph, first)
    float_bytes = _weight_bytes(graph.inputs.values())

    prepare(graph)
    plan, runner = Plan(graph, exclusions.nodes()), BatchRunner(graph)
    outputs = {name: graph[name] for name in graph.net_def.external_output if name in graph}
    calibration, trials = Calibration(plan, outputs.values()), Trials(runner)
    for number, batch in enumerate(batches):
        arrays = checked(batch, inputs, number)
        calibration.observe(runner, arrays, number)
        if max_error < math.inf:
            trials.observe(arrays)

    nodes, conversion = graph.nodes, Conversion(graph, plan, runner, calibration, ranges, per_channel)
    sizes = {node: _weight_bytes(node.inputs) for node in nodes}
    plumbing = {node for node in nodes if _is_plumbing(node)}
    with tidy_weights(graph):
        conversion.add_operators()
        conversion.exclude_sensitive(trials, max_error)
        conversion.take_over()

    pairs = [*conversion.results.items(), *((value, graph[name]) for name, value in outputs.items())]
    errors = _errors(pairs, runner, calibration, first)
    report = QuantizationReport("quantize", len(plan.steps), float_bytes=float_bytes)
    report.bytes = _weight_bytes(graph.inputs.values())
    report.errors = {name: errors[value] for name, value in outputs.items() if value in errors}
    for node in nodes:
        name, size = node.op.name or node.type, sizes[node]
        if new := conversion.added.get(node):
            found = conversion.weight_errors.get(node), errors.get(plan.steps[node].result)
            report.layers.append(LayerReport(name, new.type, size, _weight_bytes(new.inputs), *found))
        elif (reason := plan.reasons.get(node)) and node not in plumbing:
            report.layers.append(LayerReport(name, node.type, size, size, reason=reason))
            report.misses.append(Miss(f'"{name}" ({node.type})', reason))
    return report


def _require_inference(graph: Graph) -> None:
    hint = "Save it with pair.save, or apply to_inference, and quantize the result."
    if graph.init_net is None:
        raise TransformError("quantization needs the init net, which holds the weights", "Pass init_net=.")
    if graph.parameters:
        raise TransformError("a model's parameters are in the workspace, and may yet be trained", hint)
    for node in graph:
        if node.is_gradient or (node.type in ("Dropout", "SpatialBN") and not node.args["is_test"]):
            raise TransformError(f'net "{graph.net_def.name}" isn\'t an inference net: {node} is for training', hint)


def _require_fit(graph: Graph, batch: Batch) -> None:
    """Samples of the wrong shape or type are refused while the net still has the user's names and layout."""
    for node in graph:
        specs = [value.spec for value in node.inputs if value.spec]
        if runs_alone(node.op) and len(specs) == len(node.inputs):
            try:
                infer(node, specs)
            except ValuesNeeded:
                continue
            except NetError as error:
                shapes = ", ".join(f'{array.shape} for "{name}"' for name, array in batch.items())
                hinted = type(error)(error.cause, f"The first batch has {shapes}.")
                raise hinted.at(f"The samples don't fit {node}") from None


def _input_names(graph: Graph, example: Any) -> list[str]:
    read = [name for name in dict.fromkeys([*graph.net_def.external_input, *graph.inputs]) if name in graph.inputs]
    roles = graph.analysis.roles
    fed = [name for name in read if roles.get(name) == "input" and not roles.is_doubtful(name)]
    fed = fed or [name for name in read if roles.is_doubtful(name)][:1]
    if not isinstance(example, Mapping):
        return fed
    for name in map(str, example):
        if name not in read and name not in graph.net_def.external_input:
            hint = did_you_mean(name, fed) or f"Its inputs are {fed[:8]}."
            raise BlobError(f'there are samples for "{name}", but that isn\'t an input of the net', hint)
    return list(map(str, example))


def _is_plumbing(node: Node) -> bool:
    """Whether nobody would expect it to be converted: it computes no floats, or only gives them another shape."""
    spec = node.output.spec if node.outputs else None
    return node.type in ("ExpandDims", "Flatten", "Reshape", "Squeeze") or (
        spec is not None and not is_float(spec.dtype)
    )


def _weight_bytes(values: Iterable[Value]) -> int:
    return sum(value.spec.nbytes for value in set(values) if value.is_constant and value.is_used and value.spec)


def _errors(
    pairs: list[tuple[Value, Value]], runner: BatchRunner, calibration: Calibration, batch: Batch
) -> dict[Value, float]:
    """The error of each float value's stand-in, when the converted net runs."""
    originals = {new: old for old, new in pairs}
    found = ((originals[new], array) for new, array in runner.run(batch) if new in originals)
    return {old: error for old, array in found if (error := calibration.error(old, array)) is not None}
