import importlib
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

from netbrew.net import compat, core, workspace
from netbrew.net.predictor import mobile_exporter
from netbrew.ops import ArgumentWarning, BlobError


@pytest.fixture(autouse=True)
def uninstall_afterwards(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(compat, "restore_numpy_names", lambda np: None)  # test_old_programs.py has processes for that
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "caffe2"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("caffe2.python", "netbrew.net"),
        ("caffe2.python.core", "netbrew.net.core"),
        ("caffe2.python.models.resnet", "netbrew.net.models.resnet"),
        ("caffe2.proto.caffe2_pb2", "netbrew.proto.caffe2_pb2"),
        ("caffe2.python.caffe2_pb2", "netbrew.proto.caffe2_pb2"),
    ],
)
def test_both_names_give_one_unchanged_module(theirs, ours):
    module = importlib.import_module(ours)
    spec = module.__spec__
    compat.install()
    assert importlib.import_module(theirs) is module
    assert (module.__name__, spec.name) == (ours, ours)
    assert module.__spec__ is spec


def test_installing_twice_changes_nothing():
    compat.install()
    finders = list(sys.meta_path)
    importlib.import_module("caffe2.python")
    compat.install()
    assert sys.meta_path == finders


def test_a_fresh_process_imports_only_what_it_asks_for():
    program = """
import sys
from netbrew.net import compat
compat.install()
assert "numpy" not in sys.modules
import caffe2.python.scope
from caffe2.python import caffe2_pb2
import netbrew.net.scope
print(caffe2.python.scope is netbrew.net.scope, caffe2_pb2.__name__, "netbrew.net.core" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["True", "netbrew.proto.caffe2_pb2", "False"]


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("import caffe2.python.mkl", "caffe2.python.mkl"),
        ("from caffe2.python import mkl", "caffe2.python.mkl"),
        ("from caffe2.python.models import imagenet_trainer", "caffe2.python.models.imagenet_trainer"),
        ("from caffe2.proto import prof_dag_pb2", "caffe2.proto.prof_dag_pb2"),
        ("import caffe2.contrib.nccl", "caffe2.contrib"),
    ],
)
def test_a_missing_module_is_named(statement, name):
    compat.install()
    with pytest.raises(ModuleNotFoundError, match=f"netbrew .* does not have {name}$"):
        exec(statement, {})


def test_another_caffe2_is_not_mixed_in():
    sys.modules["caffe2"] = ModuleType("caffe2")
    with pytest.raises(RuntimeError, match="before any import of caffe2"):
        compat.install()


def test_a_caffe2_programs_unknown_arguments_are_ignored_as_they_were():
    compat.install()
    model = importlib.import_module("caffe2.python.model_helper").ModelHelper("typos")
    with pytest.warns(ArgumentWarning, match='"strid"'):
        model.MaxPool("x", "y", kernel=2, strid=2)
    with pytest.warns(ArgumentWarning, match='"momentun"'):
        importlib.import_module("caffe2.python.optimizer").SgdOptimizer(0.1, momentun=0.9)


def test_a_blob_with_no_value_gives_caffe2s_message_but_a_lost_value_is_an_error():
    net = core.Net("kept")
    net.AddExternalOutput(net.Relu("x", "inner").Sqr([], "y"))
    workspace.FeedBlob("x", np.float32([1]))
    workspace.CreateNet(net, keep=[])
    with pytest.raises(BlobError, match="no value"):
        workspace.FetchBlob("y")

    compat.install()
    message = b"y, a C++ native class of type nullptr (uninitialized)."
    assert workspace.FetchBlob("y") == workspace.blobs["y"] == message
    workspace.RunNet(net)
    workspace.RunOperatorOnce(core.CreateOperator("Free", "y", "y"))
    assert workspace.FetchBlob("y") == message
    for name, cause in [("inner", "isn't kept"), ("unknown", "there is no blob")]:
        with pytest.raises(BlobError, match=cause):
            workspace.FetchBlob(name)
    with pytest.raises(BlobError, match='"y" has no value'):
        mobile_exporter.Export(workspace, net, ["y"])
