"""One operator of a program: its lowerings for the input forms seen lately, and what it derives from steady blobs."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from netbrew.net._runtime.blob import Blob, Form
from netbrew.ops._library.fused.group import Group
from netbrew.ops._machine import Buffer, Call, Code, Memory, Place, Table, layout_matters, new_lock
from netbrew.ops.kit import STRING, Spec, Steps, Tensor, ValuesNeeded
from netbrew.ops._cpu import copying as moves

CACHED_SHAPES = 64
_MAX_CONTENTS = 4096  # bytes of a known value that are worth carrying along


@dataclass(frozen=True)
class Lowered:
    steps: Steps
    inputs: list[Tensor]
    outputs: list[Tensor]  # may go on past the OperatorDef's, with those that it leaves out
    forms: list[Form]  # of the outputs

    @functools.cached_property
    def sources(self) -> list[int]:
        """The inputs that the preparation reads."""
        return self.steps.preparation.used(self.inputs)

    @functools.cached_property
    def prepared_offsets(self) -> tuple[dict[Buffer, int], int]:
        """Where the preparation's results lie in their memory, and its size."""
        return self.steps.preparation.packed_scratch()

    @functools.cached_property
    def fingerprint(self) -> Hashable:
        return self.steps.preparation.fingerprint()


class Prepared:
    """Such as packed weights. They are tied to the versions of their sources."""

    def __init__(self, lowered: Lowered, sources: tuple[Blob, ...]) -> None:
        offsets, size = lowered.prepared_offsets
        self.sources = sources
        self.memory = Memory(size)
        self._code: Code = lowered.steps.preparation
        self._places: dict[Buffer, Place] = {buffer: (0, offset) for buffer, offset in offsets.items()}
        self._places |= {lowered.inputs[index].buffer: (n, 0) for n, index in enumerate(lowered.sources, 1)}
        self._versions: list[int] | None = None
        self._lock = new_lock()

    def refresh(self) -> None:
        with self._lock:
            for blob in self.sources:
                blob.watched = True
            versions = [blob.version for blob in self.sources]
            if versions != self._versions:
                memories = [self.memory, *(blob.memory for blob in self.sources)]
                self._versions = None
                Table([(self._code, self._places)]).link([memory.address for memory in memories]).run()
                self._versions = versions


class Operation:
    def __init__(self, call: Call | Group, index: int, seed: int, wanted: Sequence[bool]) -> None:
        self.call = call
        self.index = index  # in the user's NetDef
        self.parts: list[Operation] = []  # what a group falls back on
        self.seed = seed
        self.wanted = wanted
        self._lowerings: dict[Hashable, Lowered] = {}
        self._prepared: weakref.WeakValueDictionary[Hashable, Prepared] = weakref.WeakValueDictionary()

    def lower(self, forms: tuple[Form, ...], threads: int) -> Lowered:
        """Raises ValuesNeeded if this has to be a host step."""
        if any(form.is_elastic for form in forms):
            return self._lower(forms, threads)  # for one plan alone
        if (lowered := self._lowerings.get((forms, threads))) is None:
            if len(self._lowerings) >= CACHED_SHAPES:
                self._lowerings = {}
            lowered = self._lowerings[forms, threads] = self._lower(forms, threads)
        return lowered

    def reseed(self, seed: int) -> None:
        self.seed, self._lowerings = seed, {}

    def prepared(self, lowered: Lowered, sources: tuple[Blob, ...]) -> Prepared:
        """Plans for different batch sizes, and a Predictor's concurrent calls, share one copy."""
        key = lowered.fingerprint, sources
        return self._prepared.get(key) or self._prepared.setdefault(key, Prepared(lowered, sources))

    def _lower(self, forms: tuple[Form, ...], threads: int) -> Lowered:
        given = [form.spec() for form in forms]
        results = self.call.infer(given)
        if any(spec.dtype == STRING for spec in (*given, *results)):
            raise ValuesNeeded
        last_in, last_out = self.call.layouts(given, results, [form.channels_last for form in forms])
        inputs = [
            Tensor(
                spec,
                Buffer(spec.nbytes, form.steady and not needs_relayout(form, last), True, form.sometimes_steady),
                0,
                last,
            )
            for spec, form, last in zip(given, forms, last_in, strict=True)
        ]
        wanted = itertools.chain(self.wanted, itertools.repeat(False))
        outputs = [
            Tensor(spec, Buffer(spec.nbytes, wanted=next(wanted)), 0, last)
            for spec, last in zip(results, last_out, strict=True)
        ]
        steps = Steps(threads, self.seed)
        self.call.lower(steps, inputs, outputs)
        return Lowered(steps, inputs, outputs, [_form_of(tensor) for tensor in outputs])


def needs_relayout(form: Form, channels_last: bool) -> bool:
    return form.channels_last != channels_last and layout_matters(form.shape)


def lower_move(form: Form, channels_last: bool, threads: int) -> Lowered:
    """A copy of a value, into the given layout."""
    return (_lower_move.__wrapped__ if form.is_elastic else _lower_move)(form, channels_last, threads)


@functools.lru_cache(maxsize=1024)
def _lower_move(form: Form, channels_last: bool, threads: int) -> Lowered:
    spec = Spec(form.shape, form.dtype)
    source = Tensor(spec, Buffer(spec.nbytes), 0, form.channels_last)
    target = Tensor(spec, Buffer(spec.nbytes), 0, channels_last)
    steps = Steps(threads)
    (moves.relayout if needs_relayout(form, channels_last) else moves.copy)(steps, source, target)
    return Lowered(steps, [source], [target], [_form_of(target)])


def _form_of(tensor: Tensor) -> Form:
    last = tensor.channels_last and layout_matters(tensor.shape)
    value = tensor.value if tensor.value is not None and tensor.value.nbytes <= _MAX_CONTENTS else None
    return Form(tensor.shape, tensor.dtype, last, False, None if value is None else value.tobytes())
