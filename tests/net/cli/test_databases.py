"""The command line takes an exported predictor as a model, and says what any other database holds."""

import os
from pathlib import Path

import numpy as np
import pytest

from netbrew.net import _cli, core, pair, workspace
from netbrew.net.predictor import predictor_exporter
from netbrew.proto import numpy_to_tensor
from netbrew.proto.caffe2_pb2 import TensorProtos
from netbrew.proto.minidb import write_minidb

W, B, X = np.float32([[1, -2, 3], [0.5, 0, -1]]), np.float32([0.25, -0.25]), np.float32([[1, 2, 3], [-1, 0, 1]])


def export(path, db_type="minidb", **options):
    net = core.Net("dense")
    net.FC(["x", "w", "b"], "y")
    meta = predictor_exporter.PredictorExportMeta(net, ["w", "b"], ["x"], ["y"], {"x": [2, 3]}, **options)
    predictor_exporter.save_to_db(db_type, path, meta)


@pytest.fixture
def netbrew(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    workspace.FeedBlob("w", W)
    workspace.FeedBlob("b", B)
    export("model.mdl")

    def run(line, status=0):
        found, output = _cli.main(line.split()), capsys.readouterr()
        assert found == status, output.err
        return output.out + output.err

    return run


@pytest.mark.parametrize("options", [{}, {"name": "part"}, {"db_type": "lmdb"}], ids=str)
def test_a_predictor_runs_and_becomes_a_pair(netbrew, options):
    export("saved", **options)
    netbrew("run saved --input x=x.npy -o out.npz")
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], X @ W.T + B)
    netbrew("convert saved -o model/")
    init_net, net = pair.load("model")
    assert [op.output[0] for op in init_net.op] == ["w", "b", "x"]
    np.testing.assert_array_equal(workspace.Predictor(init_net, net).run([X])[0], X @ W.T + B)
    assert netbrew("diff saved model") == ""


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("show model.mdl", "FC"),
        ("draw model.mdl -o model.dot", ""),
        ("transform model.mdl --pass fold_constants --verify -o out/", "Wrote out/"),
        ("quantize model.mdl --calibrate x=x.npy -o out/", "Wrote out/"),
        ("convert model.mdl --verify -o model.onnx", "ONNX Runtime agrees"),
    ],
)
def test_every_command_takes_it(netbrew, line, says):
    assert says in netbrew(line)


@pytest.mark.parametrize("role", ["global_init_net", "extra_init_net"])
def test_reading_it_runs_no_operator_that_writes(netbrew, role):
    saver = core.Net("saver")
    saver.Save(["w"], [], db="written", db_type="minidb")
    export("saving", **{role: saver})
    netbrew("show saving")
    netbrew("convert saving -o out/")
    assert "write files: Save" in netbrew("run saving --input x=x.npy", 2)
    assert not Path("written").exists()


def test_other_databases_are_described(netbrew):
    workspace.RunOperatorOnce(core.CreateOperator("Save", ["w", "b"], [], db="saved", db_type="minidb", chunk_size=2))
    example = TensorProtos(protos=[numpy_to_tensor(W), numpy_to_tensor(np.int32([1]))])
    write_minidb("examples", [("0", example.SerializeToString())])
    write_minidb("other", [("colour", b"red")])
    assert "saved is a checkpoint of 2 blobs (w, b), and holds no net" in netbrew("show saved", 2)
    assert "examples is a data set, whose first example has 2 tensors (2x3, 1 int32)" in netbrew("run examples", 2)
    assert "neither blobs nor examples, whose first record, 'colour', has 3 bytes" in netbrew("show other", 2)
    netbrew("convert model.mdl -o model/")
    assert "takes no --init" in netbrew("show model.mdl --init model/init_net.pb", 2)
    assert "saved is a checkpoint of 2 blobs" in netbrew("show model --init saved", 2)
    assert "model.mdl is an exported predictor" in netbrew("show model --init model.mdl", 2)
    os.truncate("model.mdl", os.path.getsize("model.mdl") - 1)
    assert "cut off" in netbrew("show model.mdl", 2)
