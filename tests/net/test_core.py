import copy
import random

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net.core._index import BlobIndex
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import sites


def listing(net):
    return [f"{','.join(op.output)} = {op.type}({','.join(op.input)})" for op in net.Proto().op]


def chain():
    net = core.Net("chain")
    net.AddExternalOutput(net.Sum([net.Relu("x", "y").Tanh([], "z"), "w"], "out"))
    return net


# References


def test_a_reference_stands_for_its_name():
    net = core.Net("net")
    blob = core.BlobReference("a/b/c", net)
    assert blob == "a/b/c" and blob == b"a/b/c" and blob != 3
    assert {"a/b/c": 1}[blob] == 1
    assert (blob.GetNameScope(), blob.GetUnscopedName()) == ("a/b/", "c")
    assert ("x/" + blob + "_y") == "x/a/b/c_y" and (blob + "_y").Net() is net
    assert copy.copy(blob) == blob
    with pytest.raises(TypeError, match="Add operator"):
        blob + blob


def test_a_reference_adds_operators_to_its_net():
    net = core.Net("net")
    net.AddExternalInput("x").FC(["w", "b"], "h").Relu(outputs="y")
    assert listing(net) == ["h = FC(x,w,b)", "y = Relu(h)"]
    with pytest.raises(AttributeError, match="belongs to no net"):
        core.BlobReference("x").Relu()


def test_strings_are_scoped_and_references_are_not():
    net = core.Net("net")
    with core.NameScope("s"):
        net.Sum(["a", core.BlobReference("b")], "c")
    assert listing(net) == ["s/c = Sum(s/a,b)"]
    assert net.external_inputs == ["s/a", "b"]


# Names


def test_net_names_are_unique():
    names = [core.Net(name).Name() for name in ("thrice", "thrice_1", "thrice", "thrice")]
    assert names == ["thrice", "thrice_1", "thrice_2", "thrice_3"]


def test_automatic_names_follow_caffe2():
    net = core.Net("auto")
    assert [net.Relu("x"), net.Relu("x"), net.Relu("x", 1)] == [f"{net}/Relu", f"{net}/Relu_2", f"{net}/Relu:0"]
    with core.NameScope("s"):
        assert net.Relu("x") == f"s/{net}/Relu"
        assert [net.NextScopedBlob("t"), net.NextScopedBlob("t")] == ["s/t", "s/t_auto_0"]
    assert [net.NextName(), net.NextName(), net.NextName("p", 1)] == [f"{net}_blob_0", f"{net}_blob_1", f"{net}/p:1"]
    assert net.NextBlob("x") == "x_auto_0"


# Checks at the line that adds


def test_a_misspelt_operator_names_the_nearest():
    with pytest.raises(AttributeError, match=r"Reluu.*Relu"):
        core.Net("net").Reluu("x", "y")


@pytest.mark.parametrize(
    ("add", "error", "says"),
    [
        (lambda net: net.FC(["q"], "y"), ops.NetError, "FC"),
        (lambda net: net.Scale("q", scale="big"), ops.NetError, "scale"),
        (lambda net: net.Scale("q", "y", scale={}), TypeError, "Scale.*scale"),
        (lambda net: net.Sum(["q", 1.5], "y"), TypeError, "Sum.*float"),
        (lambda net: net.AddExternalOutput("y", "nowhere"), ops.BlobError, "nowhere"),
    ],
)
def test_a_failed_add_leaves_the_net_unchanged(add, error, says):
    net = chain()
    before = net.Proto().SerializeToString()
    with pytest.raises(error, match=says):
        add(net)
    assert net.Proto().SerializeToString() == before
    assert net.Scale("x") == f"{net}/Scale"


def test_create_operator_checks_only_known_types():
    op = core.CreateOperator("Novel", "x", ["y"], "label", engine="E", control_input="c", random_seed=4, k=2, no=None)
    assert (op.name, op.engine, op.control_input, op.device_option.random_seed) == ("label", "E", ["c"], 4)
    assert [(arg.name, arg.i) for arg in op.arg] == [("k", 2)]
    with pytest.raises(ops.NetError, match="Relu"):
        core.CreateOperator("Relu", ["a", "b"], "y")


