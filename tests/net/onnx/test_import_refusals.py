"""What the ONNX importer refuses, and what it says."""

import numpy as np
import pytest
from onnx_models import model_of, problems


def test_all_problems_are_listed_at_once():
    body = """a = BitCast<to = 1>(x) b = Resize<antialias = 1>(a, , up) c = local.Mystery(x) unused = Det(x)
        d = LpPool<kernel_shape = [2, 2], dilations = [2, 2]>(x) e = Relu(d) y = Sum(b, c, e)"""
    up = np.float32([1, 1, 2, 3])
    assert problems(model_of("(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)", body, 26, up=up)) == [
        'BitCast (node 0, output "a"): this operator isn\'t supported',
        'Resize (node 1, output "b"): the attribute antialias=1 isn\'t supported',
        'local.Mystery (node 2, output "c"): only the standard operators and the model\'s own functions are supported',
        'LpPool (node 4, output "d"): the attribute dilations=[2, 2] isn\'t supported',
    ]


@pytest.mark.parametrize(
    ("body", "opset", "says"),
    [
        ("y = Relu<alpha = 1.0>(x)", 17, "alpha"),
        ("y = Relu(x, x)", 17, "isn't valid ONNX"),
        ("y = Relu(z)", 17, 'no earlier node makes its input "z"'),
        ("z = Relu(x)", 17, "nothing in the graph makes it"),
        ("y = Relu(x)", 5, "too old"),
        ("y = Relu(x)", 999, "knows opsets up to"),
        ("y = Gelu(x)", 17, "opset 17 has no such operator"),
        ('y = Gelu<approximate = "roughly">(x)', 20, "only 'none' or 'tanh'"),
        ("y = Unsqueeze(x, axes)", 17, '"axes" must be a constant'),
        ("y = Reshape(x, five)", 17, "Reshape"),
        ("y = Cast<to = 16>(x)", 17, "no element type bfloat16"),
        ("y = Concat<axis = 0>(x, , x)", 17, "isn't valid ONNX"),
        ("a = ReduceMax<keepdims = 0>(x) y = Resize(x, , a)", 17, "has rank 0"),
        ("none = Slice(five, five, five) y = CumSum(x, none)", 17, "must have one element"),
        ("a = Unsqueeze<axes = [0]>(x) y, b, c, d, e = BatchNormalization(a, x, x, x, x)", 9, "training mode"),
        ("y = local.Again(x)", 17, "nested more than"),
    ],
)
def test_refusals(body, opset, says):
    again = '<domain: "local", opset_import: ["": 17, "local": 1]> Again (a) => (b) { b = local.Again(a) }'
    (problem,) = problems(model_of("(float[2] x, int64[1] axes) => (float[2] y)", body, opset, again, five=[5]))
    assert says in problem


def test_what_lies_behind_a_refusal_is_judged_in_full():
    body = """a = Unique(x) b = Mod<fmod = 1>(a, a) c = local.Mystery(b) d = Unsqueeze(c, axes)
        e, places = MaxPool<kernel_shape = [2], odd = 1>(d) f = Add(wide, tiny)
        y = If(flag)<then_branch = t () => (float[2] p) { p = Det(e) },
            else_branch = u () => (float[2] q) { q = Unique(x) }>"""
    signature = "(float[2] x, int64[1] axes, bool flag, double[2] wide) => (float[2] y, int64[2] places, double[2] f)"
    found = problems(model_of(signature, body, tiny=np.float64(1e-300)))
    kinds = ["Unique", "Mod", "local.Mystery", "Unsqueeze", "MaxPool", "Det", "Unique", "constant"]
    assert [problem.split()[0] for problem in found] == kinds
    assert found[3].endswith('"axes" must be a constant')
    assert found[4].endswith("the attribute odd=1 isn't supported; its output \"places\" isn't supported")


def test_inputs_must_fit_the_model():
    model = model_of("(float[n, 3] image) => (float[n, 3] y)", "y = Relu(image)")
    assert problems(model, {"imag": (1, 3), "image": (1, 4)}) == [
        'input ("imag"): the model has no such input. Did you mean "image"?',
        "input (\"image\"): the shape (1, 4) doesn't fit the model's (?, 3)",
    ]
