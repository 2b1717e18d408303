"""The limits of docs/limits.md. Run as a program, this file tries each refusal under a cap on memory and time."""

import contextlib
import io
import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import _cli, core, pair, workspace
from netbrew.proto import FormatError, limits, load_net, make_argument, numpy_to_tensor, save_net
from netbrew.proto.blobs import blob_to_records
from netbrew.proto.caffe2_pb2 import BlobProto, NetDef, OperatorDef, TensorProto, TensorProtos
from netbrew.proto.minidb import write_minidb
from netbrew.transforms import Graph, _analysis, passes, shapes
from netbrew.transforms.autodiff import _nested as _nested_gradient
from netbrew.transforms.autodiff import add_gradients

SPARE_BYTES, CPU_SECONDS = 256 << 20, 30  # for all the cases together
HUGE, MANY_AXES = [10**6, 10**6], [2**62] * 50_000


def op(type, inputs, outputs, **arguments):
    return OperatorDef(
        type=type, input=inputs, output=outputs, arg=[make_argument(*each) for each in arguments.items()]
    )


def nested(depth):
    top = net = NetDef(name="deep")
    for _ in range(depth):
        net = net.op.add(type="If", input=["yes"]).arg.add(name="then_net").n
    net.op.append(op("Scale", ["y"], ["y"], scale=2.0))
    return top


def written(name, data=b"", size=None):
    with open(name, "wb") as file:
        file.write(data)
        file.truncate(size)
    return name


def run(*operators):
    workspace.RunNetOnce(NetDef(op=operators))


