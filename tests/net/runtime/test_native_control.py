"""If and While that run in the executor give what they give through Python."""

import threading

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime import control, runner, sandbox
from netbrew.ops._schema import Cancelled, cancellation
from netbrew.proto.caffe2_pb2 import NetDef

op = core.CreateOperator


def net_of(*operators):
    return NetDef(name="net", op=operators)


def loop(*operators, counter="i"):
    test = net_of(op("Add", [counter, "one"], counter), op("LE", [counter, "n"], f"{counter}_more"))
    return [
        op("ConstantFill", [], counter, shape=[], value=0, dtype=core.DataType.INT64),
        op("ConstantFill", [], f"{counter}_more", shape=[], value=1, dtype=core.DataType.BOOL),
        op("While", f"{counter}_more", [], loop_net=net_of(*operators), cond_net=test),
    ]


def branch(then, otherwise=None, flag="flag"):
    return op("If", flag, [], then_net=net_of(*then), **({"else_net": net_of(*otherwise)} if otherwise else {}))


LAYER = op("FC", ["x", "w", "b"], "h"), op("Tanh", "h", "x")
NETS = {
    "a layer in a loop": loop(*LAYER),
    "both branches write": [branch(LAYER, [op("Negative", "x", "x")]), op("Sqr", "x", "y")],
    "one branch writes": [op("Copy", "x", "y"), branch([op("Relu", "x", "y")]), op("Sqr", "y", "z")],
    "a new blob, perhaps": [branch([op("Relu", "x", "y")], [op("Sqr", "x", "z")])],
    "a swap": [op("Sqr", "x", "y"), *loop(op("Copy", "x", "t"), op("Copy", "y", "x"), op("Copy", "t", "y"))],
    "a view from before": [op("Transpose", "x", "t"), *loop(op("Transpose", "t", "u"), op("Add", ["x", "u"], "x"))],
    "a branch in a loop": loop(op("LT", ["one", "i"], "late"), branch(LAYER, [op("Sqr", "x", "first")], "late")),
    "a loop in a branch": [branch(loop(*loop(*LAYER, counter="j")))],
    "a condition that changes": [branch([op("Not", "flag", "flag"), op("Relu", "x", "y")])],
}
RUNS = [(False, 0, 3), (True, 2, 3), (False, 3, 5), (True, 0, 1), (True, 4, 0), (True, 1, 7)]


def results(operators, runs=RUNS):
    """Every blob after each run, and the number of host steps."""
    rng, space, found = np.random.default_rng(0), workspace.Workspace(), []
    for at, (flag, n, rows) in enumerate(runs):
        feeds = {"flag": flag, "n": n, "one": 1, "x": rng.standard_normal((rows, 6), np.float32)}
        weights = {"w": rng.standard_normal((6, 6), np.float32), "b": np.ones(6, np.float32)} if at % 3 == 0 else {}
        for name, value in (feeds | weights).items():
            space.feed_blob(name, np.asarray(value))
        (created := space.nets.get("net") or space.create_net(net_of(*operators))).run()
        found.append({name: blob.fetch() for name, blob in space.blobs.items() if blob.type})
    return found, sum(isinstance(stage, runner._HostStep) for stage in created._stages.values())


def through_python(monkeypatch, *args):
    with monkeypatch.context() as patch:
        patch.setattr(control, "_ARGUMENTS", {})
        found, host_steps = results(*args)
    assert host_steps
    return found


@pytest.mark.parametrize("name", NETS)
def test_no_python_is_needed(name, monkeypatch, eager_threads):
    found, host_steps = results(NETS[name])
    assert host_steps == 0
    np.testing.assert_equal(found, through_python(monkeypatch, NETS[name]))


@pytest.mark.parametrize(
    "operators",
    [
        loop(op("Concat", ["x", "x"], ["x", "sizes"], axis=0)),
        [branch([op("Relu", "x", "y")], [op("Shape", "x", "y")])],
        [branch([op("Add", ["x", "n"], "never")], flag="no")],
        [branch([op("Relu", "x", "y")]), branch([op("Sqr", "y", "y")])],
    ],
)
def test_what_can_not_be_planned_still_runs(operators, monkeypatch):
    operators = [op("ConstantFill", [], "no", shape=[], value=0, dtype=core.DataType.BOOL), *operators]
    np.testing.assert_equal(results(operators)[0], through_python(monkeypatch, operators))


