"""Checking a transform on the numbers: the net must compute the same before and after."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.ops._schema import as_tensor, did_you_mean
from netbrew.transforms._analysis import Graph, is_reordered
from netbrew.transforms._graph import VerificationError
from netbrew.transforms._verify.difference import difference, is_finite, is_informative, wrong_update
from netbrew.transforms._verify.random_inputs import INPUT_STYLES, InputStyle, random_inputs
from netbrew.transforms._verify.runnable import SeedMap, is_run, nested_paths
from netbrew.transforms._verify.snapshot import Outcome, Snapshot, Trial, version_of

_DRAWS = 3
_MOST_DRAWS = 12  # while some branch has yet to be taken
_MEANT = "If it is meant to, declare it with preserves=False."


class Baseline(NamedTuple):
    """The net before a step, and what it gave."""

    net: Snapshot
    outcomes: list[tuple[Trial, Outcome]]
    obstacle: str  # the likely reason, should too little have been computed


class NumericalVerifier:
    """Runs the net before and after each step, on several draws of inputs."""

    def __init__(self, inputs: Mapping[Any, Any], tolerance: float) -> None:
        self._given = {str(name): as_tensor(value) for name, value in inputs.items()}
        self.shapes = {name: ops.Spec(array.shape, array.dtype) for name, array in self._given.items()}
        self._tolerance = tolerance
        self._seeds = SeedMap(), SeedMap()  # for the net and its init net
        self._latest: Baseline | None = None

    def run_before(self, graph: Graph) -> Baseline:
        """What the net computes before a step."""
        if self._latest and self._latest.net.version == version_of(graph):
            # A step can show a blob to be a constant, which the next may fold. No trial may vary it then.
            varied = {name for trial, _ in self._latest.outcomes for name in trial.feeds}.difference(self._given)
            if not any(value.is_constant for name, value in graph.inputs.items() if name in varied):
                return self._latest
        net = Snapshot(graph, *self._seeds)
        if self._latest is None and (unknown := [name for name in self._given if name not in graph]):
            raise VerificationError(f'the net has no input "{unknown[0]}"', did_you_mean(unknown[0], graph.inputs))
        style, first = self._first_trial(graph, net)
        style = self._loosened(graph, net, style) if _is_finite(first[1]) else style
        outcomes, branches = [first], {path for path, _ in nested_paths(net.net_def)}
        for draw in range(1, _MOST_DRAWS):
            if draw >= _DRAWS and len(outcomes) > 1 and not branches.difference(*(o.entered for _, o in outcomes)):
                break
            found = self._another_trial(graph, net, style._replace(draw=draw))
            if found and (_is_finite(found[1]) or not _is_finite(first[1])):
                outcomes.append(found)
        # The draws feed both nets the same parameters, and so can't see what becomes of those in the init net.
        if own := set(net.parameters).intersection(net.weights(first[0].feeds), first[0].feeds).difference(self._given):
            trial = Trial({name: value for name, value in first[0].feeds.items() if name not in own}, keeps_all=False)
            outcomes.append((trial, net.run(trial)))
        self._latest = Baseline(net, outcomes, _obstacle(graph, net.weights(first[0].feeds) | first[0].feeds))
        return self._latest

    def compare(
        self, culprit: str, before: Baseline, graph: Graph, expendable: set[str]
    ) -> tuple[list[str], list[str]]:
        """What agrees, and what couldn't be checked. Raises if anything differs but the `expendable` blobs."""
        after, kept = before, [name for name in before.net.kept if name not in expendable]
        if before.net.version != version_of(graph):
            net = Snapshot(graph, *self._seeds)
            try:
                after = Baseline(net, [(trial, net.run(trial, kept)) for trial, _ in before.outcomes], before.obstacle)
            except ops.NetError as error:
                raise VerificationError(f"{culprit} left a net that fails: {error}") from error
        for (trial, old), (_, new) in zip(before.outcomes, after.outcomes, strict=True):
            self._require_same(culprit, set(kept), (before.net, old), (after.net, new), trial)
        _require_same_interface(culprit, before.net, after.net, expendable)

        runs = (run for _, outcome in before.outcomes for run in outcome.runs)
        informative = {name for run in runs for name, blob in run.items() if is_informative(blob)}
        unseen = _unseen_changes(before, after)
        affected = _affected(graph, unseen)
        known = [name for name in kept if name in informative and name not in affected]
        is_out_of_sight = unseen and all(index in unseen for index in _changed(before.net, after.net))
        if not informative or (len(known) < len(kept) and (is_out_of_sight or not known)):
            reason = next((f"{what} never ran" for what in unseen.values() if " of " in what), before.obstacle)
            raise VerificationError(f"{culprit} can't be verified: {reason}", "Pass shapes= or inputs=.")
        self._latest = after
        gradients = dict.fromkeys(name for _, outcome in before.outcomes for name in outcome.gradients)
        at = _first_float_change(graph, before.net, after.net, unseen)
        muted = set() if at is None else _affected(graph, [at]).intersection(known)
        if at is not None and muted and not self._notices(after, at, kept):
            unseen[at] = f"op {at} ({graph.nodes[at].type}), which has too little effect on the results"
            known, gradients = [name for name in known if name not in muted], {}
        gaps = [*sorted(set(kept).difference(known)), *unseen.values()]
        gaps += [f"a nested {type}" for type, *_ in _nested_effects(before.net) ^ _nested_effects(after.net)]
        gaps += ["other inputs than the first"] * (len(before.outcomes) == 1)
        return known + [f"the gradient of {name}" for name in gradients], gaps

    def _notices(self, baseline: Baseline, position: int, kept: list[str]) -> bool:
        """Whether some trial would show a wrong output of this operator. Small weights after it may hide anything."""
        net = baseline.net.spoilt(position)
        try:
            for trial, outcome in baseline.outcomes:
                self._require_same("", set(kept), (baseline.net, outcome), (net, net.run(trial, kept)), trial)
        except ops.NetError:
            return True
        return False

    def _first_trial(self, graph: Graph, net: Snapshot) -> tuple[InputStyle, tuple[Trial, Outcome]]:
        """A trial in the first style of random inputs that gives finite results."""
        found, errors = [], []
        for style in INPUT_STYLES:
            try:
                trial, outcome = self._try(graph, net, style)
            except ops.NetError as error:
                errors.append(error)
                continue
            found.append((style, (trial, outcome)))
            if _is_finite(outcome):
                break
        if not found:
            raise VerificationError(f"the net can't be verified, since it fails as it is: {errors[0]}") from errors[0]
        return found[-1]

    def _another_trial(self, graph: Graph, net: Snapshot, style: InputStyle) -> tuple[Trial, Outcome] | None:
        """A trial in this style, or else with the smallest indices, since the first may have suited the net by luck."""
        for each in style, INPUT_STYLES[-1]._replace(draw=style.draw):
            with contextlib.suppress(ops.NetError):
                return self._try(graph, net, each)
        return None

    def _loosened(self, graph: Graph, net: Snapshot, style: InputStyle) -> InputStyle:
        """The style, but only for the inputs that need it. A Log of one mustn't keep all the others positive."""
        inputs = [name for name, value in graph.inputs.items() if value.role == "input"]
        for name in inputs[:_MOST_DRAWS] if style != INPUT_STYLES[0] and len(inputs) > 1 else ():
            looser = style._replace(unrestricted=style.unrestricted | {name})
            with contextlib.suppress(ops.NetError):
                style = looser if _is_finite(self._try(graph, net, looser)[1]) else style
        return style

    def _try(self, graph: Graph, net: Snapshot, style: InputStyle) -> tuple[Trial, Outcome]:
        trial = Trial(random_inputs(graph, net.weights(self._given), self._given, style), keeps_all=style.draw == 1)
        return trial, net.run(trial)

    def _require_same(
        self, culprit: str, kept: set[str], old: tuple[Snapshot, Outcome], new: tuple[Snapshot, Outcome], trial: Trial
    ) -> None:
        """Raise if the outcomes differ. Only with a `culprit` is the first blob that differs looked for."""
        written = set(old[0].written)  # the other names stand for what goes into operators that aren't run
        for number, (blobs, others) in enumerate(zip(old[1].runs, new[1].runs, strict=True)):
            for name in (name for name in blobs if name in kept or name not in written):
                if how := difference(blobs[name], others.get(name), self._tolerance):
                    when = " of a second run" * number
                    origin = "" if number or not culprit else self._origin(name, old[0], new[0], trial)
                    raise VerificationError(f'{culprit} changed the results{when}: "{name}" {how}.{origin}', _MEANT)
        starts = {name: trial.feeds[name] for name in old[0].parameters if name in trial.feeds}
        if moved := wrong_update(starts, old[1].runs[0], new[1].runs[0]):
            raise VerificationError(f'{culprit} changed the step by which a run updates "{moved}".', _MEANT)
        for name, gradient in old[1].gradients.items() if new[0].differentiates else ():
            if how := difference(gradient, new[1].gradients.get(name, np.zeros_like(gradient)), self._tolerance):
                raise VerificationError(f'{culprit} kept the results, but the gradient of "{name}" {how}.')

    def _origin(self, name: str, before: Snapshot, after: Snapshot, trial: Trial) -> str:
        """A sentence on the earliest blob that differs. One with another shape may just be laid out anew."""
        olds, news = before.all_blobs(trial), after.all_blobs(trial)
        for earlier in before.written[: before.written.index(name) if name in before.written else None]:
            old, new = olds.get(earlier), news.get(earlier)
            is_comparable = isinstance(new, np.ndarray) and getattr(old, "shape", None) == new.shape
            if is_comparable and difference(old, new, self._tolerance):
                return f' The first blob that differs is "{earlier}".'
        return ""


