"""The small modules that Caffe2's example scripts import."""

import argparse
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from netbrew.net import core, dyndep, experiment_util, muji, test_util, timeout_guard, visualize, workspace


@pytest.mark.parametrize("affix", ["_reduced", ""])
@pytest.mark.parametrize("count", [1, 3])
def test_allreduce_gives_every_device_the_sum(count, affix):
    net, names = core.Net("allreduce"), [f"gpu_{device}/x" for device in range(count)]
    for number, name in enumerate(names, start=1):
        workspace.FeedBlob(name, np.float32([number]))
    reduced = muji.Allreduce(net, names, affix)
    workspace.RunNetOnce(net)
    assert reduced == [name + affix for name in names]
    assert workspace.FetchBlobs(reduced) == [count * (count + 1) / 2] * count
    assert [op.device_option for op in net.Proto().op] == [muji.OnGPU(device) for device in range(count)]


def test_operator_libraries_are_refused_but_caffe2s_own_only_warn():
    with pytest.raises(NotImplementedError, match=r"libmine\.so.* in Python"):
        dyndep.InitOpsLibrary(Path("build/libmine.so"))
    with pytest.warns(UserWarning, match="skipped"):
        dyndep.InitOpsLibrary("@/caffe2/caffe2/distributed:file_store_handler_ops")


def test_a_hung_block_ends_the_process_and_shows_where():
    program = """
import threading
from netbrew.net import timeout_guard
with timeout_guard.CompleteInTimeOrDie(0.05):
    threading.Event().wait()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "after 0.05 seconds" in result.stderr
    assert 'File "<string>"' in result.stderr


def test_a_block_that_raises_stops_its_timer():
    before = set(threading.enumerate())
    with pytest.raises(KeyError), timeout_guard.CompleteInTimeOrDie(3600):
        (timer,) = set(threading.enumerate()) - before
        raise KeyError
    assert timer.finished.is_set()


def test_the_trainer_log(tmp_path):
    other = mock.Mock(experiment_util.ExternalLogger)
    log = experiment_util.ModelTrainerLog(str(tmp_path / "run"), argparse.Namespace(epochs=2), [other])
    log.log(10, 1, {"loss": 0.5})
    log.log(30, 2, {"loss": 0.25})
    comment, *rows = Path(log.filename).read_text().splitlines()
    header, _, last = (row.split(",") for row in rows)
    assert comment == "# Namespace(epochs=2)"
    assert dict(zip(header, last, strict=True)).items() >= {"input_count": "20", "loss": "0.25"}.items()
    assert other.set_runtime_args.call_args.args[0]["epochs"] == 2
    assert other.log.call_args.args[0]["cumulative_input_count"] == 30


class TestTheTestCase(test_util.TestCase):
    def test_workspaces_are_empty_and_separate(self):
        test_util.randBlobsFloat32(["a"], 2, 3, offset=5)
        assert workspace.Blobs() == ["a"]
        assert (workspace.FetchBlob("a") >= 5).all()
        assert not self.ws.blobs
        assert self.make_tempdir().is_dir()


@pytest.fixture
def pyplot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", mock.Mock())
    return sys.modules["matplotlib.pyplot"]


def test_a_grid_of_patches(pyplot):
    patches = np.arange(1.0, 7).reshape(3, 1, 1, 2)
    grid = visualize.NCHW.ShowMultiple(patches, bg_func=lambda _: 0)
    assert grid.tolist() == [[1, 2, 0, 3, 4], [0, 0, 0, 0, 0], [5, 6, 0, 0, 0]]
    assert pyplot.imshow.call_args.args[0] is grid


@pytest.mark.parametrize(
    ("method", "shape"), [("ShowSingle", (3, 2, 5)), ("ShowChannels", (6, 2, 5)), ("ShowImages", (4, 3, 2, 5))]
)
def test_both_orders_show_one_picture(pyplot, method, shape):
    patches = np.random.default_rng(0).standard_normal(shape)
    first, last = getattr(visualize.NCHW, method), getattr(visualize.NHWC, method)
    np.testing.assert_allclose(first(patches), last(np.moveaxis(patches, -3, -1)))


def test_what_cannot_be_shown(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        visualize.NHWC.ShowSingle(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="ShowChannels"):
        visualize.NHWC.ShowSingle(np.zeros((2, 2, 7)))
