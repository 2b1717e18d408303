"""Converting the planned float operators to Int8 ones."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.ops._library import to
from netbrew.ops.kit import Array, DType
from netbrew.proto import Quantization, caffe2_pb2, quantization_of
from netbrew.transforms._analysis import Graph, evaluate
from netbrew.transforms._graph import Builder, Node, Value
from netbrew.transforms._quantize.calibration import Calibration, relative_error
from netbrew.transforms._quantize.moments import Moments
from netbrew.transforms._quantize.operators import INT8_OPERATORS, Category, limits_of, operands
from netbrew.transforms._quantize.planning import Group, Plan, Step
from netbrew.transforms._quantize.running import BatchRunner
from netbrew.transforms._quantize.trials import Candidate, Trials
from netbrew.transforms._quantize.weights import Covariances, Weights

_WITH_RELU = {"Int8Add", "Int8AveragePool", "Int8Conv", "Int8Sum"}
# What Caffe2 takes for an input's scale, times the weights' if there are any, over the output's.
_LAYER_RATIOS, _OTHER_RATIOS = (2.0**-31, 0.999), (2.0**-7.99, 2.0**7.99)


class _Unfit(Exception):
    """The samples or the weights show that an operator has to stay in float."""


class Conversion:
    """Adds each quantized operator beside its float one, to be tried. Those that pass then replace the float ones."""

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        runner: BatchRunner,
        calibration: Calibration,
        types: Mapping[Group, DType | None],
        per_channel: Container[Node],
    ) -> None:
        self._graph, self._plan, self._runner, self._calibration = graph, plan, runner, calibration
        self._per_channel = per_channel
        self._types = {value: types[group] for value, group in plan.groups.items()}
        self._stored: dict[object, Value] = {}  # layers that share a weight share its integers too
        self._integers: dict[Value, Value] = {}  # each float value that is read through an Int8Quantize
        self.results: dict[Value, Value] = {}
        """What stands for the result of each step."""
        self.added: dict[Node, Node] = {}
        """The quantized operator for each float one."""
        self.weight_errors: dict[Node, float] = {}

    def add_operators(self) -> None:
        for step in list(self._plan.steps.values()):
            op = self._graph.before(step.node)
            try:
                if step.category is Category.LOOKUP:
                    self._look_up(op, step.node)
                else:
                    self._compute(op, step)
            except _Unfit as unfit:
                self._plan.drop(step, str(unfit))

    def exclude_sensitive(self, trials: Trials, max_error: float) -> None:
        """Drop the quantized operators that do most harm, until the results are within `max_error`."""
        plan = self._plan
        candidates = {
            node: Candidate(self.added[node], self.results[s.result], s.result) for node, s in plan.steps.items()
        }
        for node, error in trials.most_sensitive(candidates, max_error):
            plan.drop(plan.steps[node], f"in int8 it alone puts the results off by {error:.1%}")
        plan.trim()
        for node in candidates.keys() - plan.steps.keys():
            del self.added[node]
            self.weight_errors.pop(node, None)
            self._graph.prune(*filter(None, [self.results.pop(candidates[node].original).producer]))

    def take_over(self) -> None:
        """Replace each planned float operator by its quantized one."""
        graph, unused = self._graph, []
        for step in self._plan.steps.values():
            result = self.results[step.result]
            if (again := self._integers.get(step.result)) and again.is_used and step.category is not Category.LOOKUP:
                graph.replace(again, result)
                unused.append(again.producer)
            if step.category is not Category.LOOKUP:
                result = graph.after(result).Int8Dequantize(result)
            graph.replace(step.result, result)
            for old, new in zip(step.node.outputs[1:], self.added[step.node].outputs[1:], strict=False):
                graph.replace(old, new)
            unused += [step.result.producer, result.producer]
        graph.prune(*filter(None, unused))

    def _compute(self, op: Builder, step: Step) -> None:
        node, output = step.node, self._levels(step.result)
        type, scales = INT8_OPERATORS[node.type].type, [self._levels(value).scale for value in operands(node)]
        others = list(node.inputs[len(scales) :])
        if step.category is Category.LAYER:
            others = self._parameters(op, node, scales[0], output.scale)
            type = "Int8FCPerChannel" if type == "Int8FC" and node in self._per_channel else type
        else:
            _require_ratios(scales, output.scale, _OTHER_RATIOS)
        inputs = [self._quantized(op, value) for value in operands(node)]

        # The ends of the range do what a Clip did. A Relu's range may be shared with tensors that go below zero.
        levels, name = to(output.scale, output.zero_point), f"{step.result.name}_int8"
        is_relu = step.activation is not None and limits_of(step.activation) == (0, math.inf)
        names = [name, f"{name}_shape"] if type == "Int8Reshape" else [name]
        fused = f"{type}Relu" if is_relu and type in _WITH_RELU else type
        result = op.add(fused, *inputs, *others, outputs=names, **_arguments(node), **levels)[0]
        self._note(node, result)
        if is_relu and fused == type and output.zero_point:
            result = op.Int8Relu(result, outputs=name, **levels)
        self.results[step.result] = result

    def _parameters(self, op: Builder, node: Node, input_scale: float, output_scale: float) -> list[Value]:
        _, w, *b = node.inputs
        floats, is_transposed = self._finite(w), node.type == "ConvTranspose"
        bias = self._finite(b[0]).ravel() if b else np.zeros(floats.shape[-1 if is_transposed else 0], np.float32)
        moments, per_channel = self._calibration.moments[node], node in self._per_channel and not is_transposed
        weights = Weights.of(floats, bias, input_scale, per_channel, _related(node, moments))
        if weights.reach(-1 if is_transposed else 0) >= 2**31:
            raise _Unfit("its sums are so long that they could overflow int32")
        if weights.factors is None:
            _require_ratios([input_scale * weights.scale], output_scale, _LAYER_RATIOS)

        # Rounding the weights shifts each channel's mean, by what the layer makes of its mean input with their errors.
        rounded = weights.real()
        if not moments.is_empty:
            (shift,) = evaluate(node, [moments.mean(), rounded - floats, *[np.zeros_like(bias)] * len(b)])
            bias = bias - shift.reshape(-1, len(bias)).mean(0)
        self.weight_errors[node] = relative_error(rounded, floats)

        key, stem = (w, weights.scale, None if weights.factors is None else weights.factors.tobytes()), node.op.name
        if key not in self._stored:
            self._stored[key] = op.constant(weights.levels, f"{stem}_w_int8")
        parameters = [self._stored[key], op.constant(weights.bias(bias, input_scale), f"{stem}_b_int32")]
        return parameters if weights.factors is None else [*parameters, op.constant(weights.factors, f"{stem}_scales")]

    def _look_up(self, op: Builder, node: Node) -> None:
        table, *others = node.inputs
        if others[0] in self._calibration.negative_ids:
            raise _Unfit("the samples have negative ids, which only Gather takes")
        floats = self._finite(table)
        rows = _evaluate("FloatToFused8BitRowwiseQuantized", floats)
        self.weight_errors[node] = relative_error(_evaluate("Fused8BitRowwiseQuantizedToFloat", rows), floats)
        if table not in self._stored:
            self._stored[table] = op.constant(rows, f"{table.name}_rowwise")
        shape = None
        if node.type == "Gather" and not (others[0].spec and others[0].ndim == 1):  # Caffe2's takes only a vector
            others[0], shape = op.Reshape(others[0], shape=[-1], outputs=2)
        result = op.add(INT8_OPERATORS[node.type].type, self._stored[table], *others)
        self._note(node, result)
        self.results[node.output] = with_last_axis(op, result, shape, floats.shape[1]) if shape else result

    def _note(self, node: Node, result: Value) -> None:
        if result.producer:
            result.producer.op.name = node.op.name
            self.added[node] = result.producer

    def _quantized(self, op: Builder, value: Value) -> Value:
        if value not in self._integers:
            levels = to(*self._levels(value)[:2])
            self._integers[value] = op.Int8Quantize(value, outputs=f"{value.name}_int8", **levels)
        return self._integers[value]

    def _levels(self, value: Value) -> Quantization:
        dtype: DType | None = self._types[value]
        if dtype is None or (levels := quantization_of(dtype)) is None:
            raise _Unfit(f'calibration saw no values in "{value.name}", or only zeros')
        return levels

    def _finite(self, weight: Value) -> Array:
        array = self._runner.weight(weight)
        if not np.isfinite(array).all():
            raise _Unfit(f'"{weight.name}" has NaN or infinity')
        return array


def with_last_axis(op: Builder, rows: Value, leading: Value, size: int) -> Value:
    """A matrix, with its rows spread over the axes whose sizes are in `leading`. Those may change from run to run."""
    shape = op.Concat(leading, op.constant(np.array([size], np.int64)), axis=0, outputs=2)[0]
    result: Value = op.Reshape(rows, shape, outputs=2)[0]
    return result


def _related(node: Node, moments: Moments) -> Covariances:
    """The covariances to round a weight by. A shared one gets none, so that its layers can share the integers too."""
    w = node.inputs[1]
    if node.type == "ConvTranspose" or len(w.readers) > 1:
        return Covariances()
    if node.type == "FC":
        return Covariances(channels=moments.channel_covariance())
    taps = moments.tap_covariance(w.shape[1], w.shape[2], node.args["dilation"])
    return Covariances(taps, moments.channel_covariance() if node.args["group"] == 1 else None)


def _require_ratios(scales: list[float], output_scale: float, limits: tuple[float, float]) -> None:
    if not all(limits[0] < scale / output_scale < limits[1] for scale in scales):
        raise _Unfit("the scales of its inputs and its output are too far apart for Caffe2")


def _arguments(node: Node) -> dict[str, Any]:
    """The float operator's arguments, spelt out where Caffe2's Int8 operator has no default, or another."""
    if node.type == "Concat":
        axis = node.args["order"].index("C") if node.args["axis"] is None else node.args["axis"]
        return {"axis": axis % node.inputs[0].ndim}
    if node.type in ("Add", "FC", "Sum"):
        return {}
    ignored = "count_include_pad", "no_bias", "no_gradient_to_input"
    arguments = {name: value for name, value in node.args.effective().items() if name not in ignored}
    if node.type.startswith("Conv"):
        height, width = node.inputs[1].shape[1:3]
        arguments["kernel"] = height if height == width else (height, width)
    return arguments | ({"kernel": 1} if node.type == "ChannelShuffle" else {})


def _evaluate(type: str, array: Array) -> Array:
    result: Array = ops.evaluate(caffe2_pb2.OperatorDef(type=type, input=["table"], output=["result"]), [array])[0]
    return result
