"""The working cases that mutants start from: the operators' samples, and nets of the kinds that the runtime fuses."""

import dataclasses
import functools

import numpy as np
from calls import make
from random_nets import random_net

from netbrew import ops
from netbrew.net import rnn_cell
from netbrew.net.gradient_checker._directions import GradientCase, differentiable_outputs
from netbrew.net.gradient_checker._runs import is_float, run
from netbrew.net.model_helper import ModelHelper
from netbrew.ops._schema.call import Call
from netbrew.ops.kit import Refused
from netbrew.proto.caffe2_pb2 import NetDef

SIZES = [1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 65]


@dataclasses.dataclass
class Case:
    net: NetDef
    feeds: dict
    is_tame: bool = True  # nothing in it is so extreme that the reference may differ, or take for ever

    def copy(self):
        return Case(NetDef.FromString(self.net.SerializeToString()), dict(self.feeds), self.is_tame)

    def __str__(self):
        lines = [" ".join(str(op).split())[:600] for op in self.net.op]
        for name, x in self.feeds.items():
            lines.append(
                f"{name}: {x.dtype}{x.shape} {x.ravel()[:12]}" if isinstance(x, np.ndarray) else f"{name}: {x}"
            )
        return "\n".join(lines)


def is_alone(type):
    """Whether the operator stays inside this process. The collective ones would look for other ranks."""
    return not ops.is_operator(type) or not ops.find_operator(type).rule.__module__.endswith(".ranks")


OPERATORS = [
    name
    for name in ops.operator_names()
    if is_alone(name)
    and ops.find_operator(name).rule.__module__.startswith("netbrew.")
    and not all(isinstance(sample, Refused) for sample in ops.find_operator(name).samples)
]


@functools.cache
def samples_of(name):
    """The operator's working samples, each followed by the operators of its backward pass that have no samples."""
    operator, cases = ops.find_operator(name), []
    for number, sample in enumerate(operator.samples):
        op = sample.op_def(name, ops.default_output_count(name, len(sample.inputs)) or 1)
        op.device_option.random_seed = number
        if isinstance(sample, Refused) or Call(op).uses_workspace or Call(op).uses_scope:
            continue
        net, feeds = NetDef(op=[op]), dict(zip(op.input, sample.draw(np.random.default_rng(number)), strict=True))
        if operator.gradient and any(map(is_float, feeds.values())):
            case = GradientCase(net, feeds, differentiable_outputs(op))
            net, feeds = case.net, dict(case.feeds)
        for step in net.op:
            inputs = {blob: feeds[blob] for blob in step.input}
            feeds.update(zip(step.output, ops.evaluate(step, [feeds[blob] for blob in step.input]), strict=False))
            if step.type == name or not ops.find_operator(step.type).samples:
                cases.append(Case(NetDef(op=[step]), inputs))
    return cases


def _case(rng, operators, **inputs):
    """An input is an array, or the shape of random floats. Variances must be positive."""
    draw = np.random.default_rng(rng.getrandbits(32)).uniform
    feeds = {
        name: draw(0.5 if name == "var" else -1, 1, given).astype(np.float32) if isinstance(given, tuple) else given
        for name, given in inputs.items()
    }
    return Case(NetDef(name="seed", op=operators), feeds)


def _followers(rng):
    """Operators from "h" to "h" that a product's epilogue can take over, in an order that it usually can."""
    choices = [
        make("SpatialBN", "h b b b var", "h", is_test=1),
        make("AffineChannel", "h var b", "h"),
        make("Sigmoid", "h", "h") if rng.random() < 0.1 else make(rng.choice(["Sum", "Add"]), "skip h", "h"),
        rng.choice([make("Relu", "h", "h"), make("Clip", "h", "h", min=-0.5, max=2.0)]),
    ]
    return [op for op in choices if rng.random() < 0.6]


