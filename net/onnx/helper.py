"""Running, saving and timing nets, under the names of `caffe2.python.onnx.helper`."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netbrew.net._runtime import as_net_def
from netbrew.net.onnx.backend_rep import named_outputs
from netbrew.net.onnx.workspace import Workspace
from netbrew.ops import BlobError
from netbrew.proto import load_net, save_net
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef

__all__ = [
    "benchmark_caffe2_model",
    "benchmark_pytorch_model",
    "c2_native_run_net",
    "c2_native_run_op",
    "load_caffe2_net",
    "save_caffe2_net",
]


def c2_native_run_op(op_def: OperatorDef, inputs: Any) -> tuple[Workspace, tuple[Any, ...]]:
    """Run an operator on a list or a dict of arrays, in a new workspace. Returns that, and the named outputs."""
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(op_def.input):
            raise BlobError(f"{op_def.type} has the inputs {list(op_def.input)}, but the call gave {len(inputs)}")
        inputs = dict(zip(op_def.input, inputs, strict=True))
    return _run(Workspace(), op_def, inputs, op_def.output)


def c2_native_run_net(
    init_net: object, predict_net: object, inputs: Any, debug_arg: object = None
) -> tuple[Workspace, tuple[Any, ...]]:
    """Like `c2_native_run_op`, for a pair of nets. `debug_arg` is added to the error about too many inputs.

    A list goes to the external inputs that the init net leaves out, if they are as many, and else to the first ones.
    """
    workspace, net = _initialized(init_net), as_net_def(predict_net)
    if not isinstance(inputs, Mapping):
        unfilled = [name for name in net.external_input if not workspace.HasBlob(name)]
        names = unfilled if len(unfilled) == len(inputs) else net.external_input
        if len(inputs) > len(names):
            raise BlobError(
                f'got {len(inputs)} arrays, but net "{net.name}" has {len(names)} inputs', str(debug_arg or "")
            )
        inputs = dict(zip(names, inputs, strict=False))
    return _run(workspace, net, inputs, net.external_output)


def _initialized(init_net: object) -> Workspace:
    workspace = Workspace()
    if init_net is not None:
        workspace.wrapped.run(init_net)
    return workspace


def _run(
    workspace: Workspace, net: NetDef | OperatorDef, inputs: Mapping[Any, Any], outputs: Sequence[str]
) -> tuple[Workspace, tuple[Any, ...]]:
    for name, value in inputs.items():
        workspace.wrapped.feed_blob(name, value)
    workspace.wrapped.run(net)
    return workspace, named_outputs(outputs, map(workspace.wrapped.fetch_blob, outputs))


def load_caffe2_net(file: str | os.PathLike[str]) -> NetDef:
    """Caffe2's name for `netbrew.proto.load_net`."""
    return load_net(file)


def save_caffe2_net(net: NetDef, file: str | os.PathLike[str], output_txt: bool = False) -> None:
    """`netbrew.proto.save_net`. With `output_txt`, the text goes beside it, as `net.pbtxt` does beside `net.pb`."""
    save_net(net, file)
    if output_txt:
        save_net(net, os.fspath(file).removesuffix(".pb") + ".pbtxt")


def benchmark_caffe2_model(
    init_net: object, predict_net: object, warmup_iters: int = 3, main_iters: int = 10, layer_details: bool = True
) -> float:
    """Milliseconds per run of the predict net, whose inputs the init net must fill.

    With `layer_details`, it prints those of each operator.
    """
    workspace, net = _initialized(init_net), as_net_def(predict_net)
    workspace.CreateNet(net)
    whole, *each = workspace.BenchmarkNet(net.name, warmup_iters, main_iters, layer_details)
    for op, milliseconds in zip(net.op, each, strict=False):
        print(f"{milliseconds:10.4f} ms  {op.type} {', '.join(op.output)}")
    return float(whole)


def benchmark_pytorch_model(
    model: Callable[..., object],
    inputs: Sequence[object],
    training: bool = False,
    warmup_iters: int = 3,
    main_iters: int = 10,
    verbose: bool = False,
) -> float:
    """Milliseconds per call of `model(*inputs)`, which `verbose` prints too. The model keeps its mode."""
    if training:
        raise NotImplementedError("benchmark_pytorch_model does not support training: call model.train() first")
    if main_iters < 1:
        raise ValueError(f"main_iters must be 1 or more, not {main_iters}")
    for _ in range(warmup_iters):
        model(*inputs)
    started = time.perf_counter()
    for _ in range(main_iters):
        model(*inputs)
    milliseconds = 1e3 * (time.perf_counter() - started) / main_iters
    if verbose:
        print(f"{milliseconds:.4f} ms per call")
    return milliseconds
