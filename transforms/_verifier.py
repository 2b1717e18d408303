"""Checking a transform on the numbers: the net must compute the same before and after."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.ops._machine import as_tensor, did_you_mean
from netbrew.ops.kit import type_name
from netbrew.proto import caffe2_pb2, dequantize, quantization_of
from netbrew.transforms._errors import VerificationError
from netbrew.transforms._execution import Dice, execute, is_run
from netbrew.transforms._graph import Graph
from netbrew.transforms._made_up import STYLES, Style, make_up_inputs
from netbrew.transforms._subject import Subject
from netbrew.transforms._values import GradientSlice, parts_of
from netbrew.transforms.autodiff import add_gradients

_NOISE = 1e-6  # a result that should be zero, such as the gradient of a bias under batch norm, is only rounding


@dataclass
class Outcome:
    """What one version of the net computed."""

    version: tuple[Any, ...]
    feeds: dict[str, Any]
    blobs: dict[str, Any]
    trace: list[int]
    written: list[str]
    kept: list[str]
    gradients: dict[str, Any] | None  # by input, if the net has losses and no backward pass of its own
    obstacle: str

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(self.blobs[name]).all() for name in self.kept if _is_float(self.blobs.get(name)))


class Verifier:
    def __init__(self, inputs: Mapping[Any, Any], tolerance: float) -> None:
        self._feeds = {str(name): as_tensor(value) for name, value in inputs.items()}
        self.shapes = {name: ops.Spec(array.shape, array.dtype) for name, array in self._feeds.items()}
        self._tolerance = tolerance
        self._dice, self._init_dice = Dice(), Dice()
        self._latest: Outcome | None = None

    def run_before(self, subject: Subject) -> Outcome:
        """Run on the first style of made-up inputs that gives finite results."""
        if self._latest and self._latest.version == _version(subject):
            return self._latest
        graph = subject.view()
        if self._latest is None and (unknown := [name for name in self._feeds if name not in graph]):
            raise VerificationError(f'the net has no input "{unknown[0]}"', did_you_mean(unknown[0], graph.inputs))
        outcomes, errors = [], []
        for style in STYLES:
            try:
                outcome = self._run(subject, self._feeds, style)
            except ops.NetError as error:
                errors.append(error)
                continue
            outcomes.append(outcome)
            if outcome.is_finite:
                break
        if not outcomes:
            raise VerificationError(f"the net can't be verified, since it fails as it is: {errors[0]}") from errors[0]
        self._latest = outcomes[-1]
        return self._latest

    def compare(self, culprit: str, before: Outcome, subject: Subject) -> tuple[list[str], list[str]]:
        """The blobs that agree, and those that can't be computed. Raises if any differ."""
        kept = [name for name in before.kept if name not in subject.expendable]
        known = [name for name in kept if name in before.blobs and _tells(before.blobs[name])]
        try:
            after = before if before.version == _version(subject) else self._run(subject, before.feeds)
        except ops.NetError as error:
            raise VerificationError(f"{culprit} left a net that fails: {error}") from error
        is_out_of_sight = after is not before and after.trace == before.trace  # no operator that ran has changed
        if len(known) < len(kept) and (is_out_of_sight or not known):
            raise VerificationError(f"{culprit} can't be verified: {before.obstacle}", "Pass shapes= or inputs=.")
        for name in known:
            if how := self._difference(before.blobs[name], after.blobs.get(name)):
                cause = f'{culprit} changed the results: "{name}" {how}.{self._origin(name, before, after)}'
                raise VerificationError(cause, "If it is meant to, declare it with preserves=False.")
        gradients = {} if after.gradients is None else before.gradients or {}
        for name, gradient in gradients.items():
            if how := self._difference(gradient, (after.gradients or {}).get(name, np.zeros_like(gradient))):
                raise VerificationError(f'{culprit} kept the results, but the gradient of "{name}" {how}.')
        unknown = sorted(set(kept).difference(known))
        return known + [f"the gradient of {name}" for name in gradients], unknown

    def _run(self, subject: Subject, feeds: dict[str, Any], style: Style | None = None) -> Outcome:
        """With a `style`, also make up whatever `feeds` lacks."""
        graph, init_net = subject.view(), subject.init_net or caffe2_pb2.NetDef()
        weights, init_trace = execute(init_net, feeds, self._init_dice.seeds(init_net))
        if style:
            feeds = make_up_inputs(graph, weights, style) | feeds
        seeds = self._dice.seeds(subject.net_def)
        blobs, trace = execute(subject.net_def, weights | feeds, seeds)
        written = [value.name for node in graph for value in node.writes if graph.final.get(value.name) is value]
        gradients = None
        if graph.losses and not any(node.is_gradient for node in graph):
            variables = [name for name, value in graph.inputs.items() if not value.is_constant]
            gradients = _gradients(subject.net_def, graph.losses, variables, weights | feeds, list(seeds.values()))
        kept = [name for name in written if name in graph.kept]
        return Outcome(
            _version(subject),
            feeds,
            blobs,
            init_trace + trace,
            written,
            kept,
            gradients,
            _obstacle(graph, weights | feeds),
        )

    def _origin(self, name: str, before: Outcome, after: Outcome) -> str:
        """The earliest blob that differs is nearest to the fault. One with another shape may just be laid out anew."""
        for earlier in before.written[: before.written.index(name)]:
            old, new = before.blobs.get(earlier), after.blobs.get(earlier)
            if isinstance(new, np.ndarray) and getattr(old, "shape", None) == new.shape and self._difference(old, new):
                return f' The first blob that differs is "{earlier}".'
        return ""

    def _difference(self, old: Any, new: Any) -> str | None:
        if not isinstance(old, np.ndarray):
            return None
        if not isinstance(new, np.ndarray):
            return "can no longer be computed"
        if old.shape != new.shape or old.dtype != new.dtype:
            return f"was {type_name(old.dtype)} {old.shape}, and is now {type_name(new.dtype)} {new.shape}"
        if quantization_of(old.dtype):
            old, new = dequantize(old), dequantize(new)
        if old.dtype.kind == "f":
            scale = float(np.abs(old[np.isfinite(old)]).max(initial=0))
            wrong = ~np.isclose(new, old, rtol=0, atol=self._tolerance * scale + _NOISE, equal_nan=True)
        else:
            wrong = new != old
        if not wrong.any():
            return None
        if old.size == 1:
            return f"was {old.flat[0]!s}, and is now {new.flat[0]!s}"
        at = tuple(map(int, np.argwhere(wrong)[0]))
        return f"differs in {wrong.sum()} of {wrong.size} elements, such as {list(at)}: {old[at]!s} became {new[at]!s}"


