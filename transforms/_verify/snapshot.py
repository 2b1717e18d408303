"""One version of a net under verification, and what it computes from a set of inputs."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from netbrew.proto.caffe2_pb2 import Argument, NetDef, OperatorDef
from netbrew.transforms._analysis import Graph, Interface
from netbrew.transforms._graph import GradientSlice, parts_of, sites, written_blobs
from netbrew.transforms._verify.runnable import NetPath, Runnable, SeedMap, is_run
from netbrew.transforms.autodiff import add_gradients


class Trial(NamedTuple):
    """The inputs of one comparison. The runtime fuses less if it `keeps_all` blobs, and users run nets both ways."""

    feeds: dict[str, Any]
    keeps_all: bool


class Outcome(NamedTuple):
    """The blobs and gradients that one trial gave."""

    runs: list[dict[str, Any]]  # the kept blobs after each of two runs
    gradients: dict[str, Any]  # by input, if the net has losses and no backward pass of its own
    entered: set[NetPath]
    left_out: list[int]  # the operators that didn't run


class Snapshot:
    """A copy of a net and its init net that can be run on trials. Later edits don't reach it."""

    def __init__(self, graph: Graph, seeds: SeedMap, init_seeds: SeedMap) -> None:
        self.version = version_of(graph)
        self.interface = Interface(graph.net_def, graph.init_net)
        self.original = copy.deepcopy(graph.net_def)
        self.net_def, self._init_net = seeds.seeded(graph.net_def), init_seeds.seeded(graph.init_net or NetDef())
        self.written = [value.name for node in graph for value in node.writes if graph.final.get(value.name) is value]
        self.kept = [name for name in self.written if name in graph.kept]
        self.filled = written_blobs(self._init_net)
        self.is_training = bool(graph.losses) or any(node.is_gradient for node in graph)

        self.inputs = [name for name, value in graph.inputs.items() if value.role == "input"]
        self.parameters = [name for name, value in graph.inputs.items() if value.role == "parameter"]
        self._unrun = {value.name for node in graph if not is_run(node.op) for value in node.writes}
        self._losses = [] if any(node.is_gradient for node in graph) else list(graph.losses)
        self.differentiates = bool(self._losses)
        self._variables = [name for name, value in graph.inputs.items() if self._losses and not value.is_constant]
        self._weights: dict[str, Any] | None = None

    def weights(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """What the init net makes. Counters and other objects change as they are used, so they are made anew."""
        if self._weights is not None:
            return self._weights
        init = Runnable(self._init_net, feeds)
        (weights,), _ = init.run([feeds], self.filled)
        if not init.left_out and all(isinstance(value, np.ndarray) for value in weights.values()):
            self._weights = weights
        return weights

    def run(self, trial: Trial, also: Iterable[str] = ()) -> Outcome:
        """Run the net twice, and fetch the kept blobs and `also` those that an earlier version kept."""
        runnable, given = self._runnable(self.net_def, trial)
        again = {name: given[name] for name in self.inputs if name in given}
        runs, entered = runnable.run([given, again], [*self.kept, *also, *runnable.handed_over], trial.keeps_all)
        return Outcome(runs, self._gradients(trial) if self._losses else {}, entered, runnable.left_out)

    def spoilt(self, position: int) -> Snapshot:
        """The same net, but that the first output of this operator is wrong."""
        other = copy.copy(self)
        vars(other).pop("_backward", None)
        other.net_def, name = copy.deepcopy(self.net_def), self.net_def.op[position].output[0]
        scale = OperatorDef(type="Scale", input=[name], output=[name], arg=[Argument(name="scale", f=-2)])
        other.net_def.op.insert(position + 1, scale)
        return other

    def all_blobs(self, trial: Trial) -> dict[str, Any]:
        runnable, given = self._runnable(self.net_def, trial)
        return runnable.run([given], self.written).blobs[0]

    def _runnable(self, net_def: NetDef, trial: Trial) -> tuple[Runnable, dict[str, Any]]:
        given = self.weights(trial.feeds) | trial.feeds
        return Runnable(net_def, given, self._unrun.intersection(trial.feeds)), given

    @functools.cached_property
    def _backward(self) -> tuple[NetDef, dict[str, str | GradientSlice]]:
        net_def = sites.copy_of(self.net_def)
        found = add_gradients(net_def, dict.fromkeys(self._losses))
        return net_def, {name: found[name] for name in self._variables if name in found}

    def _gradients(self, trial: Trial) -> dict[str, Any]:
        """The dense gradients of all but the constants."""
        net_def, found = self._backward
        runnable, given = self._runnable(net_def, trial)
        parts = {part for gradient in found.values() for part in parts_of(gradient)}
        (blobs,), _ = runnable.run([given], parts, trial.keeps_all)
        gradients = {}
        for name, gradient in found.items():
            if not all(part in blobs for part in parts_of(gradient)):
                continue
            if isinstance(gradient, GradientSlice):
                gradients[name] = np.zeros_like(given[name])
                np.add.at(gradients[name], blobs[gradient.indices], blobs[gradient.values])
            else:
                gradients[name] = blobs[gradient]
        return gradients


def version_of(graph: Graph) -> tuple[Any, ...]:
    """A key that changes whenever the nets do, or the blobs that are asked of them."""
    nets = (net.SerializeToString() for net in (graph.net_def, graph.init_net) if net is not None)
    return *map(hash, nets), *graph.outputs
