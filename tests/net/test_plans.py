"""Plans, the modules that build them, queues, and stopping a run."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import control, core, workspace
from netbrew.net.net_builder import NetBuilder
from netbrew.net.net_builder import ops as block

fetch = workspace.FetchBlob


def net_of(type, inputs, outputs, **arguments):
    net = core.Net(type)
    getattr(net, type)(inputs, outputs, **arguments)
    return net


def run(type, inputs, outputs, **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(type, inputs, outputs, **arguments))
    return [fetch(name) for name in outputs]


def counting(name="n"):
    workspace.FeedBlob(name, np.array([0]))
    return net_of("Iter", name, name)


def compare(type, limit):
    net = core.Net("condition")
    net.AddExternalOutput(getattr(net, type)(["n", net.Const([limit])]))
    return net


def test_counters():
    run("CreateCounter", [], ["c"], init_count=1)
    types = ["CountDown", "CountDown", "RetrieveCount", "CountUp", "ResetCounter", "RetrieveCount"]
    assert [run(type, ["c"], ["out"])[0] for type in types] == [False, True, -1, -1, 0, 0]


STEPS = {
    "For": (lambda add: control.For("s", add, 4), 4),
    "While": (lambda add: control.While("s", compare("LT", 3), add), 3),
    "Until": (lambda add: control.Until("s", compare("GE", 0), add), 0),
    "DoWhile": (lambda add: control.DoWhile("s", compare("LT", 0), add), 1),
    "DoUntil": (lambda add: control.DoUntil("s", compare("GE", 5), [add, add]), 6),
    "If": (lambda add: control.If("s", compare("LT", 1), add, [add, add]), 1),
    "IfNot": (lambda add: control.IfNot("s", compare("LT", 1), add, [add, add]), 2),
    "Switch": (lambda add: control.Switch("s", (compare("LT", 1), add), (compare("LT", 1), add)), 1),
    "SwitchNot": (lambda add: control.SwitchNot("s", [(compare("LT", 0), add), (compare("LT", 1), add)]), 2),
    "merged": (
        lambda add: control.While(
            "s", control.MergeConditionNets("m", [compare("LT", 2), compare("LT", 4)], "Or"), add
        ),
        4,
    ),
    "nested": (lambda add: control.For("s", control.For("t", control.Do("u", add, add), 2), 3), 12),
}


@pytest.mark.parametrize("name", STEPS)
def test_control_steps(name):
    make, count = STEPS[name]
    workspace.RunPlan(core.Plan(make(counting())))
    assert fetch("n") == count


def test_blocks_become_steps():
    with NetBuilder() as builder:
        total = block.Const(0)
        with block.loop(2), block.loop(10) as loop:
            block.stop_if(block.GT([loop.iter(), block.Const(2)]))
            with block.If(block.LT([loop.iter(), block.Const(1)])) as first:
                block.Add([total, block.Const(1)], total)
            with first.Elif(block.LT([loop.iter(), block.Const(2)])) as second:
                block.Add([total, block.Const(10)], total)
            with second.Else():
                block.Add([total, block.Const(100)], total)
    workspace.RunPlan(core.to_execution_step(builder))
    assert fetch(total) == 222


def test_instances_share_old_blobs_and_keep_new_ones():
    run("CreateCounter", [], ["c"])
    worker = core.execution_step("worker", net_of("CountUp", "c", "seen"), num_iter=50, create_workspace=True)
    report = net_of("RetrieveCount", "c", "total")
    step = core.execution_step("all", worker, num_concurrent_instances=3, report_net=report, report_interval=1000)
    workspace.RunPlan(core.Plan(step).Proto().SerializeToString())
    assert fetch("total") == 150 and not workspace.HasBlob("seen")


def test_faulty_steps_are_refused():
    with pytest.raises(ops.BlobError, match='stops on "typo"'):
        workspace.RunPlan(core.execution_step("s", counting(), should_stop_blob="typo"))
    with pytest.raises(ops.OperatorError, match="only_once"):
        workspace.RunPlan(core.execution_step("s", counting(), only_once=True))
    with pytest.raises(ops.ShapeError, match="one bool"):
        workspace.RunPlan(core.execution_step("s", counting(), should_stop_blob="n"))


def test_an_error_ends_the_other_threads():
    run("CreateBlobsQueue", [], ["q"])
    workspace.FeedBlob("yes", np.array(True))
    workspace.FeedBlob("no", np.array(False))
    endless = net_of("While", "yes", [], loop_net=core.Net("idle").Proto())
    failing = control.Do("late", control.For("wait", counting(), 300), net_of("Assert", "no", [], error_msg="broken"))
    with pytest.raises(ops.DataError, match="broken"):
        workspace.RunPlan(control.DoParallel("all", net_of("DequeueBlobs", "q", "x"), endless, failing))
    with pytest.raises(ops.DataError, match="timeout_secs"):  # the queue is still open
        run("DequeueBlobs", ["q"], ["x"], timeout_secs=0.01)


def test_a_closed_queue_drains():
    run("CreateBlobsQueue", [], ["q"], capacity=3)
    for value in (1, 2, 3):
        workspace.FeedBlob("x", np.array([value]))
        run("EnqueueBlobs", ["q", "x"], ["x"])
    run("CloseBlobsQueue", ["q"], [])
    assert run("SafeEnqueueBlobs", ["q", "x"], ["x", "closed"]) == [3, True]
    taken = [run("SafeDequeueBlobs", ["q"], ["y", "done"], num_records=2) for _ in range(3)]
    assert [(y.tolist(), done) for y, done in taken] == [([1, 2], False), ([3], False), ([3], True)]
    with pytest.raises(ops.DataError, match="closed and empty"):
        run("DequeueBlobs", ["q"], ["y"])


@pytest.mark.parametrize("closer", ["producer", "consumer"])
def test_a_thread_feeds_a_running_net(closer):
    run("CreateBlobsQueue", [], ["q"], capacity=2)

    def produce():
        for value in range(100):
            workspace.FeedBlob("next", np.full(value % 3 + 1, value))
            if run("SafeEnqueueBlobs", ["q", "next"], ["next", "closed"])[1]:
                return
        run("CloseBlobsQueue", ["q"], [])

    net = net_of("DequeueBlobs", "q", "x")
    net.Negative("x", "y")
    workspace.CreateNet(net)
    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    seen = []
    while (closer == "producer" or len(seen) < 10) and workspace.RunNet(net, allow_fail=True):
        seen.append(-fetch("y")[0])
    run("CloseBlobsQueue", ["q"], [])
    thread.join(60)
    assert not thread.is_alive() and seen == list(range(100 if closer == "producer" else 10))


INTERRUPTED = """
import os, signal, threading
import numpy as np
from netbrew.net import control, core, workspace

