"""Pairs whose weights are in a safetensors file."""

import copy
import os
import shutil
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from netbrew import ops
from netbrew.net import brew, core, eager, model_helper, onnx, optimizer, pair, workspace
from netbrew.net._cli import main
from netbrew.net._runtime import Workspace
from netbrew.ops._library import weight_files
from netbrew.proto import FormatError, limits, load_net, quantized_type, save_net
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Roles, declare_roles, passes
from netbrew.transforms._graph import fill_operators, fills
from netbrew.transforms.shapes import infer_shapes

X = np.random.default_rng(0).normal(size=(8, 2, 5, 5)).astype(np.float32)


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    """One model, in the folders "plain" and "mapped"."""
    monkeypatch.chdir(tmp_path)
    ops.set_seed(1)
    model = model_helper.ModelHelper("m")
    hidden = brew.spatial_bn(model, brew.conv(model, "data", "conv", 2, 4, 3), "bn", 4, is_test=False)
    brew.fc(model, brew.relu(model, hidden, "relu"), "y", 36, 3)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("data", X)
    workspace.RunNetOnce(model.net)
    pair.save("plain", model, ["data"], ["y"])
    pair.save("mapped", model, ["data"], ["y"], weights="safetensors")
    workspace.ResetWorkspace()


def predict(nets):
    return workspace.Predictor(*nets).run([X])[0]


def assert_predicts(found, tolerance=1e-5):
    np.testing.assert_allclose(found, predict(pair.load("plain")), atol=tolerance)


def weights_file(folder="mapped"):
    [path] = Path(folder).glob("*.safetensors")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def values(init):
    (space := Workspace()).run(init)
    arrays = {name: blob.fetch() for name, blob in space.blobs.items() if blob.type}
    return {name: (array.dtype, array.shape, array.tolist()) for name, array in arrays.items()}


def test_it_predicts_after_a_move_and_from_any_folder(monkeypatch):
    expected = predict(pair.load("plain"))
    os.rename("mapped", "moved")
    nets = pair.load("moved")
    monkeypatch.chdir("plain")
    workspace.ResetWorkspace("root")
    np.testing.assert_array_equal(predict(nets), expected)


def test_the_file_has_the_weights_under_their_names_and_blobs_map_it():
    workspace.RunNetOnce(pair.load("mapped")[0])
    theirs = safetensors.numpy.load_file(weights_file())
    assert set(theirs) == {"conv_w", "conv_b", "bn_s", "bn_b", "bn_rm", "bn_riv", "y_w", "y_b"}
    for name, array in theirs.items():
        np.testing.assert_array_equal(workspace.FetchBlob(name), array, strict=True)
        assert Workspace.current.blobs[name]._pages is not None


def test_it_converts_both_ways_to_the_same_bytes():
    pair.save("a", *pair.load("mapped"))
    pair.save("b", *pair.load("plain"), weights="safetensors")
    pair.save("c", pair.load("mapped"), weights="safetensors")
    assert contents("a") == contents("plain") and contents("b") == contents("c") == contents("mapped")


@pytest.mark.parametrize("weights", ["fills", "safetensors"])
def test_it_is_cut_from_another_folder_and_saved_over_itself(weights, monkeypatch):
    nets, folder = pair.load("mapped"), Path("mapped").resolve()
    monkeypatch.chdir("plain")
    pair.save(folder, nets, ["data"], ["relu"], weights=weights)
    assert predict(pair.load(folder)).shape == (8, 4, 3, 3)
    lingering = list(folder.glob(".netbrew-*")) if os.name == "nt" else []  # the old weights, which `nets` keep open
    assert len(os.listdir(folder)) - len(lingering) == 2 + (weights == "safetensors")


def test_every_kind_of_value_is_kept(monkeypatch):
    monkeypatch.setattr(fills, "_MAX_FILL", 50)
    monkeypatch.setattr(fills, "_PIECE", 32)
    ramp = np.arange(6).reshape(2, 3)
    arrays = {name: ramp.astype(name) for name in ("float16", "int8", "int16", "int64", "uint8", "uint16", "bool")} | {
        "narrow": ramp.astype(ml_dtypes.bfloat16),
        "double": ramp / 7,
        "levels": ramp.astype(np.uint8).view(quantized_type(0.5, 2)),
        "pieces": np.arange(90, dtype=np.float32).reshape(9, 10),
        "__metadata__": np.array(1, np.float32),
        "empty": np.zeros((0, 2), np.float32),
        "words": np.array([b"ale"], object),
    }
    init = NetDef(name="i", op=[fill for item in arrays.items() for fill in fills.piecewise_fills(*item)])
    init.op.extend(fill_operators("mean", np.float32([1, 2])))
    init.op.append(core.CreateOperator("GaussianFill", "mean", "drawn", random_seed=1))
    init.op.append(core.CreateOperator("ConstantFill", [], "ones", shape=[4], value=1.0))
    names = [*arrays, "drawn", "ones"]
    declare_roles(net := NetDef(name="n", external_input=names), constants=names)
    pair.save("all", init, net, weights="safetensors")
    loaded = pair.load("all")
    assert {op.type for op in loaded[0].op} == {"Load", "GivenTensorStringFill", "GaussianFill", "ConstantFill"}
    pair.save("all", loaded)
    for net in loaded[0], pair.load("all")[0]:
        assert [values(net)[name] for name in names] == [values(init)[name] for name in names]


