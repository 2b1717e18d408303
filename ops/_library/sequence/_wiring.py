"""How a RecurrentNetwork's arguments tie its step net to its inputs and outputs, checked against their shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.sequence._step import Moving, StepNet, Value
from netbrew.ops._schema import Flat, kernel
from netbrew.ops.kit import FLOATS, PLAIN, OperatorError, ShapeError, Spec, Steps, Tensor, type_name
from netbrew.proto import FormatError, caffe2_pb2
from netbrew.proto.nets import parse_net


@dataclass(frozen=True)
class Wiring:
    step_net: caffe2_pb2.NetDef | str
    backward_step_net: caffe2_pb2.NetDef | str = ""
    timestep: str = "timestep"
    recurrent_states: tuple[str, ...] = ()
    initial_recurrent_state_ids: tuple[int, ...] = ()
    link_internal: tuple[str, ...] = ()
    link_external: tuple[str, ...] = ()
    link_offset: tuple[int, ...] = ()
    link_window: tuple[int, ...] = ()
    backward_link_internal: tuple[str, ...] = ()
    backward_link_external: tuple[str, ...] = ()
    backward_link_offset: tuple[int, ...] = ()
    alias_src: tuple[str, ...] = ()
    alias_dst: tuple[str, ...] = ()
    alias_offset: tuple[int, ...] = ()
    param: tuple[int, ...] = ()
    param_grads: tuple[str, ...] = ()
    outputs_with_grads: tuple[int, ...] = (0,)
    random_key: str = ""

    @property
    def sequences(self) -> list[str]:
        """The linked blobs that are inputs, under the names that they had when the operator was made."""
        return [name for name in dict.fromkeys(self.link_external) if name not in self.recurrent_states]

    def net(self, name: str) -> caffe2_pb2.NetDef:
        net: caffe2_pb2.NetDef | str = getattr(self, name)
        if not isinstance(net, str):
            return net
        try:
            return parse_net(net.encode(), f"{name}.pbtxt") if net else caffe2_pb2.NetDef()
        except FormatError as error:
            raise OperatorError(f"the argument {name} must be a NetDef or the text of one: {error}") from None

    def table(self, *names: str) -> list[Any]:
        """The rows of arguments that list one column each."""
        columns = [getattr(self, name) for name in names]
        if len(set(map(len, columns))) > 1:
            raise OperatorError(f"the arguments {', '.join(names)} must be equally long")
        return list(zip(*columns, strict=True))

    def positions(self, inputs: Sequence[str]) -> dict[str, int]:
        """Which input each outer name in the arguments stands for.

        Beside the initial states, the inputs are the sequences and then the step net's other external inputs. That
        order still tells them apart after a transform has renamed them.
        """
        net = self.net("step_net")
        own = {*self.link_internal, self.timestep}
        used = dict.fromkeys([*net.external_input, *free_reads(net)])
        expected = [*self.sequences, *(name for name in used if name not in own)]
        places = [at for at in range(len(inputs)) if at not in self.initial_recurrent_state_ids]
        if len(expected) == len(places) and set(expected) != {inputs[at] for at in places}:
            return dict(zip(expected, places, strict=True))
        return {inputs[at]: at for at in (*range(len(inputs)), *places)}

    def whole_states(self, outputs: Sequence[str]) -> list[str]:
        """The outputs that are a state itself, with its initial rows."""
        return [name for name in outputs if name in self.recurrent_states and name not in self.alias_dst]

    def parts(self, outputs: Sequence[str]) -> list[tuple[str, int]]:
        """The state and the offset that each output stands for, but for the last, which is the tape.

        Aliases go by their names in `alias_dst`, or by their order after a transform has renamed them.
        """
        aliases, whole = self.table("alias_src", "alias_offset"), self.whole_states(outputs[:-1])
        names = [name for name in outputs[:-1] if name not in whole]
        if not outputs or len(names) != len(aliases):
            wanted = "one for each alias_src and one more, besides any that are recurrent_states"
            raise OperatorError(f"has {len(outputs)} outputs, but needs {wanted}")
        if sorted(names) == sorted(self.alias_dst):
            aliases = [aliases[self.alias_dst.index(name)] for name in names]
        remaining = iter(aliases)
        return [(name, 0) if name in whole else next(remaining) for name in outputs[:-1]]


class Link(NamedTuple):
    """In time step t, the step net's blob `name` is `window` rows of `external`, from row t + `offset` on."""

    name: str
    external: str
    offset: int
    window: int = 1

    def value(self, arrays: Mapping[str, Spec], length: int) -> Value:
        if self.external not in arrays:
            raise OperatorError(f'links "{self.name}" to "{self.external}", but has only {", ".join(arrays)}')
        array = arrays[self.external]
        array.require_rank(1)
        if self.offset < 0 or self.window < 1 or length - 1 + self.offset + self.window > array.shape[0]:
            rows = f"offset {self.offset} and window {self.window}"
            raise ShapeError(f'the link "{self.name}", with {rows}, leaves {array} within {length} time steps')
        return Value(array.like((self.window, *array.shape[1:])))

    def home(self, arrays: Mapping[str, Tensor]) -> Moving:
        array = arrays[self.external]
        return Moving(array[self.offset :], array.fold(1)[1] * array.dtype.itemsize)

    def overlaps(self, other: Link) -> bool:
        return self.external == other.external and -other.window < other.offset - self.offset < self.window


