"""Importing whole ONNX models: their weights, names and ends. The encoder is as PyTorch writes it for opset 11."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import allow_only_native_steps, check, model_of, noise, types

from netbrew import ops
from netbrew.net import optimizer, pair, workspace
from netbrew.net.onnx import export_model, import_model, verify


def layer_norm(x, y):
    return f"""
        {y}_mean = ReduceMean<axes = [-1]>({x}) {y}_off = Sub({x}, {y}_mean) {y}_square = Pow({y}_off, two)
        {y}_var = ReduceMean<axes = [-1]>({y}_square) {y}_more = Add({y}_var, epsilon) {y}_std = Sqrt({y}_more)
        {y}_unit = Div({y}_off, {y}_std) {y}_scaled = Mul({y}_unit, gamma) {y} = Add({y}_scaled, beta)"""


def encoder():
    heads = "".join(
        f"""{x}_raw = MatMul(h, {x}_w) {x}_all = Add({x}_b, {x}_raw) {x}_cut = Reshape({x}_all, by_head)
            {x} = Transpose<perm = {order}>({x}_cut) """
        for x, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    body = f"""
        shape = Shape(ids) batch = Gather(shape, zero) length = Gather(shape, first)
        n = Unsqueeze<axes = [0]>(batch) t = Unsqueeze<axes = [0]>(length)
        positions = Range(zero, length, first) words = Gather(table, ids) places = Gather(place_table, positions)
        h = Add(words, places) by_head = Concat<axis = 0>(n, t, head_sizes) {heads}
        wide = Unsqueeze<axes = [1, 2]>(mask) seen = Cast<to = 1>(wide) hidden = Sub(one, seen) bias = Mul(hidden, low)
        dots = MatMul(q, k) scores = Div(dots, two) masked = Add(scores, bias) weights = Softmax<axis = 3>(masked)
        mixed = MatMul(weights, v) back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        whole = Concat<axis = 0>(n, t, width) joined = Reshape(back, whole) {layer_norm("joined", "z")}
        inner = Div(z, root) bell = Erf(inner) gate = Add(bell, one) gated = Mul(z, gate) y = Mul(gated, half)"""
    numbers = {"one": 1, "two": 2, "half": 0.5, "root": 2**0.5, "low": -1e30, "epsilon": 1e-5}
    shapes = {"table": (20, 8), "place_table": (16, 8), "gamma": (8,), "beta": (8,)}
    shapes |= {f"{x}_{part}": shape for x in "qkv" for part, shape in {"w": (8, 8), "b": (8,)}.items()}
    weights = {name: noise(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}
    constants = {name: np.float32(number) for name, number in numbers.items()}
    constants |= {"zero": 0, "first": 1, "head_sizes": [2, 4], "width": [8]}
    return model_of(
        "(int64[n, t] ids, int64[n, t] mask) => (float[n, t, 8] y)", body, 11, **weights, **constants
    ), shapes


def tokens(batch, length):
    rng = np.random.default_rng(length)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"ids": rng.integers(0, 20, (batch, length)), "mask": mask.astype(np.int64)}


def test_encoder_with_shapes_has_no_shape_arithmetic():
    predict = check(encoder()[0], tokens(2, 5), {"ids": (2, 5), "mask": (2, 5)})
    found = types(predict)
    assert [found[type] for type in ("FCTransposed", "BatchMatMul", "LayerNorm", "Gelu", "Scale")] == [3, 2, 1, 1, 2]
    assert not found.keys() & {"Shape", "Concat", "Range", "ReduceMean", "Erf", "Div"}
    assert predict.external_input[:2] == ["ids", "mask"] and predict.external_output == ["y"]


def test_encoder_without_shapes_runs_natively_at_any_size(monkeypatch):
    allow_only_native_steps(monkeypatch)
    model = encoder()[0]
    predictor = workspace.Predictor(*import_model(model))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in tokens(1, 1), tokens(9, 16), tokens(10, 16), tokens(3, 7):
        np.testing.assert_allclose(predictor.run(feed)[0], session.run(None, feed)[0], atol=1e-4)


@pytest.mark.parametrize("shapes", [None, tokens(4, 6)], ids=["free", "given"])
def test_fine_tuning_trains_the_weights_alone(shapes):
    source, weights = encoder()
    model = pair.to_trainable(*import_model(source, shapes))
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Sqr("y"), "loss")])
    assert set(map(str, model.params)) == set(map(str, model.param_to_grad)) == weights.keys()
    optimizer.build_sgd(model, 0.05)
    workspace.RunNetOnce(model.param_init_net)
    for name, array in tokens(4, 6).items():
        workspace.FeedBlob(name, array)
    workspace.CreateNet(model.net)
    losses = [workspace.RunNet(model.net) and float(workspace.FetchBlob("loss")) for _ in range(3)]
    assert losses[0] > losses[1] > losses[2]


def test_sizes_come_from_the_inputs_alone():
    """A Shape of any other blob would keep that from being fused away."""
    predict = import_model(encoder()[0])[1]
    assert {op.input[0] for op in predict.op if op.type == "Shape"} <= {"ids", "mask"}


def test_an_imported_model_exports_again_with_no_shapes_given():
    nets = import_model(encoder()[0])
    assert verify(export_model(*nets), *nets, tolerance=1e-4)


def test_masks_and_sizes_are_no_parameters_but_a_single_bias_is():
    body = "a = Add(x, mask) b = Mul(a, sizes) c = MatMul(b, w) y = Add(c, bias)"
    mask, sizes = np.triu(np.full((3, 3), -100, np.float32), 1), np.float32([8, 16, 32])
    stored = {"mask": mask, "sizes": sizes, "w": noise(3, 1), "bias": np.zeros(1, np.float32)}
    model = pair.to_trainable(*import_model(model_of("(float[3, 3] x) => (float[3, 1] y)", body, **stored)))
    assert list(map(str, model.params)) == ["w", "bias"]


def test_a_tied_weight_stays_one_and_equal_weights_stay_two():
    body = (
        "h = Gather(table, ids) b2 = Identity(b1) a = Add(h, b1) b = Mul(a, b2) t = Transpose(table) y = MatMul(b, t)"
    )
    source = model_of("(int64[n] ids) => (float[n, 5] y)", body, table=noise(5, 4), b1=noise(4))
    check(source, {"ids": np.array([4, 0])})
    assert list(map(str, pair.to_trainable(*import_model(source)).params)) == ["table", "b1", "b2"]


def test_names_are_readable():
    model = model_of("(float[n, 4] x) => (float[n, 4] y)", "a = MatMul(x, w) b = Relu(a) y = Tanh(b)", w=noise(4, 4))
    names = {"a": "/head/fc/MatMul_output_0", "w": "onnx::MatMul_12", "b": "17"}
    model.graph.initializer[0].name = names["w"]
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in each] for each in (node.input, node.output))
    predict = import_model(model)[1]
    assert [op.output[0] for op in predict.op[-3:]] == ["head.fc.MatMul", "relu_17", "y"]
    assert predict.external_input == ["x", "head.fc.weight"]


def test_outputs_that_are_inputs_constants_or_each_other():
    outputs = "float[2] x, float[2] a, float[2] b, float[2] c, float[2] w, float[2] b"
    body = "a = Identity(x) b = Relu(x) c = Identity(b)"
    check(model_of(f"(float[2] x) => ({outputs})", body, w=noise(2, seed=1)), {"x": noise(2)})


def test_an_input_with_an_initializer_loses_it_if_it_is_given():
    model = model_of("(float[2] x, float[2] w) => (float[2] y)", "y = Mul(x, w)", w=noise(2))
    check(model, {"x": noise(2, seed=1)})
    assert check(model, {"x": noise(2), "w": noise(2, seed=2)}, {"w": (2,)}).external_input == ["x", "w"]
    assert verify(model, *import_model(model, {"w": (2,)}), {"w": (2,)}) == {"y": 0}


def test_importing_compiles_one_kernel_at_most():
    before = len(ops.compiled_kernels())
    import_model(encoder()[0], tokens(2, 5))
    assert len(ops.compiled_kernels()) - before <= 1
