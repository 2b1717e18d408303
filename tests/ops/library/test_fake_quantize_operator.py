"""FakeQuantize, against the Int8 operators whose rounding it foresees."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core

RNG = np.random.default_rng(0)


def evaluate(type, *arrays, outputs=1, **arguments):
    inputs, results = [f"in{n}" for n in range(len(arrays))], [f"out{n}" for n in range(outputs)]
    return ops.evaluate(core.CreateOperator(type, inputs, results, **arguments), list(map(np.float32, arrays)))


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 0.3), (-2.5, 0), (-0.1, 7)])
def test_it_rounds_to_the_bit_as_int8_does(low, high):
    low, high = float(np.float32(low)), float(np.float32(high))
    scale = (high - low) / 255
    x = np.float32([*RNG.standard_normal(40_000), *((np.arange(-300, 300) + 0.5) * scale), np.inf, -np.inf])
    to = {"Y_scale": scale, "Y_zero_point": round(-low / scale)}
    levels = ops.evaluate(core.CreateOperator("Int8Quantize", "x", "y", **to), [x])
    expected = ops.evaluate(core.CreateOperator("Int8Dequantize", "x", "y"), levels)
    np.testing.assert_array_equal(evaluate("FakeQuantize", x, [low, high], is_test=1), expected)


def test_the_range_starts_at_the_first_batch_and_ignores_what_is_not_finite():
    found = np.zeros(2)
    for x, expected in [
        ([np.nan, np.inf], [0, 0]),
        ([1, 4, np.inf], [0, 4]),
        ([-np.inf, np.nan], [0, 4]),
        ([], [0, 4]),
        ([*[0] * 40_000, -4, np.nan, 8], [-1, 5]),
    ]:
        y, found, _ = evaluate("FakeQuantize", x, found, outputs=3, momentum=0.75)
        assert found.tolist() == expected and (np.isnan(y) == np.isnan(x)).all()


def test_the_gradient_is_zero_outside_the_range():
    x = [-np.inf, -1.1, -1, 0.3, 1, 1.1, np.nan]
    assert evaluate("FakeQuantizeGradient", [2] * 7, x, [-1, 0], [0, 1])[0].tolist() == [0, 0, 2, 2, 2, 0, 0]


def test_a_channel_of_zeros_or_with_an_infinity_spoils_no_weight():
    (y,) = evaluate("FakeQuantize", [[0, 0, 0], [127, 1.4, np.inf]], symmetric=1, per_channel=1)
    assert y.tolist() == [[0, 0, 0], [127, 1, np.inf]]