def _require_same_interface(culprit: str, before: Snapshot, after: Snapshot, expendable: set[str]) -> None:
    """Raise if the order of the inputs or outputs changed, since a Predictor goes by position."""
    old, new = before.interface, after.interface
    if before.is_training and not before.original.external_output:
        return
    # What is put in front of an input moves that to another position.
    last = max((at for at, name in enumerate(new.arguments) if name in before.inputs), default=0)
    put_in_front = set(new.arguments[:last]).difference(old.arguments, after.filled)
    if put_in_front or is_reordered(old.arguments, new.arguments):
        cause = f"{culprit} changed the order of the inputs from {old.arguments} to {new.arguments}"
        raise VerificationError(cause, _MEANT)
    results = [name for name in old.results if name not in expendable]
    if [name for name in new.results if name in results or name not in old.results][: len(results)] != results:
        raise VerificationError(f"{culprit} changed the outputs from {old.results} to {new.results}", _MEANT)


def _nested_effects(net: Snapshot) -> set[tuple[str, ...]]:
    """What the nested nets print or save, which no trial does."""
    return {(op.type, *op.input) for _, inner in nested_paths(net.original) for op in inner.op if not is_run(op)}


def _changed(before: Snapshot, after: Snapshot) -> list[int]:
    """The positions of the operators that the net didn't have before."""
    known = {op_def.SerializeToString() for op_def in before.original.op}
    return [index for index, op_def in enumerate(after.original.op) if op_def.SerializeToString() not in known]