def command(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        if _cli.main(arguments) == 2:
            raise ValueError(errors.getvalue())


def run_file(*operators, given=()):
    save_net(NetDef(name="net", op=operators), "net.pb")
    command("run", "net.pb", *given)


def run_npy(shape, descr="<f4"):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": tuple(shape)})
    run_file(op("Copy", ["x"], ["y"]), given=["--input", "x=x.npy"])


def load(db):
    run(op("Load", [], ["w"], db=db, db_type="minidb"))


def load_claiming(dims):
    tensor = TensorProto(dims=dims, float_data=[1], segment={"begin": 0, "end": 1})
    write_minidb("db", [("w", BlobProto(name="w", type="Tensor", tensor=tensor).SerializeToString())])
    load("db")


def read_batch(size):
    write_minidb("db", [("key", TensorProtos(protos=[numpy_to_tensor([1])]).SerializeToString())])
    run(op("CreateDB", [], ["r"], db="db", db_type="minidb"), op("TensorProtosDBInput", ["r"], ["x"], batch_size=size))


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


DEEP = "32 levels"
REFUSALS = {
    "binary file": (lambda: load_net(written("a.pb", size=2**31)), "a.pb: .*2 GB.*minidb"),
    "text file": (lambda: load_net(written("a.pbtxt", size=2**31)), "a.pbtxt: .*2 GB"),
    "field that claims 2 GB": (lambda: load_net(written("a.pb", b"\x12\xff\xff\xff\xff\x07abc")), "a.pb is cut off"),
    "record that claims 4 GB": (lambda: load(written("db", struct.pack("<ii", 2**31 - 1, 2**31 - 1))), "cut off"),
    "argument": (lambda: make_argument("values", ones(2**29)), '"values".*2 GB.*minidb'),
    "tensor": (lambda: numpy_to_tensor(ones(2**29)), "2 GB"),
    "record": (lambda: list(blob_to_records("w", ones(2**29), -1)), '"w".*2 GB.*chunk_size'),
    "deep binary": (lambda: load_net(written("a.pb", nested(50).SerializeToString())), f"a.pb .*({DEEP}|damaged)"),
    "deep text": (lambda: load_net(written("a.pbtxt", b"op { arg { n { " * 33 + b"}" * 99)), f"a.pbtxt .*{DEEP}"),
    "endless text": (lambda: load_net(written("a.pbtxt", b"op { arg { n { " * 10**5)), DEEP),
    "endless groups": (lambda: load_net(written("a.pb", b"\xa3\x06" * 10**6)), "a.pb"),
    "saving a deep net": (lambda: save_net(nested(33), "a.pb"), DEEP),
    "deep argument": (lambda: make_argument("then_net", nested(32)), DEEP),
    "deep Net": (lambda: core.Net(nested(20_000)), DEEP),
    "deep run": (lambda: workspace.RunNetOnce(nested(20_000)), DEEP),
    "deep Predictor": (lambda: workspace.Predictor(b"", nested(20_000)), DEEP),
    "deep Graph": (lambda: Graph(nested(20_000)), DEEP),
    "deep shapes": (lambda: shapes.infer_shapes(nested(20_000), {}), DEEP),
    "deep gradients": (lambda: add_gradients(nested(20_000), {"y": None}), DEEP),
    "deep pass": (lambda: passes.remove_dead_code.apply(nested(20_000)), DEEP),
    "fill of 33 axes": (lambda: run_file(op("ConstantFill", [], ["y"], shape=[1] * 33)), "32 axes"),
    "fill of many axes": (lambda: run_file(op("GivenTensorFill", [], ["y"], shape=MANY_AXES, values=[1])), "32 axes"),
    "Reshape to many axes": (lambda: ops.evaluate(op("Reshape", ["x"], ["y", "z"], shape=MANY_AXES), [1.0]), "32 axes"),
    "fill of 2^124": (lambda: run_file(op("ConstantFill", [], ["y"], shape=[2**62] * 2)), r"2\^56"),
    "fill of terabytes": (lambda: run_file(op("ConstantFill", [], ["y"], shape=HUGE)), '"y".*3,725 GiB'),
    "fill over the cap": (lambda: run_file(op("ConstantFill", [], ["y"], shape=[2**28])), "allocate"),
    "fill with no values": (lambda: run_file(op("GivenTensorFill", [], ["y"], shape=HUGE, values=[1])), "there are 1"),
    "feeding terabytes": (lambda: workspace.FeedBlob("x", ones(*HUGE)), '"x".*3,725 GiB'),
    "saved terabytes": (lambda: load_claiming(HUGE), 'db: blob "w".*missing'),
    "saved many axes": (lambda: load_claiming(MANY_AXES), "50,000 axes"),
    "batch": (lambda: read_batch(10**12), "batch of 1,000,000,000,000 records"),
    ".npy of terabytes": (lambda: run_npy(HUGE), "x.npy is cut off"),
    ".npy of 2^124": (lambda: run_npy([2**62] * 2), "x.npy is cut off"),
    ".npy of 100 axes": (lambda: run_npy([1] * 100), "x.npy"),
    ".npy of empty strings": (lambda: run_npy([10**10], "<U0"), "x.npy .*no size"),
}


def try_under_caps():
    import resource

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    for name, (attempt, _) in REFUSALS.items():
        try:
            attempt()
        except (ValueError, ops.NetError) as error:
            print(json.dumps([name, str(error)]), flush=True)


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    child = subprocess.run([sys.executable, __file__], cwd=folder, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stdout[-300:] + child.stderr
    return dict(map(json.loads, child.stdout.splitlines()))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems don't enforce the cap")
def test_what_is_over_a_limit_gets_a_short_message_under_a_cap(messages):
    assert list(messages) == list(REFUSALS)
    for name, (_, says) in REFUSALS.items():
        assert re.search(says, messages[name]) and len(messages[name]) < 400, f"{name}: {messages[name]:.500}"


@pytest.mark.parametrize("name", ["deep.pb", "deep.pbtxt"])
def test_a_net_at_the_depth_limit_is_stored_differentiated_and_run(tmp_path, name):
    net = nested(limits.MAX_NESTING)
    gradient = add_gradients(net, {"y": None})["y"]
    save_net(net, tmp_path / name)
    workspace.FeedBlob("yes", True)
    workspace.FeedBlob("y", np.float32([3]))
    workspace.RunNetOnce(load_net(tmp_path / name))
    assert workspace.FetchBlobs(["y", gradient]) == [6, 2]


def test_a_pair_over_the_limit_names_the_way_round_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    workspace.FeedBlob("w", ones(300))
    with pytest.raises(FormatError, match=r'"w".*2 GB.*save_to_db'):
        pair.save(tmp_path / "model", NetDef(op=[op("PRelu", ["x", "w"], ["y"])]), ["x"], ["y"])
    assert not list(tmp_path.iterdir())


def nested_loops(depth):
    """Each makes one iteration, passes a gradient on to the iteration before, and changes a blob's shape."""
    inner = [op("Scale", ["y"], ["y"], scale=2.0)]
    for level in range(depth):
        go, late, grown = f"go{level}", f"late{level}", f"grown{level}"
        iteration = [op("Add", ["y", late], ["y"]), op("Copy", ["x"], [late]), *inner, op("Copy", ["no"], [go])]
        iteration.append(op("Concat", [grown, grown], [grown, "sizes"], axis=0))
        starts = [op("Copy", [source], [name]) for source, name in (("yes", go), ("x", late), ("x", grown))]
        inner = [*starts, op("While", [go], [], loop_net=NetDef(op=iteration))]
    return NetDef(name="loops", op=[op("Copy", ["x"], ["y"]), *inner])


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(None) or function(*arguments))
    return calls


def test_the_work_on_nested_loops_does_not_double_with_each_level(monkeypatch):
    net = nested_loops(depth := 8)
    inferences = count_calls(monkeypatch, _analysis.shapes, "_infer")
    found = shapes.infer_shapes(net, {"x": (1,)})
    assert found["y"].shape == (1,) and "grown0" not in found and len(inferences) <= depth**2

    cuts = count_calls(monkeypatch, _nested_gradient.NestedGradient, "_cut")
    assert add_gradients(net, {"y": None})["x"] == "x_grad" and len(cuts) <= depth**2
    for name, value in {"x": np.float32([1]), "yes": True, "no": False}.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net)
    assert workspace.FetchBlobs(["y", "x_grad"]) == [2 * (depth + 1)] * 2


def test_edits_of_one_operators_inputs_apply_in_order():
    net = NetDef(op=[op("Sum", ["a", "b", "a", "c"], ["y"])])
    graph = Graph(net)
    (node,), (a, b, c) = graph.nodes, map(graph.value, "abc")
    for old, new in (a, b), (c, a), (b, c):
        graph.replace(old, new)
    assert node.inputs == (c, c, c, a) and (a.readers, b.readers) == ([node], [])


if __name__ == "__main__":
    try_under_caps()
