import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netbrew.net import _cli, brew, core, optimizer
from netbrew.net._cli import profile
from netbrew.net._cli.files import Model
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2, load_net, make_argument, save_net

COMMAND = [sys.executable, "-c", "import sys; from netbrew.net._cli import main; sys.exit(main())"]
W, B = np.float32([[1, -2, 3], [0.5, 0, -1]]), np.float32([0.25, -0.25])
X = np.float32([[1, 2, 3], [-1, 0, 1]])

RULES = """
from netbrew.transforms import graph_pass, rewrite

swish = rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))(lambda op, x: op.Swish(x))

@rewrite(lambda op, x: op.Sigmoid(x))
def wrong(op, x):
    return op.Tanh(x)

@rewrite(lambda op, x: op.Sigmoid(x))
def flat(op, x):
    return op.Sigmoid(x) if x.ndim == 2 else None

@graph_pass
def buggy(graph):
    return {}["key"]
"""


def net(*operators, name="net"):
    return caffe2_pb2.NetDef(name=name, op=[core.CreateOperator(*head, **tail) for *head, tail in operators])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder has `model/`, which computes y = swish(FC(x)), and `x.npy` and `rules.py`."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    fills = [("GivenTensorFill", [], name, {"shape": v.shape, "values": v}) for name, v in (("w", W), ("b", B))]
    save_net(net(*fills, name="init"), "model/init_net.pb")
    layers = ("FC", ["x", "w", "b"], "h", {}), ("Sigmoid", "h", "gate", {}), ("Mul", ["h", "gate"], "y", {})
    save_net(net(*layers), "model/predict_net.pb")
    np.save("x.npy", X)
    Path("rules.py").write_text(RULES)


@pytest.fixture
def netbrew(capsys):
    def run(line, status=0):
        found = _cli.main(line.split())
        output = capsys.readouterr()
        assert found == status, output.err
        return output.out + output.err

    return run


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def expected(x):
    h = x @ W.T + B
    return h / (1 + np.exp(-h))


