"""An imported weight that a Predictor takes by name means what it meant in ONNX."""

import numpy as np
import pytest
from onnx_models import check, fed_model, noise, reference, types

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


def stored(model):
    """The trained parameters' values, by name."""
    init, predict = import_model(model)
    workspace.RunNetOnce(init)
    return {str(name): workspace.FetchBlob(name) for name in pair.to_trainable(init, predict).params}


@pytest.mark.parametrize("uses", [1, 2])
@pytest.mark.parametrize(
    ("node", "scopes", "name"),
    [
        ("node_linear", "['', 'model', 'model.layers.0', 'model.layers.0.q', 'linear']", "model.layers.0.q.weight"),
        ("/layer/q_proj/MatMul", "", "layer.q_proj.weight"),
        ("/body/body.0/down/down.1/MatMul", "", "body.0.down.1.weight"),
    ],
)
def test_a_numbered_weight_gets_its_layers_name_and_pytorchs_layout(node, scopes, name, uses):
    w = noise(3, 3, seed=1)
    model = fed_model("y = MatMul(x, val_7)" if uses == 1 else "h = MatMul(x, val_7) y = MatMul(h, val_7)", X, val_7=w)
    model.graph.node[0].name = node
    if scopes:
        model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    check(model, X)
    np.testing.assert_equal(stored(model), {name: w.T})


TABLE, IDS = noise(200, 3), {"ids": np.array([[1, 199, 7]])}
NEARLY = np.where(np.arange(200)[:, None] == 199, 0, TABLE)


@pytest.mark.parametrize(
    ("head", "others", "count"),
    [
        ("y = MatMul(h, val_1)", {"val_1": TABLE.T}, 1),
        ("t = Transpose(val_1) y = MatMul(h, t)", {"val_1": TABLE}, 1),
        ("t = Transpose(table) y = MatMul(h, t)", {}, 1),
        ("y = MatMul(h, val_1)", {"val_1": NEARLY.T}, 2),
        ("y = MatMul(h, head)", {"head": TABLE.T}, 2),
    ],
)
def test_a_tied_weight_is_one_blob_unless_both_have_names(head, others, count):
    model = fed_model(f"h = Gather(table, ids) {head}", IDS, table=TABLE, **others)
    assert "Transpose" not in types(check(model, IDS))
    assert len(stored(model)) == count
    np.testing.assert_array_equal(stored(model)["table"], TABLE)


def test_a_weight_that_onnx_lets_a_run_replace_is_not_tied():
    model = fed_model(
        "h = Gather(table, ids) y = MatMul(h, val_1)", {**IDS, "table": TABLE}, table=TABLE, val_1=TABLE.T
    )
    feed = {**IDS, "table": noise(200, 3, seed=1)}
    found = workspace.Predictor(*import_model(model)).run(feed)
    np.testing.assert_allclose(found[0], reference(model, feed)[0], atol=1e-5)


def test_equal_constants_and_operators_are_shared():
    body = "a = MatMul(x, v) b = MatMul(x, w) c = Exp(x) d = Exp(x) e = Mul(a, c) f = Mul(b, d) y = Sub(e, f)"
    found = types(check(fed_model(body, X, v=noise(3, 3, seed=1), w=noise(3, 3, seed=2)), X))
    assert found["ConstantFill"] == found["Exp"] == 1
