"""The generator, the random fills and Dropout: their bits, their distributions and their independence."""

import math

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core
from netbrew.net.workspace import Workspace
from netbrew.ops._cpu.evaluate import run_call
from netbrew.ops._schema.call import Call
from netbrew.transforms.autodiff import add_gradients

SIZE = 200_000


def draw(type, *inputs, seed=1, rng_counter=0, outputs=1, **arguments):
    names = [f"in{index}" for index in range(len(inputs))]
    op = core.CreateOperator(type, names, [f"out{index}" for index in range(outputs)], **arguments)
    results = run_call(Call(op), inputs, seed, rng_counter)
    return results[0] if outputs == 1 else results


def philox(counter, key):
    """Philox 4x32-10 as its paper gives it, in Python's integers."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        left, right = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = right[0] ^ b ^ low, right[1], left[0] ^ d ^ high, left[1]
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


def assert_follows(values, cdf):
    """Kolmogorov and Smirnov's test, at a level of about one in a million."""
    ordered = np.sort(values.ravel().astype(float))
    assert np.abs(cdf(ordered) - np.arange(0.5, ordered.size) / ordered.size).max() < 2.7 / math.sqrt(ordered.size)


def normal_cdf(mean, std):
    return lambda x: (1 + np.vectorize(math.erf)((x - mean) / (std * math.sqrt(2)))) / 2


def test_the_reference_gives_the_published_answer():
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


@pytest.mark.parametrize(("seed", "rng_counter"), [(0, 0), (2**62 + 2**32 - 1, 2**40 + 5), (7, -1)])
def test_each_element_has_its_own_philox_word(seed, rng_counter):
    def word(index):
        counter = (index // 64 * 16 + index % 16, 0, rng_counter % 2**32, (rng_counter >> 32) % 2**32)
        return philox(counter, (seed % 2**32, seed >> 32))[index % 64 // 16]

    expected = [(word(index) >> 8) / 2**24 for index in range(150)]
    assert draw("UniformFill", seed=seed, rng_counter=rng_counter, shape=[150]).tolist() == expected


@pytest.mark.parametrize("type", ["UniformFill", "UniformIntFill", "GaussianFill"])
def test_numbers_depend_on_neither_size_nor_threads(type, eager_threads):
    ops.set_num_threads(1)
    alone = draw(type, shape=[1000])
    ops.set_num_threads(3)
    np.testing.assert_array_equal(draw(type, shape=[7, 111]).ravel(), alone[:777])


@pytest.mark.parametrize("type", ["UniformFill", "GaussianFill"])
def test_neighbouring_seeds_counters_and_elements_are_uncorrelated(type):
    size = 20_000
    streams = [
        draw(type, seed=seed, rng_counter=rng_counter, shape=[size])
        for seed in (0, 1, 2, 2**32)
        for rng_counter in range(3)
    ]
    streams += [np.roll(streams[0], lag) for lag in (1, 2, 16, 32, 48, 64)]
    for power in 1, 2:
        correlations = np.corrcoef(np.array(streams) ** power) - np.eye(len(streams))
        assert np.abs(correlations).max() < 5 / math.sqrt(size)


def test_uniform():
    values = draw("UniformFill", shape=[SIZE], min=-2.0, max=3.0)
    assert values.dtype == np.float32 and values.min() >= -2 and values.max() <= 3
    assert_follows(values, lambda x: (x + 2) / 5)


def test_uniform_integers_include_both_bounds():
    counts = np.bincount(draw("UniformIntFill", shape=[SIZE], min=-3, max=4) + 3)
    np.testing.assert_allclose(counts, [SIZE / 8] * 8, atol=5 * math.sqrt(SIZE / 8))


def test_wide_integer_ranges_are_even():
    whole = draw("UniformIntFill", shape=[SIZE], min=-(2**31), max=2**31 - 1)
    assert_follows(whole, lambda x: x / 2**32 + 0.5)
    # Scaling one 32-bit word to this range would give every third number twice its share.
    wide = draw("UniformIntFill", shape=[SIZE], min=-(2**31), max=2**30 - 1)
    np.testing.assert_allclose(np.bincount(wide % 3), [SIZE / 3] * 3, atol=5 * math.sqrt(SIZE / 3))


def test_bounds_as_inputs():
    like, (three, five) = np.zeros((40, 2)), np.array([[3], [5]], np.int32)
    assert set(draw("UniformIntFill", like, three, five).flat) == {3, 4, 5}
    assert set(draw("UniformIntFill", like, three, three).flat) == {3}
    assert draw("UniformIntFill", like, five, three).shape == (0, 2)


def test_gaussian():
    values = draw("GaussianFill", shape=[SIZE], mean=1.0, std=2.0)
    assert_follows(values, normal_cdf(1, 2))
    standard = (values.astype(float) - 1) / 2
    assert [(standard**power).mean() for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], rel=0.02, abs=0.02)
    assert 4 < np.abs(standard).max() < 6.8


@pytest.mark.parametrize(
    ("shape", "fan_in", "fan_out"), [((100, 400), 400, 100), ((80, 20, 5, 5), 500, 2000), ((10, 80, 50), 4000, 500)]
)
def test_fan_rules(shape, fan_in, fan_out):
    bound, xavier = math.sqrt(3 / fan_in), draw("XavierFill", shape=shape)
    assert np.abs(xavier).max() == pytest.approx(bound, rel=1e-3)
    assert_follows(xavier, lambda x: (x / bound + 1) / 2)
    assert_follows(draw("MSRAFill", shape=shape), normal_cdf(0, math.sqrt(2 / fan_out)))


@pytest.mark.parametrize("ratio", [0.0, 0.1, 0.5, 0.95])
def test_dropout_keeps_its_share_and_the_mean(ratio):
    X = np.random.default_rng(0).uniform(1, 2, SIZE + 3).astype(np.float32)
    Y, mask = draw("Dropout", X, outputs=2, ratio=ratio)
    assert mask.mean() == pytest.approx(1 - ratio, abs=5 * math.sqrt(ratio * (1 - ratio) / SIZE))
    np.testing.assert_allclose(Y, X * mask / (1 - ratio), rtol=1e-6)


def test_dropped_elements_are_zero_whatever_they_were():
    Y, mask = draw("Dropout", np.full(100, np.inf), outputs=2)
    np.testing.assert_array_equal(Y, np.where(mask, np.inf, 0))


def test_dropout_in_test_mode_may_name_a_mask():
    X = np.arange(5, dtype=np.float32)
    Y, mask = draw("Dropout", X, outputs=2, is_test=1)
    assert Y.tolist() == X.tolist() and mask.all()


def test_dropout_in_place_after_relu_in_place_differentiates():
    net = core.Net("dropout")
    net.Relu("x", "x")
    net.Dropout("x", ["x", "mask"], ratio=0.5)
    gradients = add_gradients(net.Proto(), {"x": "dy"})
    workspace, X = Workspace(), np.linspace(-1, 1, 100, dtype=np.float32)
    masks = []
    for _ in range(2):
        workspace.create_blob("x").set(X)
        workspace.create_blob("dy").set(np.ones_like(X))
        workspace.run(net)
        masks.append(workspace.fetch_blob("mask"))
        np.testing.assert_array_equal(workspace.fetch_blob(gradients["x"]), 2 * masks[-1] * (X > 0))
    assert (masks[0] != masks[1]).any()


def test_training_dropout_with_no_mask_has_no_gradient():
    net = core.Net("dropout")
    net.Dropout("x", "y")
    with pytest.raises(ops.GradientError, match="second output"):
        add_gradients(net.Proto(), {"y": "dy"})
