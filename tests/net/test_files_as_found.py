"""Files as people have them, through pairs, Predictors, databases and the command line."""

import os
from pathlib import Path

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import _cli, core, pair, workspace
from netbrew.ops._library.storage import lmdb_files
from netbrew.ops._library.storage.database import Database, DBReader
from netbrew.proto import FormatError, caffe2_pb2, save_net

INIT = caffe2_pb2.NetDef(name="init", op=[core.CreateOperator("GivenTensorFill", [], "w", shape=[2], values=[2, 3])])
NET = caffe2_pb2.NetDef(name="prédire", op=[core.CreateOperator("Mul", ["x", "w"], "y")], external_output=["y"])
STRAYS = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML": b"\n<!DOCTYPE html>\n<html></html>",
    "empty": b"",
    "UTF-16": 'name: "n"'.encode("utf-16"),
}
BAD_NETS = STRAYS | {
    "cut off": NET.SerializeToString()[:-7],
    "Caffe 1": b'input: "data"\nlayer {\n}',
    "ONNX": b"\x08\x07\x12\x07pytorch\x3a\x03\x12\x01g",
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    save_net(INIT, "model/init_net.pb")
    save_net(NET, "model/predict_net.pb")


def load_all(db, db_type):
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], db=db, db_type=db_type, load_all=1))


@pytest.mark.parametrize("suffix", [".pbtxt", ".ProtoTxt", ".TXT"])
def test_a_pair_of_text_files_from_windows(suffix):
    (folder := Path("mon modèle")).mkdir()
    paths = [folder / f"{stem}{suffix}" for stem in ("init_net", "Predict_Net")]
    for net, path in zip((INIT, NET), paths, strict=True):
        save_net(net, path)
        path.write_bytes(b"\xef\xbb\xbf# notes\r\n" + path.read_bytes().replace(b"\n", b"\r\n").replace(b"  ", b"\t"))
    assert pair.load(folder) == (INIT, NET)
    assert _cli.main(["convert", str(paths[1]), "--init", str(paths[0]), "-o", "clean/"]) == 0
    assert pair.load("clean") == (INIT, NET)


@pytest.mark.parametrize("cause", BAD_NETS)
@pytest.mark.parametrize("role", ["init", "predict"])
def test_every_door_names_the_bad_net_and_the_cause(capsys, role, cause):
    Path(f"model/{role}_net.pb").write_bytes(BAD_NETS[cause])
    with pytest.raises(FormatError, match=f"^model.{role}_net.pb .*{cause}") as caught:
        pair.load("model")
    for line in "show", "run", "diff model", "draw -o a.dot", "convert -o out/", "transform --pass to_nhwc -o out/":
        assert _cli.main([*line.split(), "model"]) == 2
        assert capsys.readouterr().err == f"netbrew: error: {caught.value}\n"
    if (role, cause) != ("init", "empty"):
        with pytest.raises(FormatError, match=f"^the {role} net .*{cause}"):
            workspace.Predictor(*(Path(f"model/{each}_net.pb").read_bytes() for each in ("init", "predict")))


def test_swapped_nets(capsys):
    save_net(NET, "model/init_net.pb")
    save_net(INIT, "model/predict_net.pb")
    with pytest.raises(ops.BlobError, match=r'^model.init_net.pb reads "w", which model.predict_net.pb .*swapped$'):
        pair.load("model")
    for door in workspace.Predictor, pair.to_trainable:
        with pytest.raises(ops.BlobError, match="swapped"):
            door(NET, INIT)
    for command in ["show", "model"], ["convert", "model", "-o", "copy"]:
        assert _cli.main(command) == 2 and "swapped" in capsys.readouterr().err


def test_an_init_net_that_reads_its_own_blobs_is_not_taken_for_swapped():
    init = caffe2_pb2.NetDef(op=[*INIT.op, core.CreateOperator("Copy", "w", "spare")])
    assert workspace.Predictor(init, INIT).run([])[0].tolist() == [2, 3]


@pytest.mark.parametrize("cause", STRAYS)
def test_strays_in_place_of_databases_and_arrays(capsys, cause):
    for path in "saved", "model/data.mdb", "x.npy":
        Path(path).write_bytes(STRAYS[cause])
    with pytest.raises(ops.NetError, match=f"saved is .*{cause}"):
        load_all("saved", "minidb")
    with pytest.raises(ops.NetError, match=f"data.mdb is .*{cause}"):
        load_all("model", "lmdb")
    assert _cli.main(["run", "model", "--input", "x=x.npy"]) == 2
    assert (error := capsys.readouterr().err).startswith("netbrew: error: x.npy is") and cause in error


@pytest.mark.parametrize(("db_type", "other"), [("minidb", "lmdb"), ("lmdb", "minidb")])
def test_a_database_of_the_other_type(db_type, other):
    Database(db_type, "mes données").write([("key", b"value")])
    with pytest.raises(ops.OperatorError, match=f'db_type="{db_type}"'):
        load_all("mes données", other)


def test_a_minidb_may_grow_under_its_reader():
    (database := Database("minidb", "db")).write([("a", b"1"), ("b", b"2")])
    reader = DBReader(database)
    database.write([("c", b"3")], append=True)
    assert [key for key, _ in reader.take(4)] == ["a", "b", "c", "a"]


def test_an_lmdb_that_is_replaced_under_its_reader_gives_no_mix(monkeypatch):
    monkeypatch.setattr(lmdb_files, "_BLOCK_BYTES", 1)
    (database := Database("lmdb", "db")).write([("a", b"old"), ("b", b"old")])
    os.chmod("db/data.mdb", 0o600)
    mode = os.stat("db/data.mdb").st_mode
    records = database.read()
    assert next(records) == ("a", b"old")
    database.write([("a", b"new"), ("b", b"new")])
    with pytest.raises(FormatError, match="replaced"):
        next(records)
    assert os.listdir("db") == ["data.mdb"] and os.stat("db/data.mdb").st_mode == mode


@pytest.mark.parametrize("length", [0, 512])
def test_a_key_that_lmdb_cannot_hold(length):
    (database := Database("lmdb", "db")).write([("k" * 511, b"value")])
    with pytest.raises(FormatError, match=f"1 to 511 bytes, but .* has {length}"):
        database.write([("k" * length, b"value")], append=True)
    assert len(list(database.read())) == 1


def test_an_empty_npy_array():
    save_net(caffe2_pb2.NetDef(op=[core.CreateOperator("Copy", "x", "y")]), "copy.pb")
    np.save("x.npy", np.zeros((0, 2), np.float32))
    assert _cli.main(["run", "copy.pb", "--input", "x=x.npy", "-o", "out.npz"]) == 0
    with np.load("out.npz") as outputs:
        assert outputs["y"].shape == (0, 2)
