"""The net builder."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from netbrew import ops
from netbrew.net._runtime import net_names
from netbrew.net.core import _cloning, _python
from netbrew.net.core._blob import (
    Blob,
    BlobReference,
    Blobs,
    ScopedName,
    as_list,
    name_of,
    renames_by_name,
    require_operator,
)
from netbrew.net.core._constants import constant_fill
from netbrew.net.core._device import DeviceOption
from netbrew.net.core._index import BlobIndex
from netbrew.net.core._names import BlobNames
from netbrew.net.core._operator import make_operator
from netbrew.net.scope import CurrentDeviceScope
from netbrew.proto import caffe2_pb2, declarations, own_message, require_own, require_utf8
from netbrew.proto.arguments import make_argument
from netbrew.transforms._graph import sites
from netbrew.transforms.autodiff import GradientSlice, add_gradients
from netbrew.transforms.show import notebook_html

Gradient: TypeAlias = BlobReference | GradientSlice
Seeds: TypeAlias = Blobs | Mapping[Any, Any]


class Net:
    """Builds a NetDef: `net.FC([x, w, b], "y", axis=1)` checks and adds an operator, and returns its outputs.

    Outputs are given by name, by their number, or not at all. One comes back as a BlobReference, several as a tuple.
    A blob that is read before anything writes it is declared as an external input.
    """

    def __init__(self, name_or_proto: str | caffe2_pb2.NetDef, inplace: bool = False) -> None:
        """Start an empty net, or go on from a NetDef: a copy of it, unless `inplace`. A name in use gets a suffix."""
        if inplace:
            require_own(name_or_proto, "a net to edit in place")
        name_or_proto = own_message(name_or_proto)
        if isinstance(name_or_proto, str):
            self._adopt(caffe2_pb2.NetDef(name=net_names.claim(name_or_proto)), shared=False)
        elif isinstance(name_or_proto, caffe2_pb2.NetDef):
            require_utf8(name_or_proto)
            old_name = name_or_proto.name
            self._adopt(name_or_proto if inplace else _cloning.clone(name_or_proto, old_name, {}), shared=inplace)
            self._proto.name = net_names.claim(old_name)
        else:
            raise TypeError(f"Net takes a name or a NetDef, not a {type(name_or_proto).__name__}")
        self._names = BlobNames(self._has_seen)

    def Proto(self) -> caffe2_pb2.NetDef:
        """The NetDef itself. Edit it freely, now or later."""
        return self._index.hand_out()

    def Name(self) -> str:
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def __repr__(self) -> str:
        return f'<Net "{self.Name()}" of {len(self._proto.op)} operators>'

    def _repr_html_(self) -> str:
        return notebook_html(self._proto)

    @property
    def _net(self) -> caffe2_pb2.NetDef:
        """Caffe2's private name for the NetDef, which scripts assign to."""
        return self.Proto()

    @_net.setter
    def _net(self, proto: caffe2_pb2.NetDef) -> None:
        sites.inherit(proto, self._proto)
        self._adopt(proto, shared=True)

    def _adopt(self, proto: caffe2_pb2.NetDef, shared: bool) -> None:
        self._proto = proto
        self._index = BlobIndex(proto, shared)

    def _overwrite(self, proto: caffe2_pb2.NetDef) -> None:
        """Take another NetDef's contents, so that handles to this one stay good."""
        self._proto.CopyFrom(proto)
        self._index.rescan()

    def _has_seen(self, name: str) -> bool:
        return self._index.has_seen(name)

    # Adding operators

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        require_operator(self, op_type)
        return partial(self._add, op_type)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ops.operator_names()]

    def _add(self, op_type: str, /, inputs: Blobs, outputs: Blobs | int | None = None, **kwargs: Any) -> Any:
        inputs = as_list(inputs)
        op = make_operator(op_type, inputs, self._name_outputs(op_type, len(inputs), outputs), **kwargs)
        for blob, name in zip(inputs, op.input, strict=True):
            made_elsewhere = isinstance(blob, BlobReference) and blob.Net() not in (None, self)
            self._index.declare_if_new(name, made_elsewhere)
        self._proto.op.append(op)
        sites.assign(self._proto, op, sites.current())
        for value in kwargs.values():
            if isinstance(value, caffe2_pb2.NetDef):
                sites.nest(self._proto, value)
        references = self._refer(op.output)
        return references[0] if len(references) == 1 else tuple(references) or None

    def _name_outputs(self, op_type: str, input_count: int, outputs: Blobs | int | None) -> Blobs:
        stem = f"{self.Name()}/{op_type}"
        if outputs is None:
            outputs = ops.default_output_count(op_type, input_count)
            if outputs is None or outputs == 1:
                return self._names.for_output(stem, None)
        if isinstance(outputs, int):
            return [self._names.for_output(stem, output_id) for output_id in range(outputs)]
        return outputs

    def _refer(self, blobs: Iterable[Blob]) -> list[BlobReference]:
        return [BlobReference(blob, self) for blob in blobs]

    def Const(self, array: ArrayLike, blob_out: Blob | None = None, dtype: DTypeLike | None = None) -> BlobReference:
        """Add an operator that outputs this number, string or array."""
        op_type, arguments = constant_fill(array, dtype)
        constant: BlobReference = self._add(op_type, [], 1 if blob_out is None else [blob_out], **arguments)
        return constant

    def Python(
        self,
        f: _python.Source,
        grad_f: _python.Source | None = None,
        python_func_type: str | None = None,
        pass_workspace: bool = False,
        grad_output_indices: Iterable[int] | None = None,
        grad_input_indices: Iterable[int] | None = None,
    ) -> Callable[..., Any]:
        """`net.Python(f)(inputs, outputs)` adds an operator that calls `f(inputs, outputs)`, and `grad_f` backward.

        `f` reads each input's `data`, and fills each output with `feed`. With `pass_workspace` it also gets that.
        """
        token = _python.token_for(f, grad_f, pass_workspace, python_func_type)
        chosen: dict[str, Any] = {"grad_output_indices": grad_output_indices, "grad_input_indices": grad_input_indices}
        return partial(self._add, "Python", token=token, **chosen)

    def extend_ops(self, new_ops: Iterable[caffe2_pb2.OperatorDef]) -> None:
        """Append copies of ready-made operators. Those with no device option get the current scope's."""
        self._extend(map(own_message, new_ops), CurrentDeviceScope())

    def insert_op_at_idx(self, op: caffe2_pb2.OperatorDef, op_idx: int) -> None:
        self.Proto().op.insert(op_idx, own_message(op))

    def _extend(self, operators: Iterable[caffe2_pb2.OperatorDef], device: caffe2_pb2.DeviceOption | None) -> None:
        start = len(self._proto.op)
        self._proto.op.extend(list(operators))  # listed first, since a net may be appended to itself
        for op in self._proto.op[start:]:
            if device is not None and not op.HasField("device_option"):
                op.device_option.CopyFrom(device)

    # Gradients

    def AddGradientOperators(self, ys: Seeds, skip: int = 0) -> dict[BlobReference, Gradient]:
        """Append the backward pass, and return each blob's gradient.

        `ys` lists the losses, or maps blobs to their given gradients (None for ones). The first `skip` operators are
        not differentiated.
        """
        gradients = add_gradients(self._proto, seeds_by_name(ys), skip)
        self._index.rescan()  # overwritten values may have been renamed
        return {
            BlobReference(name, self): (
                GradientSlice(*self._refer(gradient))
                if isinstance(gradient, GradientSlice)
                else BlobReference(gradient, self)
            )
            for name, gradient in gradients.items()
        }

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """Merge the rows of a sparse gradient that have the same index, by their "sum" or "mean"."""
        if not isinstance(g, GradientSlice):
            raise TypeError(f"DeduplicateGradientSlices takes a GradientSlice, not {g!r}")
        if aggregator.lower() not in ("sum", "mean"):
            raise ValueError(f'aggregator must be "sum" or "mean", not {aggregator!r}')
        indices, values = self._refer(g)
        unique, segments = self.Unique(indices, 2, engine="SparseHash")
        return GradientSlice(unique, self._add(f"UnsortedSegment{aggregator.title()}", [values, segments], 1))

    # Blobs and their names. Names given here are full names: no scope is added unless the method says so.

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether an operator writes the blob or the net declares it as an input."""
        return self._index.defines(name_of(blob))

    def UsesBlob(self, blob: Blob) -> bool:
        """Whether an operator reads the blob or the net declares it as an input."""
        name = name_of(blob)
        return any(name in op.input for op in self._proto.op) or self.is_external_input(name)

    def UsedBlobNames(self) -> set[str]:
        """Every blob that the net names."""
        used = {name for op in self._proto.op for name in (*op.input, *op.output)}
        return used.union(self._proto.external_input, self._proto.external_output)

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f'Net "{self}" does not define the blob "{name_of(blob_name)}"')
        return BlobReference(blob_name, self)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A name that is fresh in the current scope."""
        name = self._names.for_output(f"{self}/{prefix}", output_id) if prefix else self._names.numbered(f"{self}_blob")
        self._names.reserve(ScopedName(name))
        return name

    def NextBlob(self, prefix: Blob = "unnamed") -> BlobReference:
        """A fresh blob, named `prefix` if that is free."""
        name = self._names.near(name_of(prefix))
        self._names.reserve(name)
        return BlobReference(name, self)

    def NextScopedBlob(self, prefix: Blob = "unnamed") -> BlobReference:
        return self.NextBlob(ScopedName(prefix))

    # External inputs and outputs. Declaring one again changes nothing.

    def AddExternalInput(self, *inputs: Blob) -> Any:
        """Declare inputs, and return a reference for one or a list for several."""
        references = self._refer(inputs)
        for blob in references:
            self._index.declare(str(blob))
        return references[0] if len(references) == 1 else references

    def AddExternalOutput(self, *outputs: Blob) -> None:
        names = [name_of(blob) for blob in outputs]
        for name in names:
            if not self.BlobIsDefined(name):
                raise ops.BlobError(f'"{name}" cannot be an output of net "{self}", which does not define it')
        for name in names:
            if name not in self._proto.external_output:
                self._proto.external_output.append(name)

    AddExternalInputs = AddExternalInput
    AddExternalOutputs = AddExternalOutput

    def AddScopedExternalInputs(self, *inputs: Blob) -> list[BlobReference]:
        return [self.AddExternalInput(ScopedName(blob)) for blob in inputs]

    def AddScopedExternalOutputs(self, *outputs: Blob) -> list[BlobReference]:
        references = self._refer(map(ScopedName, outputs))
        self.AddExternalOutput(*references)
        return references

    @property
    def external_inputs(self) -> list[BlobReference]:
        self._index.settle()
        return self._refer(self._proto.external_input)

    @property
    def external_outputs(self) -> list[BlobReference]:
        return self._refer(self._proto.external_output)

    def is_external_input(self, blob: Blob) -> bool:
        self._index.settle()
        return name_of(blob) in self._proto.external_input

    # Whole nets

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Blob] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: _cloning.RemapFuncs | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Net:
        """A copy with blobs renamed by `blob_remap`, and only the operators at the positions in `op_id_mask`.

        `update_external_list` declares inputs and outputs anew. Nets here have no schema, so there is none to keep.
        """
        self._index.settle()
        copy = _cloning.clone(self._proto, name, renames_by_name(blob_remap), op_id_mask, remap_funcs)
        if update_external_list:
            _cloning.derive_external_lists(copy)
        return self._offspring(copy)

    def ClonePartial(
        self,
        name: str,
        inputs: Mapping[Any, Blob] | Iterable[Blob | tuple[Blob, Blob]],
        outputs: Blobs,
        remap_funcs: _cloning.RemapFuncs | None = None,
    ) -> tuple[Net, list[BlobReference]]:
        """A net that computes `outputs` from `inputs`, and its outputs. `inputs` may map each blob to a new name."""
        pairs = (
            inputs.items()
            if isinstance(inputs, Mapping)
            else [blob if isinstance(blob, tuple) else (blob, blob) for blob in inputs]
        )
        renames = renames_by_name(dict(pairs))
        wanted = [name_of(blob) for blob in as_list(outputs)]
        part = self._offspring(_cloning.clone_between(self._proto, name, renames, wanted, remap_funcs))
        return part, part.external_outputs

    def _offspring(self, proto: caffe2_pb2.NetDef) -> Net:
        net = Net(proto.name)
        proto.name = net.Name()
        net._adopt(proto, shared=False)
        return net

    def AppendNet(self, net: Net, device_option: caffe2_pb2.DeviceOption | None = None) -> Net:
        """Append another net's operators, inputs and outputs. Operators with no device option get `device_option`."""
        if not isinstance(net, Net):
            raise TypeError(f"AppendNet takes a Net, not a {type(net).__name__}; wrap a NetDef in core.Net")
        new = [str(blob) for blob in net.external_inputs if not self._has_seen(str(blob))]
        for name in new:
            self._index.declare_if_new(name, made_elsewhere=False)
        declarations.copy(net._proto, self._proto, new)
        declared = set(self._proto.external_output)
        self._proto.external_output.extend([name for name in net._proto.external_output if name not in declared])
        self._extend(net._proto.op, device_option)
        sites.inherit(self._proto, net._proto)
        return self

    def AddArgument(self, arg_name: str, arg_value: Any) -> None:
        self._proto.arg.append(make_argument(arg_name, arg_value))

    def set_rand_seed(self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False) -> None:
        """Seed the operators added so far: with `seed` plus the position, or mixed with the operator, or as it is."""
        if sequence_seed and seed_on_op_def:
            raise ValueError("seed_on_op_def=True needs sequence_seed=False")
        for position, op in enumerate(self._proto.op):
            if seed_on_op_def:
                op.device_option.random_seed = zlib.crc32(op.SerializeToString(), seed)
            else:
                op.device_option.random_seed = seed + position if sequence_seed else seed

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Mark the net for a GPU, as Caffe2 would save it. It still runs on the CPU here."""
        self._proto.device_option.CopyFrom(DeviceOption(caffe2_pb2.PROTO_CUDA, gpu_id))
        if use_cudnn:
            for op in self._proto.op:
                op.engine = "CUDNN"


def seeds_by_name(ys: Seeds) -> dict[str, str | GradientSlice | None]:
    """AddGradientOperators' first argument, as autodiff takes it."""
    if not isinstance(ys, Mapping):
        return dict.fromkeys(map(name_of, as_list(ys)))
    seeds: dict[str, str | GradientSlice | None] = {}
    for blob, given in ys.items():
        if isinstance(given, tuple | list):
            seeds[name_of(blob)] = GradientSlice(*map(name_of, given))
        else:
            seeds[name_of(blob)] = None if given is None else name_of(given)
    return seeds
