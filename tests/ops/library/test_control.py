import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net.gradient_checker import check_gradients

X = np.float32([[0, 1, 2], [3, 4, 5]])


def cube(inputs, outputs):
    outputs[0].reshape(inputs[0].shape)
    outputs[0].data[...] = inputs[0].data ** 3


def cube_gradient(inputs, outputs):
    x, _, dy = (tensor.data for tensor in inputs)
    outputs[0].feed(3 * x * x * dy)


def run(net, times=1, **feeds):
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net, overwrite=True)
    workspace.RunNet(net, times)


def test_a_python_operator_runs_between_native_ones_in_place():
    net = core.Net("cubing")
    net.Python(cube, cube_gradient)(net.Negative("x", "y"), "y").SumElements([], "loss")
    gradients = net.AddGradientOperators(["loss"])
    for x in (X, X[:1]):
        run(net, x=x)
        assert workspace.FetchBlob("loss") == -(x**3).sum()
        np.testing.assert_array_equal(workspace.FetchBlob(gradients["x"]), -3 * x * x)


def test_gradient_indices_choose_what_the_function_reads_and_writes():
    def forward(inputs, outputs):
        outputs[0].feed(inputs[0].data)
        outputs[1].feed(inputs[0].data * inputs[1].data)
        outputs[2].feed(inputs[1].data)

    def backward(inputs, outputs):
        a, _, _, _, _, d_product, d_unused = (tensor.data for tensor in inputs)
        [d_b] = outputs
        d_b.feed(a * d_product + d_unused)

    net = core.Net("chosen")
    net.Python(forward, backward, grad_output_indices=[1, 2], grad_input_indices=[1])(["a", "b"], ["c", "d", "e"])
    gradients = net.AddGradientOperators(["d"])
    run(net, a=X, b=X + 1)
    assert "a" not in gradients
    np.testing.assert_array_equal(workspace.FetchBlob(gradients["b"]), X)


def test_outputs_take_any_type_and_start_as_the_input_of_their_name():
    def fill(inputs, outputs):
        outputs[0].data[0] += 1
        outputs[0].reshape([6])
        outputs[1].init([2], core.DataType.INT64)
        outputs[2].feed(["ale"])

    results = ops.evaluate(core.CreatePythonOperator(fill, "x", ["x", "zeros", "words"]), [X])
    assert [result.tolist() for result in results] == [[1, 2, 3, 3, 4, 5], [0, 0], [b"ale"]]
    assert [result.dtype for result in results] == [np.float32, np.int64, object]
    assert X[0, 0] == 0


def test_a_builder_makes_the_function_and_it_may_get_the_workspace():
    def adder(amount, *, to):
        return lambda inputs, outputs, ws: ws.blobs[to].feed(ws.blobs[to].fetch() + amount)

    net = core.Net("adding")
    net.Python((adder, [2], {"to": "total"}), pass_workspace=True)([], [])
    net.Negative("total", "negative")
    run(net, 3, total=np.float32(0))
    assert workspace.FetchBlob("negative") == -6


def test_functions_of_one_name_stay_apart():
    first, second = (core.CreatePythonOperator(lambda i, o, n=n: o[0].feed(n), [], "y") for n in (1, 2))
    assert (ops.evaluate(first, []), ops.evaluate(second, [])) == ([1], [2])


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda inputs, outputs: 1 / 0, "ZeroDivisionError"),
        (lambda inputs, outputs: inputs[0].data.fill(9), "read-only"),
        (lambda inputs, outputs: outputs[0].data, '"y" has no data yet'),
        (lambda inputs, outputs: outputs[0].feed([1j]), "can't hold complex"),
    ],
)
def test_a_fault_in_the_function_names_the_operator(function, says):
    net = core.Net("faulty")
    net.Python(function)("x", "y")
    with pytest.raises(ops.NetError, match=rf"Python \(op 0 .*{says}"):
        run(net, x=X)
    np.testing.assert_array_equal(workspace.FetchBlob("x"), X)


def test_missing_gradients_are_refused_by_name():
    with pytest.raises(ops.GradientError, match=r'"cube.*" has no gradient'):
        check_gradients(core.CreatePythonOperator(cube, "x", "y"), [X])
    with pytest.raises(ops.GradientError, match="Python has first-order gradients only"):
        check_gradients(core.CreatePythonOperator(cube, "x", "y", cube_gradient), [X], order=2)


def test_print_shows_every_nth_run(capsys):
    net = core.Net("printing")
    net.Print(net.Iter("step", "step"), [], every_n=2)
    run(net, 4, step=[0])
    assert capsys.readouterr().err == "".join(f"Tensor step of type int64. Dims: (1,): {n}\n" for n in (1, 3))


def test_files_in_the_root_folder_get_a_line_for_each_run(tmp_path):
    workspace.ResetWorkspace(tmp_path)
    net = core.Net("logging")
    net.Print("tower/x", [], to_file=1, limit=2)
    net.Summarize("tower/x", [], to_file=1)
    for times in (3, 2):
        run(net, times, **{"tower/x": X})
    assert (tmp_path / "tower_x.log").read_text() == "Tensor tower/x of type float32. Dims: (2,3,): 0.0,1.0\n" * 2
    assert (tmp_path / "tower_x.summary").read_text() == "0 5 2.5 1.87083\n" * 2


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_enforce_finite_stops_at_the_first_bad_element_only(dtype, bad):
    check = core.CreateOperator("EnforceFinite", "x", [])
    x = np.full(100, np.finfo(dtype).min, dtype)
    ops.evaluate(check, [x])
    x[[37, 90]] = bad
    with pytest.raises(ops.DataError, match="position 37"):
        ops.evaluate(check, [x])