def test_a_fault_names_the_nested_operator():
    operators = loop(op("Relu", "x", "x"), branch([op("Sqr", "x", "y"), op("Gather", ["y", "i"], "row")]))
    with pytest.raises(ops.DataError, match=r'(?s)While.*If.*Gather \(op 1.*"i".*holds 3'):
        results(operators, [(True, 9, 3)])


def test_an_endless_loop_can_be_cancelled():
    space, cancelled = workspace.Workspace(), threading.Event()
    space.feed_blob("always", np.array(True))
    token = cancellation.set(lambda runs: cancelled.is_set() or cancelled.set())
    try:
        with pytest.raises(Cancelled):
            space.run(op("While", "always", [], loop_net=net_of(op("Not", "always", "never"))))
    finally:
        cancellation.reset(token)


def test_state_that_moves_in_at_the_end_is_written_before_a_later_fault():
    net = net_of(op("Transpose", "s", "s"), op("Add", ["t", "t"], "t"), op("Gather", ["t", "i"], "g"))
    for name, value in {"s": np.float32([[1, 2], [3, 4]]), "t": np.float32([1]), "i": np.int32([9])}.items():
        workspace.FeedBlob(name, value)
    with pytest.raises(ops.DataError):
        workspace.RunNetOnce(net)
    assert (workspace.FetchBlob("s").tolist(), workspace.FetchBlob("t").tolist()) == ([[1, 3], [2, 4]], [2])


def fed(parent=None, **values):
    space = workspace.Workspace(parent)
    for name, value in values.items():
        space.feed_blob(name, np.asarray(value))
    return space


def test_a_fault_in_constants_waits_until_its_branch_is_taken():
    fills = op("GivenTensorIntFill", [], "at", shape=[1], values=[9]), op("ConstantFill", [], "table", shape=[3])
    space = fed(flag=False)
    created = space.create_net(net_of(branch([*fills, op("Gather", ["table", "at"], "row")])))
    created.run()
    space.feed_blob("flag", np.array(True))
    with pytest.raises(ops.DataError, match=r"(?s)If.*Gather"):
        created.run()


def test_a_branch_that_is_not_taken_in_a_single_run_leaves_no_blob():
    parent = fed(y=5)
    space = fed(parent, flag=False, x=np.float32([1]))
    space.run(branch([op("Relu", "x", "y"), op("Relu", "x", "z")]))
    parent.feed_blob("y", np.array(6))
    assert space.fetch_blob("y") == 6 and not space.has_blob("z")


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    ("operators", "wanted"),
    [
        ([op("Sqr", "x", "y"), op("Gather", ["y", "i"], "x")], {"y": [4, 9]}),
        ([op("Cast", "x", "x", to=2), op("Gather", ["x", "i"], "y"), op("Cast", "x", "x", to=1)], {"x": [2, 3]}),
    ],
)
def test_after_a_fault_blobs_hold_what_the_nested_operators_before_it_wrote(operators, wanted, depth):
    space = fed(flag=True, x=np.float32([2, 3]), i=[1, 5])
    for _ in range(depth):
        operators = [branch(operators)]
    with pytest.raises(ops.DataError):
        space.create_net(net_of(*operators)).run()
    assert {name: space.fetch_blob(name).tolist() for name in "xy" if space.blobs[name].type} == wanted


def test_an_interrupted_loop_leaves_no_blob_with_anothers_value():
    """The body changes "x" to integers and back, in place."""
    counting = [op("Add", ["count", "one"], "count")] * 50
    body = net_of(op("Cast", "x", "x", to=2), *counting, op("Cast", "x", "x", to=1))
    space = fed(always=True, x=np.float32([2, 3]), count=0, one=1)
    token = cancellation.set(lambda runs: True)
    try:
        with pytest.raises(Cancelled):
            space.run(op("While", "always", [], loop_net=body))
    finally:
        cancellation.reset(token)
    assert space.fetch_blob("count") > 0
    assert not space.blobs["x"].type or space.fetch_blob("x").tolist() == [2, 3]


def test_the_verifiers_limit_holds_within_one_time_slice():
    feeds = {"x": np.float32([1]), "one": np.array(1), "n": np.array(sandbox.MOST_NESTED_RUNS)}
    with pytest.raises(ops.DataError, match="don't end"):
        sandbox.run(net_of(*loop(op("Relu", "x", "x"))), [feeds], ["x"], True)