def chain(rng):
    batch, group, kernel = rng.randint(1, 3), rng.choice([1, 1, 1, 2, 3, 17]), rng.choice([1, 3, 3, 5])
    channels, units = (group * (rng.choice(SIZES) if group < 4 else 1) for _ in range(2))
    image = rng.randint(1, 18), rng.randint(1, 18)
    type = rng.choice(["Conv", "Conv", "Conv", "ConvTranspose", "FC"])
    if type == "FC":
        batch, image, w, arguments = rng.choice(SIZES), (), (units, channels), {}
    else:
        w = (units, channels // group) if type == "Conv" else (channels, units // group)
        w, arguments = (*w, kernel, kernel), {"kernel": kernel, "pad": kernel // 2, "group": group}
    operators = [make(type, "x w b", "h", **arguments), *_followers(rng)]
    return _case(
        rng, operators, x=(batch, channels, *image), w=w, b=(units,), var=(units,), skip=(batch, units, *image)
    )


def separable(rng):
    narrow, wide, kernel = rng.choice(SIZES[:12]), rng.choice(SIZES[2:]), rng.choice([3, 3, 5, 2])
    window = {"stride": rng.choice([1, 1, 2, 3]), "pads": [rng.randint(0, kernel // 2) for _ in range(4)]}
    operators = [
        make("Conv", "x w0 b", "h"),
        make("Relu", "h", "h"),
        make("Conv", "h w1 b", "h", kernel=kernel, group=wide, dilation=rng.choice([1, 1, 1, 2]), **window),
        make("SpatialBN", "h b b b var", "h", is_test=1),
        make("Conv", "h w2", "y"),
    ]
    if rng.random() < 0.3:
        operators[2] = make("Conv", "h w1", "h", kernel=kernel, group=wide, legacy_pad=2)
        operators.append(make("Sum", "y x", "y"))
    filters = {"w0": (wide, narrow, 1, 1), "w1": (wide, 1, kernel, kernel), "w2": (narrow, wide, 1, 1)}
    x = rng.randint(1, 2), narrow, rng.randint(12, 40), rng.randint(12, 50)
    return _case(rng, operators, x=x, b=(wide,), var=(wide,), **filters)


def attention(rng):
    batch, heads = rng.randint(1, 3), rng.randint(1, 3)
    queries, keys, depth, width = rng.choices(SIZES, k=4)
    shared, mask = rng.choice([1, heads]), [rng.choice([1, size]) for size in (batch, heads, queries)]
    operators = [
        make("Transpose", "q", "q_heads", axes=[0, 2, 1, 3]),
        make("Transpose", "k", "k_heads", axes=[0, 2, 3, 1]),
        make("Transpose", "v", "v_heads", axes=[0, 2, 1, 3]),
        make("BatchMatMul", "q_heads k_heads", "scores", broadcast=1),
        make("Scale", "scores", "scores", scale=0.5),
        make("Add", rng.choice(["scores mask", "mask scores"]), "scores"),
        make("Softmax", "scores", "weights", axis=3),
        make("BatchMatMul", "weights v_heads", "mixed", broadcast=1),
        make("Transpose", "mixed", "y", axes=[0, 2, 1, 3]),
    ]
    shapes = {"q": (batch, queries, heads, depth), "k": (batch, keys, shared, depth), "v": (batch, keys, shared, width)}
    return _case(rng, operators, mask=(*mask[rng.randint(0, 3) :], keys), **shapes)


def tangle(rng):
    net, feeds = random_net(rng.getrandbits(32), np.float32, length=rng.randint(2, 6))
    return Case(net.Proto(), feeds)


FUSED = [chain, chain, separable, attention, tangle]


@functools.cache
def scripts():
    """Nets of the operators that have no working sample: control flow, recurrence, counters and queues."""
    x, count = np.float32([[1, 2, 3], [4, 5, 6]]), np.array(3, np.int32)
    branches = {"then_net": NetDef(op=[make("Sqr", "x")]), "else_net": NetDef(op=[make("Tanh", "x")])}
    test = NetDef(op=[make("Add", "i one", "i"), make("LE", "i count", "more")])
    block = {"net": NetDef(op=[make("Sqr", "a", "b")]), "inner_blobs": ["a", "b"], "outer_blobs_idx": [0, 2]}
    nets = [
        [make("LT", "one count", "which"), make("If", "which x", "y", **branches)],
        [
            make("Sub", "one one", "i"),
            make("LT", "i one", "more"),
            make("While", "more", "", loop_net=NetDef(op=[make("Sin", "x", "x")]), cond_net=test),
            make("Copy", "x"),
        ],
        [make("CreateScope", "", "scope"), make("Do", "x scope", "y scope", **block)],
        [make("CreateCounter", "", "c", init_count=2), make("CountUp", "c", "n"), make("CountDown", "c", "done")],
        [
            make("CreateBlobsQueue", "", "queue", capacity=2),
            make("EnqueueBlobs", "queue x", "x"),
            make("SafeEnqueueBlobs", "queue x", "x full"),
            make("CloseBlobsQueue", "queue", ""),
            make("DequeueBlobs", "queue", "y"),
            make("SafeDequeueBlobs", "queue", "z empty", num_records=2),
        ],
        [make("Print", "x", "", limit=2), make("Summarize", "x", "summary"), make("Free", "x", "x")],
    ]
    feeds = {"x": x, "count": count, "one": np.ones_like(count)}
    return [*(Case(NetDef(name="script", op=operators), feeds) for operators in nets), _lstm()]


def prepare(operators):
    """Run now whatever making these operators' cases would run later."""
    scripts()
    for name in (*operators, "Relu"):
        samples_of(name)


def _lstm():
    model = ModelHelper("lstm")
    rnn_cell.LSTM(model, "x", "lengths", ["h", "c"], 3, 2, scope="cell")
    model.param_init_net.Proto().device_option.random_seed = 0
    feeds = {name: blob.fetch() for name, blob in run(model.param_init_net.Proto(), {}).blobs.items()}
    states = dict.fromkeys("hc", np.full((1, 4, 2), 0.5, np.float32))
    x = np.linspace(-1, 1, 60, dtype=np.float32).reshape(5, 4, 3)
    return Case(model.Proto(), {**feeds, **states, "x": x, "lengths": np.int32([5, 1, 0, 3])})
