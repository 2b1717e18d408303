"""`netbrew draw`."""

from __future__ import annotations

from argparse import Namespace

from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.transforms import show


def main(options: Namespace) -> None:
    model = Model.read(options.net, options.init, options.inputs)
    shapes = Inputs.parse(options.inputs, model).shapes
    show.draw(model.net, shapes, init_net=model.init_net).save(options.output)
