"""Small float nets for the tests of quantization."""

import copy

import numpy as np

from netbrew.net import core, workspace
from netbrew.transforms import passes


class Model:
    """A pair with seeded weights. `m.Conv(x, w, to="name", ...)` adds an operator."""

    def __init__(self, order="NCHW", **shapes):
        self.init, self.net = core.Net("init").Proto(), core.Net("net").Proto()
        self.order, self.shapes, self.rng = order, shapes, np.random.default_rng(0)
        for name in shapes:
            self.init.op.append(core.CreateOperator("ConstantFill", [], name, shape=[1]))

    def __getattr__(self, type):
        def add(*inputs, to=None, **arguments):
            outputs = [to] if isinstance(to, str) else to or [f"{type.lower()}{len(self.net.op)}"]
            self.net.op.append(core.CreateOperator(type, list(inputs), outputs, **arguments))
            return outputs[0]

        return add

    def given(self, values):
        name = f"w{len(self.init.op)}"
        values = np.float32(values)
        self.init.op.append(core.CreateOperator("GivenTensorFill", [], name, shape=values.shape, values=values))
        return name

    def drawn(self, *shape, gain=1):
        return self.given(gain * self.rng.standard_normal(shape) * (2 / np.prod(shape[1:] or 20)) ** 0.5)

    def conv(self, x, inputs, outputs, kernel=3, group=1, gain=1, type="Conv", **more):
        window = (inputs // group, kernel, kernel) if self.order == "NCHW" else (kernel, kernel, inputs // group)
        w, arguments = self.drawn(outputs, *window, gain=gain), {"kernel": kernel, "pad": kernel // 2} | more
        return getattr(self, type)(x, w, self.drawn(outputs), group=group, order=self.order, **arguments)

    def norm(self, x, size, **more):
        scale, variance = (self.given(self.rng.uniform(0.5, 1.5, size)) for _ in range(2))
        return self.SpatialBN(
            x, scale, self.drawn(size), self.drawn(size), variance, is_test=1, order=self.order, **more
        )

    def fc(self, x, inputs, outputs, **more):
        return self.FC(x, self.drawn(outputs, inputs), self.drawn(outputs), **more)

    def batch(self, size):
        def draw(shape):
            if callable(shape):
                return shape(self.rng, size)
            return self.rng.standard_normal((size, *(shape if self.order == "NCHW" else (*shape[1:], shape[0]))), "f")

        return {name: draw(shape) for name, shape in self.shapes.items()}

    def quantize(self, samples=None, keep=(), **options):
        self.floats = copy.deepcopy((self.init, self.net))
        self.seen = [self.batch(size) for size in (32, 16, 5, 1)]  # fresh ones might fall outside the ranges
        samples = self.seen if samples is None else samples
        return passes.quantize(samples=samples, **options).apply(self.net, keep=keep, init_net=self.init)

    def error(self, batch=None):
        batch = batch or self.seen[2]
        found, expected = (workspace.Predictor(*nets).run(batch) for nets in ((self.init, self.net), self.floats))
        assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
        return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True))

    @property
    def types(self):
        return " ".join(op.type for op in self.net.op)
