"""The blobs that exist before the predict net runs: which are the model's inputs, and which are its weights."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.net._runtime import Workspace
from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.inference import Inference
from netbrew.net.onnx._export.readers import input_type, needed_rank
from netbrew.net.onnx._export.values import Value
from netbrew.net.onnx._sizes import Dim
from netbrew.ops import BlobError, ShapeError, Spec
from netbrew.ops._schema import SymInt, as_tensor, did_you_mean, is_float
from netbrew.ops.kit import Array, DType
from netbrew.proto import declarations
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Graph, Roles
from netbrew.transforms import Value as Version


def evaluated(init_net: NetDef) -> Workspace:
    """A workspace in which the init net has run.

    Random fills with no seed get one, so that exporting twice, or verifying, meets the same weights.
    """
    is_random = any(ops.is_operator(op.type) and not ops.find_operator(op.type).pure for op in init_net.op)
    if is_random and not init_net.device_option.HasField("random_seed"):
        init_net = copy.deepcopy(init_net)
        init_net.device_option.random_seed = 0
    workspace = Workspace()
    workspace.run(init_net)
    return workspace


class Sources:
    """Makes the model's inputs and weights as the net reads them.

    Inputs are the blobs that are given, and those that have that role. One in doubt is asked for by name.
    """

    def __init__(
        self,
        builder: Builder,
        inference: Inference,
        init_net: NetDef,
        net: NetDef,
        given: Mapping[str, Any],
        free_axes: Mapping[str, Iterable[int]],
        declared: Mapping[str, str],
    ) -> None:
        self._g, self._inference, self._given, self._free_axes = builder, inference, given, free_axes
        self._graph = graph = Graph(net)
        self._roles, self._fixed = Roles(net, init_net, given or None, declared), declarations.shapes(net)
        for name in (*given, *free_axes):
            if name not in graph.inputs and name not in net.external_input:
                raise BlobError(f'the net has no input "{name}"', did_you_mean(name, graph.inputs))
        self._weights = evaluated(init_net)
        self._values: dict[str, Value] = {}
        self._order = list(dict.fromkeys((*given, *net.external_input, *graph.inputs)))
        self._has_batch = False
        self.state = [name for name, version in graph.inputs.items() if self._is_state(version)]
        """The blobs that the net keeps from one run to the next."""
        for name in given:
            self.read(name)

    @property
    def inputs(self) -> list[Value]:
        order = [*(name for name in self._order if name not in self.state), *self.state]
        return [value for name in order if (value := self._values.get(name)) and value.array is None]

    @property
    def floats(self) -> Iterable[str]:
        """The inputs and weights that can have a gradient."""
        return (name for name in self._graph.inputs if is_float(self._dtype(name)))

    def read(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = self._find(name)
            self._values[name].blob = name
        return self._values[name]

    def _is_state(self, version: Version) -> bool:
        name = version.name
        if name in self._given:
            return name in self._roles.uses.updated
        is_written = self._graph.final[name] is not version
        return is_written and self._weights.has_blob(name) and self._roles.get(name, "input") != "input"

    def _filled(self, name: str) -> Any:
        return self._weights.fetch_blob(name) if self._weights.has_blob(name) else None

    def _dtype(self, name: str) -> DType:
        dtype = input_type(self._graph.inputs.get(name), self._filled(name))
        return _as_spec(name, self._given[name], dtype).dtype if name in self._given else dtype

    def _find(self, name: str) -> Value:
        version, filled = self._graph.inputs.get(name), self._filled(name)
        if name in self._given:
            return self._input(name, _as_spec(name, self._given[name], input_type(version, filled)))
        if filled is None and (version is None or self._roles[name] != "input"):
            raise Refusal(f'nothing fills "{name}" before it is needed')
        if filled is None and name in self._roles.assumed and self._roles.slots.get(name, "operand") != "operand":
            raise Refusal(f'nothing fills "{name}", which is read as a weight; if it is an input, give its shape')
        if filled is not None and not isinstance(filled, np.ndarray):
            raise Refusal(f'"{name}" is not a tensor')
        if filled is not None and filled.size and self._roles.is_doubtful(name):
            raise Refusal(self._roles.question(name))
        if version and self._roles[name] == "input":
            if filled is None or not filled.size or name in self._fixed:
                return self._shapeless(version, filled)
            if filled.size == 1 and needed_rank(version, self._weights) not in (None, filled.ndim):
                return self._shapeless(version, filled)
            return self._input(name, Spec(filled.shape, filled.dtype))
        if version and self._graph.final[name] is not version:
            if self._g.trains and filled is not None:
                # State that starts empty is there to grow, as the rows of accumulated sparse gradients do.
                dims = (
                    size or self._inference.symbol(f"{name}_{axis}", None) for axis, size in enumerate(filled.shape)
                )
                return Value(self._g, filled.dtype, tuple(dims))
            raise Refusal(f'"{name}" is not an input, so the net keeps it between runs, and ONNX has no such state')
        return self._g.constant(filled)

    def _input(self, name: str, spec: Spec) -> Value:
        dims: list[Dim] = list(spec.shape)
        labelled = Spec(spec.shape, label=f'the input "{name}"')
        fixed = self._fixed.get(name, (None,) * spec.ndim)
        if problem := declarations.misfit(name, fixed, spec.shape):
            raise ShapeError(f"the net {problem}")
        has_batch = fixed[:1] == (None,) and name not in self.state
        for axis in map(labelled.axis, self._free_axes.get(name, [0] if has_batch else [])):
            if fixed[axis] is not None:
                raise ShapeError(f'axis {axis} of "{name}" can\'t be free: the net was made for {fixed[axis]} alone')
            dims[axis] = self._free_axis(name, axis, spec.shape[axis])
        return Value(self._g, spec.dtype, tuple(dims))

    def _shapeless(self, version: Version, filled: Array | None) -> Value:
        sizes: declarations.Sizes
        if version.name in self._fixed:
            sizes = self._fixed[version.name]
        elif filled is not None and not filled.size and filled.ndim > 1:  # only its axes of size 0 are free
            sizes = filled.shape
        elif (rank := needed_rank(version, self._weights)) is not None:
            sizes = (0,) * rank
        else:
            raise Refusal(f'the rank of the input "{version.name}" is unknown; give its shape among the inputs')
        dims = tuple(size or self._free_axis(version.name, axis) for axis, size in enumerate(sizes))
        return Value(self._g, input_type(version, filled), dims)

    def _free_axis(self, name: str, axis: int, example: int | None = None) -> SymInt:
        """A symbol for a free axis. Runtimes take axes of one name to be equal, and those of two inputs needn't be."""
        is_first_batch = axis == 0 and not self._has_batch
        self._has_batch |= axis == 0
        return self._inference.symbol("batch" if is_first_batch else f"{name}_{axis or 'batch'}", example)


def _as_spec(name: str, given: Any, dtype: DType) -> Spec:
    if isinstance(given, np.ndarray | np.generic):
        given = as_tensor(given)
    if isinstance(given, np.ndarray | Spec):
        return Spec(given.shape, given.dtype)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in given):
        raise ValueError(f'the shape {given} of "{name}" must be an example, in numbers; free_axes says which may vary')
    return Spec(given, dtype)
