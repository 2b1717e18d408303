"""A net as data flow, for looking at. It takes any NetDef: with unknown operators, missing inputs or wrong shapes."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from netbrew import ops
from netbrew.ops import Spec
from netbrew.proto import FormatError, caffe2_pb2
from netbrew.transforms._nested import nested_names
from netbrew.transforms._net_defs import NetLike, as_model, is_gradient, proto_of
from netbrew.transforms._roles import Roles
from netbrew.transforms.shapes import infer_shapes
from netbrew.transforms.show._settings import Setting, settings_of
from netbrew.transforms.show._text import decoded, printable

Shapes: TypeAlias = Mapping[str, Spec | Iterable[int]]

_PRODUCTS = re.compile(r"(Int8)?(Conv([123]D|Relu|Transpose)?|FC(Transposed|PerChannel)?|(Batch)?MatMul)(Gradient)?")


@dataclass(eq=False, slots=True)
class Version:
    """What a blob holds from one write to the next."""

    name: str
    writer: Step | None = None  # None for an input of the net
    position: int = 0  # among the writer's outputs
    spec: Spec | None = None
    readers: list[Step] = field(default_factory=list)
    is_parameter: bool = False


@dataclass(eq=False, repr=False)
class Step:
    """An operator, with the versions that it reads and writes. Those that only its nested nets name come last."""

    index: int
    op: caffe2_pb2.OperatorDef
    inputs: list[Version]
    outputs: list[Version] = field(default_factory=list)
    nested: dict[str, Flow] = field(default_factory=dict)  # by the argument that holds each net
    problem: str = ""  # why the shape rule refused

    @functools.cached_property
    def type(self) -> str:
        return decoded(self.op.type)

    @functools.cached_property
    def settings(self) -> dict[str, Setting]:
        return settings_of(self.op)

    @property
    def named_inputs(self) -> list[Version]:
        return self.inputs[: len(self.op.input)]

    @property
    def named_outputs(self) -> list[Version]:
        return self.outputs[: len(self.op.output)]

    @property
    def is_gradient(self) -> bool:
        """Caffe2 never marks the operator that fills a loss's gradient."""
        if self.type == "ConstantFill" and any(decoded(v.name).endswith("_autogen_grad") for v in self.outputs):
            return True
        return is_gradient(self.op)

    @property
    def is_product(self) -> bool:
        """Whether it is a convolution or a matrix product, or the gradient of one."""
        return bool(_PRODUCTS.fullmatch(self.type))


class Flow:
    """`init_net` gives the parameters and their shapes; for a model, it is the model's own unless another is given."""

    def __init__(self, net: NetLike, shapes: Shapes | None = None, init_net: NetLike | None = None) -> None:
        self.net_def = proto_of(net)
        self.steps: list[Step] = []
        self.inputs: dict[str, Version] = {}
        self.final: dict[str, Version] = {}
        for index, op in enumerate(self.net_def.op):
            self._add(index, op)

        init_net = getattr(net, "param_init_net", None) if init_net is None else init_net
        given = {str(name): shape for name, shape in (shapes or {}).items()}
        filled = {} if init_net is None else Flow(init_net).with_shapes().final
        roles = Roles(net, init_net)
        fed = [name for name in given if roles.get(name) == "input"]
        if fed or as_model(net):  # a model's init net holds no examples
            roles = Roles(net, init_net, fed)
        for name, version in self.inputs.items():
            version.is_parameter = roles.get(name, "input") != "input"
        # A placeholder of one element or none says nothing of the input's shape.
        held = set(roles.inputs)
        specs = {name: v.spec for name, v in filled.items() if v.spec and (name not in held or v.spec.size > 1)}
        self.known = specs | given

    @property
    def outputs(self) -> list[Version]:
        """Those that the net declares, or else each first output that nothing reads and that updates no input."""
        if self.net_def.external_output:
            return [self.final[name] for name in self.net_def.external_output if name in self.final]
        firsts = (step.outputs[0] for step in self.steps if step.op.output)
        return [v for v in firsts if not v.readers and self.final[v.name] is v and v.name not in self.inputs]

    def walk(self) -> Iterator[Step]:
        """Every step, those of nested nets too."""
        for step in self.steps:
            yield step
            for flow in step.nested.values():
                yield from flow.walk()

    def with_shapes(self, outer: Shapes | None = None) -> Flow:
        """Give a spec to each version for which one can be found."""
        known = {**(outer or {}), **self.known}
        unused = {name: given for name, given in self.known.items() if name not in self.inputs}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ops.ArgumentWarning)
            for name, version in self.inputs.items():
                if (given := known.get(name)) is not None:
                    version.spec = _as_spec(given)
            for step in self.steps:
                for flow in step.nested.values():
                    flow.with_shapes({name: known[name] for name in flow.inputs if name in known})
                _infer(step, known)
                for version in step.outputs:  # what an operator reads from a file can be given like an input
                    if not version.spec and not step.problem and version.name in unused:
                        known[version.name] = unused.pop(version.name)
                        version.spec = _as_spec(known[version.name])
        return self

    def _add(self, index: int, op: caffe2_pb2.OperatorDef) -> None:
        reads, writes = nested_names(op)
        step = Step(index, op, list(map(self._current, [*op.input, *(n for n in reads if n not in op.input)])))
        for argument in op.arg:
            if argument.HasField("n"):
                step.nested[decoded(argument.name)] = Flow(argument.n)
            step.nested.update({f"{argument.name}[{at}]": Flow(net) for at, net in enumerate(argument.nets)})
        for version in dict.fromkeys(step.inputs):
            version.readers.append(step)
        written = [*op.output, *(name for name in writes if name not in op.output)]
        step.outputs = [Version(name, step, position) for position, name in enumerate(written)]
        self.final.update((version.name, version) for version in step.outputs)
        self.steps.append(step)

    def _current(self, name: str) -> Version:
        if name not in self.final:
            self.inputs[name] = self.final[name] = Version(name)
        return self.final[name]


def _as_spec(given: Spec | Iterable[int]) -> Spec:
    return given if isinstance(given, Spec) else Spec(given)


def _infer(step: Step, known: dict[str, Spec | Iterable[int]]) -> None:
    """One operator at a time, so that a refusal costs only the shapes that depend on it."""
    specs: dict[str, Spec] = {}
    if all(name in known for name in step.op.input) and ops.is_operator(step.type):
        try:
            specs = infer_shapes(caffe2_pb2.NetDef(op=[step.op]), {name: known[name] for name in step.op.input})
        except ops.NetError as error:
            unplaced = error.__context__ if isinstance(error.__context__, ops.NetError) else error
            step.problem = printable(unplaced.cause)
        except FormatError as error:
            step.problem = printable(str(error))
    for version in step.inputs:
        if version.name in specs and version.name not in step.op.output:
            known[version.name] = version.spec = specs[version.name]  # a bare shape now has its type
    for version in step.outputs:
        known.pop(version.name, None)
        if version.name in specs:
            known[version.name] = version.spec = specs[version.name]
