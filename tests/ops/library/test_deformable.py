"""DeformConv against Conv, at the image's edges, and in a net whose sizes change."""

import numpy as np
import pytest
from calls import apply, assert_close, holding, run

from netbrew import ops
from netbrew.net import core

F = np.float32


@pytest.mark.parametrize("group", [1, 2, 36])
def test_with_no_offsets_it_is_conv(group, eager_threads):
    ops.set_num_threads(3)
    rng = np.random.default_rng(group)
    X, W, b, dY = (
        rng.standard_normal(shape, F) for shape in [(3, 36, 9, 8), (36, 36 // group, 3, 3), 36, (3, 36, 9, 8)]
    )
    offset, window = np.zeros((3, 2 * 18, 9, 8), F), {"kernel": 3, "pad": 2, "dilation": 2, "group": group}
    Y = apply("DeformConv", X, offset, W, b, deformable_group=2, **window)
    assert_close(Y, apply("Conv", X, W, b, **window), atol=1e-4)
    _, *gradients = apply("DeformConvGradient", X, offset, W, dY, outputs=4, deformable_group=2, **window)
    for got, wanted in zip(gradients, apply("ConvGradient", X, W, dY, outputs=3, **window), strict=True):
        assert_close(got, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("down", "right", "wanted"),
    [(0, 1, 2), (1, 0, 3), (0.5, 0.25, 2.25), (1.75, 1.75, 4), (-0.25, 0, 0), (0, 2, 0), (1e30, 0, 0), (0, np.nan, 0)],
)
def test_where_one_tap_reads(down, right, wanted):
    offset = F([down, right]).reshape(1, 2, 1, 1)
    assert apply("DeformConv", F([[[[1, 2], [3, 4]]]]), offset, F([[[[1]]]]), stride=2).item() == wanted


def test_a_created_net_follows_the_size_of_its_images():
    net, rng = core.Net("deformable"), np.random.default_rng(0)
    offset = net.Conv(["x", "u"], kernel=3, pad=1)
    gradients = net.AddGradientOperators([net.SumSqrElements(net.DeformConv(["x", offset, "w"], "y", kernel=3, pad=1))])
    weights = {"u": rng.standard_normal((18, 4, 3, 3), F) / 4, "w": rng.standard_normal((5, 4, 3, 3), F)}
    space = holding(x=np.zeros((1, 4, 3, 3), F), **weights)
    space.create_net(net)
    for shape in (1, 4, 3, 3), (2, 4, 5, 4), (3, 4, 2, 7), (1, 4, 6, 6):
        space.feed_blob("x", x := rng.standard_normal(shape, F))
        space.run_net(net.Name())
        fresh = run(net, x=x, **weights)
        for name in "y", *(str(gradients[name]) for name in "xuw"):
            assert_close(space.fetch_blob(name), fresh.fetch_blob(name))
