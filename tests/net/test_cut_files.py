"""Pairs and checkpoints are refused wherever they are cut, and their seals trouble nothing else."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, pair, workspace
from netbrew.net.predictor import predictor_exporter
from netbrew.proto import FormatError, load_net, make_argument, save_net
from netbrew.proto.caffe2_pb2 import BlobProto, NetDef
from netbrew.proto.minidb import append_minidb, read_minidb, write_minidb

INIT = NetDef(op=[core.CreateOperator("GivenTensorFill", [], name, shape=[2], values=[3, 4]) for name in "wb"])
NET = NetDef(
    name="n",
    op=[core.CreateOperator("Mul", ["x", "w"], "t"), core.CreateOperator("Add", ["t", "b"], "y")],
    arg=[make_argument("note", "kept")],
    external_input=["x", "w", "b"],
    external_output=["y"],
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair.save("model", INIT, NET)
    workspace.RunNetOnce(INIT)


def cuts(path, step=1):
    for length in reversed(range(0, os.path.getsize(path), step)):
        os.truncate(path, length)
        yield


def run(op_type, inputs, outputs=(), **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **{"db_type": "minidb", **arguments}))


@pytest.mark.parametrize("name", ["init_net.pb", "predict_net.pb"])
def test_a_pair_cut_anywhere(name):
    workspace.ResetWorkspace()
    for _ in cuts(f"model/{name}"):
        with pytest.raises(FormatError, match=f"^model.{name} is (cut off|empty)"):
            pair.load("model")
        with pytest.raises((FormatError, ops.NetError)):
            files = (Path(f"model/{role}_net.pb").read_bytes() for role in ("init", "predict"))
            workspace.Predictor(*files).run({"x": np.float32([1, 1])})


def test_every_parser_gets_the_saved_net():
    assert pair.load("model") == (INIT, NET)  # The init net still has no name.
    assert NetDef.FromString(Path("model/predict_net.pb").read_bytes()).SerializeToString() == NET.SerializeToString()


@pytest.mark.parametrize("name", ["init_net.pb", "predict_net.pb"])
def test_a_shortened_net_has_no_stale_seal(name):
    path = Path("model", name)
    ours, plain = load_net(path), NetDef.FromString(path.read_bytes())
    del ours.op[1], plain.op[1]
    for target in path, "net.pbtxt":
        save_net(ours, target)
        assert load_net(target) == ours
    path.write_bytes(plain.SerializeToString())
    assert load_net(path) == plain


@pytest.mark.parametrize("loading", [{"load_all": 1}, {"outputs": ["step"], "allow_incomplete": 1}])
@pytest.mark.parametrize("op_type", ["Save", "Checkpoint"])
def test_a_checkpoint_cut_anywhere(op_type, loading):
    workspace.FeedBlob("step", np.array([0]))
    workspace.FeedBlob("note", b"text")
    run(op_type, ["step", "note", "w"], db="saved", chunk_size=1)
    run("Save", ["b"], db="other")
    run("Load", [], dbs=["other", "saved"], **loading)
    for _ in cuts("saved"):
        with pytest.raises(ops.NetError, match=r"saved is .*(cut off|empty)"):
            run("Load", [], dbs=["other", "saved"], **loading)


@pytest.mark.posix  # elsewhere the file ends in unused room
def test_an_lmdb_checkpoint_cut_at_any_page_or_within_one():
    run("Save", ["w", "b"], db="saved", db_type="lmdb")
    for _ in cuts("saved/data.mdb", 512):
        with pytest.raises(ops.NetError, match=r"data\.mdb"):
            run("Load", [], db="saved", db_type="lmdb", load_all=1)


def test_an_exported_predictor_cut_anywhere():
    predictor_exporter.save_to_db("minidb", "saved", predictor_exporter.PredictorExportMeta(NET, [], ["x"], ["y"]))
    for _ in cuts("saved"):
        with pytest.raises(ops.NetError, match=r"saved is .*(cut off|empty)"):
            predictor_exporter.load_from_db("saved", "minidb")


def test_a_checkpoint_may_be_filtered_edited_and_added_to():
    def loaded():
        workspace.ResetWorkspace()
        run("Load", [], db="saved", load_all=1)
        return sorted(workspace.Blobs())

    run("Save", ["w", "b"], db="saved")
    data, (first, second) = Path("saved").read_bytes(), read_minidb("saved")
    key_length, value_length = struct.unpack_from("<ii", data)
    assert BlobProto.FromString(data[8 + key_length :][:value_length]).SerializeToString() == first[1]
    write_minidb("saved", [first])
    assert loaded() == ["w"]
    append_minidb("saved", [second])
    assert loaded() == ["b", "w"]
