"""A file from anywhere can't make netbrew run its code, write other files, or raise a stray exception."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from calls import make

from netbrew import ops
from netbrew.net import _cli, core, workspace
from netbrew.proto import FormatError, parse_net, save_net
from netbrew.proto.caffe2_pb2 import BlobProto, NetDef
from netbrew.proto.minidb import write_minidb
from netbrew.transforms import Graph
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