def test_undeclared_roles_stay_as_they_were():
    init, net = core.Net("i"), core.Net("n")
    rng = np.random.default_rng(0)
    arrays = {"x": np.zeros((2, 2)), "w": rng.normal(size=(2, 2)), "b": [1, 2], "mask": np.eye(2), "zeros": [0, 0]}
    for name, array in arrays.items():
        init.GivenTensorFill([], name, shape=np.shape(array), values=np.float32(array))
    net.Mul([net.MatMul([net.Add([net.MatMul(["x", "w"]), "b"], broadcast=1), "mask"]), "zeros"], "y", broadcast=1)
    pair.save("bare", init, net, weights="safetensors")
    for inputs in None, ["x"]:
        before, after = Roles(net, init, inputs), Roles(*pair.load("bare")[::-1], inputs)
        assert (dict(after), after.assumed, after.slots) == (dict(before), before.assumed, before.slots)


def test_saving_holds_one_weight_at_a_time():
    weight = np.ones(2**18, np.float32)
    init = NetDef(name="i", op=[fill for name in "abcdefgh" for fill in fill_operators(name, weight)])
    tracemalloc.start()
    pair.save("big", init, NetDef(name="n"), weights="safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * weight.nbytes < weights_file("big").stat().st_size / 5


def test_only_fills_have_protobufs_limit(monkeypatch):
    weight = np.ones(5000, np.float32)
    nets = NetDef(name="i", op=fill_operators("w", weight)), NetDef(name="n")
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    pair.save("big", nets, weights="safetensors")
    with pytest.raises(FormatError, match='weights="safetensors"'):
        pair.save("small", pair.load("big"))
    assert not os.path.exists("small")


def test_training_changes_neither_the_file_nor_other_users_of_it():
    before, nets = contents("mapped"), pair.load("mapped")
    predictor, model = workspace.Predictor(*nets), pair.to_trainable(*nets)
    assert model.params == pair.to_trainable(*pair.load("plain")).params
    model.AddGradientOperators([model.SoftmaxWithLoss(["y", "label"], ["p", "loss"])[1]])
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("data", X)
    workspace.FeedBlob("label", np.zeros(8, np.int32))
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, 20)
    assert contents("mapped") == before
    pair.save("mapped", model, ["data"], ["y"], weights="safetensors")
    assert weights_file().name not in before and (predict(pair.load("mapped")).argmax(1) == 0).all()
    assert_predicts(predictor.run([X])[0])
    assert_predicts(predict(nets))


def test_copies_of_nets_whose_weights_are_gone_say_so():
    nets = copy.deepcopy(pair.load("mapped"))
    pair.save("mapped", pair.load("plain"), ["data"], ["relu"], weights="safetensors")
    for use in predict, lambda nets: pair.save("a", nets), lambda nets: pair.save("a", nets, weights="safetensors"):
        with pytest.raises(ops.BlobError, match=r"(?s)is gone.*pair\.load again"):
            use(nets)


def test_shapes_modules_and_export(monkeypatch):
    nets, expected = pair.load("mapped"), predict(pair.load("plain"))
    assert infer_shapes(nets[0], {}) == infer_shapes(pair.load("plain")[0], {})
    np.testing.assert_allclose(eager.NetModule(*nets)(X).numpy(), expected, atol=1e-5)
    monkeypatch.chdir("plain")
    assert onnx.verify(onnx.export_model(*nets, {"data": X}), *nets, {"data": X})


@pytest.mark.parametrize(
    "apply",
    [
        lambda init, net: passes.fold_batch_norm.apply(net, {"data": X.shape}, init_net=init, inputs={"data": X}),
        lambda init, net: passes.quantize(samples=X).apply(net, init_net=init),
    ],
    ids=["fold_batch_norm", "quantize"],
)
def test_a_pass_reads_the_weights_and_drops_those_that_it_replaces(apply):
    plain, mapped = pair.load("plain"), pair.load("mapped")
    assert apply(*plain).applied == apply(*mapped).applied > 0
    assert mapped[1] == plain[1] and values(mapped[0]) == values(plain[0])
    pair.save("mapped", mapped, weights="safetensors")
    assert not {"conv_w", "bn_s"} & safetensors.numpy.load_file(weights_file()).keys()
    np.testing.assert_array_equal(predict(pair.load("mapped")), predict(plain))


