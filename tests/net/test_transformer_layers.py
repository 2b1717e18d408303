"""Attention, embeddings and the cross-entropy of sequences, in the builder and in eager mode alike."""

from functools import partial

import numpy as np
import onnxruntime
import pytest

from netbrew import ops
from netbrew.net import brew, eager, onnx, optimizer, pair, workspace
from netbrew.net._runtime import planner
from netbrew.net.brew import _registry
from netbrew.net.model_helper import ModelHelper
from netbrew.ops._library import Attention

DIM, HEADS = 8, 2
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-6)
each_form = pytest.mark.parametrize(
    ("causal", "padded", "crossed"), [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
)


def attention(q, k, v, causal, padding):
    result = np.zeros(q.shape)
    for row, position in np.ndindex(q.shape[:2]):
        seen = np.ones(k.shape[1], bool) if padding is None else ~padding[row]
        if causal:
            seen = seen & (np.arange(k.shape[1]) <= position + k.shape[1] - q.shape[1])
        for head in np.split(np.arange(DIM), HEADS) if seen.any() else ():
            weights = np.exp(k[row][seen][:, head] @ q[row, position, head] / np.sqrt(len(head)))
            result[row, position, head] = weights / weights.sum() @ v[row][seen][:, head]
    return result


def layer(weights, biases, causal, x, memory=None, padding_mask=None):
    sources = x, *[x if memory is None else memory] * 2
    projected = (source @ w.T + b for source, w, b in zip(sources, weights, biases, strict=False))
    return attention(*projected, causal, padding_mask) @ weights[3].T + biases[3]


def inputs(batch, length, padded, crossed):
    """The first sequence is all padding, and the second starts with some."""
    rng, keys = np.random.default_rng(length), (length * 7 % 9 + 2 if crossed else length)
    given = {"x": rng.standard_normal((batch, length, DIM), np.float32)}
    if crossed:
        given["memory"] = rng.standard_normal((batch, keys, DIM), np.float32)
    if padded:
        given["padding_mask"] = rng.random((batch, keys)) < 0.3
        given["padding_mask"][0], given["padding_mask"][1:2, 0] = batch > 1, True
    return given


def build(causal, padded, crossed, **options):
    model = ModelHelper("attention")
    masks = {"padding_mask": "padding_mask" if padded else None, "memory": "memory" if crossed else None}
    brew.multi_head_attention(model, "x", "y", DIM, HEADS, causal, bias_init=("GaussianFill", {}), **masks, **options)
    workspace.RunNetOnce(model.param_init_net)
    names = "y_query", "y_key", "y_value", "y"
    return model, *([workspace.FetchBlob(name + suffix) for name in names] for suffix in ("_w", "_b"))


def module_with(weights, biases, causal):
    module = eager.MultiheadAttention(DIM, HEADS, causal=causal)
    inner = {"in_proj_weight": np.concatenate(weights[:3]), "in_proj_bias": np.concatenate(biases[:3])}
    module.load_state_dict(inner | {"out_proj.weight": weights[3], "out_proj.bias": biases[3]})
    return module


def run(model, given):
    for name, value in given.items():
        workspace.FeedBlob(name, value)
    workspace.RunNet(model.net)


@each_form
def test_the_layer_is_fused_and_needs_no_plan_for_a_new_size(causal, padded, crossed, monkeypatch):
    model, weights, biases = build(causal, padded, crossed)
    runner = workspace.Workspace.current.create_net
    for name, value in inputs(2, 3, padded, crossed).items():
        workspace.FeedBlob(name, value)
    assert sum(isinstance(each.call, Attention) for each in runner(model.net, keep=["y"]).program.operations) == 1
    plans, plan = [], planner.Planner._build
    monkeypatch.setattr(planner.Planner, "_build", lambda *given: plans.append(1) or plan(*given))
    for batch, length in (2, 3), (3, 5), (4, 7), (7, 2), (2, 40), (5, 11):
        run(model, given := inputs(batch, length, padded, crossed))
        close(workspace.FetchBlob("y"), layer(weights, biases, causal, **given))
    assert len(plans) == 2
    run(model, given := inputs(1, 1, padded, crossed))
    close(workspace.FetchBlob("y"), layer(weights, biases, causal, **given))


@each_form
def test_the_module_traces_and_exports_for_any_size(causal, padded, crossed):
    _, weights, biases = build(causal, padded, crossed)
    module, example = module_with(weights, biases, causal), inputs(2, 3, padded, crossed)
    close(module(**example).numpy(), layer(weights, biases, causal, **example))

    def forward(*tensors):
        return module(**dict(zip(example, tensors, strict=True)))

    free = {name: [0, 1] for name in example}
    nets = eager.trace(forward, *example.values(), inputs=list(example), free_axes=free)
    session = onnxruntime.InferenceSession(onnx.export_model(*nets, example, free_axes=free).SerializeToString())
    predictor = workspace.Predictor(*nets)
    for batch, length in (3, 6), (1, 1):
        given = inputs(batch, length, padded, crossed)
        for (found,) in predictor.run(list(given.values())), session.run(None, given):
            close(found, layer(weights, biases, causal, **given))


@each_form
def test_gradients_match_finite_differences(causal, padded, crossed):
    model, weights, biases = build(causal, padded, crossed)
    model.AddGradientOperators([model.SumSqrElements("y", "loss")])
    given = inputs(3, 5, padded, crossed)
    workspace.CreateNet(model.net, input_blobs=list(given))
    run(model, given)
    module, x = module_with(weights, biases, causal), eager.Tensor(given["x"], requires_grad=True)
    (module(**given | {"x": x}) ** 2).sum().backward()

    rng = np.random.default_rng(0)
    along_x, along_key = rng.standard_normal(x.shape), rng.standard_normal((DIM, DIM))

    def loss(step):
        moved = [weights[0], weights[1] + step * along_key, *weights[2:]]
        return (layer(moved, biases, causal, **given | {"x": given["x"] + step * along_x}) ** 2).sum()

    built = workspace.FetchBlob(model.grad_map["x"]), workspace.FetchBlob("y_key_w_grad")
    for of_x, of_key in built, (x.grad.numpy(), module.in_proj_weight.grad.numpy()[DIM : 2 * DIM]):
        slope = (of_x * along_x).sum() + (of_key * along_key).sum()
        assert slope == pytest.approx((loss(1e-5) - loss(-1e-5)) / 2e-5, rel=1e-3)


def test_dropout_of_the_weights_only_in_training():
    given = inputs(2, 6, False, False)
    for is_test in True, False:
        model, weights, biases = build(True, False, False, dropout=0.5, is_test=is_test)
        workspace.CreateNet(model.net, input_blobs=["x"])
        run(model, given)
        module = module_with(weights, biases, True).train(not is_test)
        module.dropout = 0.5
        for found in workspace.FetchBlob("y"), module(**given).numpy():
            assert np.allclose(found, layer(weights, biases, True, **given), atol=1e-5) == is_test


def test_the_function_on_keys_from_a_cache():
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 5, DIM), np.float32)
    whole = eager.attention(q, k, v, HEADS, causal=True).numpy()
    close(whole, attention(q, k, v, True, None))
    close(eager.attention(q[:, 3:], k, v, HEADS, causal=True).numpy(), whole[:, 3:])


