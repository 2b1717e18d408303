"""A file from anywhere can't make netbrew run its code, write other files, or raise a stray exception."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from calls import make

from netbrew import ops
from netbrew.net import _cli, core, eager, onnx, pair, workspace
from netbrew.net.predictor import predictor_exporter
from netbrew.proto import FormatError, parse_net, save_net
from netbrew.proto.caffe2_pb2 import BlobProto, NetDef
from netbrew.proto.minidb import write_minidb
from netbrew.transforms import Graph, passes
from netbrew.transforms.shapes import infer_shapes

X = np.linspace(-1, 1, 48, dtype=np.float32).reshape(16, 3)
SAVE = make("Save", "w", "", db="written", db_type="minidb")
LOG = make("Print", "w", "", to_file=1)
YES = make("ConstantFill", "", "yes", shape=[], value=1, dtype=core.DataType.BOOL)
WRITERS = {
    "plain": [SAVE],
    "on constants": [make("Summarize", "w", "summary", to_file=1), make("Scale", "summary", "folded")],
    "nested twice": [
        YES,
        make("If", "yes", "", then_net=NetDef(op=[make("If", "yes", "", then_net=NetDef(op=[SAVE]))])),
    ],
    "in a condition": [
        YES,
        make("While", "yes", "", loop_net=NetDef(), cond_net=NetDef(op=[LOG, make("Xor", "yes yes", "yes")])),
    ],
    "in a block": [
        make("CreateScope", "", "scope"),
        make("Do", "w scope", "scope", net=NetDef(op=[SAVE]), inner_blobs=["w"], outer_blobs_idx=[0]),
    ],
    "in a step": [make("RecurrentNetwork", "w", "steps", step_net=NetDef(op=[LOG]))],
}
COMMANDS = [
    "run model --input x=x.npy",
    "transform model --pass fold_constants --input x=x.npy -o out",
    "transform model --pass fold_constants --input x=x.npy --verify -o out",
    "convert model --input x=x.npy -o out",
    "convert model --input x=x.npy -o out.onnx",
    "convert model --input x=x.npy --verify -o out.onnx",
    "quantize model --calibrate x=x.npy -o out",
    "show model --input x=x.npy",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    np.save("x.npy", X)


def save_model(init=(), predict=()):
    fills = [make("GivenTensorFill", "", name, shape=x.shape, values=x) for name, x in (("w", X), ("b", X[:, 0]))]
    save_net(NetDef(name="init", op=[*fills, *init]), "model/init_net.pb")
    save_net(NetDef(name="predict", op=[*predict, make("FC", "x w b")]), "model/predict_net.pb")


def new_files():
    return {path.name for path in Path().iterdir()} - {"model", "x.npy", "out", "out.onnx"}


@pytest.mark.parametrize("line", COMMANDS)
def test_no_command_lets_a_net_write(line, capsys):
    if "onnx" in line:
        pytest.importorskip("onnxruntime")
    save_model()
    assert _cli.main(line.split()) == 0, capsys.readouterr().err
    for name, writer in WRITERS.items():
        for role in "init", "predict":
            save_model(**{role: writer})
            _cli.main(line.split())
            assert not new_files(), f"{name}, in the {role} net"


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"in a step"}))  # a step net can't have host operators
def test_those_nets_do_write_if_allowed(name):
    save_model(init=WRITERS[name])
    assert _cli.main(["run", "model", "--input", "x=x.npy", "--allow-writes"]) == 0
    assert new_files()


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("line", [line for line in COMMANDS if "onnx" not in line])
def test_arrays_are_never_unpickled(line, capsys):
    save_model()
    np.save("x.npy", np.array([MakesFolder()]), allow_pickle=True)
    assert _cli.main(line.split()) == 2
    assert "x.npy" in capsys.readouterr().err and not new_files()


@pytest.mark.parametrize("type", ["Python", "PythonGradient"])
@pytest.mark.parametrize(
    "arguments",
    [{"token": "os.getcwd"}, {"token": "builtins:print"}, {"pickled_builder": pickle.dumps(MakesFolder())}],
    ids=["dotted", "with a colon", "pickled"],
)
def test_a_python_operator_finds_only_registered_functions(type, arguments, capsys):
    save_model(predict=[make(type, "x", "z", **arguments)])
    assert _cli.main(["run", "model", "--input", "x=x.npy", "--allow-writes"]) == 2
    assert ("registered" if "token" in arguments else "unpickling") in capsys.readouterr().err
    assert not new_files()


@pytest.mark.parametrize("word", [b"title", b"Scale", b"source", b"target", b"scale", b"inner"])
def test_a_name_that_is_not_utf8_is_refused_but_can_be_shown(word):
    branch = make("If", "source", "", then_net=NetDef(op=[make("Relu", "inner")]))
    data = NetDef(name="title", op=[make("Scale", "source", "target", scale=2.0), branch]).SerializeToString()
    Path("bad.pb").write_bytes(data := data.replace(word, word[:-1] + b"\xff"))
    net = parse_net(data, "bad.pb")
    for use in workspace.RunNetOnce, core.Net, Graph, lambda net: infer_shapes(net, {}):
        with pytest.raises(FormatError, match=r'\\xff".* is not UTF-8'):
            use(net)
    if word in (b"Scale", b"scale"):
        with pytest.raises(ops.OperatorError, match="xff"):
            ops.evaluate(net.op[0], [X])
    assert _cli.main(["show", "bad.pb"]) == 0


@pytest.mark.parametrize("content", [b"\xc3\xa9\n", b"\x12\x01\xff\x1a\x06minidb"])
def test_a_damaged_reader_in_a_checkpoint(content):
    write_minidb("saved", [("reader", BlobProto(name="reader", type="DBReader", content=content).SerializeToString())])
    with pytest.raises(ops.NetError, match='the reader "reader" is damaged'):
        workspace.RunOperatorOnce(make("Load", "", "reader", db="saved", db_type="minidb"))


@pytest.mark.parametrize("where", [0, 1], ids=["init net", "predict net"])
def test_nothing_that_runs_a_model_lets_it_write_files(where, tmp_path):
    (notes := tmp_path / "notes").write_bytes(b"precious")
    weight = core.CreateOperator("GivenTensorFill", [], "w", shape=[2], values=[1, 2])
    nets = NetDef(name="i", op=[weight]), NetDef(name="n", op=[core.CreateOperator("PRelu", ["x", "w"], "y")])
    nets[where].op.append(core.CreateOperator("Save", "w", [], db=str(notes), db_type="minidb"))
    workspace.RunOperatorOnce(weight)
    export = predictor_exporter.PredictorExportMeta(nets[1], "w", "x", "y", extra_init_net=nets[0])
    predictor_exporter.save_to_db("minidb", tmp_path / "predictor", export)
    for use in (
        lambda: workspace.Predictor(*nets),
        lambda: eager.NetModule(*nets),
        lambda: onnx.export_model(*nets, {"x": (1, 2)}),
        lambda: predictor_exporter.prepare_prediction_net(tmp_path / "predictor", "minidb"),
        *[lambda: pair.save(tmp_path / "cut", nets, "x", "y")] * (where == 0),
    ):
        with pytest.raises(ops.OperatorError, match="has operators that write files: Save"):
            use()
    passes.fold_constants.apply(nets[1], {"x": (1, 2)}, init_net=nets[0], verify=True)
    assert notes.read_bytes() == b"precious"
    workspace.Predictor(*nets, allow_writes=True).run([np.ones((1, 2), np.float32)])
    assert notes.read_bytes() != b"precious"


@pytest.mark.parametrize("path", ["secret", "model/../secret", "model/link", "model/own"])
@pytest.mark.posix
def test_an_export_reads_nothing_outside_the_models_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model" / "link").symlink_to(tmp_path / "secret")
    workspace.FeedBlob("w", np.float32([1, 2]))
    for name in "secret", "model/own":
        workspace.RunOperatorOnce(core.CreateOperator("Save", "w", [], db=name, db_type="minidb"))
    init = NetDef(op=[core.CreateOperator("Load", [], "w", db=path, db_type="minidb")])
    nets = init, NetDef(op=[core.CreateOperator("PRelu", ["x", "w"], "y")])
    if path == "model/own":
        assert onnx.export_model(*nets, {"x": (1, 2)}, folder="model").graph.initializer
    else:
        with pytest.raises(ops.OperatorError, match="outside the model's folder"):
            onnx.export_model(*nets, {"x": (1, 2)}, folder="model")
        with pytest.raises(ops.OperatorError, match="outside the model's folder"):
            onnx.verify(onnx.export_model(*nets, {"x": (1, 2)}), *nets, folder="model")
