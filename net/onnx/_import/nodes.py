"""One ONNX node with its definition: its attributes as Python values, and its outputs' types."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.values import Value
from netbrew.net.onnx._sizes import MAX_ITEMS, dim_params
from netbrew.net.onnx._types import Inferred, element_code, read_type
from netbrew.ops._schema import SymInt
from netbrew.ops.kit import Array

OLDEST_OPSET, NEWEST_OPSET = 7, 29
STANDARD = ("", "ai.onnx")


class Node:
    """An ONNX node with its schema and its inputs' values.

    Its `proto` has names of its own for the inputs and outputs, so a value may be read twice.
    """

    def __init__(self, source: onnx.NodeProto, inputs: Sequence[Value | None], opset: int) -> None:
        self.type = source.op_type
        self.inputs = list(inputs)
        self.opset = opset
        self.schema = schema_of(self.type, opset)
        self.named = {f"input{index}": value for index, value in enumerate(inputs) if value}
        self.proto = onnx.NodeProto(op_type=self.type, attribute=source.attribute)
        self.proto.input.extend(f"input{index}" if value else "" for index, value in enumerate(inputs))
        self.proto.output.extend(name and f"output{index}" for index, name in enumerate(source.output))
        self.output_count = max(index for index, name in enumerate(source.output, 1) if name)
        self.attributes = defaults_of(self.type, opset) | attributes_of(source)

    def infer(self) -> list[Inferred | None]:
        """Check the node against its definition, and say what that tells of each output."""
        if any(each.type == each.GRAPH for each in self.proto.attribute):  # its rule finds out, by importing those
            self._check_form()
            return [None] * len(self.proto.output)
        symbols: dict[str, SymInt] = {}
        types = {name: type_of(value, symbols) for name, value in self.named.items()}
        data = {
            name: numpy_helper.from_array(value.array)
            for name, value in self.named.items()
            if value.array is not None and value.array.size <= MAX_ITEMS
        }
        # Some operators, such as GreaterOrEqual, got their inference only in a later opset.
        schema = self.schema if self.schema.has_type_and_shape_inference_function else defs.get_schema(self.type)
        opsets = [helper.make_opsetid("", max(self.opset, schema.since_version))]
        try:
            found = shape_inference.infer_node_outputs(schema, self.proto, types, data, opset_imports=opsets)
        except (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError) as error:
            raise Refusal(f"isn't valid ONNX: {' '.join(str(error).split())}") from None
        return [read_type(found[name], symbols) if name in found else None for name in self.proto.output]

    def _check_form(self) -> None:
        """Refuse a node with graphs if it lacks its condition, or an attribute is missing or of the wrong type."""
        schema: Any = self.schema
        given = {each.name: each.type for each in self.proto.attribute}
        for name, formal in schema.attributes.items():
            if (formal.required or name in given) and given.pop(name, None) != int(formal.type):
                raise Refusal(f"isn't valid ONNX: its attribute {name} is missing or of the wrong type")
        if given:
            raise Refusal(f"isn't valid ONNX: it takes no attribute {min(given)}")
        if self.type == "If" and (len(self.inputs) != 1 or not self.inputs[0]):
            raise Refusal("isn't valid ONNX: it needs one condition")

    def definition(self) -> onnx.FunctionProto | None:
        """What the standard says that the operator is, in terms of others."""
        schema: Any = self.schema

        def nearest(versions: list[int]) -> int:
            """A later opset's will do, since a definition says which one it is written in."""
            return max((version for version in versions if version <= self.opset), default=min(versions))

        if versions := schema.context_dependent_function_opset_versions:
            types = [(type_of(value, {}) if value else onnx.TypeProto()).SerializeToString() for value in self.inputs]
            node = self.proto.SerializeToString()
            body = schema.get_context_dependent_function_with_opset_version(nearest(versions), node, types)
        elif versions := schema.function_opset_versions:
            body = schema.get_function_with_opset_version(nearest(versions))
        else:
            return None
        function = onnx.FunctionProto.FromString(body)
        function.attribute_proto.extend(each.default_value for each in schema.attributes.values())
        return function if function.node else None


def opset_of(owner: onnx.ModelProto | onnx.FunctionProto, default: int) -> int:
    """The version of the standard operators that it uses."""
    return next((each.version for each in owner.opset_import if each.domain in STANDARD), default)


@functools.cache
def schema_of(type: str, opset: int) -> defs.OpSchema:
    try:
        schema = defs.get_schema(type, opset)
    except defs.SchemaError:
        raise Refusal(f"opset {opset} has no such operator") from None
    oldest = 9 if type == "Scan" else OLDEST_OPSET  # the first Scan had a batch axis
    if opset < oldest and defs.get_schema(type, oldest).since_version != schema.since_version:
        raise Refusal(f"its form in opset {opset} is too old; onnx.version_converter can bring it to {oldest}")
    return schema


@functools.cache
def defaults_of(type: str, opset: int) -> dict[str, Any]:
    defaults = {name: each.default_value for name, each in schema_of(type, opset).attributes.items()}
    return {name: _python_value(default) for name, default in defaults.items() if default.type}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: _python_value(attribute) for attribute in node.attribute}


def _python_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return array_of(value)
    if attribute.type == attribute.STRINGS:
        return [each.decode(errors="replace") for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def array_of(tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == tensor.EXTERNAL:
        raise Refusal("its data is in another file; give the model's path, so that it can be found")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise Refusal(f"its data is damaged: {error}") from None


def type_of(value: Value, symbols: dict[str, SymInt]) -> onnx.TypeProto:
    """The value's ONNX type. `symbols` collects the names that stand for symbolic sizes."""
    return helper.make_tensor_type_proto(element_code(value.dtype), dim_params(value.dims, symbols))
