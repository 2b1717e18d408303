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
    Category,
    Conversion,
    Exclusions,
    LayerReport,
    Plan,
    QuantizationReport,
    TrainedRanges,
    Trials,
    checked,
    first_and_all,
    take_examples,
)
from netbrew.transforms.passes._affine import SHIFTS
from netbrew.transforms.passes._inference import has_modes
from netbrew.transforms.passes._int8_preparation import prepare
from netbrew.transforms.show import names_text


@graph_pass(preserves=False)
def quantize(
    graph: Graph,
    samples: Any = None,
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

    A net that was trained under `fake_quantize` keeps its ranges and its `per_channel`, and needs no samples.
    """
    if ranges not in METHODS:
        raise TransformError(f"ranges must be one of {', '.join(map(repr, METHODS))}, not {ranges!r}")
    if not (isinstance(max_error, numbers.Real) and max_error > 0):
        raise TransformError(f"max_error must be a share above 0, such as 0.1 for 10%, or inf, not {max_error!r}")
    _require_inference(graph)
    exclusions = Exclusions(graph, names_of(leave), {*SHIFTS, "FakeQuantize"})
    examples = take_examples(graph.net_def)
    if samples is None:
        _do_without_samples(graph, examples, ranges, max_error)
        first, batches, inputs = None, iter(()), []
    else:
        example, batches = first_and_all(samples)
        inputs = _input_names(graph, example)
        first = checked(example, inputs)
        graph.analysis.feed({name: Spec(array.shape, array.dtype) for name, array in first.items()})
        _require_fit(graph, first)
    float_bytes = _weight_bytes(graph.inputs.values())

    trained = TrainedRanges(graph)
    prepare(graph)
    trained.collect()
    left = trained.obstacles(first is not None) | dict.fromkeys(exclusions.nodes(), "it is named in leave")
    if first is not None:
        left = _following_state(graph, first) | left
    plan, runner = Plan(graph, left, trained.rounded), BatchRunner(graph)
    if first is None:
        _require_ranges(plan, trained)
    outputs = {name: graph[name] for name in graph.net_def.external_output if name in graph}
    calibration, trials = Calibration(plan, outputs.values()), Trials(runner)
    for number, batch in enumerate(batches):
        arrays = checked(batch, inputs, number)
        calibration.observe(runner, arrays, number)
        if max_error < math.inf:
            trials.observe(arrays)

    groups, nodes = dict.fromkeys(plan.groups.values()), graph.nodes
    types = {group: trained.type_of(group) or calibration.type_of(group, ranges) for group in groups}
    by_channel = {node for node in plan.steps if per_channel or node.op.name in trained.per_channel}
    conversion = Conversion(graph, plan, runner, calibration, types, by_channel)
    sizes = {node: _weight_bytes(node.inputs) for node in nodes}
    plumbing = {node for node in nodes if _is_plumbing(node)}
    with tidy_weights(graph):
        conversion.add_operators()
        conversion.exclude_sensitive(trials, max_error)
        conversion.take_over()

    pairs = [*conversion.results.items(), *((value, graph[name]) for name, value in outputs.items())]
    errors = {} if first is None else _errors(pairs, runner, calibration, first)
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
        if node.is_gradient or (has_modes(node.op) and not node.args["is_test"]):
            raise TransformError(f'net "{graph.net_def.name}" isn\'t an inference net: {node} is for training', hint)


def _do_without_samples(graph: Graph, examples: Mapping[str, Spec], ranges: str, max_error: float) -> None:
    """Refuse what needs samples, and take the inputs' shapes from the examples where the caller gave none."""
    if not graph.find("FakeQuantize"):
        cause = f'quantize needs samples, since net "{graph.net_def.name}" wasn\'t trained under fake_quantize'
        raise TransformError(cause, "Pass a few dozen typical inputs as samples=.")
    if ranges != "mse" or max_error not in (MAX_ERROR, math.inf):
        raise TransformError(f"{'max_error' if ranges == 'mse' else 'ranges'} needs samples to go by")
    shapeless = [name for name in graph.analysis.roles.inputs if name not in graph.analysis.shapes]
    if missing := [name for name in shapeless if name not in examples]:
        cause = f'quantize needs the shape of "{missing[0]}", which had no batch when the net was saved'
        raise TransformError(cause, f'Pass shapes={{"{missing[0]}": (...)}} to apply, or samples=.')
    graph.analysis.feed({name: examples[name] for name in shapeless})


def _require_ranges(plan: Plan, trained: TrainedRanges) -> None:
    layers = (step for step in plan.steps.values() if step.category is Category.LAYER)
    untrained = [
        step.node.op.name
        for step in layers
        if any(trained.type_of(plan.groups[value]) is None for value in (*step.operands, step.result))
    ]
    if untrained:
        cause = f"quantize needs samples for {names_text(untrained, 8)}, whose input or output has no trained range"
        raise TransformError(cause, "Pass samples=, name such layers in leave=, or train them under fake_quantize.")


def _following_state(graph: Graph, batch: Batch) -> dict[Node, str]:
    """The operators whose inputs change from run to run in a way that the samples don't show, each with the reason."""
    states = {value: name for name, value in graph.inputs.items() if name not in batch and graph[name] is not value}
    left = {}
    for node in graph:
        if name := next((states[value] for value in node.reads if value in states), None):
            left[node] = f'it depends on the state "{name}", for which there are no samples'
            states |= dict.fromkeys(node.writes, name)
    return left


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
