"""`netbrew diff`: the nets, and then their weights."""

from __future__ import annotations

from argparse import Namespace

from netbrew.net._cli import draw, terminal
from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.net.pair._init_nets import with_fills
from netbrew.transforms import show


def main(options: Namespace) -> int:
    old, new = map(Model.read, (options.old, options.new), options.init)
    shapes = Inputs.parse(options.inputs, old, new).shapes
    if options.output:
        view = {"init_net": new.init_net, "old_init_net": old.init_net, **draw.folding(options)}
        draw.save(show.draw_diff(old.net, new.net, shapes, **view), options)
    elif options.fold is not None or options.open or options.constants or options.timeout:
        raise ValueError("--fold, --open, --constants and --timeout are for a drawing; name its file with -o")

    if operators := show.diff(old.net, new.net):
        _print(operators, options)
    if bool(old.init_net.op) != bool(new.init_net.op):
        terminal.note("only one side has an init net, so the weights are not compared")
        return int(bool(operators))
    if weights := show.diff(with_fills(old.init_net), with_fills(new.init_net)):
        print("\n" * bool(operators) + "In the init nets:")
        _print(weights, options)
    return int(bool(operators or weights))


def _print(diff: show.Diff, options: Namespace) -> None:
    listing = diff.listing()
    print(text := listing if options.all else str(diff))
    if text != listing:
        print("Pass --all for a line for each change.")
