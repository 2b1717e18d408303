"""Calling operators at once: what goes in and out, caches, threads and errors."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from eager_values import close, draw

from netbrew import ops as registry
from netbrew.net import eager
from netbrew.net.eager import Tensor, ops
from netbrew.net.eager._autograd import operation as _operation
from netbrew.ops import GradientError, OperatorError, ShapeError
from netbrew.ops._cpu import routine as _routine
from netbrew.ops._schema.cache import BoundedCache
from netbrew.ops.kit import Spec
from netbrew.ops.kit import operator as define


def test_numpy_and_dlpack():
    image = ops.MaxPool(draw(2, 3, 4, 4), kernel=1)  # stored channels-last
    for array in np.asarray(image), image.numpy(), np.from_dlpack(image), eager.from_dlpack(image.numpy()).numpy():
        close(array, draw(2, 3, 4, 4))
    assert np.asarray(image, np.float64).dtype == np.float64 and image.__dlpack_device__() == (1, 0)
    close(np.mean(np.concatenate([image, image]), 0), np.mean(image, axis=0))
    assert np.shares_memory(image.__array__(copy=False), np.asarray(image))
    with pytest.raises(ValueError, match="no copy"):
        image.__array__(np.float64, copy=False)
    with pytest.raises(BufferError):
        image.__dlpack__(copy=False)
    w = Tensor([1.5], requires_grad=True)
    assert (repr(w), f"{w:.2f}", float(w), int(w), bool(w)) == (
        "Tensor([1.5], requires_grad=True)",
        "1.50",
        1.5,
        1,
        True,
    )
    for twin in copy.deepcopy(w), pickle.loads(pickle.dumps(w)):
        (twin * 2).backward()
        assert twin.grad.item() == 2 and w.grad is None


def test_threads_share_operators_and_parameters():
    w, bias, start = Tensor(np.ones((3, 8), np.float32), True), Tensor(np.zeros(3, np.float32)), threading.Barrier(4)

    def work(number):
        start.wait()
        for _ in range(200):
            y = ops.FC(np.full((2, 8), number, np.float32), w, bias)
            assert y.tolist() == [[8 * number] * 3] * 2
            y.backward()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert w.grad.tolist() == [[2 * 200 * 6] * 8] * 3


def test_caches_are_bounded(monkeypatch):
    for module, name in (_routine, "_runnables"), (_operation, "_operations"):
        monkeypatch.setattr(module, name, BoundedCache(5))
    for size in range(1, 20):
        close(Tensor(draw(size)) * size, draw(size) * size)
    close(ops.GivenTensorFill(values=draw(99), shape=[99]), draw(99))
    assert all(routine.call.operator.name == "Scale" for routine, *_ in _routine._runnables)
    assert len(_routine._runnables) == len(_operation._operations) == 5


def test_convolutions_stay_channels_last_and_see_new_weights(eager_threads):
    x, w = draw(2, 16, 8, 8), Tensor(draw(16, 16, 3, 3, seed=1))
    hidden = ops.Relu(ops.Conv(x, w, kernel=3, pad=1) + 1)
    assert hidden._term.value.type.channels_last
    before = ops.Conv(hidden, w, kernel=3)
    w.set_data(w.numpy() * 2)
    close(ops.Conv(hidden, w, kernel=3), before.numpy() * 2)


def test_outputs_and_inputs_of_any_kind():
    x = Tensor(draw(2, 4), requires_grad=True)
    left, _ = ops.Split(x, split=[1, 3], axis=1)
    ops.Concat([left, left], axis=0).backward()
    assert x.grad.tolist() == [[2, 0, 0, 0]] * 2
    assert len(ops.Split(x, outputs=4)) == 4 and ops.Dropout(x, outputs=2)[1].dtype == np.bool_
    assert ops.Gather(["a", "b"], [1]).tolist() == [b"b"] and ops.EnforceFinite(x) is None
    counter = ops.CreateCounter(init_count=5)
    assert [ops.CountUp(counter).item() for _ in range(2)] == [5, 6]
    assert [ops.Reshape(x, shape).shape for shape in ([4, 2], [8, 1])] == [(4, 2), (8, 1)]
    with pytest.raises(OperatorError, match="outputs="):
        ops.Split(x)
    with pytest.raises(AttributeError, match='Did you mean "Relu"'):
        ops.Rellu(x)


def test_random_operators_follow_the_seed():
    def two_draws():
        registry.set_seed(3)
        return [ops.GaussianFill(shape=[4]).tolist() for _ in range(2)]

    first, second = two_draws()
    assert first != second and two_draws() == [first, second]


def test_errors_name_the_operator_and_the_line():
    name = "test_operators.py"
    x, line = Tensor(draw(2, 3), requires_grad=True), sys._getframe().f_lineno
    with pytest.raises(ShapeError, match=rf"Add: A \(2, 3\) and B \(2,\) .*\n  Called at {name}:{line + 2}"):
        x + draw(2)
    clipped = ops.ClipTensorByScaling(x, [1.0], threshold=1.0)
    with pytest.raises(GradientError, match=rf"of ClipTensorByScaling: has no gradient.\n.*{name}:{line + 3}"):
        clipped.backward()


def test_an_operator_may_be_defined_again(monkeypatch):
    monkeypatch.setattr(registry._schema.registry, "_registry", dict(registry._schema.registry._registry))
    for factor in 2, 3:

        @define("EagerTimes", host=lambda X, factor=factor: X * factor)
        def _(X: Spec):
            return X.like()

        assert ops.EagerTimes(1.0).item() == factor
