"""The check that follows every hook, rule and pass. It blames them only for faults that the net didn't have before."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from netbrew import ops
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import nested_names, nested_nets, parts_of, signature_of, sites, written_blobs


class Structure:
    """A net's writers, inputs and operator signatures at one moment."""

    def __init__(self, net_def: caffe2_pb2.NetDef) -> None:
        self.writers: dict[str, str] = {}  # the type of each blob's first writer
        self.inputs: dict[str, int] = {}  # the blobs that are read before any write, and their first readers
        # One operator of each signature, with its position.
        self.signatures: dict[tuple[Any, ...], tuple[int, caffe2_pb2.OperatorDef]] = {}
        for index, op_def in enumerate(net_def.op):
            reads, writes = nested_names(op_def) if op_def.arg else ([], [])
            for name in op_def.input[:] + reads:  # a slice is the quickest way through a repeated field
                if name not in self.writers:
                    self.inputs.setdefault(name, index)
            for name in op_def.output[:] + writes:
                self.writers.setdefault(name, op_def.type)
            self._note_signature(op_def, index)

    @functools.cached_property
    def arguments(self) -> set[str]:
        """The names of all its operators' arguments."""
        return {name for signature in self.signatures for name, _ in signature[3:]}

    def _note_signature(self, op_def: caffe2_pb2.OperatorDef, index: int) -> None:
        self.signatures.setdefault(signature_of(op_def), (index, op_def))
        for net_def in nested_nets(op_def):
            for inner in net_def.op:
                self._note_signature(inner, index)


class StructuralVerifier:
    """Compares a net with its structure from before the culprit touched it."""

    def __init__(
        self, culprit: str, before: Structure, net_def: caffe2_pb2.NetDef, init_net: caffe2_pb2.NetDef | None
    ) -> None:
        self._culprit = culprit
        self._before = before
        self._net_def = net_def
        self.after = Structure(net_def)
        # A value that moved to the init net still has a producer.
        self._moved = written_blobs(init_net)
        self.lost = before.writers.keys() - self.after.writers.keys() - self._moved

    def check(self, losses: Iterable[str], keep: Iterable[str], param_to_grad: Mapping[Any, Any]) -> None:
        self._check_operators()
        self._check_reads()
        for loss in self.lost.intersection(losses):
            raise self._loss_of(loss, "it is a loss", "Write the new loss under the same name")
        for name in self.lost.intersection(keep):
            raise self._loss_of(name, "it is in keep", "Write the new value under the same name")
        for parameter, gradient in param_to_grad.items():
            for name in self.lost.intersection(map(str, parts_of(gradient))):
                remedy = "Keep the operator, or change or delete the entry in model.param_to_grad"
                raise self._loss_of(name, f'it is the gradient of the parameter "{parameter}"', remedy)

    def _check_operators(self) -> None:
        foreign = {signature[0] for signature in self._before.signatures if not ops.is_operator(signature[0])}
        for signature, (index, op_def) in self.after.signatures.items():
            if signature not in self._before.signatures and op_def.type not in foreign:
                try:
                    ops.check(op_def, {each.name for each in op_def.arg} - self._before.arguments)
                except ops.NetError as error:
                    cause = f'{self._culprit} left op {index} of net "{self._net_def.name}" invalid: {error}'
                    raise ops.OperatorError(cause) from None

    def _check_reads(self) -> None:
        """A blob that was computed before it was read must still be."""
        for name, index in self.after.inputs.items():
            if name in self._before.writers and name not in self._before.inputs and name not in self._moved:
                site = sites.site_of(self._net_def, index)
                reader = f"op {index} ({self._net_def.op[index].type}{f', added at {site}' if site else ''})"
                raise self._loss_of(name, f"{reader} still reads it", "Keep the operator ahead of it, or edit both")

    def _loss_of(self, blob: str, why_needed: str, remedy: str) -> ops.BlobError:
        return ops.BlobError(
            f'{self._culprit} took away the {self._before.writers[blob]} that writes "{blob}"'
            f' in net "{self._net_def.name}", but {why_needed}.\n  {remedy}.'
        )
