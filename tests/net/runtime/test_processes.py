"""Copies, forks and resumed runs: nothing is shared, held or repeated that shouldn't be."""

import copy
import faulthandler
import os
import pickle
import threading

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from netbrew import ops
from netbrew.net import brew, core, optimizer, workspace
from netbrew.net.core import CreateOperator as op
from netbrew.net.model_helper import ModelHelper
from netbrew.ops._schema import locks
from netbrew.proto.caffe2_pb2 import NetDef

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda space: pickle.loads(pickle.dumps(space))])
def test_a_copy_of_a_workspace_has_its_own_memory(duplicate):
    space = workspace.Workspace()
    space.feed_blob("w", np.ones(3, np.float32))
    space.feed_blob("note", "text")
    space.create_blob("nothing")
    twin = duplicate(space)
    twin.run(op("Scale", "w", "w", scale=10.0))
    assert (space.fetch_blob("w")[0], twin.fetch_blob("w")[0], twin.fetch_blob("note")) == (1, 10, b"text")
    assert twin.has_blob("nothing")

    runner = space.create_net(NetDef(name="n", op=[op("Relu", "w", "y")]))
    with pytest.raises(TypeError, match=r"created nets \(n\)"):
        duplicate(space)
    for holder in runner, space.blobs["w"], workspace.Predictor(b"", NetDef(op=[op("Relu", "w", "y")])):
        with pytest.raises(TypeError):
            duplicate(holder)


def in_child(function):
    """What the function returns in a forked child, which is ended if it hangs."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            faulthandler.dump_traceback_later(60, exit=True, file=2)
            os.write(writing, pickle.dumps(function()))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(result)


@pytest.mark.posix
def test_a_child_finds_every_lock_free():
    init = NetDef(op=[op("ConstantFill", [], "total", shape=[1])])
    predictor = workspace.Predictor(init, NetDef(op=[op("Add", ["x", "total"], "total")]))
    feeds, holding, done = {"x": np.float32([2])}, threading.Event(), threading.Event()
    predictor.run(feeds)

    def hold_all():
        held = [lock for lock in list(locks._locks) if lock.acquire(blocking=False)]
        holding.set()
        done.wait()
        for lock in held:
            lock.release()

    (thread := threading.Thread(target=hold_all)).start()
    holding.wait()
    try:
        assert in_child(lambda: (core.Net("in_child").Relu("x"), predictor.run(feeds)[0].item())[1]) == 4
    finally:
        done.set()
        thread.join()


@pytest.mark.posix
def test_a_fork_waits_for_the_compiler():
    compiling, finished = threading.Event(), []

    def compile():
        with global_compiler_lock:
            compiling.set()
            threading.Event().wait(0.05)
            finished.append(True)

    (thread := threading.Thread(target=compile)).start()
    compiling.wait()
    assert in_child(lambda: (finished, global_compiler_lock.is_locked())) == ([True], False)
    thread.join()


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.posix
def test_children_draw_their_own_numbers_unless_there_is_a_seed(seed):
    ops.set_seed(seed)
    noise = op("GaussianFill", [], "inner", shape=[2])
    operators = op("GaussianFill", [], "a", shape=[2]), op("GaussianFill", [], "own", shape=[2], random_seed=1)
    workspace.FeedBlob("yes", np.array(True))
    workspace.CreateNet(NetDef(name="n", op=[*operators, op("If", "yes", [], then_net=NetDef(op=[noise]))]))
    workspace.RunNet("n")

    def draw():
        workspace.RunNet("n")
        workspace.RunOperatorOnce(op("GaussianFill", [], "once", shape=[2]))
        return [*workspace.FetchBlobs(["own", "a", "inner", "once"]), *ops.evaluate(noise, [])]

    same = [np.array_equal(*pair) for pair in zip(in_child(draw), in_child(draw), strict=True)]
    assert same == [True, *[seed is not None] * 4]


def noisy_model():
    """With Dropout at the top, in a branch, and in each iteration of a loop."""
    model = ModelHelper("noisy")
    model.AddGradientOperators([model.AveragedLoss(model.Dropout(brew.fc(model, "x", "fc", 4, 32), 2)[0], "loss")])
    optimizer.build_sgd(model, 0.1)
    step = [op("Dropout", "fc", ["d", "m"]), op("Add", ["sum", "d"], "sum"), op("Add", ["i", "one"], "i")]
    loop = op("While", "go", [], cond_net=NetDef(op=[op("LT", ["i", "two"], "go")]), loop_net=NetDef(op=step))
    for name, value in {"i": 0, "one": 1, "two": 2, "go": True}.items():
        model.net.Const(value, name)
    model.ConstantFill("fc", "sum")
    model.If("go", [], then_net=NetDef(op=[loop]))
    return model


@pytest.mark.parametrize("order", ["init load create", "init create load", "load create", "other load create create"])
def test_a_resumed_run_repeats_whatever_the_order(order, tmp_path):
    place = {"db": str(tmp_path / "checkpoint"), "db_type": "minidb"}

    def start(words):
        workspace.ResetWorkspace()
        ops.set_seed(5)
        model = noisy_model()
        workspace.FeedBlob("x", np.ones((2, 4), np.float32))
        actions = {
            "init": lambda: workspace.RunNetOnce(model.param_init_net),
            "load": lambda: workspace.RunOperatorOnce(op("Load", [], [], load_all=1, **place)),
            "create": lambda: workspace.CreateNet(model.net, overwrite=True),
            "other": lambda: workspace.RunOperatorOnce(op("Dropout", "x", ["d", "m"])),
        }
        for word in words.split():
            actions[word]()
        return model

    def results(model):
        workspace.RunNet(model.net, 2)
        return workspace.FetchBlobs(["loss", "fc_w", "sum"])

    model = start("init create")
    first = results(model)
    workspace.RunOperatorOnce(
        op("Save", sorted({n for each in model.InitProto().op for n in each.output}), [], **place)
    )
    straight = results(model)
    for found, wanted in zip(results(start(order)), straight, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert not np.array_equal(first[2] == 0, straight[2] == 0)
    assert len(np.unique(np.round(straight[2] / workspace.FetchBlob("fc")))) == 3  # the two iterations drew apart


def test_a_net_that_is_built_again_after_a_reset_runs_by_its_name():
    for value in 1.0, 2.0:
        workspace.ResetWorkspace()
        first, second = core.Net("notebook cell"), core.Net("notebook cell")
        for net, number in (first, value), (second, -1.0):
            net.ConstantFill([], "y", shape=[1], value=number)
            workspace.CreateNet(net)
        workspace.RunNet("notebook cell")
        assert workspace.FetchBlob("y") == value


def test_a_workspace_that_holds_an_object_is_not_copied():
    space = workspace.Workspace()
    space.run(op("CreateCounter", [], "count"))
    with pytest.raises(TypeError, match='"count" holds an object'):
        copy.copy(space)


def test_a_loops_own_counter_does_not_make_a_net_repeat_its_numbers():
    test = op("LT", ["i", "n"], "go")
    loop = op("While", "go", [], loop_net=NetDef(op=[op("Iter", "i", "i")]), cond_net=NetDef(op=[test]))
    start = op("GivenTensorInt64Fill", [], "i", shape=[1], values=[0])
    net = NetDef(op=[op("UniformFill", [], "noise", shape=[]), start, test, loop])
    ops.set_seed(0)
    workspace.FeedBlob("n", np.int64([2]))
    assert len({workspace.RunNetOnce(net) and float(workspace.FetchBlob("noise")) for _ in range(3)}) == 3