def test_sites_follow_operators_into_other_nets():
    net = chain()
    for relative in (net, net.Clone("clone"), core.Net(net.Proto()), core.Net("host").AppendNet(net)):
        assert "test_core.py" in sites.site_of(relative.Proto(), 1)


# Editing Proto()


def test_edits_through_an_old_handle_are_seen():
    net = core.Net("net")
    proto = net.Proto()
    net.Relu("x", "a")
    net.Relu("a", "b")
    proto.op[0].output[0] = proto.op[1].input[0] = "renamed"
    net.Sum(["renamed", "a"], "c")
    assert net.Proto().external_input == ["x", "a"]
    del proto.op[1]
    assert not net.BlobIsDefined("b")
    proto.op[0].output[0] = "again"
    assert net.BlobIsDefined("again") and not net.BlobIsDefined("renamed")


@pytest.mark.parametrize("seed", range(20))
def test_definitions_match_the_proto_under_random_edits(seed):
    rng = random.Random(seed)
    names = "abcdefghijkl"
    net = chain()
    proto = net.Proto()

    def defined():
        return {*proto.external_input, *(name for op in proto.op for name in op.output)}

    for _ in range(60):
        position, source, target = rng.randrange(len(proto.op)), rng.choice(names), rng.choice(names)
        match rng.randrange(5):
            case 0:
                proto.op.insert(position, core.CreateOperator("Relu", source, target))
            case 1 if len(proto.op) > 1:
                del proto.op[position]
            case 2:
                proto.op[position].output[0] = target
            case 3:
                assert net.BlobIsDefined(source) == (source in defined())
            case _:
                before = defined()
                net.Relu(source, target)
                assert source in before or source in net.Proto().external_input
                net.Proto()


def test_adding_never_rereads_the_net(monkeypatch):
    net = core.Net("long")
    net.Proto().type = "dag"
    monkeypatch.setattr(BlobIndex, "rescan", lambda self: pytest.fail("the whole net was read again"))
    top = net.AddExternalInput("x")
    for layer in range(300):
        top = net.Relu(net.FC([top, f"w{layer}", f"b{layer}"]))
        net.Proto()
    assert top == f"{net}/Relu_300" and len(net.external_inputs) == 601


def test_a_net_copies_its_proto_unless_inplace():
    proto = chain().Proto()
    core.Net(proto).Relu("out", "copied")
    core.Net(proto, inplace=True).Relu("out", "shared")
    assert [op.output[0] for op in proto.op] == ["y", "z", "out", "shared"]


def test_the_proto_can_be_assigned():
    net = core.Net("net")
    net._net = chain().Proto()
    assert net.BlobIsDefined("out") and net.UsesBlob("w") and not net.UsesBlob("out")


# Whole nets


def test_clone_renames_and_masks():
    part = chain().Clone("part", {core.BlobReference("z"): "zz"}, [1, 2], update_external_list=True)
    assert listing(part) == ["zz = Tanh(y)", "out = Sum(zz,w)"]
    assert (part.external_inputs, part.external_outputs) == (["y", "w"], ["out"])


def test_clone_partial_cuts_between_blobs():
    part, outputs = chain().ClonePartial("p", {"y": "given"}, ["out"])
    assert listing(part) == ["p/z = Tanh(given)", "p/out = Sum(p/z,w)"]
    assert (part.external_inputs, outputs) == (["given", "w"], ["p/out"])
    with pytest.raises(ops.BlobError, match="nowhere"):
        chain().ClonePartial("p", ["y"], ["nowhere"])


def test_append_net_joins_the_external_lists():
    tail = core.Net("tail")
    tail.AddExternalOutput(tail.Sum(["out", "x", "extra"], "end"))
    net = chain().AppendNet(tail, core.DeviceOption(caffe2_pb2.CPU, 1))
    assert (net.external_inputs, net.external_outputs) == (["x", "w", "extra"], ["out", "end"])
    assert [op.device_option.device_id for op in net.Proto().op] == [0, 0, 0, 1]
    assert len(net.AppendNet(net).Proto().op) == 8


