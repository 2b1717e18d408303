"""A model that is ready to run, as `backend.prepare` gives it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx.backend.base import BackendRep, namedtupledict

from netbrew.net._runtime import Workspace, blob_name
from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean, ignore_or_refuse_keywords, new_lock
from netbrew.proto import quantization_of
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._graph import free_inputs

__all__ = ["Caffe2Rep", "named_outputs"]


class Caffe2Rep(BackendRep):
    """Two nets, the workspace that they run in, and the names of the inputs, `uninitialized`.

    The first `run` runs the init net and creates the predict net, with `keep` as for `CreateNet`.
    """

    def __init__(
        self,
        init_net: NetDef,
        predict_net: NetDef,
        workspace: Any,
        uninitialized: Sequence[str],
        *,
        keep: Iterable[object] | None = None,
    ) -> None:
        self.init_net, self.predict_net = init_net, predict_net
        self.workspace, self.uninitialized = workspace, uninitialized
        self.ran_init_net = self.nets_created = False
        self._keep = keep
        self._feedable: set[str] = set()
        self._lock = new_lock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take one array, a list in the order of `uninitialized`, or a dict. The results go by position or by name.

        Each call must give every input. A dict may have weights too, which stay until others are given.
        """
        ignore_or_refuse_keywords("Caffe2Rep.run", kwargs)
        named, net = self._by_name(inputs), self.predict_net
        blobs: Workspace = getattr(self.workspace, "wrapped", Workspace.current)  # it may be the module itself
        with self._lock:
            if not self.nets_created:
                self._feedable = {*self.uninitialized, *net.external_input, *free_inputs(net.op, nested=True)}
            for name in named.keys() - self._feedable:
                raise BlobError(f'net "{net.name}" has no input "{name}"', did_you_mean(name, self._feedable))
            if not self.ran_init_net:
                blobs.run(self.init_net)
                self.ran_init_net = True
            for name, value in named.items():
                blobs.feed_blob(name, value)
            if not self.nets_created:
                blobs.create_net(net, overwrite=True, keep=self._keep)
                self.nets_created = True
            blobs.run_net(net.name)
            return named_outputs(net.external_output, [self._fetch(blobs, name) for name in net.external_output])

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        names = list(map(blob_name, self.uninitialized))
        if isinstance(inputs, Mapping):
            named = {blob_name(name): value for name, value in inputs.items()}
            if missing := [name for name in names if name not in named]:
                cause = f'net "{self.predict_net.name}" needs a value for "{missing[0]}"'
                raise BlobError(cause, f"Its inputs are {', '.join(names)}.")
            return named
        arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(arrays) != len(names):
            raise BlobError(f'net "{self.predict_net.name}" has the inputs {names}, but the call gave {len(arrays)}')
        return dict(zip(names, arrays, strict=True))

    def _fetch(self, blobs: Workspace, name: str) -> Any:
        value = blobs.fetch_blob(name)
        is_quantized = isinstance(value, np.ndarray) and quantization_of(value.dtype)
        return self.workspace.FetchInt8Blob(name) if is_quantized else value


def named_outputs(names: Iterable[str], values: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple whose items can also be had as `outputs["name"]`, and as `outputs.name` where Python allows that."""
    return _outputs_class(tuple(names))(*values)


@functools.lru_cache(64)  # making a class takes longer than running a small net
def _outputs_class(names: tuple[str, ...]) -> type[tuple[Any, ...]]:
    return namedtupledict("Outputs", names)