def _gradients(
    net_def: caffe2_pb2.NetDef, losses: list[str], inputs: list[str], feeds: dict[str, Any], seeds: list[int]
) -> dict[str, Any]:
    """The dense gradients of the inputs, from a copy of the net."""
    copy = net_def.__deepcopy__()
    found = add_gradients(copy, dict.fromkeys(losses))
    blobs = execute(copy, feeds, dict(zip(Dice().seeds(copy), seeds, strict=False))).blobs
    gradients = {}
    for name in inputs:
        if name in found and all(part in blobs for part in parts_of(found[name])):
            if isinstance(gradient := found[name], GradientSlice):
                gradients[name] = np.zeros_like(feeds[name])
                np.add.at(gradients[name], blobs[gradient.indices], blobs[gradient.values])
            else:
                gradients[name] = blobs[gradient]
    return gradients


def _obstacle(graph: Graph, available: Mapping[str, Any]) -> str:
    """The likely reason, should too little be computed."""
    for node in graph:
        if is_run(node.op):
            missing = [value for value in node.inputs if value.producer is None and value.name not in available]
            source = ""
        else:
            missing = [value for value in node.writes if value.is_used and value.name not in available]
            source = f", since the verifier doesn't run {node}"
        if missing:
            return f'"{missing[0].name}" has no value{source}'
    return "the net's results are all NaN"


def _version(subject: Subject) -> tuple[Any, ...]:
    nets = (net.SerializeToString() for net in (subject.net_def, subject.init_net) if net is not None)
    return *map(hash, nets), *subject.keep


def _is_float(blob: Any) -> bool:
    return isinstance(blob, np.ndarray) and blob.dtype.kind == "f"


def _tells(blob: Any) -> bool:
    """NaNs agree with each other, whatever went wrong."""
    return not (_is_float(blob) and blob.size and np.isnan(blob).all())
