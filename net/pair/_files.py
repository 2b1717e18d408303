"""Writing and reading a pair's folder."""

import contextlib
import copy
import os
from collections.abc import Iterator
from pathlib import Path

from netbrew.net._runtime.given import as_net_def, as_pair, refuse_swapped
from netbrew.net._runtime.workspace import Workspace
from netbrew.net.core._blob import Blobs, as_list, name_of
from netbrew.net.core._net import Net
from netbrew.net.predictor import _fills
from netbrew.ops import BlobError
from netbrew.proto import caffe2_pb2, load_net
from netbrew.proto.atomic import atomic_writes
from netbrew.proto.limits import check_size
from netbrew.proto.nets import TEXT_SUFFIXES, net_bytes
from netbrew.transforms import Graph
from netbrew.transforms.passes import to_inference

INIT_FILE, PREDICT_FILE = "init_net.pb", "predict_net.pb"


def save(
    folder: str | os.PathLike[str],
    model_or_net: object,
    inputs: Blobs | Net | caffe2_pb2.NetDef = (),
    outputs: Blobs = (),
    *,
    workspace: Workspace | None = None,
) -> None:
    """Save what computes `outputs` from `inputs`, with the current value of every other blob that it reads.

    A training model is taken as it is, and isn't changed: the saved SpatialBN and Dropout are in test mode, and
    gradients, updates and whatever makes the inputs are left out. Values come from the current workspace by default.

    An init net and a predict net, as `load` and `eager.trace` give them, are saved as they are: `save(folder, *nets)`.
    In a tuple they may also be cut like a model, and the values then come from the init net.
    """
    if isinstance(inputs, Net | caffe2_pb2.NetDef):
        if as_list(outputs):
            raise TypeError("to cut a pair, put it in a tuple: save(folder, (init_net, predict_net), inputs, outputs)")
        model_or_net, inputs = (model_or_net, inputs), ()
    if isinstance(model_or_net, tuple | list):
        if len(model_or_net) != 2 or workspace is not None:
            raise TypeError("a pair is an init net and a predict net, and takes no values from a workspace")
        init, model_or_net = as_pair(*model_or_net)
        if not as_list(inputs) and not as_list(outputs):
            write_pair(folder, init, model_or_net)
            return
        workspace = Workspace()
        workspace.run(init)
    input_names, output_names = ([name_of(blob) for blob in as_list(blobs)] for blobs in (inputs, outputs))
    predict = _inference_net(as_net_def(model_or_net), input_names, output_names)
    saved = predict.external_input[len(input_names) :]
    init = _fills.init_net(f"{predict.name}_init", saved, input_names, (workspace or Workspace.current).fetch_blob)
    check_size(sum(op.ByteSize() + 6 for op in init.op) + len(init.name), os.fspath(folder), _fills.WAY_ROUND)
    write_pair(folder, init, predict)


def write_pair(folder: str | os.PathLike[str], init: caffe2_pb2.NetDef, predict: caffe2_pb2.NetDef) -> None:
    """Replace both files or neither."""
    nets = {os.path.join(folder, INIT_FILE): init, os.path.join(folder, PREDICT_FILE): predict}
    with _made(Path(folder)), atomic_writes(*nets) as files:
        for file, (path, net) in zip(files, nets.items(), strict=True):
            file.write(net_bytes(net, path))


def load(folder: str | os.PathLike[str]) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The init net and the predict net, as `workspace.Predictor` and `to_trainable` take them. Either may be text."""
    init_path, predict_path = (find(folder, name) or os.path.join(folder, name) for name in (INIT_FILE, PREDICT_FILE))
    init, predict = load_net(init_path), load_net(predict_path)
    refuse_swapped(init, predict, init_path, predict_path)
    return init, predict


def find(folder: str | os.PathLike[str], name: str) -> str | None:
    """The folder's file of that name, in any letter case, or else its text form."""
    entries = {entry.lower(): entry for entry in sorted(os.listdir(folder))}
    names = (name.removesuffix(".pb") + suffix for suffix in (".pb", *TEXT_SUFFIXES))
    return next((os.path.join(folder, entries[each]) for each in names if each in entries), None)


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Create the folder, and take away what was created if the block fails."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in new:
            with contextlib.suppress(OSError):
                each.rmdir()
        raise


def _inference_net(source: caffe2_pb2.NetDef, inputs: list[str], outputs: list[str]) -> caffe2_pb2.NetDef:
    refusal = f'Cannot save net "{source.name}"'
    if not outputs or len(set(inputs)) < len(inputs):
        raise BlobError(f"{refusal}: it takes distinct inputs and at least one output, not {inputs} and {outputs}")
    graph = Graph(copy.deepcopy(source))
    try:
        to_inference.function(graph, inputs, outputs)
    except BlobError as error:
        raise error.at(refusal) from None
    graph.write(declare=False)
    net = graph.net_def
    name = f"{source.name or 'net'}_predict"
    return caffe2_pb2.NetDef(name=name, op=net.op, external_input=net.external_input, external_output=outputs)