signal.signal(signal.SIGINT, signal.default_int_handler)
workspace.FeedBlob("x", np.zeros(1, np.float32))
workspace.FeedBlob("yes", np.array(True))
workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "q"))
short, long, endless, blocked = map(core.Net, ["short", "long", "endless", "blocked"])
short.Cos("x", "y")
for _ in range(3000):
    long.Cos("x", "x")
endless.While("yes", [], loop_net=short.Proto())
blocked.DequeueBlobs("q", "item")
for net in (short, long, endless, blocked):
    workspace.CreateNet(net)
workspace.RunNet(long)
for size, run in [
    (1, lambda: workspace.RunNet(short, 10**12)),
    (30_000_000, lambda: workspace.RunNet(long, 10**6)),
    (1, lambda: workspace.RunNet(endless)),
    (1, lambda: workspace.RunNet(blocked)),
    (1, lambda: workspace.RunPlan(control.DoParallel("both", endless, blocked))),
]:
    workspace.FeedBlob("x", np.zeros(size, np.float32))
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        run()
    except KeyboardInterrupt:
        workspace.FeedBlob("x", np.zeros(2, np.float32))
        workspace.RunNet(short)
        print(workspace.FetchBlob("y").sum())
"""


@pytest.mark.posix
def test_ctrl_c_stops_any_run_and_leaves_the_workspace_usable():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["2.0"] * 5, done.stderr


def test_a_steps_setters_write_its_proto():
    inner = core.ExecutionStep("inner", core.Net("body"))
    inner.SetIter(3)
    inner.RunEveryMillis(20)
    settings = {"only_once": True, "concurrent_substeps": True, "num_concurrent_instances": 2, "create_workspace": True}
    outer = core.execution_step("outer", [inner], should_stop_blob="done", **settings)
    assert outer.Substeps() == [inner] and outer.Proto().should_stop_blob == "done"
    assert {name: getattr(outer.Proto(), name) for name in settings} == settings
    assert (outer.Proto().substep[0].num_iter, outer.Proto().substep[0].run_every_ms) == (3, 20)
    with pytest.raises(RuntimeError, match="already has a copy"):
        inner.SetIter(4)


@pytest.mark.parametrize(("features", "is_scaled"), [(512, False), (512, True), (2000, False)])
def test_the_bits_do_not_depend_on_how_often_a_weight_has_changed(features, is_scaled, eager_threads):
    rng, net = np.random.default_rng(0), core.Net("refed")
    product = net.FC(["x", "w", "b"])
    net.Relu(net.AffineChannel([product, "b", "b"]) if is_scaled else product, "y")
    feeds = {
        name: rng.standard_normal(shape, np.float32)
        for name, shape in {"x": (32, features), "w": (160, features), "b": 160}.items()
    }
    results = []
    for run in range(8):
        for name in feeds if run == 0 else ["w"]:
            workspace.FeedBlob(name, feeds[name])
        if run == 0:
            workspace.CreateNet(net, keep=["y"])
        workspace.RunNet(net)
        results.append(workspace.FetchBlob("y").tobytes())
    assert len(set(results)) == 1
