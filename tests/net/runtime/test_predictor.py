from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.transforms import declare_roles

X = np.float32([[1, -2], [3, 4]])


def nets():
    init, predict = core.Net("init"), core.Net("predict")
    init.ConstantFill([], "x", shape=[1])
    init.GivenTensorFill([], "w", shape=[2, 2], values=[1, 0, 0, 2])
    init.ConstantFill([], "b", shape=[2])
    predict.Relu(predict.FC(["x", "w", "b"], "y"), "y")
    return init, predict


def test_lists_dicts_and_bytes():
    init, predict = nets()
    predictor = workspace.Predictor(init.Proto().SerializeToString(), predict.Proto().SerializeToString())
    (first,) = predictor.run([X])
    assert predictor.run({"x": X[1:]})[0].tolist() == [[3, 8]]
    assert first.tolist() == [[1, 0], [3, 8]]
    assert workspace.Blobs() == []


def test_an_overridden_weight_stays():
    predictor = workspace.Predictor(*nets())
    for _ in range(3):
        predictor.run([X])
    assert predictor.run({"x": X, "w": -np.eye(2, dtype=np.float32)})[0].tolist() == [[0, 2], [0, 0]]
    assert predictor.run([-X])[0].tolist() == [[1, 0], [3, 4]]


def test_the_current_workspace_is_read_and_never_written():
    _, predict = nets()
    for name, value in {"w": np.eye(2), "b": [0, 0], "y": [7]}.items():
        workspace.FeedBlob(name, np.float32(value))
    predictor = workspace.Predictor(b"", predict)
    for factor in 1, 1, 1, 5:
        workspace.FeedBlob("w", factor * np.eye(2, dtype=np.float32))
        assert predictor.run([X])[0][0, 0] == factor
    assert workspace.FetchBlob("y") == 7


def test_state_is_carried_between_calls():
    init, predict = core.Net("init"), core.Net("running_sum")
    init.ConstantFill([], "total", shape=[1])
    predict.AddExternalOutput(predict.Add(["x", "total"], "total"))
    predictor = workspace.Predictor(init, predict)
    assert [predictor.run([np.float32([2])])[0].item() for _ in range(4)] == [2, 4, 6, 8]


def test_concurrent_calls():
    predictor = workspace.Predictor(*nets())
    predictor.run({"x": X, "b": np.float32([1, 1])})

    def is_right(number):
        x = np.full((1 + number % 7 * 3000, 2), number, np.float32)
        return (predictor.run([x])[0] == [number + 1, 2 * number + 1]).all()

    with ThreadPoolExecutor(5) as threads:
        assert all(threads.map(is_right, range(300)))


def test_mistakes():
    init, predict = nets()
    predictor = workspace.Predictor(init, predict)
    with pytest.raises(ops.BlobError, match='no input "data"'):
        predictor.run({"data": X})
    with pytest.raises(ops.BlobError, match="got 4 arrays"):
        predictor.run([X] * 4)
    with pytest.raises(TypeError, match=r"\[array\]"):
        predictor.run(X)
    with pytest.raises(ops.ShapeError, match=r'(?s)"x".*float64.*astype\(np.float32\)'):
        predictor.run([X.astype(float)])
    with pytest.raises(ops.BlobError, match="swapped"):
        workspace.Predictor(predict, init)
    assert predictor.run([X])[0].shape == (2, 2)


def two_inputs(b_fill):
    """y = (a + b) * w, with nothing declared."""
    init, predict = core.Net("init"), core.Net("two")
    init.GivenTensorFill([], "w", shape=[2], values=[1, 1])
    init.GivenTensorFill([], "a", shape=[0], values=[])
    init.GivenTensorFill([], "b", shape=[len(b_fill)], values=b_fill)
    predict.Mul([predict.Add(["a", "b"]), "w"], "y")
    return workspace.Predictor(init, predict)


@pytest.mark.parametrize("b_fill", [[], [0.0, 0.0], [5.0, 6.0]], ids=["empty", "zeros", "example"])
def test_no_caller_gets_the_last_ones_input(b_fill):
    predictor = two_inputs(b_fill)
    assert predictor.run({"a": X[0], "b": X[1]})[0].tolist() == [4, 2]
    with pytest.raises(ops.BlobError, match='needs a value for "b"'):
        predictor.run({"a": X[0]})