X = np.zeros((2, 3, DIM), np.float32)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: eager.MultiheadAttention(DIM, 3), "heads=3"),
        (lambda: brew.multi_head_attention(ModelHelper(), "x", "y", DIM, 0), "heads=0"),
        (lambda: eager.MultiheadAttention(DIM, 2, dropout=1), "dropout"),
        (lambda: eager.MultiheadAttention(DIM, 2)(X[0]), r"\(batch, length, 8\)"),
        (lambda: eager.attention(X, X, X[:, :2], 2), r"value \(2, 2, 8\)"),
        (lambda: eager.attention(X, X, X, 2, padding_mask=np.ones((2, 3), int)), "must be bool"),
        (lambda: eager.cross_entropy(X, np.zeros((3, 2), int)), "without the last axis"),
    ],
)
def test_refusals(call, says):
    with pytest.raises((ValueError, ops.ShapeError), match=says):
        call()


@pytest.mark.parametrize("mask", [np.ones((2, 3), np.int32), np.ones((2, 1), bool), np.ones(3, bool)])
def test_the_layer_refuses_a_mask_of_another_type_or_shape(mask):
    model, _, _ = build(True, True, False)
    workspace.FeedBlob("x", X)
    workspace.FeedBlob("padding_mask", mask)
    with pytest.raises(ops.NetError, match='"padding_mask"'):
        workspace.RunNetOnce(model.net)


