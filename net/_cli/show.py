"""`netbrew show`: the listing and the counts. Shapes are inferred, so neither net is run."""

from __future__ import annotations

from argparse import Namespace

from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.transforms import show


def main(options: Namespace) -> None:
    model = Model.read(options.net, options.init, options.inputs)
    shapes = Inputs.parse(options.inputs, model).shapes
    if not options.summary:
        print(show.listing(model.net, shapes, init_net=model.init_net), end="\n\n")
    summary = show.summary(model.net, shapes, init_net=model.init_net)
    print(summary)
    if summary.unknown_inputs:
        print(f"Give an input's shape with --input {summary.unknown_inputs[0]}=SHAPE, as in 1x3x224x224.")
    if summary.unknown_parameters and not model.init_net.op:
        print("Give the parameters with --init INIT.")