class Recurrence:
    """A wiring for inputs of given shapes. A state is an array of its initial rows and then one row a time step."""

    def __init__(self, wiring: Wiring, inputs: Sequence[Spec], names: Sequence[str], outputs: Sequence[str]) -> None:
        for spec in inputs:
            if spec.dtype not in PLAIN:
                raise ShapeError(f"{spec} is {type_name(spec.dtype)}, but must hold numbers")
        inputs[0].require_rank(2)
        self.inputs = [Spec(spec.shape, spec.dtype, spec.value, spec.label) for spec in inputs]
        self.length, self.batch = self.inputs[0].shape[:2]
        self.positions = wiring.positions(names)
        self.initial: dict[str, int] = dict(wiring.table("recurrent_states", "initial_recurrent_state_ids"))
        if len(self.initial) < len(wiring.recurrent_states):
            raise OperatorError("the argument recurrent_states lists a state twice")
        self.states = {name: self._state(name, self.input(at)) for name, at in self.initial.items()}
        self.aliases = [self._alias(name, offset) for name, offset in wiring.parts(outputs)]

        columns = "link_internal", "link_external", "link_offset", *["link_window"] * bool(wiring.link_window)
        self.links = links_of(wiring.table(*columns))
        self.fixed = {name: Value(self.inputs[at], fixed=True) for name, at in self.positions.items()}
        arrays = {name: value.spec for name, value in self.fixed.items()} | self.states
        self.windows = {link: link.value(arrays, self.length) for link in self.links}
        self.clock = Value(Spec((1,), np.int32))
        given = self.fixed | {wiring.timestep: self.clock} | {link.name: v for link, v in self.windows.items()}
        self.step = StepNet(wiring.net("step_net"), "step_net", given, self._key(wiring.random_key))
        self.results = {link: v for link, v in results(self.step, self.windows).items() if link.external in self.states}

        # What the backward step reads of the forward one is in the states, or else goes on the tape.
        read = (self.step.blobs.get(name) for name in free_reads(wiring.net("backward_step_net")))
        taped = [value for value in read if value in self.step.made and value not in self.results.values()]
        self._taped = sorted(filter(None, taped), key=lambda value: -value.spec.dtype.itemsize)  # so all are aligned
        self.tape = Spec((self.length * sum(value.spec.nbytes for value in self._taped),), np.uint8)

    @property
    def outputs(self) -> list[Spec]:
        rows = [(self.states[name], first) for name, first in self.aliases]
        return [*(state.like((state.shape[0] - first, *state.shape[1:])) for state, first in rows), self.tape]

    def input(self, at: int) -> Spec:
        if not 0 <= at < len(self.inputs):
            raise OperatorError(f"its arguments refer to input {at}, but the recurrent net has {len(self.inputs)}")
        return self.inputs[at]

    def start(self, steps: Steps, inputs: Sequence[Tensor], tape: Tensor | None) -> dict[str, Tensor]:
        """Make the states with their initial rows, and house the step's inputs and what goes on the tape."""
        states = {name: steps.scratch(spec.shape, spec.dtype) for name, spec in self.states.items()}
        for name, state in states.items():
            initial = inputs[self.initial[name]]
            source = Strided(initial, [*[0, 0], *initial.strides][-3:])
            shape = state.shape[0] - self.length, *state.shape[1:]
            moves.copy_strided(steps, shape, source, Strided(state, state.strides))
        times = steps.scratch((self.length,), np.int32)
        steps.run(_count_up, times)
        self.clock.home = Moving(times, times.dtype.itemsize)

        outer = {name: inputs[at] for name, at in self.positions.items()}
        for name, value in self.fixed.items():
            value.home = Moving(outer[name], 0)
        for link, value in self.windows.items():
            value.home = link.home(outer | states)
        if tape is not None:
            starts = itertools.accumulate((self.length * value.spec.nbytes for value in self._taped), initial=0)
            for value, start in zip(self._taped, starts, strict=False):
                value.home, value.wanted = Moving(tape[start:], value.spec.nbytes), True
        return states

    def _key(self, name: str) -> Value | None:
        if not name:
            return None
        key = self.fixed.get(name)
        if key is None or key.spec.shape != (2,) or key.spec.dtype != np.int32:
            raise OperatorError(f'its random_key "{name}" must be an input that holds two int32')
        return key

    def _state(self, name: str, initial: Spec) -> Spec:
        initial.require_rank(1, 3)
        if initial.dtype not in FLOATS:
            raise ShapeError(f"the initial state {initial} is {type_name(initial.dtype)}, but must hold floats")
        rows, batch, units = (1, self.batch)[: 3 - initial.ndim] + initial.shape
        if batch != self.batch:
            raise ShapeError(
                f"the initial state {initial} has a batch of {batch}, but {self.inputs[0]} of {self.batch}"
            )
        return Spec((rows + self.length, batch, units), initial.dtype, label=f'the state "{name}"')

    def _alias(self, name: str, offset: int) -> tuple[str, int]:
        """The state that an output is a part of, and the row where that part starts."""
        if name not in self.states:
            raise OperatorError(f'alias_src names "{name}", which isn\'t one of the recurrent_states')
        rows = self.states[name].shape[0]
        if not -rows <= offset <= rows:
            raise ShapeError(f"the alias_offset {offset} is out of range for {self.states[name]}")
        return name, offset + rows if offset < 0 else offset


