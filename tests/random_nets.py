"""Random nets with fan-out, in-place writes and reused names, and a slow way to run them."""

import numpy as np

from netbrew import ops
from netbrew.net import core

SHAPE = (2, 3, 4, 4)
NAMES = ["a", "b", "c", "d", "e"]


def random_net(seed, dtype=np.float64, length=12):
    """A net that ends in "loss", and its inputs. All of NAMES have one shape, so any can stand in any place."""
    rng = np.random.default_rng(seed)
    feeds = {name: rng.uniform(-1, 1, SHAPE) for name in NAMES[:3]}
    feeds |= {"filter": rng.uniform(-0.3, 0.3, (3, 3, 3, 3)), "bias": rng.uniform(-1, 1, 3)}
    feeds |= {"w": rng.uniform(-0.5, 0.5, (4, 4)), "shift": rng.uniform(-1, 1, 4)}
    net, known = core.Net(f"random{seed}"), NAMES[:3]

    def read():
        return str(rng.choice(known))

    def halves(out):
        left, right = net.Split(read(), ["left", "right"], axis=3)
        net.Concat([right, right if rng.random() < 0.5 else left], [out, "widths"], axis=3)

    def flat(out):
        net.Reshape(read(), [out, "old_shape"], shape=[-1])
        net.Reshape([net.Sin(out, out), "old_shape"], [out, "flat_shape"])

    choices = [
        lambda out: net.Tanh(read(), out),
        lambda out: net.Sigmoid(read(), out),
        lambda out: net.Relu(net.Add([read(), "bias"], out, broadcast=1, axis=1), out),
        lambda out: net.Tanh(net.Sqr(read(), out), out),
        lambda out: net.Mul([read(), read()], out),
        lambda out: net.Sub([read(), read()], out),
        lambda out: net.Sum([read() for _ in range(rng.integers(1, 4))], out),
        lambda out: net.Scale(read(), out, scale=0.7),
        lambda out: net.Copy(read(), out),
        lambda out: net.Conv([read(), "filter", "bias"], out, kernel=3, pad=1),
        lambda out: net.Relu(net.Conv([read(), "filter"], out, kernel=3, pad=1), out),
        lambda out: net.AveragePool(read(), out, kernel=3, pad=1),
        lambda out: net.FC([read(), "w", "shift"], out, axis=3),
        lambda out: net.Transpose(read(), out, axes=[0, 1, 3, 2]),
        halves,
        flat,
    ]
    for _ in range(length):
        out = str(rng.choice(NAMES))
        choices[rng.integers(len(choices))](out)
        known = sorted({*known, out})
    net.SumElements(net.Sin(net.Sum(known, "total"), "wave"), "loss")
    return net, {name: value.astype(dtype) for name, value in feeds.items()}


def interpret(net_def, feeds):
    """Every blob after a run, from one operator at a time: no plan, and no memory shared."""
    blobs = dict(feeds)
    for op in net_def.op:
        blobs.update(zip(op.output, ops.evaluate(op, [blobs[name] for name in op.input]), strict=True))
    return blobs
