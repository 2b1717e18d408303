"""Python functions as operators. A NetDef holds only a token, which must have been registered in this process."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netbrew.ops._schema import new_lock
from netbrew.ops.kit import (
    STRING,
    TENSORS,
    Backward,
    GradientError,
    OperatorError,
    Ref,
    Refused,
    Shape,
    Spec,
    ValuesNeeded,
    as_tensor,
    is_among,
    operator,
)
from netbrew.proto import DTYPES
from netbrew.proto.caffe2_pb2 import OperatorDef

Function: TypeAlias = Callable[..., object]


class _Registered(NamedTuple):
    forward: Function
    gradient: Function | None
    pass_workspace: bool


_registered: dict[str, _Registered] = {}
_lock = new_lock()


def register(forward: Function, gradient: Function | None, pass_workspace: bool) -> str:
    """The token for these functions: the first free one of `name`, `name:1`, ..."""
    name, entry = getattr(forward, "__name__", type(forward).__name__), _Registered(forward, gradient, pass_workspace)
    with _lock:
        tokens = (f"{name}:{number}" if number else name for number in itertools.count())
        return next(token for token in tokens if _registered.setdefault(token, entry) == entry)


class BlobTensor:
    """A blob, as a Python operator sees it. An input's `data` is read-only, and valid only during the call."""

    def __init__(self, name: str, value: Any = None) -> None:
        self.name = name
        self._value = value

    @property
    def data(self) -> Any:
        if self._value is None:
            raise OperatorError(f'the output "{self.name}" has no data yet', "Call its reshape, init or feed first.")
        return self._value

    @property
    def shape(self) -> Shape:
        return tuple(np.shape(self.data))

    def fetch(self) -> Any:
        return np.array(self.data)


class _Output(BlobTensor):
    """A Python operator's output. It starts as what its blob holds, which is fetched only if the function looks."""

    def __init__(self, name: str, current: Callable[[str], Any]) -> None:
        super().__init__(name)
        self._current = current

    @property
    def data(self) -> Any:
        self.result()
        return super().data

    def result(self) -> Any:
        if self._value is None:
            self._value = self._current(self.name)
        return self._value

    def feed(self, value: Any, device_option: object = None) -> None:
        """Take a copy of an array."""
        array = as_tensor(value)
        if not is_among(array.dtype, TENSORS):
            raise OperatorError(f"can't feed \"{self.name}\": tensors can't hold {array.dtype}")
        self._value = array.copy()

    def init(self, dims: Iterable[int], caffe_type: int) -> None:
        """Become zeros of this shape and `core.DataType`."""
        dtype = DTYPES[caffe_type]
        self._value = np.full(tuple(dims), b"" if dtype == STRING else 0, dtype)

    def reshape(self, dims: Iterable[int]) -> None:
        """Take this shape. The type stays, or is float32 at first; the elements stay if their number does."""
        old = self._value if isinstance(self.result(), np.ndarray) else np.empty(0, np.float32)
        new = np.full(tuple(dims), b"" if old.dtype == STRING else 0, old.dtype)
        self._value = old.reshape(new.shape) if old.size == new.size else new


@dataclass(frozen=True)
class Callback:
    token: str = ""
    grad_output_indices: tuple[int, ...] = ()
    grad_input_indices: tuple[int, ...] = ()
    pickled_builder: bytes = b""

    def find(self) -> _Registered:
        hint = "Add the operator again with net.Python or core.CreatePythonOperator."
        if self.pickled_builder:
            raise OperatorError("pickled_builder is refused, since unpickling would run code from the net", hint)
        if self.token not in _registered:
            raise OperatorError(f'no function "{self.token}" is registered in this process', hint)
        return _registered[self.token]

    def gradient(self) -> Function:
        if (function := self.find().gradient) is None:
            raise GradientError(f'the function "{self.token}" has no gradient', "Pass one as grad_f.")
        return function

    def call(self, function: Function, op: OperatorDef, values: Sequence[Any], workspace: Any) -> list[Any]:
        given = dict(zip(op.input, values, strict=True))
        inputs = [BlobTensor(name, _read_only(given[name])) for name in op.input]

        def current(name: str) -> Any:
            if name in given:
                return given[name].copy() if isinstance(given[name], np.ndarray) else given[name]
            blob = None if workspace is None else workspace.blobs.get(name)
            return blob.fetch() if blob and blob.type else None

        outputs = [_Output(name, current) for name in op.output]
        if not self.find().pass_workspace:
            function(inputs, outputs)
        elif workspace is None:
            raise OperatorError(f'"{self.token}" works on a workspace', "Run it with workspace.RunOperatorOnce.")
        else:
            function(inputs, outputs, workspace)
        return [output.result() for output in outputs]


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


@operator(
    outputs="*Ys",
    types={},
    pure=False,
    ignores="pass_workspace",  # that is registered with the function
    samples=[Refused((2,), token="os.system", says="registered"), Refused(pickled_builder=b"N.", says="unpickling")],
)
def Python(*Xs: Spec, callback: Callback) -> list[Spec]:
    """Calls `f(inputs, outputs)`, which `net.Python(f, grad_f)` registered under `token`."""
    raise ValuesNeeded("only the function knows the shapes")


# The workspace comes as a further keyword: to ask for it by name would bar every function from `ops.evaluate`.
@Python.on_host
def _(Xs: list[Any], callback: Callback, op: OperatorDef, **run: Any) -> list[Any]:
    return callback.call(callback.find().forward, op, Xs, run["workspace"])


@Python.differentiate
def _(g: Backward, Xs: list[Ref], Ys: list[Ref], callback: Callback, dYs: Any = None) -> list[Ref]:
    callback.gradient()  # refused now, and not at the first run
    read = _positions(callback.grad_output_indices, len(Ys), "grad_output_indices")
    written = _positions(callback.grad_input_indices, len(Xs), "grad_input_indices")
    given = [g.filled(Ys[index], 0) if dYs[index] is None else dYs[index] for index in read]
    results = g.emit("PythonGradient", *Xs, *Ys, *given, outputs=len(written), inherit=True)
    found = dict(zip(written, [results] if len(written) == 1 else results, strict=True))
    return [found.get(index) for index in range(len(Xs))]


def _positions(chosen: Sequence[int], count: int, argument: str) -> Sequence[int]:
    if len(set(chosen)) < len(chosen) or not all(0 <= index < count for index in chosen):
        raise GradientError(f"{argument} must be distinct positions below {count}, not {list(chosen)}")
    return chosen or range(count)


@operator(
    outputs="*dXs",
    types={},
    pure=False,
    ignores="pass_workspace",
    samples=[Refused((2,), token="os.system", says="registered")],
)
def PythonGradient(*values: Spec, callback: Callback) -> list[Spec]:
    """Calls `grad_f(inputs, outputs)`, from the Python operator's inputs, outputs and outputs' gradients.

    It reads the gradients at `grad_output_indices` and writes those at `grad_input_indices`: by default, all.
    """
    raise ValuesNeeded("only the function knows the shapes")


@PythonGradient.on_host
def _(values: list[Any], callback: Callback, op: OperatorDef, **run: Any) -> list[Any]:
    return callback.call(callback.gradient(), op, values, run["workspace"])
