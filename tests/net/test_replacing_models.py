"""A model of several files loads as the whole old one or the whole new one, whatever befalls its writer."""

import itertools
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf.message import DecodeError
from processes import finished, forked, kill

from netbrew.net import core, pair, workspace
from netbrew.net._cli.files import Model
from netbrew.net.onnx import export_model, save_model
from netbrew.net.onnx._import import files as onnx_files
from netbrew.net.pair import _files as pair_files
from netbrew.net.pair._init_nets import with_fills
from netbrew.net.predictor import predictor_exporter
from netbrew.proto import load_net, save_net
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._graph import fill_operators

X = np.ones((1, 300), np.float32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("the user's")


def nets(version):
    """They give y = 11 * version * x, and a mix of two versions gives no multiple of 11."""
    [fill] = fill_operators("w", np.full(300, 10 * version, np.float32))
    layers = [("Mul", ["x", "w"], "t", {}), ("Scale", "x", "u", {"scale": version}), ("Add", ["t", "u"], "y", {})]
    operators = [core.CreateOperator(*head, **arguments) for *head, arguments in layers]
    return NetDef(name="i", op=[fill]), NetDef(name="n", op=operators, external_input=["x", "w"], external_output=["y"])


class Pair:
    files = ("init_net.pb", "predict_net.pb")

    def save_first(self):
        self.save(1)

    def save(self, version):
        pair.save(".", *nets(version))

    def version(self):
        loaded, model = pair.load("."), Model.read(".", None)
        assert (model.init_net, model.net) == loaded
        return next(version for version in range(1, 5) if loaded == nets(version))


class UnsealedPair(Pair):
    """As Caffe2 writes it."""

    def save_first(self):
        for net, name in zip(nets(1), self.files, strict=True):
            Path(name).write_bytes(net.SerializeToString())

    def version(self):
        version, model = super().version(), Model.read("predict_net.pb", "init_net.pb")
        assert tuple(map(load_net, self.files)) == (model.init_net, model.net) == nets(version)
        try:  # Other programs get it whole, or not at all.
            assert tuple(NetDef.FromString(Path(name).read_bytes()) for name in self.files) == nets(version)
        except DecodeError:
            assert version > 1
        return version


class TextPair(Pair):
    files = (*Pair.files, "Init_Net.pbtxt", "predict_net.txt")

    def save_first(self):
        for net, name in zip(nets(1), self.files[2:], strict=True):
            save_net(net, name)


class MappedPair(Pair):
    @property
    def files(self):
        [weights] = Path().glob("weights-*.safetensors")
        return (*Pair.files, weights.name)

    def save(self, version):
        pair.save(".", *nets(version), weights="safetensors")

    def version(self):
        loaded = read_with_fills()
        assert loaded == read_with_fills(lambda: pair_of(Model.read(".", None)))
        return next(version for version in range(1, 5) if loaded == nets(version))


class NewlyMappedPair(MappedPair):
    def save_first(self):
        Pair().save(1)


class FormerlyMappedPair(MappedPair):
    files, save = Pair.files, Pair.save

    def save_first(self):
        MappedPair().save(1)


def pair_of(model):
    return model.init_net, model.net


def read_with_fills(read=lambda: pair.load(".")):
    init, predict = read()
    return with_fills(init), predict


class Onnx:
    files = ("m.onnx", "m.onnx.data")

    def __init__(self):
        self.models = {version: export_model(*nets(version), {"x": X}) for version in range(1, 5)}

    def save_first(self):
        self.save(1)

    def save(self, version):
        save_model(self.models[version], "m.onnx", external_data=True)

    def version(self):
        [y] = onnxruntime.InferenceSession("m.onnx").run(None, {"x": X})
        version, mixed = divmod(int(y[0, 0]), 11)
        assert not mixed
        assert (
            contents(onnx.load("m.onnx"))
            == contents(*onnx_files.load_model("m.onnx"))
            == contents(self.models[version])
        )
        return version


def contents(model, arrays=None):
    data = [arrays[t.name].tobytes() if t.name in (arrays or ()) else t.raw_data for t in model.graph.initializer]
    return list(model.graph.node), data


@pytest.fixture(params=[Pair, UnsealedPair, TextPair, MappedPair, NewlyMappedPair, FormerlyMappedPair, Onnx])
def kind(request):
    return request.param()


def stopped_save(kind, version, step, stop):
    """Save in a child that is stopped just before or after one of its renames. Says whether it got to that step."""

    def save():
        steps, rename = itertools.count(), os.replace

        def replace(*paths):
            next(steps) == step and stop()
            rename(*paths)
            next(steps) == step and stop()

        os.replace = replace
        kind.save(version)

    return finished(forked(save)) != 0


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("stop", [kill, interrupt])
@pytest.mark.posix
def test_a_stopped_save_leaves_a_whole_model_and_the_next_clears_up(kind, stop):
    seen = set()
    for step in itertools.count():
        for name in set(os.listdir()) - {"notes.txt"}:
            os.remove(name)
        kind.save_first()
        if not stopped_save(kind, 2, step, stop):
            break
        listing = sorted(os.listdir())
        seen.add(found := kind.version())
        assert sorted(os.listdir()) == listing  # Readers write nothing.
        assert stop is kill or not any(name.endswith(".tmp") for name in listing)
        stopped_save(kind, 3, step, stop)
        assert kind.version() in (found, 3)
        kind.save(4)
        assert kind.version() == 4 and sorted(os.listdir()) == sorted([*kind.files, "notes.txt"])
    assert seen == {1, 2}


@pytest.mark.posix
def test_ctrl_c_between_the_renames_leaves_a_pair_that_caffe2_reads():
    Pair().save(1)
    assert stopped_save(Pair(), 2, 1, interrupt)
    assert tuple(NetDef.FromString(Path(name).read_bytes()) for name in Pair.files) == nets(2)


@pytest.mark.parametrize("step", [None, 0, 1, 3, 5])
@pytest.mark.parametrize("replaced", [0, 1], ids=Pair.files)
@pytest.mark.posix
def test_one_file_may_be_replaced_on_purpose_even_after_a_kill(replaced, step):
    Pair().save(1)
    stopped_save(Pair(), 2, step, kill)
    expected = list(pair.load("."))
    expected[replaced] = nets(3)[replaced]
    save_net(expected[replaced], Pair.files[replaced])
    assert list(pair.load(".")) == [NetDef.FromString(Path(name).read_bytes()) for name in Pair.files] == expected


def once_before(monkeypatch, module, name, action, calls=0):
    """Do something just before a function is called, after that many calls."""
    function, counter = getattr(module, name), itertools.count()

    def wrapper(*arguments):
        next(counter) == calls and action()
        return function(*arguments)

    monkeypatch.setattr(module, name, wrapper)


@pytest.mark.parametrize("kind", [Pair(), TextPair()], ids=["binary", "text"])
@pytest.mark.replaces_open_files
def test_a_pair_that_is_replaced_between_its_two_reads(kind, monkeypatch):
    kind.save_first()
    once_before(monkeypatch, pair_files, "read_net_file", lambda: kind.save(2), calls=1)
    assert pair.load(".") == nets(2)


@pytest.mark.replaces_open_files
def test_a_pair_that_is_replaced_before_its_weights_are_opened(monkeypatch):
    MappedPair().save(1)
    once_before(monkeypatch, pair_files, "refuse_swapped", lambda: MappedPair().save(2))
    assert read_with_fills() == nets(2)


@pytest.mark.replaces_open_files
def test_an_onnx_model_that_is_replaced_before_its_data_is_read(monkeypatch):
    (kind := Onnx()).save(1)
    once_before(monkeypatch, onnx_files, "_locate", lambda: kind.save(2))
    assert contents(*onnx_files.load_model("m.onnx")) == contents(kind.models[2])


@pytest.mark.replaces_open_files
def test_a_predictor_that_is_replaced_between_its_nets_and_its_parameters(monkeypatch):
    def export(version):
        with workspace.WorkspaceGuard("exporting"):
            init, predict = nets(version)
            workspace.RunNetOnce(init)
            meta = predictor_exporter.PredictorExportMeta(predict, ["w"], ["x"], ["y"])
            predictor_exporter.save_to_db("minidb", "db", meta)

    export(1)
    once_before(monkeypatch, predictor_exporter.utils, "GetNet", lambda: export(2))
    net = predictor_exporter.prepare_prediction_net("db", "minidb")
    workspace.FeedBlob("x", X)
    workspace.RunNet(net)
    assert workspace.FetchBlob("y")[0, 0] == 22


@pytest.mark.posix
def test_two_writers_and_a_reader(kind):
    def read():
        return contents(*onnx_files.load_model("m.onnx")) if isinstance(kind, Onnx) else read_with_fills()

    whole = [contents(kind.models[version]) if isinstance(kind, Onnx) else nets(version) for version in (1, 2, 3)]
    kind.save_first()
    children = {forked(lambda version=version: [kind.save(version) for _ in range(25)]) for version in (2, 3)}
    while children:
        assert read() in whole
        for child, status in [os.waitpid(child, os.WNOHANG) for child in children]:
            children.discard(child)
            assert status == 0
    assert kind.version() in (2, 3) and sorted(os.listdir()) == sorted([*kind.files, "notes.txt"])