def links_of(rows: Iterable[Any]) -> list[Link]:
    links = [Link(*row) for row in rows]
    if len({link.name for link in links}) < len(links):
        raise OperatorError(f"links a blob twice, among {', '.join(link.name for link in links)}")
    return links


def results(step: StepNet, windows: Mapping[Link, Value]) -> dict[Link, Value]:
    """What the step leaves in the linked blobs that it writes."""
    written = {link: step.blobs[link.name] for link in windows if step.blobs[link.name] in step.made}
    for link, value in written.items():
        require_like(value.spec, windows[link].spec, f'its link to "{link.external}"')
        value.wanted = True
    return written


def require_like(given: Spec, expected: Spec, what: str) -> None:
    if (given.size, given.dtype) != (expected.size, expected.dtype):
        wanted = f"{expected.shape} of {type_name(expected.dtype)}"
        raise ShapeError(f"{given} of {type_name(given.dtype)} doesn't fit {what}, which is {wanted}")


def free_reads(net: caffe2_pb2.NetDef) -> list[str]:
    """The blobs that the net reads before it writes them."""
    reads: dict[str, None] = {}
    written: set[str] = set()
    for op_def in net.op:
        reads.update((name, None) for name in op_def.input if name not in written)
        written.update(op_def.output)
    return list(reads)


@kernel
def _count_up(times: Flat) -> None:
    for time in range(len(times)):
        times[time] = time
