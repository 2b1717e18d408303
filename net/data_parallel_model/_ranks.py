"""The processes that train one model together, and the operators that keep them equal."""

from __future__ import annotations

import os
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from operator import index
from typing import Any

from netbrew.net import core
from netbrew.net.data_parallel_model._replicas import Replicas
from netbrew.net.model_helper import ModelHelper
from netbrew.ops._library import Patience, world
from netbrew.ops.kit import did_you_mean
from netbrew.proto import argument_value, caffe2_pb2, make_argument

_REQUIRED = ("engine", "shard_id", "num_shards")
_OPTIONAL = ("timeout_sec", "bucket_bytes")
_FOR_GLOO = ("kv_handler", "transport", "interface", "exit_nets", "mpi_rendezvous")  # mpiexec does their job
_SHOWN_BYTES = 80  # of an argument in an outline; a longer one is there as a checksum


def MPIRendezvous(timeout_sec: float = world.DEFAULT_TIMEOUT) -> dict[str, Any]:
    """Join the ranks that mpiexec started, and return the `rendezvous` for Parallelize. Alone, this is rank 0 of 1.

    Call it first: from here on, an exception in one rank ends them all. `timeout_sec` is for this call alone.
    """
    joined = Patience(timeout_sec).world
    joined.wait(joined.connected, timeout_sec)
    return {"engine": "MPI", "shard_id": joined.rank, "num_shards": joined.size}


@dataclass(frozen=True)
class Ranks:
    """The processes that train together. By default there is one, which needs no MPI."""

    shard_id: int = 0
    num_shards: int = 1
    timeout_sec: float = world.DEFAULT_TIMEOUT
    bucket_bytes: int = 4 << 20

    @staticmethod
    def from_rendezvous(rendezvous: Mapping[str, Any] | None, timeout_sec: float) -> Ranks:
        if rendezvous is None:
            return Ranks()
        for key in rendezvous:
            if key not in (known := _REQUIRED + _OPTIONAL + _FOR_GLOO):
                raise ValueError(f'rendezvous has no key "{key}". {did_you_mean(str(key), known)}'.rstrip())
        if missing := [key for key in _REQUIRED if key not in rendezvous]:
            raise ValueError(f"rendezvous needs {' and '.join(missing)}, as data_parallel_model.MPIRendezvous() gives")
        ranks = Ranks(
            index(rendezvous["shard_id"]),
            index(rendezvous["num_shards"]),
            float(rendezvous.get("timeout_sec", timeout_sec)),
            index(rendezvous.get("bucket_bytes", Ranks.bucket_bytes)),
        )
        if not 0 <= ranks.shard_id < ranks.num_shards:
            raise ValueError(
                f"shard_id must be at least 0 and below num_shards={ranks.num_shards}, not {ranks.shard_id}"
            )
        if ranks.are_several:
            if rendezvous["engine"] != "MPI":
                raise NotImplementedError(f'The rendezvous engine must be "MPI", not {rendezvous["engine"]!r}')
            world.abort_on_exceptions()
        return ranks

    @staticmethod
    def of(model: ModelHelper) -> Ranks:
        """The ranks that the model's init net joins."""
        for op in model.InitProto().op:
            if op.type == "JoinRanks":
                return Ranks(**{arg.name: argument_value(arg) for arg in op.arg if arg.name != "outline"})
        return Ranks()

    @property
    def are_several(self) -> bool:
        return self.num_shards > 1

    def broadcast(self, net: core.Net, blobs: Iterable[object]) -> None:
        """Add an operator that gives all ranks the first one's values."""
        if self.are_several and (references := [core.BlobReference(str(blob)) for blob in blobs]):
            net.Broadcast(references, references, timeout_sec=self.timeout_sec)

    def join(self, init_net: core.Net, outline: list[str]) -> None:
        """Add the operator that compares the ranks' nets."""
        place = {"shard_id": self.shard_id, "num_shards": self.num_shards}
        init_net.JoinRanks([], [], outline=outline or None, timeout_sec=self.timeout_sec, **place)

    def shard_readers(self, model: ModelHelper) -> list[str]:
        """Split each database among all devices of all ranks, unless its reader says how. Returns lines to compare."""
        replicas = Replicas(model)
        groups: defaultdict[tuple[str, str], list[caffe2_pb2.OperatorDef]] = defaultdict(list)
        for op in model.InitProto().op:
            arguments = {arg.name: arg for arg in op.arg}
            if op.type == "CreateDB" and arguments.keys().isdisjoint(("shard_id", "num_shards")):
                groups[os.fsdecode(arguments["db"].s), replicas.unscoped(op.output[0])].append(op)
        for readers in groups.values():
            for shard, op in enumerate(readers, self.shard_id * len(readers)):
                op.arg.append(make_argument("shard_id", shard))
                op.arg.append(make_argument("num_shards", self.num_shards * len(readers)))
        # Ranks with a file each would skip most of its records.
        return [f"a shard of {os.path.basename(db)!r} (CreateDB with num_shards=1 reads it all)" for db, _ in groups]


def outline_of(net: caffe2_pb2.NetDef, results: Iterable[str], inputs: Collection[str]) -> list[str]:
    """A line for each operator on the way from `inputs` to `results`, which are those that all ranks must share.

    Blobs are numbered, so ranks may differ in their names, as in their seeds, their input and their logging.
    """
    needed, operators = set(results), []
    for op in reversed(net.op):
        if not needed.isdisjoint(op.output):
            operators.append(op)
            needed.update(name for name in op.input if name not in inputs)
    numbers: dict[str, int] = {}
    lines = []
    for op in reversed(operators):
        reads, writes = ([f"%{numbers.setdefault(name, len(numbers))}" for name in at] for at in (op.input, op.output))
        arguments = sorted(_shown(arg) for arg in op.arg if _is_comparable(arg))
        lines.append(f"{', '.join(writes)} = {op.type}({', '.join(reads + arguments)})")
    return lines


def _is_comparable(arg: caffe2_pb2.Argument) -> bool:
    """Whether ranks can compare this argument. Nested nets and Python operators' tokens hold names, which differ."""
    return not (arg.HasField("n") or arg.nets or arg.name in ("token", "timeout_sec"))


def _shown(arg: caffe2_pb2.Argument) -> str:
    if arg.ByteSize() > _SHOWN_BYTES:
        return f"{arg.name}=<checksum {zlib.crc32(arg.SerializeToString()):08x}>"
    return f"{arg.name}={arg.f:.7g}" if arg.HasField("f") else f"{arg.name}={argument_value(arg)!r}"