def test_ssa_counts_writes():
    net = core.Net("net")
    net.Relu(net.Relu("x", "y"), "y")
    ssa, versions = core.get_ssa(net)
    assert ssa == [([("x", 0)], [("y", 1)]), ([("y", 1)], [("y", 2)])]
    assert (versions, core.get_undefined_blobs(ssa)) == ({"x": 0, "y": 2}, {"x"})
    assert core.get_output_producers(ssa) == {("y", 1): 0, ("y", 2): 1}


def test_set_rand_seed():
    net = chain()
    net.set_rand_seed(5)
    assert [op.device_option.random_seed for op in net.Proto().op] == [5, 6, 7]


# Running what was built


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (1.5, None, np.float32(1.5)),
        ([[1, 2]], None, np.array([[1, 2]], np.int64)),
        (np.int32(3), None, np.int32(3)),
        (True, None, np.True_),
        ([True, False], None, np.array([True, False])),
        ([1, 2], np.float64, np.array([1.0, 2.0])),
        ([1, -2], np.int16, np.array([1, -2], np.int16)),
    ],
)
def test_const(value, dtype, expected):
    net = core.Net("net")
    constant = net.Const(value, dtype=dtype)
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(workspace.FetchBlob(constant), expected, strict=True)


def test_a_given_gradient_is_a_blob_name():
    net = core.Net("net")
    gradients = net.AddGradientOperators({net.Scale("x", "y", scale=3.0): "dy"})
    workspace.FeedBlob("x", np.float32([1, 1]))
    workspace.FeedBlob("dy", np.float32([1, 2]))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob(gradients["x"]).tolist() == [3, 6]


@pytest.mark.parametrize(("aggregator", "row_7"), [("sum", 6), ("mean", 3)])
def test_deduplicated_slices(aggregator, row_7):
    net = core.Net("net")
    merged = net.DeduplicateGradientSlices(core.GradientSlice("ids", "rows"), aggregator)
    workspace.FeedBlob("ids", np.int64([7, 2, 7]))
    workspace.FeedBlob("rows", np.float32([[1], [10], [5]]))
    workspace.RunNetOnce(net)
    ids, rows = workspace.FetchBlobs(list(merged))
    assert dict(zip(ids.tolist(), rows.ravel().tolist(), strict=True)) == {7: row_7, 2: 10}


def test_nets_that_span_devices_run_with_no_copies():
    gpu, cpu = core.DeviceOption(caffe2_pb2.CUDA, 1), caffe2_pb2.DeviceOption()
    init, net = core.Net("init"), core.Net("main")
    init.ConstantFill([], "w", shape=[1], value=2.0)
    init.RunAllOnGPU(1)
    net.Negative(net.Sum(["w", "x", "given"], "sum", device_option=gpu), "y")
    clones, devices = core.InjectDeviceCopiesAmongNets([init, net], {core.BlobReference("given"): gpu})
    assert devices == {"w": gpu, "x": cpu, "given": gpu, "sum": gpu, "y": cpu}
    assert [listing(clone) for clone in clones] == [listing(init), listing(net)]
    assert listing(*core.InjectDeviceCopiesAmongNetsWithoutB2D([net])) == listing(net)
    workspace.blobs.update(x=np.float32([1]), given=np.float32([4]))
    for clone in clones:
        workspace.RunNetOnce(clone)
    assert workspace.FetchBlob("y") == -7


def test_an_inserted_operator_runs_at_its_place_and_defines_its_blobs():
    net = core.Net("net")
    net.Scale("x", "y", scale=2.0)
    net.insert_op_at_idx(core.CreateOperator("ConstantFill", [], "x", shape=[1], value=3.0), 0)
    assert listing(net) == ["x = ConstantFill()", "y = Scale(x)"] and net.BlobIsDefined("x")
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob("y") == 6


def test_scoped_external_outputs_get_the_scope():
    net = core.Net("net")
    with core.NameScope("tower"):
        net.Relu("x", "y")
        assert net.AddScopedExternalOutputs("y") == ["tower/y"]
        with pytest.raises(ops.BlobError, match='"tower/z" cannot be an output'):
            net.AddScopedExternalOutputs("z")
    assert net.Proto().external_output == ["tower/y"]


def test_a_net_takes_arguments():
    net = core.Net("net")
    net.AddArgument("sizes", [2, 3])
    assert net.Proto().arg[:] == [caffe2_pb2.Argument(name="sizes", ints=[2, 3])]
