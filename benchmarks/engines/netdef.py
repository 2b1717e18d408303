"""Caffe2's own API, which drives netbrew and the real Caffe2 alike. Only `keep` is netbrew's alone."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from graph import Array, Graph, Op, Step

NETBREW, CAFFE2 = "netbrew.net", "caffe2.python"

# The outputs that follow an operator's result.
_BY_PRODUCTS = {"Concat": ["split"], "LayerNorm": ["mean", "std"]}


def make_step(g: Graph, threads: int, package: str = NETBREW, keep_output_only: bool = False) -> Step:
    workspace = start(threads, package)
    model = build_model(g, package)
    if not g.trains:
        for name in g.inputs:
            model.param_init_net.ConstantFill([], name, shape=[1])
        predictor = workspace.Predictor(model.param_init_net.Proto(), model.net.Proto())
        return lambda: predictor.run(g.inputs)[0]

    net_name = create_net(workspace, g, model, keep_output_only)
    loss = g.output

    def step() -> Array:
        for name, value in g.inputs.items():
            workspace.FeedBlob(name, value)
        workspace.RunNet(net_name)
        result: Array = workspace.FetchBlob(loss)
        return result

    return step


def start(threads: int, package: str = NETBREW) -> Any:
    """The package's `workspace` module, set to this many threads."""
    workspace = import_module(f"{package}.workspace")
    workspace.GlobalInit(["caffe2", f"--caffe2_omp_num_threads={threads}", f"--caffe2_mkl_num_threads={threads}"])
    return workspace


def build_model(g: Graph, package: str = NETBREW) -> Any:
    """A ModelHelper, with gradients and updates if the graph trains."""
    core, model_helper, optimizer = (
        import_module(f"{package}.{name}") for name in ("core", "model_helper", "optimizer")
    )
    model = model_helper.ModelHelper(name="bench")
    for name, value in {**g.params, **g.stats}.items():
        blob = model.param_init_net.GivenTensorFill([], name, shape=list(value.shape), values=value)
        if name in g.params:
            model.AddParameter(blob)
    for op in g.ops:
        _add_operator(model.net, g, op)
    if g.trains:
        model.AddGradientOperators([core.BlobReference(g.output)])
        optimizer.build_sgd(model, g.rate, momentum=g.momentum, policy="fixed", nesterov=0)
    else:
        model.net.AddExternalOutput(core.BlobReference(g.output))
    return model


def create_net(workspace: Any, g: Graph, model: Any, keep_output_only: bool) -> str:
    """Fill the workspace with the batch and the weights, and return the name that RunNet takes."""
    for name, value in g.inputs.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, **({"keep": [g.output]} if keep_output_only else {}))
    return str(model.net.Name())


def _add_operator(net: Any, g: Graph, op: Op) -> None:
    if op.type == "Attention":
        _add_attention(net, op, g.width[op.output])
        return
    outputs = [op.output, *(f"{op.output}_{suffix}" for suffix in _BY_PRODUCTS.get(op.type, ()))]
    args = dict(op.args)
    if op.type == "SpatialBN":
        args["is_test"] = int(not g.trains)
        outputs += [*op.inputs[3:], f"{op.output}_mean", f"{op.output}_istd"] if g.trains else []
    elif op.type == "SoftmaxWithLoss":
        outputs.insert(0, "softmax")
    getattr(net, op.type)(op.inputs, outputs, **args)


def _add_attention(net: Any, op: Op, width: int) -> None:
    def by_head(x: str) -> Any:
        split, _ = net.Reshape(x, [f"{x}_split", f"{x}_shape"], shape=[0, 0, op.args["heads"], -1])
        return net.Transpose(split, f"{x}_heads", axes=[0, 2, 1, 3])

    y = op.output
    queries, keys, values = map(by_head, op.inputs)
    scores = net.BatchMatMul([queries, keys], f"{y}_scores", trans_b=1)
    scores = net.Scale(scores, f"{y}_scaled", scale=(width // op.args["heads"]) ** -0.5)
    mixed = net.BatchMatMul([net.Softmax(scores, f"{y}_weights", axis=3), values], f"{y}_mixed")
    net.Reshape(net.Transpose(mixed, f"{y}_tokens", axes=[0, 2, 1, 3]), [y, f"{y}_shape"], shape=[0, 0, -1])
