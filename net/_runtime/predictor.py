"""An init net and a predict net as one function, which many threads may call at once."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.given import as_pair, blob_name
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.runner import Runner
from netbrew.net._runtime.workspace import Workspace
from netbrew.ops import BlobError
from netbrew.ops._machine import did_you_mean
from netbrew.transforms._net_defs import results_of


class _Lane:
    """The inputs and activations of one call at a time."""

    def __init__(self, program: Program, weights: Workspace) -> None:
        self.workspace = Workspace(weights, weights.root_folder)
        self.store = self.workspace._store
        self.runner = Runner(program, self.store, self.workspace)
        self.copied: dict[str, tuple[Blob, int]] = {}  # values that came through other lanes, and their versions


class Predictor:
    """Each net may be a Net, a NetDef or its bytes. The current workspace's blobs can be read, but are never written.

    The results are the predict net's external outputs; or, if it declares none, the blobs that nothing in it reads.
    """

    def __init__(self, init_net: object, predict_net: object) -> None:
        init, predict = as_pair(init_net, predict_net)
        self._outputs = results_of(predict)
        written = {name for op_def in predict.op for name in op_def.output}
        self._program = Program(predict, keep=written.intersection(self._outputs))
        self._weights = Workspace(Workspace.current, Workspace.current.root_folder)
        self._weights.run(init)
        unfilled = [name for name in self._program.inputs if name not in self._weights._store.own]
        self._positions = list(predict.external_input) or unfilled
        self._feedable = {*predict.external_input, *self._program.inputs}
        self._idle: list[_Lane] = []
        self._given: dict[str, Blob] = {}  # as in Caffe2, a value stays until another is given
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Any] | Mapping[Any, Any]) -> list[Any]:
        """Take arrays by name, or in the order of the net's external inputs. A weight may be given too."""
        named = inputs if type(inputs) is dict else self._by_name(inputs)
        with self._lock:
            lane = self._idle.pop() if self._idle else _Lane(self._program, self._weights)
            try:
                self._feed(lane, named)
            except BaseException:
                self._idle.append(lane)
                raise
        try:
            lane.runner.run()
            for name in self._program.state:
                self._given[name] = lane.store.find(name)
            return [lane.store.find(name).fetch() for name in self._outputs]
        finally:
            self._idle.append(lane)

    def _feed(self, lane: _Lane, named: Mapping[Any, Any]) -> None:
        given = self._given
        for key, value in named.items():
            name = key if type(key) is str else blob_name(key)
            if name not in self._feedable:
                cause = f'net "{self._program.name}" has no input "{name}"'
                raise BlobError(cause, did_you_mean(name, self._feedable))
            blob = lane.store.create(name)
            blob.feed(value)
            given[name] = blob
        if len(given) > len(named):
            for name, blob in list(given.items()):
                if (own := lane.store.create(name)) is not blob and lane.copied.get(name) != (blob, blob.version):
                    own.set(blob.peek())
                    lane.copied[name] = blob, blob.version

    def _by_name(self, inputs: Sequence[Any] | Mapping[Any, Any]) -> Mapping[Any, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        if isinstance(inputs, np.ndarray):
            raise TypeError("Predictor.run takes a list or a dict of arrays. Pass one array as [array].")
        if len(inputs) > len(self._positions):
            raise BlobError(
                f'got {len(inputs)} arrays, but net "{self._program.name}" has {len(self._positions)} inputs'
            )
        return dict(zip(self._positions, inputs, strict=False))
