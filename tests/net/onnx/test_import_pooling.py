"""The layers before a classifier's pooled position compute that position alone."""

import numpy as np
import pytest
from onnx_models import check_all, model_of, noise

from netbrew.transforms.shapes import infer_shapes

BLOCK = """h = MatMul(x, w) g = Tanh(h) m = Mul(g, gain) r = Add(m, x) p = Add(r, place)
    n = LayerNormalization<axis = {axis}>(p, one) y = Gather<axis = 1>(n, at)"""


def rows_of_the_product(at, axis=-1, outputs=""):
    weights = {"w": noise(4, 4), "gain": noise(4), "place": noise(1, 1, 4), "at": np.int64(at)}
    signature = f"(float[b, t, 4] x) => (float[b, 4] y{outputs})"
    model = model_of(signature, BLOCK.format(axis=axis), one=noise(4, seed=1), **weights)
    net = check_all(model, [{"x": noise(2, 5, 4)}, {"x": noise(3, 3, 4)}])
    (product,) = (op for op in net.op if op.type.startswith("FC"))
    shapes = {"x": (2, 5, 4), "w": (4, 4), "gain": (4,), "place": (1, 1, 4), "one": (4,)}
    return infer_shapes(net, shapes)[product.output[0]].shape[1]


@pytest.mark.parametrize(("at", "rows"), [(0, 1), (-1, 1), (2, 5)])
def test_the_first_or_the_last_position_is_picked_early(at, rows):
    assert rows_of_the_product(at) == rows


def test_what_others_read_stays_whole():
    assert rows_of_the_product(0, outputs=", float[b, t, 4] g") == 5
