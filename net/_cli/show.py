"""`netbrew show`: the listing or the outline, and the counts; or the lowered IR. Neither net is run."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping, Sequence

from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.net._cli.values import parse_axes
from netbrew.net._runtime import lowered_listing
from netbrew.ops._schema import ShapeEnv, Spec
from netbrew.transforms import show
from netbrew.transforms._graph import results_of, written_blobs
from netbrew.transforms.shapes import infer_shapes


def main(options: Namespace) -> None:
    model = Model.read(options.net, options.init, options.inputs)
    inputs = Inputs.parse(options.inputs, model)
    if options.lowered:
        print(_lowered(model, inputs, dict(map(parse_axes, options.free_axes))))
        return
    if options.free_axes:
        raise ValueError("--free-axes is for --lowered")
    shapes = inputs.shapes
    is_folded = not (options.summary or options.all) and (options.open or show.is_large(model.net))
    if is_folded:
        print(show.outline(model.net, shapes, init_net=model.init_net, open=options.open), end="\n\n")
    elif not options.summary:
        print(show.listing(model.net, shapes, init_net=model.init_net), end="\n\n")
    summary = show.summary(model.net, shapes, init_net=model.init_net)
    print(summary)
    if summary.unknown_inputs:
        print(f"Give an input's shape with --input {summary.unknown_inputs[0]}=SHAPE, as in 1x3x224x224.")
    if summary.unknown_parameters and not model.init_net.op:
        print("Give the parameters with --init INIT.")
    if is_folded:
        print("Look into a layer with --open LAYER, or list every operator with --all.")


def _lowered(model: Model, inputs: Inputs, free_axes: Mapping[str, Sequence[int]]) -> str:
    """The net's lowered IR as text. Free axes of one size share a symbol, as they do in a plan."""
    specs = {name: spec for name, spec in infer_shapes(model.init_net, {}).items() if spec} | dict(inputs.specs(model))
    env, symbols = ShapeEnv(), dict[int, int]()
    for name, axes in free_axes.items():
        if name not in specs or max(axes, default=-1) >= specs[name].ndim:
            raise ValueError(f"--free-axes: {show.name_text(name)} is no input with the axes {list(axes)}")
        shape = list(specs[name].shape)
        for axis in set(axes):
            if (size := shape[axis]) not in symbols:
                symbols[size] = env.symbol(f"s{len(symbols)}", size, min(size, 1))
            shape[axis] = symbols[size]
        specs[name] = Spec(shape, specs[name].dtype)
    return lowered_listing(model.net, specs, written_blobs(model.net).intersection(results_of(model.net)))
