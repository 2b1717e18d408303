"""A huge or non-finite pixel changes only the results that depend on it."""

import numpy as np
import pytest
from calls import apply, assert_close, run
from numpy.lib.stride_tricks import sliding_window_view

from netbrew.net import core

OUTLIERS = [1e4, -1e9, -3e38, np.inf, np.nan]
PLACES = {
    "a pixel": np.s_[1, 3, 5, 6],
    "the first corner": np.s_[0, :, 0, 0],
    "the last corner": np.s_[-1, -1, -1, -1],
    "the last row": np.s_[:, 2, -1],
    "the upper half": np.s_[:, :, :7],
    "a grid": np.s_[:, 0, ::4, 1::5],
}


def windows(image, pad):
    return sliding_window_view(np.pad(image.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)]), (3, 3), (2, 3))


def require_sums(got, formula, a, b, axes):
    """Each result is right to within the rounding of terms like its own, and is finite if they are."""
    with np.errstate(all="ignore"):
        wanted, size = np.tensordot(a, b, axes), np.tensordot(abs(a), abs(b), axes)
        wanted, size = np.einsum(formula, wanted), np.einsum(formula, size)
        is_tame = size < 1e38
        assert (abs(got - wanted)[is_tame] <= 3e-5 * size[is_tame] + 3e-4).all()
    np.testing.assert_array_equal(got[~np.isfinite(size)], wanted[~np.isfinite(size)])


@pytest.mark.parametrize("outlier", OUTLIERS)
@pytest.mark.parametrize(("sides", "pad"), [((16, 20), 1), ((17, 18), 1), ((20, 17), 0), ((13, 15), 2)])
def test_winograd_keeps_an_outlier_to_itself(eager_threads, outlier, sides, pad):
    rng, how = np.random.default_rng(0), {"kernel": 3, "pad": pad}
    shapes = (6, 35, *sides), (6, 33, *(side + 2 * pad - 2 for side in sides))
    x, dy = (np.maximum(rng.standard_normal(shape, np.float32), 0) for shape in shapes)
    w = np.float32(rng.choice([-1, 1], (33, 35, 3, 3)) * rng.uniform(0.03, 0.1, (33, 35, 3, 3)))
    for place in PLACES.values():
        spiked_x, spiked_dy = x.copy(), dy.copy()
        spiked_x[place] = spiked_dy[place] = outlier
        y = apply("Conv", spiked_x, w, **how)
        require_sums(y, "nhwu->nuhw", windows(spiked_x, pad), w, ((1, 4, 5), (1, 2, 3)))
        for image, change in (spiked_x, dy), (x, spiked_dy):
            dw, dx = apply("ConvGradient", image, w, change, outputs=2, no_bias=1, **how)
            require_sums(dw, "ucij->ucij", change, windows(image, pad), ((0, 2, 3), (0, 2, 3)))
        require_sums(dx, "nhwc->nchw", windows(spiked_dy, 2 - pad), w[..., ::-1, ::-1], ((1, 4, 5), (0, 2, 3)))


@pytest.mark.parametrize("background", [0, 1e-12, 1])
def test_outputs_that_are_done_again_get_their_epilogue(background):
    rng = np.random.default_rng(0)
    x, skip = (rng.standard_normal((2, 35, 18, 18), np.float32) for _ in range(2))
    w, b = rng.standard_normal((35, 35, 3, 3), np.float32), rng.standard_normal(35, np.float32)
    x *= background
    x[:, 0, 9, 9] = 1e9
    net = core.Net("block")
    net.Relu(net.Sum([net.Conv(["x", "w", "b"], "y", kernel=3, pad=1), "skip"], "y"), "y")
    y = np.einsum("nchwij,ucij->nuhw", windows(x, 1), w, optimize=True) + b[:, None, None] + skip
    assert_close(run(net, x=x, w=w, b=b, skip=skip).fetch_blob("y"), np.float32(np.maximum(y, 0)), atol=2e-4)


@pytest.mark.parametrize(
    ("type", "filter", "arguments"),
    [
        ("Conv", (19, 1, 3, 3), {"group": 19, "pad": 1}),
        ("Conv", (5, 19, 3, 2), {"stride": 2, "pad": 1}),
        ("ConvTranspose", (19, 5, 3, 3), {"stride": 2, "pad": 1}),
        ("AveragePool", None, {"kernel": 3, "stride": 2, "pad": 1}),
        ("LpPool", None, {"kernel": 2}),
        ("LRN", None, {"size": 3, "alpha": 1.0, "beta": 0.75}),
        ("UpsampleBilinear", None, {"height_scale": 1.9, "width_scale": 1.0}),
        ("ResizeNearest", None, {"height_scale": 2.0, "width_scale": 1.5}),
        ("PadImage", None, {"pad": 2, "mode": "reflect"}),
    ],
)
def test_a_nan_reaches_what_a_change_of_its_pixel_reaches(type, filter, arguments):
    rng = np.random.default_rng(0)
    x, *weights = (rng.uniform(1, 2, shape) for shape in ((1, 19, 9, 9), filter) if shape)
    for place in (0, 0, 0, 0), (0, 17, 4, 3), (0, 18, 8, 8):
        changed, spoilt = x.copy(), x.copy()
        changed[place], spoilt[place] = 5, np.nan
        before, after, got = (
            apply(type, np.float32(each), *map(np.float32, weights), **arguments) for each in (x, changed, spoilt)
        )
        np.testing.assert_array_equal(np.isnan(got), before != after)


def test_a_sample_on_a_pixel_does_not_read_its_neighbours():
    x = np.full((1, 1, 3, 3), np.inf, np.float32)
    x[0, 0, 1, 1] = 7
    assert apply("RoIAlign", x, np.float32([[0, 0, 2, 2]]), sampling_ratio=1).item() == 7
