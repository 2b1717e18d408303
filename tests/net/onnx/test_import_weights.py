"""An imported weight that a Predictor takes by name means what it meant in ONNX."""

import numpy as np
import pytest
from onnx_models import fed_model, noise, reference

from netbrew.net import pair, workspace
from netbrew.net.onnx import import_model
from netbrew.ops import BlobError

X = {"x": noise(3, 3)}


def overridable(body, w):
    return fed_model(body, {**X, "w": w}, w=w, v=noise(3, 3, seed=5), ones=[1, 1])


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = MatMul(x, w)", (3, 3)),
        ("y = Gemm(x, w)", (3, 3)),
        ("y = Gemm<transB = 1, alpha = 2.0>(x, w)", (3, 3)),
        ("t = Transpose(w) y = MatMul(x, t)", (3, 3)),
        ("t = Cast<to = 1>(w) y = MatMul(x, t)", (3, 3)),
        ("t = Transpose(w) h = MatMul(x, t) y = MatMul(h, w)", (3, 3)),
        ("u = Identity(w) h = Mul(x, w) y = Add(h, u)", (3,)),
        ("y = Gemm<beta = 2.0>(x, v, w)", (3,)),
        ("y = PRelu(x, w)", (3,)),
    ],
)
def test_a_weight_keeps_its_name_and_its_meaning(body, shape):
    model, feed = overridable(body, noise(*shape, seed=1)), {**X, "w": noise(*shape, seed=2)}
    nets = import_model(model)
    np.testing.assert_allclose(workspace.Predictor(*nets).run(feed)[0], reference(model, feed)[0], atol=1e-5)
    assert "w" in map(str, pair.to_trainable(*nets).params)


@pytest.mark.parametrize(
    ("body", "w"),
    [
        ("t = Transpose(w) y = Add(x, t)", noise(3, 3)),
        ("t = Concat<axis = 0>(w, v) y = Gemm<transB = 1>(x, t)", noise(3, 3)),
        ("t = Cast<to = 1>(w) y = MatMul(x, t)", noise(3, 3).astype(np.float16)),
        ("y = Mul(x, w)", np.array(3, np.float32)),
        ("h = Mul(x, w) y = PRelu(h, w)", np.float32([3])),
        ("t = Neg(w) a = Gather(x, w) b = Gather(x, t) y = Add(a, b)", np.arange(99) % 3),
    ],
)
def test_a_weight_that_is_changed_or_built_in_cannot_be_fed(body, w):
    model = overridable(body, w)
    predictor = workspace.Predictor(*import_model(model))
    np.testing.assert_allclose(predictor.run(X)[0], reference(model, X)[0], atol=1e-5)
    with pytest.raises(BlobError, match='no input "w"'):
        predictor.run({**X, "w": w})


def test_a_rearranged_weight_is_trained_and_can_be_frozen_by_its_old_name():
    nets = import_model(overridable("t = Transpose(w) h = Add(x, t) y = MatMul(h, v)", noise(3, 3)))
    assert list(map(str, pair.to_trainable(*nets).params)) == ["w_folded", "v"]
    assert list(map(str, pair.to_trainable(*nets, freeze=["w"]).params)) == ["v"]