def test_help_imports_nothing_heavy():
    code = """if True:
        import contextlib, sys
        from netbrew.net._cli import main
        for command in "", "show", "run", "transform", "convert", "draw", "diff", "script":
            with contextlib.suppress(SystemExit):
                main([*command.split(), "--help"])
        print({"numpy", "numba", "google.protobuf"} & sys.modules.keys())"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.count("usage: netbrew") == 8 and output.endswith("set()\n")


def test_show(netbrew):
    output = netbrew("show model --input x=5x3")
    assert "h: 5x2 = FC(x, w, b)" in output and output.splitlines()[-1].split() == ["total", "3", "8", "60"]
    assert netbrew("show model/predict_net.pb --init model/init_net.pb --input x=5x3") == output
    assert "y: 2x2 = Mul" in netbrew("show model --input x=x.npy")
    assert "--input x=SHAPE" in (bare := netbrew("show model/predict_net.pb --summary")) and "--init" in bare


def test_run_saves_and_profiles(netbrew):
    output = netbrew("run model --input x=x.npy -o out.npz --profile --runs 2")
    with np.load("out.npz") as saved:
        assert list(saved) == ["y"]
        np.testing.assert_allclose(saved["y"], expected(X), rtol=1e-5)
    rows = [line.split()[:3] for line in output.splitlines()]
    assert ["1", "Sigmoid", "gate"] in rows and ["FC", "1"] in [row[:2] for row in rows]


def deep_model(activation="Relu", blocks=40):
    model, x = ModelHelper("deep"), "x"
    for name in (f"block.{number}" for number in range(blocks)):
        hidden = getattr(model.net, activation)(brew.fc(model, x, f"{name}.fc", 3, 3), f"{name}.hidden")
        x = model.net.Add([x, hidden], f"{name}.sum")
    return model, brew.fc(model, x, "head", 3, 1)


def test_a_profile_is_sorted_and_charges_gradients_and_updates_to_their_layers():
    model, y = deep_model()
    model.AddGradientOperators([model.net.AveragedLoss(y, "loss")])
    optimizer.build_sgd(model, 0.1)
    costs = {"FC": 1e-3, "FCGradient": 2e-3, "WeightedSum": 1e-4, "AveragedLoss": 0.5}
    seconds = [costs.get(op.type, 0) for op in model.Proto().op]
    tables = profile.tables(Model(model.Proto(), model.InitProto()), seconds, False)
    types, layers, operators = ([line.split() for line in table.splitlines()] for table in tables)
    assert [row[:3] for row in types[1:3]] == [["AveragedLoss", "1", "500.000"], ["FCGradient", "41", "82.000"]]
    assert layers[0][2:5] == ["forward", "backward", "update"] and layers[1][2] == "(AveragedLoss)"
    assert layers[2][:3] == ["block.0", "...", "x40"] and layers[2][4:8] == ["40.000", "80.000", "8.000", "128.000"]
    assert sum(int(row[-6]) for row in layers[1:]) == len(seconds)
    assert len(operators) == 22 and operators[1][1] == "AveragedLoss" and f"{len(seconds) - 20}" in operators[-1]
    whole = profile.tables(Model(model.Proto(), model.InitProto()), seconds, True)
    assert len(whole[2].splitlines()) == 1 + len(seconds)


def test_a_large_net_is_folded_unless_all_is_asked_for(netbrew):
    for activation in "Relu", "Tanh":
        model, _ = deep_model(activation)
        Model(model.Proto(), model.InitProto()).write(activation)
    output = netbrew("show Relu --input x=5x3")
    assert "121 operators, 484 parameters\ninputs: x: 5x3\noutputs: head: 5x1\n" in output[:100]
    assert "block.0 ... x40" in output and len(output.splitlines()) < 25
    assert "op 22 (Relu)" in netbrew("show Relu --open block.7")
    assert "block.39.hidden = Relu(" in netbrew("show Relu --all")
    assert netbrew("diff Relu Tanh", 1).count("and 39 more like it, in block.*") == 2
    assert len(netbrew("diff Relu Tanh --all -o changes.dot --open block.3", 1).splitlines()) == 80
    assert "block.3 &#8230; &#215;40" in Path("changes.dot").read_text()
    for options, boxes in ("", 1), ("--no-fold", 40), ("--around block.7.fc --depth 3", 2):
        netbrew(f"draw Relu {options} -o net.dot")
        assert Path("net.dot").read_text().count("<b>Relu</b>") == boxes


def test_run_fills_a_shape_and_fetches_any_blob(netbrew):
    netbrew("run model --input x=4x3 --fetch x --fetch y -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["x"].shape == (4, 3) and saved["x"].std() > 0
        np.testing.assert_allclose(saved["y"], expected(saved["x"]), rtol=1e-4)


def test_input_types_and_odd_names(netbrew):
    save_net(net(("Gather", ["a=b:c", "ids"], "file", {})), "gather.pb")
    np.save("doubles.npy", X.astype(np.float64))
    assert "read as float32" in netbrew("run gather.pb --input a=b:c=doubles.npy --input ids=5 -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["file"].dtype == np.float32 and saved["file"].shape == (5, 3)
    assert "file: 5x3 float64" in netbrew("run gather.pb --input a=b:c=doubles.npy:float64 --input ids=5:int64")


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("show absent.pb", "absent.pb: No such file"),
        ("show x.npy", "x.npy"),
        ("show .", "no predict_net.pb"),
        ("show model --input x", "as in data=1x3x224x224"),
        ("show model --input z=1", "Its inputs are: x"),
        ("show model --input x=1,3", "neither a shape"),
        ("show model --input x=1x3:real", "the types are float32"),
        ("show model --input x=1x3 --input x=2x3", "twice"),
        ("run model -o old.npz", "needs a value for x"),
        ("run model/predict_net.pb --input x=x.npy", "--init"),
        ("run model --input x=2x4 -o old.npz", "FC (op 0"),
        ("run model --input h=2x2", 'computes "h" itself'),
        ("run model --input x=pickled.npy", "not a .npy file of numbers"),
        ("run model --input x=halves.npy:int32", "can't hold"),
        ("run model --input x=x.npy --fetch gat", 'Did you mean "gate"'),
        ("run model --input x=x.npy -o absent/out.npz", "absent/out.npz: No such file"),
        ("run model --input x=x.npy -o x.npy", "must end in .npz"),
        ("transform model --pass fold_batch_norm -o out.onnx", "only netbrew convert writes ONNX"),
        ("convert in.onnx -o out", "in.onnx: No such file"),
        ("convert model -o out.pb", "name a folder"),
        ("convert model -o out.json", ".pb or .pbtxt"),
        ("convert model -o x.npy/", "x.npy"),
        ("draw model -o net.docx", "must end in"),
        ("draw model --open nothing -o net.dot", 'no layer "nothing"'),
        ("draw model --around gat -o net.dot", 'Did you mean "gate"'),
        ("draw model --depth 2 -o net.dot", "needs a blob"),
        ("draw model --around h --open h -o net.dot", "not folded"),
        ("draw model --no-fold --open h -o net.dot", "not folded"),
        ("diff model model --open h", "with -o"),
        ("run model --input x=x.npy --all", "is for --profile"),
        ("run model --input x=x.npy --runs 3", "--runs is for --profile"),
        ("convert model --tolerance 0.1 -o out.onnx", "--tolerance is for --verify"),
        ("diff model absent.pb", "No such file"),
        ("transform model --pass rules.py:swosh -o out", 'Did you mean "swish"'),
        ("transform model --pass fold_batchnorm -o out", 'Did you mean "fold_batch_norm"'),
        ("transform model --pass rules.py:swish(a=1) -o out", "takes no options"),
        ("transform model --pass to_inference(output=[]) -o out", "Its options"),
        ("transform model --pass to_inference(outputs=open('f','w')) -o out", "must be literals"),
        ("transform model --pass rules.py:buggy -o out", "KeyError at rules.py:16"),
        ("transform model --pass rules.py:swish --verify -o out", "--input"),
        ("transform model --pass rules.py:wrong --input x=4x3 --verify -o out", "wrong changed the results"),
        ("transform model --pass rules.py:wrong --input x=x.npy --verify -o model", "Nothing was written"),
        ("script absent.py", "No such file"),
    ],
)
def test_a_failure_is_short_and_changes_no_file(netbrew, line, says):
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    np.save("halves.npy", X / 2)
    Path("old.npz").write_text("old")
    before = snapshot()
    output = netbrew(line, status=2)
    assert output.startswith("netbrew: error: ") and says in output and len(output.splitlines()) <= 4
    assert snapshot() == before


def test_a_pair_that_cannot_be_written_leaves_no_folder(netbrew, monkeypatch):
    def full(descriptor):
        raise OSError("No space left")

    monkeypatch.setattr(os, "fsync", full)
    before = snapshot()
    assert "No space left" in netbrew("convert model -o new/pair", status=2)
    assert snapshot() == before


def test_transform_then_diff(netbrew):
    output = netbrew("transform model --pass rules.py:swish --input x=x.npy --verify -o out")
    assert "1 applied" in output and "Verified: y" in output
    assert [op.type for op in load_net("out/predict_net.pb").op] == ["FC", "Swish"]
    assert [line[0] for line in netbrew("diff model out -o changes.dot", status=1).splitlines()] == ["-", "-", "+"]
    assert "+ Swish" in Path("changes.dot").read_text()
    assert "0 applied" in netbrew("transform model --pass rules.py:swish --keep gate -o kept")
    assert netbrew("diff model kept") == ""


def test_a_built_in_pass_takes_options(netbrew):
    netbrew("transform model --pass to_inference(outputs=['h']) -o out")
    assert [op.type for op in load_net("out/predict_net.pb").op] == ["FC"]


def test_options_and_advice_are_in_the_command_lines_terms(netbrew):
    assert "find_nans: 6 applied" in netbrew("transform model --pass find_nans() -o out")
    assert "literals with names" in netbrew("transform model --pass freeze(['h']) -o out", 2)
    assert "--keep BLOB" in netbrew("transform model --pass to_inference -o out", 2)
    assert "--keep BLOB" in netbrew("transform model --pass remove_dead_code -o out")
    assert "--input x=SHAPE" in netbrew("transform model --pass rules.py:flat -o out")
    assert " swish: 1 applied" in netbrew("transform model --pass rules.py:swish -o out")


def test_passes_know_the_shapes_that_convert_recorded(netbrew):
    netbrew("convert model --input x=5x3 -o shaped")
    assert "flat: 1 applied" in netbrew("transform shaped --pass rules.py:flat --verify -o out")


@pytest.mark.parametrize("line", ["run bad.pb --input x=2", "transform bad.pb --pass find_nans -o out"])
def test_a_name_that_is_not_utf8_is_named(netbrew, line):
    Path("bad.pb").write_bytes(net(("Relu", "x", "qq", {})).SerializeToString().replace(b"qq", b"q\xff"))
    assert 'xff" at a Relu is not UTF-8' in netbrew(line, 2)


def test_diff_sees_weights(netbrew):
    shutil.copytree("model", "tuned")
    init = load_net("model/init_net.pb")
    init.op[1].arg[-1].floats[0] = 1
    save_net(init, "tuned/init_net.pb")
    assert "values: [0.25, -0.25] -> [1.0, -0.25]" in netbrew("diff model tuned", status=1)
    assert "not compared" in netbrew("diff model tuned/predict_net.pb")


def test_convert(netbrew):
    netbrew("convert model/predict_net.pb -o net.pbtxt")
    assert 'type: "FC"' in Path("net.pbtxt").read_text()
    netbrew("convert net.pbtxt --init model/init_net.pb -o a/b")
    assert all(load_net(Path("a/b", path.name)) == load_net(path) for path in Path("model").iterdir())

    netbrew("convert net.pbtxt -o alone")
    assert load_net("alone/init_net.pb").name
    netbrew("convert model --input x=7x3 -o shaped")
    assert netbrew("show shaped") == netbrew("show model --input x=7x3")
    assert "holds the init net's zeros" in netbrew("run shaped")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_draw(netbrew):
    netbrew("draw model --input x=5x3 -o net.svg")
    assert "5\N{MULTIPLICATION SIGN}2" in Path("net.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "writer",
    [
        ("Save", "w", [], {"db": "written", "db_type": "minidb"}),
        ("Checkpoint", ["w"], [], {"db": "written%d", "db_type": "minidb"}),
        ("Print", "w", [], {"to_file": 1}),
        ("Summarize", "w", [], {"to_file": 1.0}),
        ("CreateDB", [], "db", {"db": "written", "db_type": "minidb", "arg": [make_argument("mode", "new")]}),
        ("If", "w", [], {"then_net": net(("Print", "w", [], {"to_file": 1}))}),
    ],
    ids=lambda writer: writer[0],
)
@pytest.mark.parametrize("file", ["init_net.pb", "predict_net.pb"])
@pytest.mark.filterwarnings("ignore::netbrew.ops.ArgumentWarning")
def test_operators_that_write_files_are_refused(netbrew, writer, file):
    edited = load_net(f"model/{file}")
    edited.op.extend(net(writer).op)
    save_net(edited, f"model/{file}")
    before = snapshot()
    for line in ("run model", "transform model --pass rules.py:swish --verify -o out"):
        assert "--allow-writes" in netbrew(f"{line} --input x=x.npy", status=2)
    assert writer[0] in netbrew("show model") or file == "init_net.pb"
    assert snapshot() == before


def test_writes_can_be_allowed_and_printing_is_escaped(netbrew):
    save_net(net(("Relu", "x", "y\x1b[2J", {}), ("Print", "y\x1b[2J", [], {})), "prints.pb")
    assert "Tensor y\\x1b[2J" in (output := netbrew("run prints.pb --input x=2")) and "\x1b" not in output
    save_net(net(("Print", "x", [], {"to_file": 1})), "logs.pb")
    netbrew("run logs.pb --input x=2 --allow-writes")
    assert Path("x.log").exists()


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "show", "model"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_script_runs_a_caffe2_program_as_python_would():
    os.mkdir("old")
    Path("old/neighbour.py").write_text("STATUS = 7")
    Path("old/train.py").write_text(
        "import sys, neighbour\n"
        "from caffe2.proto import caffe2_pb2\n"
        "print(__name__, sys.argv, caffe2_pb2.NetDef(name='n').name)\n"
        "sys.exit(neighbour.STATUS)\n"
    )
    done = subprocess.run([*COMMAND, "script", "old/train.py", "--help", "--", "-o"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "__main__ ['old/train.py', '--help', '--', '-o'] n\n")

    Path("fails.py").write_text("1 / 0")
    done = subprocess.run([*COMMAND, "script", "fails.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr and "runpy" not in done.stderr


def test_show_lowered_prints_the_ir_with_symbolic_sizes(capsys):
    assert _cli.main(["show", "model", "--input", "x=2x3", "--lowered", "--free-axes", "x=0"]) == 0
    text = capsys.readouterr().out
    assert "x: float32[s0, 3]" in text and "y: float32[s0, 2]" in text
    assert "Contraction(A=x, B=w" in text and "Epilogue(bias=b)" in text and "Map(" in text


def test_show_lowered_says_what_it_leaves_out(capsys):
    save_net(net(("Unique", "x", "u", {}), ("Negative", "u", "v", {}), ("Negative", "x", "y", {})), "host.pb")
    assert _cli.main(["show", "host.pb", "--input", "x=4:int32", "--lowered"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [
        "Unique (op 0): a host step",
        "Negative (op 1): not lowered, for want of the shape of u",
        "Negative (op 2)",
    ]
    assert _cli.main(["show", "host.pb", "--input", "x=4:int32", "--lowered", "--free-axes", "x=1"]) == 2