def _first_float_change(graph: Graph, before: Snapshot, after: Snapshot, unseen: Container[int]) -> int | None:
    """The position of the first new operator that computes floats, which is the furthest from the results."""
    nodes = graph.nodes
    for at in _changed(before, after):
        output = nodes[at].outputs[0] if nodes[at].inputs and nodes[at].outputs else None
        if at not in unseen and output and output.is_used and output.spec and output.dtype == np.float32:
            return at
    return None


def _unseen_changes(before: Baseline, after: Baseline) -> dict[int, str]:
    """The changed operators and nested nets that no trial ran, by the outer operator's position."""
    operators, outcomes = after.net.original.op, [outcome for _, outcome in after.outcomes]
    left_out = set(outcomes[0].left_out)
    unseen = {at: f"op {at} ({operators[at].type})" for at in _changed(before.net, after.net) if at in left_out}
    known = {net.SerializeToString() for _, net in nested_paths(before.net.original)}
    for path, net in nested_paths(after.net.original):
        if net.SerializeToString() not in known and not any(path in outcome.entered for outcome in outcomes):
            unseen.setdefault(at := int(path[0]), f"the {path[-1]} of op {at} ({operators[at].type})")
    return unseen


def _affected(graph: Graph, positions: Iterable[int]) -> set[str]:
    """The blobs that depend on the operators at these positions."""
    nodes = graph.nodes
    reached = {value for position in positions for value in nodes[position].writes}
    for node in nodes if reached else ():
        if not reached.isdisjoint(node.reads):
            reached.update(node.writes)
    return {name for name, value in graph.final.items() if value in reached}


def _is_finite(outcome: Outcome) -> bool:
    return all(is_finite(blob) for run in outcome.runs for blob in run.values())


def _obstacle(graph: Graph, available: Mapping[str, Any]) -> str:
    """The likely reason why the verifier could compute too little."""
    for node in graph:
        if is_run(node.op):
            inputs = (value for value in node.reads if value.producer is None)
            missing = [value for value in inputs if not is_informative(available.get(value.name))]
            source = ""
        else:
            missing = [value for value in node.writes if value.is_used and value.name not in available]
            source = f", since the verifier doesn't run {node}"
        if missing:
            return f'"{missing[0].name}" has no value{source}'
    return "the net's results are all NaN or empty"
