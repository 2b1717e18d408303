"""The one definition of an operator, and the registry of them all."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from netbrew.ops._schema.arguments import Parameter, parameters_of
from netbrew.ops._schema.errors import OperatorError, did_you_mean
from netbrew.ops._schema.gradient import GradientOp
from netbrew.ops._schema.kernel import Kernel
from netbrew.ops._schema.nesting import Nesting
from netbrew.ops._schema.samples import Sample
from netbrew.ops._schema.slots import Slots
from netbrew.ops._schema.spec import FLOATS, Types
from netbrew.proto import caffe2_pb2

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
InputRole: TypeAlias = Literal["weight", "bias", "state", "constant", "operand"]

_registry: dict[str, Operator] = {}
_built_in: set[str] = set()


class Options(TypedDict, total=False):
    """The fields of `Operator` that its definition may set."""

    outputs: str | Callable[..., str]
    types: Types | Mapping[str, Types]
    roles: Mapping[str, InputRole]
    kernel: Kernel | None
    lower: Function | None
    host: Function | None
    nesting: Callable[[caffe2_pb2.OperatorDef], Nesting] | None
    inplace: Mapping[str, str]
    images: str
    any_layout: bool
    gradient: GradientOp | Function | None
    constants: str
    takes_slices: bool
    pure: bool
    without_inputs: Operator | None
    ignores: str
    reference: Function | None
    samples: Sequence[Sample]


@dataclass(eq=False)
class Operator:
    """All that netbrew knows of one operator type.

    The positional parameters of the shape `rule` name the inputs, and its keyword parameters are the arguments. The
    other functions take what they need by name: inputs, outputs, arguments, `num_outputs`, and the OperatorDef as `op`.
    """

    name: str
    rule: Function
    outputs: str | Callable[..., str] = "Y"
    """Such as "Y mask?" or "*Ys"; or a function of the arguments that gives that."""
    types: Types | Mapping[str, Types] = FLOATS
    """What all inputs take, or what groups of them take: {"X W": FLOATS, "label": INDICES}. A group shares one type."""
    roles: Mapping[str, InputRole] = field(default_factory=dict)
    """The inputs that belong to the model and not to the data, such as {"W": "weight", "b": "bias"}. "state" is for
    running statistics and "constant" for fixed tables. An "operand" is a weight only if it is known to be no input."""
    kernel: Kernel | None = None
    """The whole operator, if it is one kernel call."""
    lower: Function | None = None
    """Or a function that gets `steps` and Tensors, and adds nodes of the IR. If it has a parameter `epilogue`, the
    operators that follow may be fused into it; that Epilogue then includes the bias `b`."""
    host: Function | None = None
    """Or a Python function from the inputs' contents to the outputs'. It may ask for the `workspace`, and for its
    `invocation`."""
    nesting: Callable[[caffe2_pb2.OperatorDef], Nesting] | None = None
    """For control flow: how its nets run. The host function then asks for a `scope`, in place of inputs and results."""
    inplace: Mapping[str, str] = field(default_factory=dict)
    """Which inputs each output may overwrite, such as {"Y": "A B"} or {"Y": "Xs[0]"}. The runtime decides."""
    images: str = ""
    """Tensors that are always stored channels-last, whatever the argument `order` declares."""
    any_layout: bool = False
    """Tensors of the first output's rank may all be channels-last, if an input already is."""
    gradient: GradientOp | Function | None = None
    """A function gets a `Backward`, and `dY` for an output Y. It returns one gradient or None for each input."""
    constants: str = ""
    """Outputs that no gradient flows through, such as indices."""
    takes_slices: bool = False
    """The gradient function can handle a sparse `dY`."""
    pure: bool = True
    """The outputs depend on the inputs alone, and running it does nothing else."""
    without_inputs: Operator | None = None
    """An unregistered definition that stands in when the OperatorDef has no inputs."""
    ignores: str = ""
    """Tuning hints that it accepts."""
    reference: Function | None = None
    """The same operator in plain NumPy, for the tests."""
    samples: Sequence[Sample] = ()
    doc: str = ""

    @functools.cached_property
    def inputs(self) -> Slots:
        return Slots.of_parameters(inspect.signature(self.rule).parameters.values())

    @functools.cached_property
    def arguments(self) -> tuple[Parameter, ...]:
        parameters = inspect.signature(self.rule).parameters.values()
        declared = [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in ("num_outputs", "op")]
        return parameters_of(self.rule, declared)

    @functools.cached_property
    def argument_names(self) -> frozenset[str]:
        return frozenset(leaf.argument for parameter in self.arguments for leaf in parameter.leaves())

    def mistakes(self) -> Iterator[str]:
        """What is amiss in the definition, and would otherwise pass unnoticed or fail far from here."""
        for p in inspect.signature(self.rule).parameters.values():
            if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not None and p.default is not p.empty:
                yield f"{p.name} is an input, so its default is ignored. Put a * before the rule's arguments."
        if not isinstance(self.outputs, str):
            return
        inputs, outputs = self.inputs, Slots.parse(self.outputs)
        typed = " ".join(self.types).split() if isinstance(self.types, Mapping) else inputs.names
        mentions = [
            ("types", () if set(typed) >= set(inputs.names) else typed, [inputs]),  # several may share one table
            ("roles", self.roles, [inputs]),
            ("inplace", self.inplace, [outputs]),
            ("inplace", self.inplace.values(), [inputs]),
            ("images", [self.images], [inputs, outputs]),
            ("constants", [self.constants], [outputs]),
        ]
        for option, texts, slots in mentions:
            for name in " ".join(texts).split():
                if not any(name in each for each in slots):
                    yield f"{option} names {name}, which is not among {', '.join(map(str, slots))}."

    def lowering(self, function: F) -> F:
        """Decorator that sets `lower`."""
        self.lower = function
        return function

    def on_host(self, function: F) -> F:
        """Decorator that sets `host`."""
        self.host = function
        return function

    def differentiate(self, function: F) -> F:
        """Decorator that sets `gradient`."""
        self.gradient = function
        return function

    def in_numpy(self, function: F) -> F:
        """Decorator that sets `reference`."""
        self.reference = function
        return function

    def alias(self, name: str, **changes: Unpack[Options]) -> Operator:
        """Register the finished definition under another name too."""
        return register(replace(self, name=name, **changes))


