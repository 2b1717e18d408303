"""Workspaces: blobs, and the nets that were created over them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.coerce import as_net_def, blob_name, net_name
from netbrew.net._runtime.net_names import net_names
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.runner import Runner
from netbrew.net._runtime.steps import run_plan
from netbrew.net._runtime.store import Store
from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean
from netbrew.proto import caffe2_pb2, own_message, tensor_to_numpy


class Workspace:
    """Blobs by name, and the nets that were created over them.

    Threads that each use their own workspace don't meet. One with a `parent` can also read that one's blobs.
    """

    current: ClassVar[Workspace]  # the one that the `workspace` module's functions work on

    def __init__(self, parent: Workspace | None = None, root_folder: str = ".") -> None:
        self.root_folder = root_folder  # where relative database paths start
        self.nets: dict[str, Runner] = {}
        self._store: Store = Store(parent._store if parent else None)

    def __getstate__(self) -> tuple[str, dict[str, tuple[Any, bool | None]]]:
        """A copy has the values of all the blobs that this one can read, in memory of its own."""
        if self.nets:
            cause = f"a workspace with created nets ({', '.join(self.nets)}) can't be copied or pickled"
            raise TypeError(f"{cause}. Feed its blobs to a new one, and create the nets there.")
        values = {name: blob.peek() if blob.type else None for name, blob in self.blobs.items()}
        for name, value in values.items():
            if not isinstance(value, np.ndarray | bytes | None):
                cause = f'a workspace can\'t be copied or pickled while "{name}" holds an object'
                raise TypeError(f"{cause}, such as a mutex or a reader. Remove that blob, or use Save and Load.")
        return self.root_folder, {name: (value, self.blobs[name].is_initial) for name, value in values.items()}

    def __setstate__(self, state: tuple[str, dict[str, tuple[Any, bool | None]]]) -> None:
        self.root_folder, self.nets, self._store = state[0], {}, Store()
        for name, (value, is_initial) in state[1].items():
            blob = self.create_blob(name)
            blob.is_initial = is_initial
            if value is not None:
                blob.set(value)

    @property
    def blobs(self) -> Mapping[str, Blob]:
        return self._store.visible

    def create_blob(self, name: object) -> Blob:
        return self._store.create(blob_name(name))

    def has_blob(self, name: object) -> bool:
        return blob_name(name) in self._store.visible

    def has_run(self, net: object) -> bool:
        """Whether a net of this name was run or created here."""
        return net_name(net) in self._store.net_names

    def remove_blob(self, blob: object) -> None:
        self._store.remove(blob_name(blob))

    def feed_blob(self, name: object, arr: Any, device_option: object = None) -> bool:
        """Store a copy of an array, a TensorProto or a string. Every device is the CPU."""
        name = name if type(name) is str else blob_name(name)
        value = tensor_to_numpy(arr) if type(arr) is caffe2_pb2.TensorProto else arr
        if blob := self._store.own.get(name):
            return blob.feed(value)
        blob = Blob(name)
        blob.feed(value)  # before it is listed, so that a refused value leaves nothing behind
        self._store.add(blob)
        return True

    def fetch_blob(self, name: object) -> Any:
        """A copy of the blob's value."""
        return self._store.find(name if type(name) is str else blob_name(name)).fetch()

    def create_net(self, net: object, overwrite: bool = False, keep: Iterable[object] | None = None) -> Runner:
        """Check a net and make it ready for `run_net`. Later edits of the net don't reach it.

        With `keep`, a run leaves only those blobs, the external outputs, and the state that the net carries from run to
        run. The rest share memory, and needn't be computed if nothing reads them.
        """
        net_def = as_net_def(net)
        if net_def.name in self.nets and not overwrite:
            raise BlobError(f'a net named "{net_def.name}" already exists', "Pass overwrite=True to replace it.")
        kept = keep if isinstance(keep, Iterable) and not isinstance(keep, str | bytes) else [keep]
        runner = Runner(Program(net_def, None if keep is None else map(blob_name, kept)), self._store, self)
        runner.check_inputs()
        self.nets[net_def.name] = runner
        return runner

    def run_net(self, net: object, times: int = 1) -> None:
        """Run a created net, given as itself or by name."""
        runner = (type(net) is str and self.nets.get(net)) or self.find_net(net)
        for _ in range(times):
            runner.run()

    def find_net(self, net: object) -> Runner:
        """A created net. One that was built again after a reset has a suffix, but also goes by its plain name."""
        name = net_name(net)
        if name not in self.nets and isinstance(net, str):
            name = net_names.first_claims.get(name, name)
        if name not in self.nets:
            hint = did_you_mean(name, self.nets) or "Call CreateNet first, or use RunNetOnce."
            raise BlobError(f'there is no net "{name}" in the workspace', hint)
        return self.nets[name]

    def run(self, obj: object) -> None:
        """Run a net, an operator or a plan once."""
        obj = own_message(obj)
        if isinstance(obj, caffe2_pb2.PlanDef) or hasattr(obj, "Nets"):  # as a Plan and an ExecutionStep have
            run_plan(obj, self)
            return
        net = obj
        if isinstance(obj, caffe2_pb2.OperatorDef):
            net = caffe2_pb2.NetDef()
            net.op.add().CopyFrom(obj)  # far quicker than append, for a fill with many values
        Runner(Program(as_net_def(net), once=True), self._store, self).run()


Workspace.current = Workspace()
