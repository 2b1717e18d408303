"""`netbrew draw`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.transforms import show

if TYPE_CHECKING:
    from netbrew.transforms.show.graphviz import Drawing


def main(options: Namespace) -> None:
    model = Model.read(options.net, options.init, options.inputs)
    shapes = Inputs.parse(options.inputs, model).shapes
    view = {"around": options.around, "depth": options.depth, **folding(options)}
    save(show.draw(model.net, shapes, init_net=model.init_net, **view), options)


def folding(options: Namespace) -> dict[str, Any]:
    return {"fold": options.fold, "open": options.open, "constants": options.constants}


def save(drawing: Drawing, options: Namespace) -> None:
    drawing.timeout = options.timeout or drawing.timeout
    drawing.save(options.output)
