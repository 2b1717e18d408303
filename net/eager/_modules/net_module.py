"""A pair of nets as a module."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from netbrew.net._runtime import Workspace, as_net_def
from netbrew.net.eager._autograd import Operation, Tensor, Term, apply, specialize, term_of, wrap
from netbrew.net.eager._modules.module import Module
from netbrew.net.predictor import _layers
from netbrew.ops import BlobError, NetError, ShapeError
from netbrew.ops._cpu import Storage
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import is_float
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms import Arguments, Roles
from netbrew.transforms._analysis import refuse_writes
from netbrew.transforms._graph import every_name, free_inputs, names_of, nested_names, results_of, sites
from netbrew.transforms.passes import has_modes


class NetModule(Module):
    """Runs a predict net's operators one at a time. Its `weights` are the init net's blobs, under their own names.

    `inputs` are the blobs that a call takes, in order or by name: by default, the net's inputs and whatever else the
    init net gives no value. A call returns the net's outputs. The operators run as they are written until `train` or
    `eval` is called, and so a trace gives the nets back.
    """

    _how_to_fit = "Trace or import it again for this shape."

    def __init__(
        self, init_net: object, predict_net: object, inputs: Sequence[str] | None = None, *, allow_writes: bool = False
    ) -> None:
        init, self.net = as_net_def(init_net), sites.copy_of(as_net_def(predict_net))
        self.outputs = results_of(self.net)
        _list_nested_blobs(self.net, self.outputs)
        declared, read = list(self.net.external_input), free_inputs(self.net.op)
        read += [name for name in self.outputs if name in declared]
        known = list(dict.fromkeys([*declared, *read]))
        read = [name for name in known if name in read]
        roles = Roles(self.net, init, inputs)
        filled = {name for op_def in init.op for name in op_def.output}
        sure = {name for name in roles if roles[name] == "input" and name not in roles.assumed}
        lacking = [name for name in known if name in sure or (name in read and name not in filled)]
        self.inputs = lacking if inputs is None else names_of(inputs)
        for name in self.inputs:
            if name not in known:
                raise BlobError(f'"{name}" is not an input of net "{self.net.name}"', did_you_mean(name, known))
        for name in (name for name in read if name in sure and name not in self.inputs):
            raise BlobError(f'"{name}" is an input of net "{self.net.name}", but is not among {self.inputs}')
        if not allow_writes:
            refuse_writes(init, "init net")
            refuse_writes(self.net, "predict net")

        workspace = Workspace(root_folder=Workspace.current.root_folder)
        workspace.run(init)
        written = {name for op_def in self.net.op for name in op_def.output}
        self.weights: dict[str, Tensor] = {}
        for name in (name for name in read if name not in self.inputs):
            self.weights[name] = weight = wrap(Term(Storage.copy_of(workspace.fetch_blob(name), constant=True)))
            weight.requires_grad = is_float(weight.dtype) and roles.get(name) == "parameter" and name not in written
        self._shapes = [declarations.shapes(self.net)]  # the inputs must fit one of these
        self._title, self._input_names = self.net.name or "net", self.inputs
        self._mode: bool | None = None
        self._operations: dict[bool | None, list[Operation]] = {}
        self._current()  # a faulty net is refused here

    @property
    def training(self) -> bool:
        if self._mode is None:
            return any(has_modes(op) and not _layers.in_test_mode(op) for op in self.net.op)
        return self._mode

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode = mode

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        blobs = self._feed(inputs, named)
        deque(self._run(blobs, keep=False), maxlen=0)
        return self._pack(tuple(wrap(blobs[name]) for name in self.outputs))

    def steps(self, *inputs: Any) -> Iterator[tuple[caffe2_pb2.OperatorDef, dict[str, Tensor]]]:
        """Run the net an operator at a time, and yield each one with its outputs by name."""
        for op_def, results in self._run(self._feed(inputs, {}), keep=True):
            yield copy.deepcopy(op_def), dict(zip(op_def.output, map(wrap, results), strict=True))

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        return [*self.weights.items(), *((name, item) for name, item in vars(self).items() if name != "weights")]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_operations": {}}

    def _feed(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Term]:
        if len(inputs) > len(self.inputs) or named.keys() != set(self.inputs[len(inputs) :]):
            got = f"{len(inputs)} and {list(named)}" if named else len(inputs)
            cause = f'net "{self.net.name}" takes the inputs {self.inputs}, but got {got}'
            raise BlobError(cause, "NetModule's inputs= names others.")
        given = {**self.weights, **dict(zip(self.inputs, inputs, strict=False)), **named}
        blobs = {name: term_of(item) for name, item in given.items()}
        self._require_fit(blobs)
        return blobs

    def _require_fit(self, blobs: Mapping[str, Term]) -> None:
        problems = []
        for shapes in self._shapes:
            fed = {name: sizes for name, sizes in shapes.items() if name in blobs}
            misfits = (declarations.misfit(name, sizes, blobs[name].shape) for name, sizes in fed.items())
            if not (found := list(filter(None, misfits))):
                for name, sizes in fed.items():
                    specialize(blobs[name], [axis for axis, size in enumerate(sizes) if size is not None])
                return
            problems += found
        raise ShapeError(f'net "{self.net.name}" {problems[0]}', self._how_to_fit)

    def _pack(self, results: tuple[Tensor, ...]) -> Any:
        return results[0] if len(results) == 1 else results

    def _run(self, blobs: dict[str, Term], keep: bool) -> Iterator[tuple[caffe2_pb2.OperatorDef, list[Term]]]:
        operations = self._current()
        last_use = {name: operation for operation in operations for name in operation.call.inputs}
        for operation in operations:
            results = apply(operation, [blobs[name] for name in operation.call.inputs])
            for name in () if keep else operation.call.inputs:
                if last_use[name] is operation and name not in self.outputs:
                    blobs.pop(name, None)
            for name, result in zip(operation.call.outputs, results, strict=True):
                blobs[name] = result
                state = self.weights.get(name)
                if state is not None and (result.shape, result.dtype) == (term_of(state).shape, state.dtype):
                    state.set_data(result)
            yield operation.op_def, results

    def _current(self) -> list[Operation]:
        """The operators for the present mode."""
        if self._mode not in self._operations:
            operations = []
            for index, op_def in enumerate(self.net.op):
                try:
                    operations.append(Operation(_in_mode(op_def, self._mode), is_named=True))
                except NetError as error:
                    raise sites.explain(error, self.net, index) from None
            self._operations[self._mode] = operations
        return self._operations[self._mode]


def accept_shapes(module: NetModule, shapes: list[dict[str, declarations.Sizes]]) -> None:
    """Let the module take inputs that fit any of these, in place of those that its net records."""
    module._shapes = shapes


def _list_nested_blobs(net: caffe2_pb2.NetDef, outputs: Sequence[str]) -> None:
    """Make each If and While list the blobs that its nets use, since in eager mode it gets only the listed ones."""
    defined = set(net.external_input)
    for at, op_def in enumerate(net.op):
        if op_def.type in ("If", "While"):
            reads, writes = nested_names(op_def)
            later = {*outputs, *(name for each in net.op[at + 1 :] for name in every_name(each))}
            wanted = [name for name in writes if name in later]
            kept = [name for name in wanted if name in defined]  # the nets may leave these as they were
            op_def.input.extend([name for name in dict.fromkeys(reads + kept) if name not in op_def.input])
            op_def.output.extend([name for name in wanted if name not in op_def.output])
        defined.update(op_def.output)


def _in_mode(source: caffe2_pb2.OperatorDef, training: bool | None) -> caffe2_pb2.OperatorDef:
    op_def = copy.deepcopy(source)
    if training:
        _layers.to_training_mode(op_def, lambda name_hint: name_hint)
    elif training is not None and has_modes(op_def):
        Arguments(op_def).update(is_test=True)
        del op_def.output[1:]
    return op_def