def test_folded_constants_leave_the_load():
    init, net = pair.load("mapped")
    net.op.insert(0, core.CreateOperator("Transpose", "y_w", "turned"))
    net.op[-1].type, net.op[-1].input[1] = "FCTransposed", "turned"
    assert passes.fold_constants.apply(net, init_net=init).applied == 1
    assert "y_w" not in values(init)
    assert_predicts(predict((init, net)))


def test_the_command_line(capsys):
    assert main(["convert", "plain", "--weights", "safetensors", "-o", "a"]) == 0
    assert main(["convert", "a", "--weights", "fills", "-o", "b"]) == 0
    assert contents("a") == contents("mapped") and contents("b") == contents("plain")
    assert main(["diff", "a", "mapped"]) == main(["diff", "a", "b"]) == 0
    capsys.readouterr()
    shown = [(main(["show", folder, "--input", "data=1x2x5x5"]), capsys.readouterr().out) for folder in "ab"]
    assert shown[0] == shown[1]
    assert main(["run", "a/predict_net.pb", "--init", "a/init_net.pb", "--input", "data=1x2x5x5"]) == 0
    assert main(["transform", "a", "--pass", "fold_batch_norm", "-o", "a"]) == 0
    assert weights_file("a").name != weights_file().name and main(["diff", "a", "mapped"]) == 1
    assert main(["convert", "a", "--weights", "fills", "-o", "a.onnx"]) != 0
    assert "--weights is for writing a pair" in capsys.readouterr().err


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "dbs", "nested"])
@pytest.mark.posix
def test_a_pair_reads_nothing_outside_its_folder(way):
    path = weights_file()
    os.symlink(path.resolve(), "plain/link")
    name = {"absolute": str(path.resolve()), "link": "link"}.get(way, f"../{path}")
    load = core.CreateOperator("Load", [], "y_w", db_type="SafeTensors", **{"dbs" if way == "dbs" else "db": name})
    if way == "nested":
        load = core.CreateOperator("If", "yes", [], then_net=NetDef(op=[load]))
    save_net(NetDef(op=[load]), "plain/init_net.pb")
    with pytest.raises(FormatError, match=r"init_net\.pb loads .* outside its folder"):
        pair.load("plain")


def test_other_nets_get_no_file_into_a_pass_a_pair_or_an_export():
    load = weight_files.weight_load("y_w", str(weights_file().resolve()), "y_w")
    nets = NetDef(name="i", op=[load]), load_net("plain/predict_net.pb")
    assert infer_shapes(nets[0], {}) == {}
    with pytest.raises(ops.OperatorError, match="which is not in a"):
        pair.save("a", nets, weights="safetensors")
    with pytest.raises(ops.OperatorError, match="outside the model's folder"):
        onnx.export_model(*nets, folder="plain")


def test_a_missing_or_cut_file_is_refused_on_loading():
    path = weights_file()
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(FormatError, match=f"{path.name} is cut off"):
        pair.load("mapped")
    path.unlink()
    with pytest.raises(FormatError, match=f"{path.name}, which is missing"):
        pair.load("mapped")


@pytest.mark.posix
def test_a_save_keeps_permissions_and_the_users_files():
    shutil.copy(weights_file(), "plain/model.safetensors")
    os.chmod("plain/init_net.pb", 0o600)
    pair.save("plain", pair.load("mapped"), weights="safetensors")
    assert os.stat(f"plain/{weights_file().name}").st_mode & 0o777 == 0o600 and len(os.listdir("plain")) == 4


def test_load_takes_its_usual_arguments_and_save_is_refused():
    place = {"db": str(weights_file()), "db_type": "safetensors"}
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], load_all=1, add_prefix="old/", **place))
    assert workspace.FetchBlob("old/y_w").shape == (3, 36)
    with pytest.raises(ops.BlobError, match='no blob "y_ww"'):
        workspace.RunOperatorOnce(core.CreateOperator("Load", [], "y_ww", **place))
    with pytest.raises(ops.OperatorError, match="Only Load"):
        workspace.RunOperatorOnce(core.CreateOperator("Save", "old/y_w", [], **place))
    with pytest.raises(ValueError, match='"fills" or "safetensors"'):
        pair.save("a", pair.load("plain"), weights="npz")
