"""An operator's arguments: declared as keyword parameters of its shape rule, and read from an OperatorDef."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from netbrew.ops._schema.errors import OperatorError, ShapeError
from netbrew.ops._schema.spec import Array
from netbrew.proto import caffe2_pb2
from netbrew.proto.arguments import argument_floats, argument_value
from netbrew.proto.limits import MAX_RANK

FloatArray: TypeAlias = Annotated[Array, "floats"]  # a long list of floats, read straight into float32

# Caffe2's helpers put these on any operator, and they change no result.
HINTS = frozenset(
    """algo_bwd_data algo_bwd_filter algo_fwd algo convolution_transform_strategy cudnn_exhaustive_search
    cudnn_state deterministic enable_tensor_core engine exhaustive_search float16_compute force_algo force_algo_dgrad
    force_algo_fwd force_algo_wgrad is_test num_workers order run_once shared_buffer training_mode use_cudnn
    use_gpu_engine ws_nbytes_limit""".split()  # noqa: SIM905
)


@dataclasses.dataclass(frozen=True)
class Parameter:
    """One keyword parameter. If its type is a dataclass, each field of that is an argument: `group` lists them.

    A tuple of dataclasses is numbered: `stage: tuple[Stage, ...]` reads `stage_0_size`, `stage_1_size` and so on.
    """

    name: str
    hint: Any
    default: Any
    group: tuple[Parameter, ...] = ()
    prefix: str = ""

    @property
    def argument(self) -> str:
        return self.prefix + self.name.removesuffix("_")  # `lambda_` stands for a name that Python has taken

    @property
    def numbered(self) -> bool:
        return bool(self.group) and typing.get_origin(self.hint) is tuple

    def leaves(self) -> Iterator[Parameter]:
        if self.numbered:
            yield from self._item("N").leaves()
        elif self.group:
            for member in self.group:
                yield from member.leaves()
        else:
            yield self

    def read(self, given: Mapping[str, caffe2_pb2.Argument]) -> Any:
        if self.numbered:
            count = next(n for n in itertools.count() if not any(key.startswith(f"{self.name}_{n}_") for key in given))
            return tuple(self._item(str(number)).read(given) for number in range(count))
        if self.group:
            return self.hint(**{member.name: member.read(given) for member in self.group})
        if self.argument not in given:
            if self.default is inspect.Parameter.empty:
                raise OperatorError(f"the argument {self.argument} is required")
            return self.default
        argument = given[self.argument]
        if argument.floats and FloatArray in (self.hint, *typing.get_args(self.hint)):
            return argument_floats(argument)
        if self.name.endswith("shape") and len(argument.ints) > MAX_RANK:  # before a rule multiplies them all
            raise ShapeError(f"{self.name} has {len(argument.ints):,} axes, and the limit is {MAX_RANK} axes")
        value = argument_value(argument)
        try:
            return _convert(value, self.hint)
        except (TypeError, ValueError):
            shown = repr(value.decode(errors="replace") if isinstance(value, bytes) else value)[:80]
            raise OperatorError(f"the argument {self.argument} must be {describe(self.hint)}, not {shown}") from None

    def _item(self, number: str) -> Parameter:
        members = tuple(dataclasses.replace(member, prefix=f"{self.name}_{number}_") for member in self.group)
        return Parameter(self.name, typing.get_args(self.hint)[0], self.default, members)


def parameters_of(function: Callable[..., Any], chosen: Iterable[inspect.Parameter]) -> tuple[Parameter, ...]:
    hints = typing.get_type_hints(function, include_extras=True)
    found = []
    for parameter in chosen:
        if parameter.name not in hints:
            raise TypeError(f"annotate the argument {parameter.name} of {function.__name__} with its type")
        hint = hints[parameter.name]
        item = typing.get_args(hint)[0] if typing.get_origin(hint) is tuple else hint
        is_group = isinstance(item, type) and dataclasses.is_dataclass(item)
        group = parameters_of(item, inspect.signature(item).parameters.values()) if is_group else ()
        found.append(Parameter(parameter.name, hint, parameter.default, group))
    return tuple(found)


def by_name(op_def: caffe2_pb2.OperatorDef) -> dict[str, caffe2_pb2.Argument]:
    given: dict[str, caffe2_pb2.Argument] = {}
    for argument in op_def.arg:
        if not isinstance(argument.name, str):
            raise OperatorError(f"the name of the argument {argument.name!r} is not UTF-8")
        if given.setdefault(argument.name, argument) is not argument and given[argument.name] != argument:
            raise OperatorError(f"the argument {argument.name} is given twice, with different values")
    return given


def describe(hint: Any) -> str:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return " or ".join(map(repr, members))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(describe(member) for member in members if member is not type(None))
    if origin is tuple or hint == FloatArray:
        return f"a list of {describe(members[0] if origin is tuple else float).split()[-1]}s"
    return {int: "an int", float: "a float", bool: "a bool", str: "a string", bytes: "a string"}.get(
        hint, f"a {hint.__name__}"
    )


def _convert(value: Any, hint: Any) -> Any:
    """`value` as the declared type. An int serves as a float, a whole float as an int, and one item as a list."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint == FloatArray:
        return np.array(_convert(value, tuple[float, ...]), np.float32)
    if origin is tuple:
        items = value if isinstance(value, list) else [] if value is None else [value]
        if members[0] in (int, float) and set(map(type, items)) == {members[0]}:  # there may be millions
            return tuple(items)
        return tuple(_convert(item, members[0]) for item in items)
    if origin is Literal:
        return members[members.index(_convert(value, type(members[0])))]
    if origin in (typing.Union, types.UnionType):
        if type(value) in members:
            return _convert(value, type(value))
        for member in members:
            try:
                return _convert(value, member)
            except (TypeError, ValueError):
                continue
    elif hint is float and isinstance(value, int | float):
        return float(value)
    elif hint in (int, bool) and (isinstance(value, int) or (isinstance(value, float) and value.is_integer())):
        return hint(value)
    elif hint is str and isinstance(value, bytes):
        return value.decode()
    elif isinstance(value, hint):
        return value.__deepcopy__() if hasattr(value, "CopyFrom") else value  # the user may edit theirs later
    raise TypeError