def test_an_input_is_not_taken_from_the_current_workspace():
    workspace.FeedBlob("x", X)
    with pytest.raises(ops.BlobError, match='needs a value for "x"'):
        workspace.Predictor(*nets()).run([])


def test_a_branch_that_is_not_taken_leaves_nothing_of_the_last_caller():
    branch, predict = core.Net("branch"), core.Net("predict")
    branch.Copy("x", "y")
    predict.AddExternalOutput(predict.If(["flag", "x"], "y", then_net=branch.Proto()))
    predictor = workspace.Predictor(b"", predict)
    assert predictor.run([np.array(True), X])[0].tolist() == X.tolist()
    with pytest.raises(ops.BlobError, match='"y"'):
        predictor.run([np.array(False), X])


@pytest.mark.parametrize(
    "refused", [{"x": X, "typo": X}, {}, {"x": X.astype(complex)}, {"x": np.ones((2, 3), np.float32)}]
)
def test_a_refused_call_changes_no_weight(refused):
    predictor = workspace.Predictor(*nets())
    predictor.run({"x": X, "b": np.float32([1, 1])})
    with pytest.raises(ops.NetError):
        predictor.run({"w": -X, "b": np.float32([9, 9]), **refused})
    assert predictor.run([X])[0].tolist() == [[2, 0], [4, 9]]


def counting():
    init, predict = core.Net("init"), core.Net("counting")
    init.ConstantFill([], "total", shape=[1])
    predict.Add(["x", "total"], "total")
    predict.AddExternalOutput(predict.Gather(["total", "index"], "y"))
    return workspace.Predictor(init, predict)


def test_a_call_that_fails_halfway_leaves_the_state():
    predictor, one = counting(), np.float32([1])
    assert predictor.run({"x": one, "index": [0]})[0] == 1
    with pytest.raises(ops.DataError):
        predictor.run({"x": one, "index": [5]})
    assert predictor.run({"x": one, "index": [0]})[0] == 2
    assert predictor.run({"x": one, "index": [0], "total": 10 * one})[0] == 11
    assert predictor.run({"x": one, "index": [0]})[0] == 12


def test_no_update_of_the_state_is_lost_between_threads():
    predictor = counting()
    with ThreadPoolExecutor(4) as threads:
        totals = threads.map(lambda _: predictor.run({"x": np.float32([1]), "index": [0]})[0].item(), range(400))
    assert sorted(totals) == list(range(1, 401))


def test_state_that_only_a_branch_writes_lasts():
    init, predict, branch = core.Net("init"), core.Net("predict"), core.Net("branch")
    init.ConstantFill([], "last", shape=[2, 2])
    branch.Copy("x", "last")
    predict.If(predict.AddExternalInput("go", "x", "last")[0], [], then_net=branch.Proto())
    predict.AddExternalOutput(predict.Copy("last", "y"))
    declare_roles(predict, state=["last"])
    predictor = workspace.Predictor(init, predict)
    for go, x in (True, X), (False, -X):
        np.testing.assert_array_equal(predictor.run([np.array(go), x])[0], X)


def test_a_failed_call_is_undone_though_large_state_is_seldom_copied():
    init, predict = core.Net("init"), core.Net("predict")
    init.ConstantFill([], "table", shape=[100_000, 2])
    one = predict.ConstantFill([], "one", shape=[1], value=1.0)
    predict.ScatterWeightedSum(["table", one, "written", "x", one], "table")
    predict.AddExternalOutput(predict.Gather(["table", "read"], "y"))
    predictor, rows = workspace.Predictor(init, predict), np.int32([3, 5])
    for count in range(1, 30):
        np.testing.assert_array_equal(predictor.run({"written": rows, "x": X, "read": rows})[0], count * X)
        if count % 7 == 0:
            with pytest.raises(ops.DataError):
                predictor.run({"written": rows, "x": X, "read": rows + 100_000})


def test_state_starts_afresh_if_the_first_call_fails_in_a_later_segment():
    init, net = core.Net("init"), core.Net("predict")
    init.ConstantFill([], "total", shape=[2], value=1.0)
    net.Add(["total", "x"], "total")
    net.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data))("total", "copy")
    net.AddExternalOutput(net.Gather(["copy", "ids"], "y"))
    predictor, x = workspace.Predictor(init, net), np.float32([1, 2])
    with pytest.raises(ops.DataError):
        predictor.run({"x": x, "ids": np.int32([9])})
    assert predictor.run({"x": x, "ids": np.int32([1])})[0].tolist() == [3]
