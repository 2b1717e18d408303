"""Kills, full disks, threads, forks and long runs."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper

SAVES = """
import numpy as np
from netbrew.net import core, pair, workspace
from netbrew.net.predictor import predictor_exporter
from netbrew.proto import save_net
from netbrew.transforms import declare_roles

def save(kind, size):
    net = core.Net("saved")
    net.Mul(["x", "w"], "y")
    declare_roles(net, parameters="w")
    workspace.FeedBlob("x", np.ones(1, np.float32))
    workspace.FeedBlob("w", np.arange(size, dtype=np.float32))
    if kind == "pair":
        pair.save(".", net, ["x"], ["y"])
    elif kind == "checkpoint":
        workspace.RunOperatorOnce(core.CreateOperator("Save", ["w"], [], db="saved.minidb", db_type="minidb"))
    elif kind == "predictor":
        meta = predictor_exporter.PredictorExportMeta(net.Proto(), ["w"], ["x"], ["y"])
        predictor_exporter.save_to_db("minidb", "saved.minidb", meta)
    else:
        net.GivenTensorFill([], "w", values=np.arange(size, dtype=np.float32))
        save_net(net.Proto(), f"saved.{kind}")
"""
KINDS = ["pair", "checkpoint", "predictor", "pb", "pbtxt"]


def python(code, folder=None):
    command = [sys.executable, "-B", "-c", textwrap.dedent(code)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.fixture(params=KINDS)
def saved(request, tmp_path, monkeypatch):
    """A function that saves over the old files, and one that says whether those are whole."""
    monkeypatch.chdir(tmp_path)
    exec(SAVES, space := {})
    space["save"](request.param, 3)
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert old
    return lambda: space["save"](request.param, 100_000), lambda: old == {path: path.read_bytes() for path in old}


@pytest.mark.posix
def test_a_full_disk_leaves_the_old_file(saved, tmp_path):
    import resource

    save, is_whole = saved
    before, limits = sorted(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises((OSError, ops.NetError), match=r"(?s)(?=.*too large)(?=.*(saved\.|_net\.pb))"):
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert is_whole() and sorted(tmp_path.iterdir()) == before


@pytest.mark.posix
def test_a_kill_in_the_middle_of_a_save_leaves_the_old_file(saved, request, tmp_path):
    """Past its limit on a file's size, the process gets a signal that ends it on the spot."""
    kill = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    limits = (
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)"
    )
    done = python(f"{SAVES}\n{kill}; {limits}; save({request.node.callspec.params['saved']!r}, 100_000)", tmp_path)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert saved[1]()
    saved[0]()
    assert not saved[1]()


def classifier(seed):
    model = ModelHelper("classifier")
    scores = brew.fc(model, brew.relu(model, brew.fc(model, "x", "h", 20, 300), "h"), "scores", 300, 3)
    model.AddGradientOperators([model.SoftmaxWithLoss([scores, "label"], ["p", "loss"])[1]])
    optimizer.build_sgd(model, 0.01, momentum=0.9)
    model.param_init_net.Proto().device_option.random_seed = seed
    return model


def feed(space, rng, rows):
    space.feed_blob("x", rng.standard_normal((rows, 20), np.float32))
    space.feed_blob("label", rng.integers(0, 3, rows))


def train(model, steps=60, failing=()):
    space, rng = workspace.Workspace(), np.random.default_rng(0)
    space.run(model.param_init_net)
    feed(space, rng, 1)
    runner = space.create_net(model.net, keep=["loss"])
    for step in range(steps):
        for name, value in failing:
            space.feed_blob(name, value)
            with pytest.raises(ops.NetError):
                runner.run()
            feed(space, np.random.default_rng(step), 5)
        feed(space, rng, 5 + step % 3 * 100)
        runner.run()
    return space.fetch_blob("h_w")


def test_failed_runs_leave_no_trace_in_training():
    model = classifier(1)
    failing = [("x", np.zeros((5, 7), np.float32)), ("label", np.full(5, 3)), ("x", np.zeros((5, 20)))]
    np.testing.assert_allclose(train(model, 9, failing), train(model, 9), atol=1e-6)


def test_workspaces_in_threads_do_not_meet():
    models = [classifier(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(train, models))
    for weights, model in zip(together, models, strict=True):
        np.testing.assert_array_equal(weights, train(model))
    assert workspace.Blobs() == []


@pytest.mark.posix
def test_a_forked_child_goes_on_with_the_parents_predictor(tmp_path):
    model = classifier(0)
    workspace.RunNetOnce(model.param_init_net)
    feed(workspace.Workspace.current, np.random.default_rng(0), 1)
    pair.save(tmp_path, model, ["x"], ["scores"])
    code = """
        import multiprocessing, numpy as np
        from netbrew import ops
        from netbrew.net import pair, workspace

        def predict(rows):
            return predictor.run([np.ones((rows, 20), np.float32)])[0][-1]

        ops.set_num_threads(3)
        predictor = workspace.Predictor(*pair.load("."))
        expected = predict(500)
        with multiprocessing.get_context("fork").Pool(2) as children:
            print(np.allclose([*children.map(predict, [500, 900, 3, 500]), predict(700)], expected, atol=1e-5))
    """
    done = python(code, tmp_path)
    assert done.stdout.split() == ["True"], done.stderr


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.posix
def test_memory_is_flat_over_100_000_steps():
    net = core.Net("small")
    net.AddGradientOperators([net.AveragedLoss(net.Dropout(net.FC(["x", "w", "b"], "y"), 2, is_test=0)[0], "loss")])
    net.WeightedSum(["w", "one", "w_grad", "rate"], "w")
    for name, shape in {"x": (1, 3), "w": (2, 3), "b": 2, "one": 1, "rate": 1}.items():
        workspace.FeedBlob(name, np.ones(shape, np.float32))
    workspace.CreateNet(net)
    batches = [np.ones((rows, 3), np.float32) for rows in range(1, 6)]

    def run(steps):
        for step in range(steps):
            workspace.FeedBlob("x", batches[step // 50 % 5])
            workspace.RunNet(net)
            workspace.FetchBlob("loss")
        gc.collect()  # which also empties the lists of spare tuples
        return resident_bytes(), sys.getallocatedblocks()

    before, after = run(1000), run(100_000)
    assert after[0] - before[0] < 2**20 and after[1] - before[1] < 1000
