"""`netbrew diff`: the nets, and then their weights."""

from __future__ import annotations

from argparse import Namespace

from netbrew.net._cli import terminal
from netbrew.net._cli.files import Model
from netbrew.net._cli.inputs import Inputs
from netbrew.net.pair._init_nets import with_fills
from netbrew.transforms import show

_MOST_WEIGHTS = 10


def main(options: Namespace) -> int:
    old, new = map(Model.read, (options.old, options.new), options.init)
    shapes = Inputs.parse(options.inputs, old, new).shapes
    if options.output:
        show.draw_diff(old.net, new.net, shapes, init_net=new.init_net, old_init_net=old.init_net).save(options.output)

    if operators := show.diff(old.net, new.net):
        print(operators)
    if bool(old.init_net.op) != bool(new.init_net.op):
        terminal.note("only one side has an init net, so the weights are not compared")
        return int(bool(operators))
    if weights := show.diff(with_fills(old.init_net), with_fills(new.init_net)):
        print("\n" * bool(operators) + "In the init nets:")
        print(show.Diff(weights.changes[:_MOST_WEIGHTS]))
        if more := weights.changes[_MOST_WEIGHTS:]:
            print(f"... and {len(more):,} more. Give the two init nets as A and B to see them all.")
    return int(bool(operators or weights))
