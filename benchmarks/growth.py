"""How the cost of loading, shape inference, gradients, transforms and planning grows with the net.

    python benchmarks/growth.py [--operators 1000] [--rounds 2] [--nets chain fan-in] [--stages shapes planning]

Each kind of net is measured with that many operators and with ten times as many, so linear growth is 10x. Times are
this process's CPU time, the best of the rounds.
"""

import argparse
import copy
import functools
import gc
import itertools
import time

import numpy as np
from google.protobuf import text_format

from netbrew.net import workspace
from netbrew.proto import make_argument, parse_net
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.proto.limits import MAX_NESTING
from netbrew.transforms import Graph, Pipeline, passes, rewrite
from netbrew.transforms.autodiff import add_gradients
from netbrew.transforms.shapes import infer_shapes

FEEDS = {"x": np.zeros((2, 4), np.float32), "yes": np.array(True), "no": np.array(False)}


def op(type, inputs, outputs, **arguments):
    given = [make_argument(name, value) for name, value in arguments.items()]
    return OperatorDef(type=type, input=inputs, output=outputs, arg=given)


def chain(count):
    """Each operator reads the one before it."""
    names = ["x", *(f"h{at}" for at in range(count - 1)), "y"]
    return [op("Tanh", [names[at]], [names[at + 1]]) for at in range(count)]


def layers(count):
    """FC and Relu, with weights of their own."""
    names = ["x", *(f"h{at}" for at in range(count // 2 - 1)), "y"]
    return [
        each
        for at, name in enumerate(names[1:])
        for each in (op("FC", [names[at], f"w{at}", f"b{at}"], [name]), op("Relu", [name], [name]))
    ]


def fan_in(count):
    """One Sum reads all the others' outputs, which have inputs of their own."""
    parts = [op("Tanh", [f"b{at}"], [f"h{at}"]) for at in range(count)]
    return [*parts, op("Sum", [part.output[0] for part in parts], ["y"])]


def fan_out(count):
    """One Split feeds half of the operators, one blob feeds the rest, and one Concat joins them all."""
    pieces = [f"piece{at}" for at in range(count // 2)]
    parts = [op("Tanh", [source], [f"h{at}"]) for at, source in enumerate(pieces + ["x"] * len(pieces))]
    start = [op("Tile", ["x"], ["tiled"], tiles=len(pieces), axis=0), op("Split", ["tiled"], pieces, axis=0)]
    return [*start, *parts, op("Concat", [part.output[0] for part in parts], ["y", "sizes"], axis=0)]


def in_place(count):
    """One name is rewritten throughout, and the gradients need every version."""
    return [op("Copy", ["x"], ["y"]), *(op("Mul", ["y", "x"], ["y"]) for _ in range(count))]


def branch(body, level):
    return [op("If", ["yes"], [], then_net=NetDef(op=body))]


def loop(body, level):
    """It makes one turn."""
    start, stop = (op("Copy", [value], [f"go{level}"]) for value in ("yes", "no"))
    return [start, op("While", start.output, [], loop_net=NetDef(op=[*body, stop]))]


def row(wrap, count):
    """Many small nested nets."""
    return [each for at, link in enumerate(chain(count // 4)) for each in wrap([op("Tanh", ["x"], ["t"]), link], at)]


def nest(wrap, count):
    """Nets within nets down to the limit, with an equal share of the operators in each."""
    inner = []
    for level in range(MAX_NESTING):
        names = ["y", *(f"h{level}_{at}" for at in range(count // MAX_NESTING - 1)), "y"]
        own = [op("Mul", [source, f"b{level}"], [target]) for source, target in itertools.pairwise(names)]
        inner = wrap([*own, *inner], level)
    return [op("Copy", ["x"], ["y"]), *inner]


NETS = {
    "chain": chain,
    "layers": layers,
    "fan-in": fan_in,
    "fan-out": fan_out,
    "in-place": in_place,
    "many-branches": functools.partial(row, branch),
    "many-loops": functools.partial(row, loop),
    "long-loop": lambda count: loop(layers(count), 0),
    "nested-branches": functools.partial(nest, branch),
    "nested-loops": functools.partial(nest, loop),
}


@rewrite(lambda op, x: op.Tanh(x))
def soften(op, x):
    return op.Softsign(x)


PASSES = Pipeline([soften, passes.merge_common_subexpressions, passes.remove_dead_code])


def stages(operators):
    """Each stage as a function of a new copy of the net."""
    net = NetDef(name="grown", op=operators, external_output=["y"])
    weights = {"w": np.zeros((4, 4), np.float32), "b": np.zeros(4, np.float32)}
    feeds = FEEDS | {name: weights[name[0]] for name in Graph(net).inputs if name[0] in weights}
    shapes = {name: array.shape for name, array in feeds.items()}
    binary, text = net.SerializeToString(), text_format.MessageToString(net, as_one_line=True).encode()

    def plan(net):
        space = workspace.Workspace()
        for name, array in feeds.items():
            space.feed_blob(name, array)
        space.create_net(net, keep=[]).run()

    return net, {
        "binary": lambda _: parse_net(binary, "net.pb"),
        "text": lambda _: parse_net(text, "net.pbtxt"),
        "shapes": lambda net: infer_shapes(net, shapes),
        "gradients": lambda net: add_gradients(net, {"y": None}),
        "transforms": lambda net: PASSES.apply(net, shapes),
        "planning": plan,
    }


def seconds(stage, net):
    net = copy.deepcopy(net)
    gc.collect()  # the last round's leavings
    start = time.process_time()
    stage(net)
    return time.process_time() - start


def main():
    names = list(stages([])[1])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--operators", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--nets", nargs="+", choices=NETS, default=list(NETS))
    parser.add_argument("--stages", nargs="+", choices=names, default=names)
    options = parser.parse_args()

    print(f"Milliseconds for {10 * options.operators:,} operators, and the growth from {options.operators:,}\n")
    print("| Net |", " | ".join(name.capitalize() for name in options.stages), "|")
    print("| --- " * (len(options.stages) + 1) + "|")
    for kind in options.nets:
        sizes = [stages(NETS[kind](count)) for count in (2 * MAX_NESTING, options.operators, 10 * options.operators)]
        print(f"| {kind} |", end="")
        for name in options.stages:
            # The smallest net only loads the operators and their kernels.
            _, small, large = (min(seconds(at[name], net) for _ in range(options.rounds)) for net, at in sizes)
            print(f" {large * 1000:,.0f} ({large / small:.0f}x) |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
