"""An init net and a predict net as one function, which many threads may call at once."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from netbrew.net._runtime.appending import feed_back
from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.coerce import as_pair, blob_name
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.runner import Runner
from netbrew.net._runtime.store import Store
from netbrew.net._runtime.workspace import Workspace
from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean, new_lock
from netbrew.proto import declarations
from netbrew.transforms import Roles
from netbrew.transforms._analysis import how_to_declare, refuse_writes
from netbrew.transforms._graph import arguments_of, results_of

_REPLAY_SHARE = 8  # calls may take this many times as long as a copy of the state, before there is another
_CHEAP_COPY = 1 << 16  # bytes


class _Carried(NamedTuple):
    """What the calls so far have left for the next. A call that succeeds replaces it, and nothing ever changes it."""

    blobs: Mapping[str, Blob]  # the weights that were given, and the state
    required: frozenset[str]
    replays: tuple[Mapping[str, Any], ...] = ()  # the inputs of the calls that the state in `blobs` lags behind
    leeway: float = 0  # for how many more seconds of calls it may lag


class _Lane:
    """The inputs and activations of one call at a time."""

    def __init__(self, program: Program, weights: Workspace) -> None:
        self.workspace = Workspace(weights, weights.root_folder)
        self.store = self.workspace._store
        self.runner = Runner(program, self.store, self.workspace)
        self.carried: _Carried | None = None  # that its blobs agree with


class Predictor:
    """Runs an init net once, and then a predict net for each call, from any number of threads.

    Each net may be a Net, a NetDef or its bytes. The current workspace's blobs can be read, but are never written.
    The results are the predict net's external outputs; or, if it declares none, the blobs that nothing in it reads.
    A net that writes files is refused, unless `allow_writes`.
    """

    def __init__(self, init_net: object, predict_net: object, *, allow_writes: bool = False) -> None:
        init, predict = as_pair(init_net, predict_net)
        if not allow_writes:
            refuse_writes(init, "init net")
            refuse_writes(predict, "predict net")
        self._outputs = results_of(predict)
        written = {name for op_def in predict.op for name in op_def.output}
        self._program = program = Program(predict, written.intersection(self._outputs), fed_back=self._outputs)
        self._weights = Workspace(Workspace.current, Workspace.current.root_folder)
        self._weights.run(init)
        self._positions = arguments_of(predict, init)

        roles = Roles(predict, init)
        self._feedable = {*roles, *program.inputs}
        self._inputs = {name for name in self._feedable if roles.get(name, "input") == "input"}
        self._inputs |= roles.uses.read.keys() - self._weights.blobs.keys() - declarations.roles(predict).keys()
        self._doubtful = {name for name in roles.assumed & self._inputs if self._weights.has_blob(name)}
        required = frozenset(self._inputs.intersection(roles.uses.read) - self._doubtful)
        self._state = (program.state | {name for name in program.written if roles.get(name) == "state"}) - required
        appends = (each for each in program.appends.values() if each.source != each.target)
        self._appends = {each.source: each for each in appends if each.source in required}
        self._leftovers = program.maybe_written - program.state - self._state
        self._can_replay = all(operation.call.operator.pure for operation in program.operations)
        self._carried = _Carried({}, required)
        self._idle: list[_Lane] = []
        self._lock = new_lock()
        self._one_at_a_time = self._lock if self._state else contextlib.nullcontext()

    def run(self, inputs: Sequence[Any] | Mapping[Any, Any]) -> list[Any]:
        """Take arrays by name, or in the order of the net's external inputs. A call that raises changes no tensor.

        Each call must give every input. A weight or state may be given too, and stays until another is given.
        """
        named = inputs if type(inputs) is dict else self._by_name(inputs)
        if not self._state and named.keys() == (carried := self._carried).required:
            return self._call(named, carried, ())
        named = {blob_name(name): value for name, value in named.items()}
        with self._one_at_a_time:
            carried = self._carried
            self._check(named, carried)
            return self._call(named, carried, [name for name in named if name not in carried.required])

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Predictor can't be copied or pickled. Make another from the same nets.")

    def _call(self, named: Mapping[str, Any], carried: _Carried, extras: Sequence[str]) -> list[Any]:
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = _Lane(self._program, self._weights)
        store = lane.store
        try:
            if lane.carried is not carried:
                self._catch_up(lane, carried)
            if extras or self._state:
                lane.carried = None  # it is about to differ, and stays so if this call fails
            for name in self._leftovers:  # a branch that isn't taken must not leave another caller's value
                if name in store.own and not self._weights.has_blob(name):
                    store.own[name].clear()
                else:
                    store.remove(name)
            for name in extras:
                store.remove(name)  # its blob may be shared with other lanes
            fetchers = self._feed(store, named)
            if not extras and not self._state:
                return self._results(lane, fetchers)
            # A failed call is undone from a copy of the state. Where that is large, it is cheaper to copy it seldom,
            # and to note the calls since, which give the same bits again.
            may_lag = carried.leeway > 0 and not extras
            inputs = {name: store.find(name).fetch() for name in named} if may_lag else {}
            started = time.perf_counter()
            results = self._results(lane, fetchers)
            if may_lag:
                leeway = carried.leeway - (time.perf_counter() - started)
                lane.carried = self._carried = carried._replace(replays=(*carried.replays, inputs), leeway=leeway)
            else:
                self._commit(lane, carried, extras)
            return results
        finally:
            self._idle.append(lane)

    def _feed(self, store: Store, named: Mapping[str, Any]) -> dict[str, Callable[[], Any]]:
        """Feed a call's arrays. Returns the functions that fetch the outputs which are appended to inputs."""
        fetchers = {}
        for name, value in named.items():
            if each := self._appends.get(name):
                fetchers[each.target] = feed_back(each, value, store.create(name), store.create(each.target))
            else:
                store.create(name).feed(value)
        return fetchers

    def _results(self, lane: _Lane, fetchers: dict[str, Callable[[], Any]]) -> list[Any]:
        """Run the net and fetch its outputs. One that is listed again is copied, as only one array may grow."""
        lane.runner.run()
        find = lane.store.find
        return [fetchers.pop(name)() if name in fetchers else find(name).fetch() for name in self._outputs]

    def _catch_up(self, lane: _Lane, carried: _Carried) -> None:
        """Give the lane the weights and the state that the calls so far have left."""
        store, lane.carried = lane.store, None
        for name in (self._feedable - carried.required).intersection(store.own):
            if store.own[name] is not carried.blobs.get(name):
                store.remove(name)
        for name, blob in carried.blobs.items():
            if name in self._program.written:
                store.create(name).set(blob.peek())
            elif name not in store.own:
                store.add(blob)
        for inputs in carried.replays:
            self._feed(store, inputs)
            lane.runner.run()
        lane.carried = carried

    def _commit(self, lane: _Lane, carried: _Carried, extras: Sequence[str]) -> None:
        """Publish the state and the weights that a successful call leaves, for the calls after it."""
        # A blob in doubt that one caller has fed is an input from then on, so that no other caller gets that value.
        fed = self._doubtful.intersection(extras)
        changed = {name: lane.store.find(name) for name in extras if name not in self._inputs}
        started, state = time.perf_counter(), {name: Blob(name) for name in self._state - carried.required - fed}
        for name, blob in state.items():
            blob.set(lane.store.find(name).peek())
        is_dear = self._can_replay and sum(len(blob.memory.bytes) for blob in state.values()) > _CHEAP_COPY
        leeway = (time.perf_counter() - started) * _REPLAY_SHARE if is_dear else 0
        changed |= state
        with self._lock:
            latest = self._carried
            blobs = {name: blob for name, blob in (*latest.blobs.items(), *changed.items()) if name not in fed}
            self._carried = _Carried(blobs, latest.required | fed, (), leeway)
            lane.carried = self._carried if latest is carried else None

    def _check(self, named: Mapping[str, Any], carried: _Carried) -> None:
        title = f'net "{self._program.name}"'
        for name in named:
            if name not in self._feedable:
                raise BlobError(f'{title} has no input "{name}"', did_you_mean(name, self._feedable))
        if missing := sorted(carried.required - named.keys()):
            cause = f"{title} needs a value for " + ", ".join(f'"{name}"' for name in missing)
            why = "An earlier call gave it, so it counts as an input. " * (missing[0] in self._doubtful)
            raise BlobError(cause, f"{why}If it is a weight, say so with {how_to_declare(missing, 'parameters')}.")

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
