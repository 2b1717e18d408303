"""Imported branches and loops, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import assert_gradients, check_all, model_of, noise, problems, reference, types

from netbrew.net import pair, workspace
from netbrew.net.onnx import import_model
from netbrew.ops import NetError
from netbrew.transforms._graph import every_operator

W = noise(3, 3, seed=9) / 2


def nested_types(net):
    return {op.type for op in every_operator(net)}


def test_if_with_branches_of_different_shapes():
    body = """y, z = If(flag)<
        then_branch = t () => (float[?, 3] a, float[?, 3] b) { a = Concat<axis = 0>(x, x) b = MatMul(x, w) },
        else_branch = e () => (float[?, 3] c, float[?, 3] d) { c = Identity(w) d = Identity(x) }>
        s = Shape(y) u = ConstantOfShape(s)"""
    signature = "(bool flag, float[n, 3] x) => (float[?, 3] y, float[?, 3] z, float[?, 3] u)"
    model = model_of(signature, body, w=W)
    feeds = [{"flag": np.array(flag), "x": noise(n, 3)} for n in (2, 0, 5) for flag in (True, False)]
    assert types(check_all(model, feeds))["If"] == 1
    assert_gradients(model, feeds[0], "z")
    assert_gradients(model, feeds[1], "y")


def test_a_size_that_a_branch_guards_may_be_negative_outside_it():
    body = """s = Shape(x) m = Sub(s, three) flag = Greater(m, zero)
        y = If(flag)<then_branch = t () => (float[?] a) { a = ConstantOfShape(m) },
            else_branch = e () => (float[?] b) { b = Identity(x) }>
        z = Max(m, zero)"""
    model = model_of("(float[n] x) => (float[?] y, int64[1] z)", body, three=[3], zero=[0])
    check_all(model, [{"x": noise(n)} for n in (5, 1, 3)])


def looping(inputs, step, goes_on="Identity(c)"):
    body = f"""y, all = Loop({inputs}, x)<body = b (int64 i, bool c, float[?, 3] h)
        => (bool d, float[?, 3] k, float[?, 3] item) {{ {step} d = {goes_on} }}>"""
    signature = "(int64 m, bool start, float[n, 3] x) => (float[?, 3] y, float[?, ?, 3] all)"
    return model_of(signature, body, w=W, two=np.int64(2))


def runs(counts=(3, 1, 5), starts=(True,)):
    sizes = zip(counts, (2, 0, 4, 2), strict=False)
    return [{"m": np.array(m), "start": np.array(start), "x": noise(n, 3)} for m, n in sizes for start in starts]


STEP = "p = MatMul(h, w) k = Tanh(p) f = Cast<to = 1>(i) item = Mul(h, f)"


@pytest.mark.parametrize("inputs", ["m, ", "m, start"])
def test_a_counted_loop_allocates_its_stack_once(inputs):
    found = nested_types(check_all(looping(inputs, STEP), runs()))
    assert {"While", "ScatterAssign"} <= found


@pytest.mark.parametrize("inputs", ["m, start", '"", start', "m, "])
def test_a_loop_that_ends_by_its_condition(inputs):
    check_all(looping(inputs, STEP, "Less(i, two)"), runs())


@pytest.mark.parametrize("goes_on", ["Identity(c)", "Less(i, two)"])
@pytest.mark.parametrize(("m", "start"), [(0, True), (-2, True), (-2, False), (3, False)])
def test_no_iterations(goes_on, m, start):
    predictor = workspace.Predictor(*import_model(looping("m, start", STEP, goes_on)))
    predictor.run(runs()[0])
    y, stack = predictor.run({"m": np.array(m), "start": np.array(start), "x": noise(2, 3)})
    np.testing.assert_array_equal(y, noise(2, 3))
    assert stack.shape == (0, 2, 3)


def test_a_carried_value_may_grow():
    check_all(looping("m, start", "k = Concat<axis = 0>(h, w) item = ReduceMax<axes = [0]>(k)"), runs())


def test_items_of_different_shapes_are_an_error():
    predictor = workspace.Predictor(*import_model(looping("m, ", "k = Concat<axis = 0>(h, w) item = Identity(h)")))
    with pytest.raises(NetError):
        predictor.run(runs()[0])


def test_carried_values_may_swap():
    body = """y, z = Loop(m, , x, w)<body = b (int64 i, bool c, float[3, 3] p, float[3, 3] q)
        => (bool d, float[3, 3] r, float[3, 3] s) { d = Identity(c) r = Identity(q) s = Identity(p) }>"""
    model = model_of("(int64 m, float[3, 3] x) => (float[3, 3] y, float[3, 3] z)", body, w=W)
    check_all(model, [{"m": np.array(m), "x": noise(3, 3)} for m in (1, 2, 0, 3)])


def test_a_loop_in_a_branch_in_a_loop():
    body = """y = Loop(m, , x)<body = b (int64 i, bool c, float[?] h) => (bool d, float[?] k) {
        d = Identity(c) r = Mod(i, two) odd = Cast<to = 9>(r)
        k = If(odd)<else_branch = e () => (float[?] n) { n = Neg(h) }, then_branch = t () => (float[?] p) {
            items = Loop(i, "")<body = inner (int64 j, bool e) => (bool f, float v) {
                f = Identity(e) v = Gather(h, j) }>
            p = Concat<axis = 0>(h, items) }> }>"""
    model = model_of("(int64 m, float[n] x) => (float[?] y)", body, two=np.int64(2))
    check_all(model, [{"m": np.array(m), "x": noise(n)} for m, n in [(6, 3), (0, 2), (4, 4), (1, 0)]])


def test_deeply_nested_growing_loops_import_quickly():
    body = "k0 = Concat<axis = 0>(h0, x)"
    for level in range(20):
        body = f"""k{level + 1} = Loop(m, , h{level + 1})<body = b (int64 i{level}, bool c{level}, float[?] h{level})
            => (bool d{level}, float[?] k{level}) {{ d{level} = Identity(c{level}) {body} }}>"""
    import_model(model_of("(int64 m, float[2] x, float[2] h20) => (float[?] k20)", body))


def scanning(attributes="", second="float[t, n, 3] v"):
    body = f"""y, all = Scan(first, x, v)<num_scan_inputs = 2, {attributes}
        body = b (float[?, 3] h, float[?, 3] p, float[?, 3] q) => (float[?, 3] k, float[?, 3] item) {{
        a = MatMul(h, w) s = Add(a, p) k = Tanh(s) item = Mul(k, q) }}>"""
    return model_of(
        f"(float[n, 3] first, float[t, n, 3] x, {second}) => (float[?, 3] y, float[?, ?, ?] all)", body, w=W
    )


@pytest.mark.parametrize(
    "attributes", ["", "scan_input_directions = [1, 0], scan_output_directions = [1], scan_output_axes = [-1],"]
)
def test_scan(attributes):
    feeds = [{"first": noise(n, 3), "x": noise(t, n, 3), "v": noise(t, n, 3, seed=1)} for t, n in [(4, 2), (1, 5)]]
    check_all(scanning(attributes), feeds)


def test_scan_along_another_axis_and_of_unequal_sequences():
    model = scanning("scan_input_axes = [0, 1],", "float[n, u, 3] v")
    feed = {"first": noise(2, 3), "x": noise(4, 2, 3), "v": noise(2, 4, 3)}
    check_all(model, [feed])
    with pytest.raises(NetError):
        workspace.Predictor(*import_model(model)).run(feed | {"v": noise(2, 5, 3)})


@pytest.mark.parametrize("goes_on", ["Identity(c)", "Less(i, two)"])
def test_a_weight_in_a_loop_is_trained(goes_on):
    model = looping("m, start", STEP, goes_on)
    assert list(map(str, pair.to_trainable(*import_model(model)).params)) == ["w"]
    assert_gradients(model, runs([4])[0], "all")


def test_float16_in_a_loop_survives_saving(tmp_path):
    body = """y, all = Loop(m, , x)<body = b (int64 i, bool c, float16[?, 3] h)
        => (bool d, float16[?, 3] k, float16[?, 3] item) { d = Identity(c) k = MatMul(h, w) item = Relu(k) }>"""
    signature = "(int64 m, float16[n, 3] x) => (float16[?, 3] y, float16[?, ?, 3] all)"
    model, feed = model_of(signature, body, w=W.astype("f2")), {"m": np.array(3), "x": noise(2, 3).astype("f2")}
    pair.save(tmp_path / "pair", import_model(model))
    results = workspace.Predictor(*pair.load(tmp_path / "pair")).run(feed)
    for found, wanted in zip(results, reference(model, feed), strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_each_problem_in_a_body_is_listed_once():
    (problem,) = problems(looping("m, ", "k = Unique(h) item = Identity(h)"))
    assert problem.startswith('Unique (node 0, output "k", in Loop at node 0')
    (problem,) = problems(looping("m, ", "k = Cast<to = 7>(h) item = Identity(h)"))
    assert "its own type" in problem