@pytest.mark.parametrize("shape", [(), (6,), (2, 5), (2, 3, 2)])
@pytest.mark.parametrize(("ignored", "share"), [(-100, 0.4), (0, 0.4), (-1, 1)])
def test_cross_entropy_over_the_labels_that_count(shape, ignored, share):
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((*shape, 7), np.float32)
    labels = np.where(rng.random(shape) < share, ignored, rng.integers(0, 7, shape))
    counts = labels != ignored
    softmax, targets = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), np.eye(7)[labels * counts]
    weights = counts[..., None] / max(1, counts.sum())
    expected = -(weights * targets * np.log(softmax)).sum(), weights * (softmax - targets)
    logits[~counts] = np.nan  # what isn't counted isn't looked at

    model = ModelHelper()
    model.AddGradientOperators([brew.cross_entropy(model, ["logits", "labels"], "loss", ignore_index=ignored)])
    workspace.CreateNet(model.net, input_blobs=["logits", "labels"])
    run(model, {"logits": logits, "labels": labels})
    loss = eager.cross_entropy(tensor := eager.Tensor(logits, requires_grad=True), labels, ignore_index=ignored)
    loss.backward()
    for found in workspace.FetchBlobs(["loss", "logits_grad"]), (loss.numpy(), tensor.grad.numpy()):
        close(found[0], expected[0])
        close(found[1], expected[1])


def test_a_built_transformer_learns_and_is_saved_and_exported(tmp_path):
    """Each label is the id from two positions before, which takes both attention and positions."""
    model, rng = ModelHelper("gpt"), np.random.default_rng(0)
    x = brew.position_embedding(model, brew.embedding(model, "ids", "words", 5, 16), "placed", 8, 16)
    normed, _, _ = brew.layer_norm(model, x, "normed", 16, axis=-1)
    x = model.Add([x, brew.multi_head_attention(model, normed, "attention", 16, 2, causal=True, dropout=0.05)])
    logits = brew.fc(model, brew.gelu(model, x), "logits", 16, 5, axis=2)
    model.AddGradientOperators([brew.cross_entropy(model, [logits, "labels"], "loss", ignore_index=-1)])
    optimizer.clip_grad_norm(model, 1)
    optimizer.build_adamw(model, 0.02, policy="warmupCosine", num_iter=10, max_iter=300)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, input_blobs=["ids", "labels"], keep=["loss"])
    for step in range(300):
        ids = rng.integers(0, 5, (16, 6 + step % 3))
        run(model, {"ids": ids, "labels": np.pad(ids[:, :-2], [(0, 0), (2, 0)], constant_values=-1)})

    pair.save(tmp_path, model, ["ids"], ["logits"])
    nets, ids = pair.load(tmp_path), rng.integers(0, 5, (9, 7))
    (found,) = workspace.Predictor(*nets).run([ids])
    assert (found.argmax(-1)[:, 2:] == ids[:, :-2]).mean() > 0.95
    exported = onnx.export_model(*nets, {"ids": ids[:2, :4]}, free_axes={"ids": [0, 1]}).SerializeToString()
    close(onnxruntime.InferenceSession(exported).run(None, {"ids": ids})[0], found, atol=1e-4)
    with pytest.raises(ops.DataError, match="placed_w"):
        workspace.Predictor(*nets).run([np.zeros((1, 9), np.int64)])


@pytest.mark.parametrize("sparse", [True, False])
def test_an_embeddings_gradient_is_sparse_or_dense(sparse):
    model, table = ModelHelper(), eager.Embedding(4, 2, sparse=sparse)
    model.AddGradientOperators([brew.embedding(model, "ids", "rows", 4, 2, sparse=sparse)])
    table([1, 1]).sum().backward()
    assert isinstance(model.param_to_grad["rows_w"], tuple) == isinstance(table.weight.grad, eager.SparseGradient)
    assert isinstance(table.weight.grad, eager.SparseGradient) == sparse


def test_a_script_may_register_its_own_layer_of_a_name_that_caffe2_lacks(monkeypatch):
    monkeypatch.setattr(_registry, "_layers", dict(_registry._layers))
    monkeypatch.setattr(_registry, "_replaceable", set(_registry._replaceable))

    def gelu(model):
        return "its own"

    brew.Register(gelu)
    assert brew.gelu(ModelHelper()) == "its own"
    with pytest.raises(AttributeError, match="exists already"):
        brew.Register(gelu)
