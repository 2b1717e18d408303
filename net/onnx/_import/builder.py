"""The `op` that a rule gets. `op.Relu(x)` adds Caffe2's operator, and `op.onnx.Relu(x)` imports ONNX's."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.sizes import Sizes
from netbrew.net.onnx._import.values import ELEMENT_TYPES, Dims, Step, Value, constant
from netbrew.net.onnx._import.weights import is_numbered
from netbrew.ops import NetError, Spec, default_output_count
from netbrew.ops._schema import Call, SymInt
from netbrew.ops.kit import DType, ValuesNeeded
from netbrew.proto import caffe2_pb2, data_type_of, make_argument
from netbrew.transforms._graph import unscoped_operator

_BROADCASTING = {"Add", "Div", "Mul", "Sub"}  # their sizes follow from the inputs', so no Shape need read a result
_SHAPE_KEEPING = {"Clip", "Elu", "Negative", "ReplaceNaN", "StopGradient"}  # those that rules go on from
_BY_PRODUCTS = {"Concat": 2, "Reshape": 2}  # outputs that netbrew can do without, and Caffe2 can't


class Operators:
    """Each attribute is a function that adds an operator of that type."""

    def __init__(self, add: Callable[..., Any]) -> None:
        self._add = add

    def __getattr__(self, type: str) -> Callable[..., Any]:
        return functools.partial(self._add, type)


class Builder(Operators):
    """Collects the predict net's operators as steps, and infers what it can of their outputs."""

    def __init__(self, import_node: Callable[..., Value]) -> None:
        super().__init__(self.add)
        self.onnx = Operators(import_node)
        self.sizes = Sizes(self)
        self.steps: list[Step] = []
        self.stem = ""  # new blobs are named after the node that is being imported
        self.layer = ""  # that it belongs to, if the exporter says

    def add(self, type: str, /, *given: Any, outputs: int = 0, dtype: DType | None = None, **arguments: Any) -> Any:
        """Add an operator, and return its first output, or a list of `outputs`. Whatever is None is left out.

        The outputs have the first input's element type, or `dtype`. They have shapes if the inputs' are all numbers.
        """
        inputs = [value for value in self.coerce(given) if value is not None]
        count = outputs or _BY_PRODUCTS.get(type) or default_output_count(type, len(inputs)) or 1
        names = [f"{self.stem}_{type.lower()}"] * count
        stated = {name: value for name, value in arguments.items() if value is not None}
        op_def = unscoped_operator(type, [value.name for value in inputs], names, **stated)
        specs = _outputs_of(op_def, inputs)
        results = [Value(name, dtype or inputs[0].dtype) for name in names]
        for result, spec in zip(results, specs, strict=False):
            result.dtype, result.dims = spec.dtype, spec.shape
        if not specs and type in _BROADCASTING and all(value.dims is not None for value in inputs):
            results[0].dims = self.sizes.broadcast(*(value.shape for value in inputs))
        elif not specs and type in _SHAPE_KEEPING:
            results[0].dims = inputs[0].dims
        results[0].step = Step(op_def, inputs, results)
        self.steps.append(results[0].step)
        return results if outputs else results[0]

    def coerce(self, given: tuple[Any, ...]) -> list[Value | None]:
        """The inputs as Values.

        A number becomes a scalar of the first tensor's type. A SymInt, or a list of Dims, is an int64 vector.
        """
        dtype = next((each.dtype for each in given if isinstance(each, Value)), None)
        return [self._coerce_one(each, dtype) for each in given]

    def _coerce_one(self, given: Any, dtype: DType | None) -> Value | None:
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, SymInt):
            return self.sizes.blob(given)
        return self.sizes.tensor(given) if isinstance(given, list | tuple) else constant(given, dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if dtype not in ELEMENT_TYPES:
            raise Refusal(f"netbrew has no element type {dtype}")
        result: Value = self.Cast(x, to=data_type_of(dtype), dtype=dtype)
        if dtype.kind == "f" and x.dtype.kind != "f" and (x.step or x.is_variable):
            # Autodiff knows no types, and would go on into the integers.
            result = self.StopGradient(result)
        result.dims = x.dims
        return result

    def widened(self, x: Value) -> Value:
        """Integers of 8 or 16 bits as int32, which has arithmetic."""
        return self.cast(x, np.dtype(np.int32)) if x.dtype.kind in "iu" and x.dtype.itemsize < 4 else x

    def filled(self, shape: Dims, element: Value) -> Value:
        """A tensor with one element throughout."""
        result: Value = self.ConstantFill(shape, element, input_as_shape=1, dtype=element.dtype)
        if element.dtype != np.float32:  # Caffe2 doesn't go by the element's type
            self.steps[-1].op_def.arg.append(make_argument("dtype", data_type_of(element.dtype)))
        result.dims = shape
        return result

    def parameter(self, value: Value, role: str, sibling: Value | None = None) -> Value:
        """Say that a layer reads this as its `role`. If it is from the file, fine-tuning may then change it.

        One that the exporter only numbered is named after its layer, as a named `sibling` or else the node has it.
        """
        if value.is_stored:
            value.is_weight = True
            value.is_numbered |= is_numbered(value.name)
            if value.is_numbered and sibling and not sibling.is_numbered and sibling.name.endswith(".bias"):
                value.name = sibling.name.removesuffix("bias") + role
            elif is_numbered(value.name) and (layer := self.layer or self.stem.rpartition(".")[0]):
                value.name = f"{layer}.{role}"
        return value

    @contextlib.contextmanager
    def nested(self, steps: list[Step]) -> Iterator[None]:
        """Add operators to a nested net's steps meanwhile."""
        outer, self.steps = self.steps, steps
        try:
            with self.sizes.nested():
                yield
        finally:
            self.steps = outer

    def assign(self, target: Value, *inputs: Value, type: str = "Copy") -> None:
        """Add an operator that writes a blob which has several writers: a loop's variable, or an If's result."""
        self.steps.append(Step(caffe2_pb2.OperatorDef(type=type), list(inputs), [target]))

    def control(self, type: str, condition: Value, written: list[Value], **nets: list[Step]) -> None:
        """Add an If or a While."""
        self.steps.append(Step(caffe2_pb2.OperatorDef(type=type), [condition], written, nets))
        for value in written:
            value.step = self.steps[-1]


def _outputs_of(op_def: caffe2_pb2.OperatorDef, inputs: list[Value]) -> list[Spec]:
    """The outputs' specs, if they can be told. What netbrew would refuse at run time is refused now."""
    specs = [Spec(value.static_shape or (), value.dtype, value.array) for value in inputs]
    try:
        call = Call(op_def)
        if all(value.static_shape is not None for value in inputs):
            return call.infer(specs)
        call.check_types(specs)
    except ValuesNeeded:
        pass
    except NetError as error:
        raise Refusal(f"for netbrew's {op_def.type}, {error.cause}") from None
    return []