def operator(name: str = "", doc: str = "", **options: Unpack[Options]) -> Callable[[Function], Operator]:
    """Register an operator, by decorating its shape rule. `Operator` describes the options.

    The rule gets a Spec for each input. It returns the outputs' Specs, or raises ShapeError for what the kernels can't
    take. Its name and docstring are the operator's, unless `name` and `doc` are given.
    """
    if not isinstance(name, str):
        raise TypeError("operator takes its options in parentheses, as in @operator(kernel=...)")
    for option in options.keys() - Options.__optional_keys__:
        raise TypeError(f'operator has no option "{option}". {did_you_mean(option, Options.__optional_keys__)}'.strip())

    def define(rule: Function) -> Operator:
        definition = Operator(name or rule.__name__, rule, doc=doc or inspect.getdoc(rule) or "", **options)
        if _built_in:  # the tests check netbrew's own, which spares each import the time
            for mistake in definition.mistakes():
                raise OperatorError(f"{definition.name}: {mistake}")
        return register(definition)

    return define


def register(definition: Operator) -> Operator:
    # Users may replace their own operators, as when a notebook cell runs again.
    if definition.name in _built_in:
        raise OperatorError(f"{definition.name} is already an operator of netbrew's", "Choose another name.")
    if not isinstance(definition.kernel, Kernel | None):
        raise TypeError(f"the kernel of {definition.name} is a plain function; decorate it with @kernel")
    _registry[definition.name] = definition
    return definition


def is_built_in(definition: Operator) -> bool:
    """Whether it is netbrew's, and not a user's. Fused groups, which aren't registered, are."""
    return definition.name in _built_in or definition.name not in _registry


def load_families(package: ModuleType) -> None:
    """Import every module of the package, and protect the operators that they register."""
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    _built_in.update(_registry)


def find_operator(name: str) -> Operator:
    """The definition of this type. If there is none, the OperatorError suggests the nearest name."""
    if name not in _registry:
        raise OperatorError(f'there is no operator "{name}"', did_you_mean(name, _registry))
    return _registry[name]


def is_operator(name: str) -> bool:
    """Whether this type is defined, by netbrew or by the user."""
    return name in _registry


def operator_names() -> list[str]:
    """All defined types, in alphabetical order."""
    return sorted(_registry)


def unknown_operator(name: str) -> str:
    """A message for a name that isn't an operator's."""
    return f'There is no operator "{name}". {did_you_mean(name, _registry)}'.rstrip()
