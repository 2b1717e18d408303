"""`netbrew warm`. Kernels are generic in their sizes, so running each operator's samples compiles them for any net."""

from __future__ import annotations

import contextlib
import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.net import core
from netbrew.net.workspace import Workspace
from netbrew.ops._cpu import compile_ahead
from netbrew.ops._schema import Call
from netbrew.ops.kit import Refused, Shape
from netbrew.proto import caffe2_pb2
from netbrew.transforms.autodiff import add_gradients


def main(options: Namespace) -> None:
    chosen = [ops.find_operator(name).name for name in options.operators] or ops.operator_names()
    ops.set_num_threads(max(2, ops.get_num_threads()))  # the pool has kernels too
    compile_ahead()
    for number, name in enumerate(chosen, 1):
        if sys.stderr.isatty():
            print(f"\r\x1b[K{number}/{len(chosen)} {name}", end="", file=sys.stderr, flush=True)
        for net_def, feeds in (*_samples(name), *_large_layers(name)):
            _run_with_gradients(net_def, feeds)
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr)
    print(f"compiled {len(ops.compiled_kernels())} kernels; the rest were in the cache")


def _samples(name: str) -> Iterator[tuple[caffe2_pb2.NetDef, dict[str, Any]]]:
    operator = ops.find_operator(name)
    for sample in operator.samples if operator.pure or not operator.host else ():
        if not isinstance(sample, Refused):
            op_def = sample.op_def(name, ops.default_output_count(name, len(sample.inputs)) or 1)
            inputs = sample.draw(np.random.default_rng(0))
            yield caffe2_pb2.NetDef(op=[op_def]), dict(zip(op_def.input, inputs, strict=True))


def _large_layers(name: str) -> Iterator[tuple[caffe2_pb2.NetDef, dict[str, Any]]]:
    """Nets for the methods that products pick only at large sizes, or when operators are fused into them."""
    depthwise = itertools.product((3, 5, 7), (1, 2))
    layers: dict[str, list[tuple[Shape, Shape, dict[str, int]]]] = {
        "Conv": [
            ((8, 32, 16, 16), (32, 32, 3, 3), {}),
            ((8, 16, 40, 40), (16, 16, 1, 1), {}),
            ((2, 3, 9, 9), (32, 3, 3, 3), {}),
            *(((1, 16, 24, 24), (16, 1, size, size), {"group": 16, "stride": stride}) for size, stride in depthwise),
        ],
        "FC": [((32, 128), (128, 128), {})],
    }
    for x, w, arguments in layers.get(name, ()):
        feeds = {"x": np.ones(x, np.float32), "w": np.ones(w, np.float32), "b": np.ones(w[0], np.float32)}
        first = core.CreateOperator("Copy", "w", "w"), core.CreateOperator(name, ["x", "w", "b"], "y", **arguments)
        for last in [], [core.CreateOperator("SpatialBN", ["y", "b", "b", "b", "b"], "y", is_test=1)]:
            yield caffe2_pb2.NetDef(op=[*first, *last]), feeds


def _run_with_gradients(net_def: caffe2_pb2.NetDef, feeds: dict[str, Any]) -> None:
    def run() -> Workspace:
        workspace = Workspace()
        for name, value in feeds.items():
            workspace.create_blob(name).set(value)
        workspace.create_net(net_def).run()
        return workspace

    blobs, call = run().blobs, Call(net_def.op[-1])
    seeds = [name for name in call.outputs if blobs[name].is_tensor() and blobs[name].peek().dtype == np.float32]
    with contextlib.suppress(ops.NetError):  # it has no gradient, or none for these types
        add_gradients(net_def, dict.fromkeys(seeds))
        run()
