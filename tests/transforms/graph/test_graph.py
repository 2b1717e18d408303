"""The editable view: no edit may change what an in-place net computes, unless it is meant to."""

import numpy as np
import pytest
from random_nets import random_net

from netbrew import ops
from netbrew.net import core
from netbrew.proto import caffe2_pb2, make_argument
from netbrew.transforms import Graph, TransformError, UnknownShape
from netbrew.transforms._graph import sites


def listing(net_def):
    return [f"{','.join(op.output)} = {op.type}({','.join(op.input)})" for op in net_def.op]


def net_of(*lines, **fields):
    """A net from lines such as "y = Add(a,b)", with no check of the operators."""
    net_def = caffe2_pb2.NetDef(name="net", **fields)
    for line in lines:
        outputs, type, inputs = line.replace("(", "=").rstrip(")").replace(" ", "").split("=")
        net_def.op.add(type=type, input=filter(None, inputs.split(",")), output=filter(None, outputs.split(",")))
    return net_def


def holding(net_def, index, *lines):
    net_def.op[index].arg.append(make_argument("then_net", net_of(*lines)))
    return net_def


def run(net_def, blobs):
    blobs = dict(blobs)
    for op in net_def.op:
        if op.type != "If":
            blobs.update(zip(op.output, ops.evaluate(op, [blobs[name] for name in op.input]), strict=True))
        elif blobs[op.input[0]]:
            blobs = run(op.arg[0].n, blobs)
    return blobs


def tangled(seed):
    """A random net that also updates its inputs, with segments of it inside branches."""
    net, feeds = random_net(seed, length=10)
    rng, net_def = np.random.default_rng(seed), net.Proto()
    for number in range(3):
        a, b, c = rng.choice(["a", "b", "c"], 3)
        branch = holding(net_of(f" = If(flag{number})"), 0, f"inner = Sub({a},{b})", f"{c} = Sin(inner)")
        places = [index for index, op in enumerate(net_def.op) if op.type in ("Sigmoid", "Conv", "Mul", "Sum")]
        net_def.op.insert(rng.choice(places), branch.op[0])
        feeds[f"flag{number}"] = np.array(rng.random() < 0.6)
    return net_def, feeds


def test_producers_readers_and_versions():
    graph = Graph(net_of("h = FC(x,w,b)", "h = Relu(h)", "y = Mul(h,h)", "z = Sum(y,h)", "w = Scale(w)"))
    fc, relu, mul, total, update = graph
    assert graph["h"].producer is relu and graph["h"].readers == [mul, total]
    assert relu.inputs == fc.outputs and fc.output.readers == [relu]
    assert graph.inputs["w"].readers == [fc, update] and graph["w"].producer is update
    assert list(graph.find("Relu", "Sum")) == [relu, total] and list(graph.find(name="[hz]")) == [fc, relu, total]
    with pytest.raises(TypeError, match="an argument of its own"):
        next(graph.find(["Relu", "Sum"]))
    assert graph.state == ["w"] and set(graph.kept) == {"z", "w"}
    with pytest.raises(ops.BlobError, match='no blob "H"'):
        graph["H"]


@pytest.mark.parametrize("seed", range(10))
def test_an_unedited_view_writes_back_the_same_bytes(seed):
    net_def, _ = tangled(seed)
    net_def.op.add(type="Unheard", input=["a", "a"], output=["a", "a"]).arg.add(name="x", s=b"\xff")
    before, handles = net_def.SerializeToString(), list(net_def.op)
    graph = Graph(net_def)
    assert len(list(graph.walk())) == 4
    graph.write()
    assert net_def.SerializeToString() == before
    assert all(op is handle for op, handle in zip(net_def.op, handles, strict=True))


@pytest.mark.parametrize("seed", range(60))
def test_random_edits_keep_every_kept_value(seed):
    net_def, feeds = tangled(seed)
    expected = run(net_def, feeds)
    rng, graph = np.random.default_rng(seed), Graph(net_def, keep=["total"])
    kept = set(graph.kept) - {"inner"}
    for _ in range(12):
        nodes = graph.nodes
        node, choice = nodes[rng.integers(len(nodes))], rng.integers(5)
        later = nodes[rng.integers(nodes.index(node), len(nodes))]
        if choice == 0 and node.is_pure:  # compute it again further on, past any writes to its inputs
            for old, new in zip(node.outputs, graph.after(later).like(node), strict=True):
                graph.replace(old, new)
            graph.prune(node)
        elif choice == 1 and node.reads:
            value = node.reads[-1]
            graph.replace(value, graph.before(node).Copy(value))
        elif choice == 2:
            for copy in graph.find("Copy"):
                graph.replace(copy, copy.inputs[0])
        elif choice == 3 and node.is_pure:
            graph.replace(node, graph.before(node).like(node))
        elif choice == 4:
            graph.write()
    graph.write()
    found = run(net_def, feeds)
    for name in kept | feeds.keys():
        np.testing.assert_array_equal(found[name], expected[name], name)


def test_a_read_that_moves_past_an_update_sees_the_old_state():
    net_def = net_of("y = Sqr(w)", "w = Exp(w)")
    graph = Graph(net_def)
    square = graph.nodes[0]
    graph.replace(square, graph.at_end().like(square))
    graph.write()
    assert listing(net_def) == ["w_saved = Copy(w)", "w = Exp(w)", "y = Sqr(w_saved)"]


def test_splicing_after_an_input_leaves_the_input_alone():
    net_def = net_of("y = Mul(x,w)")
    graph = Graph(net_def)
    graph.replace(graph["w"], graph.after(graph["w"]).Sign(graph["w"]))
    graph.write()
    assert listing(net_def) == ["w_sign = Sign(w)", "y = Mul(x,w_sign)"]


def test_a_pass_can_add_state():
    net_def, init = net_of("y = Relu(x)"), caffe2_pb2.NetDef()
    graph = Graph(net_def, init_net=init)
    op = graph.at_end()
    total = op.constant([0.0], "total")
    graph.keep(op.Add(total, graph["y"]), "total")
    graph.write()
    assert listing(net_def)[1] == "total = Add(total,y)" and listing(init) == ["total = GivenTensorFill()"]


def test_editing_while_iterating_and_many_insertions_at_one_place():
    graph = Graph(net_of("a = Relu(x)", "b = Tanh(a)", "c = Sin(b)"))
    seen = []
    for node in graph:
        seen.append(node.type)
        if node.type == "Relu":
            tanh = node.output.readers[0]
            op, value = graph.before(tanh), node.output
            for _ in range(300):
                value = op.Abs(value)
                graph.after(node).Cos(node.output)
            graph.replace(tanh, value)
    positions = [node.position for node in graph]
    assert seen == ["Relu", "Sin"] and len(graph) == 602 and positions == sorted(set(positions))


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (lambda g, relu, tanh: g.remove(relu), r'op 1 \(Tanh\) reads "a"'),
        (lambda g, relu, tanh: g.remove(tanh), '"b" is kept: no operator reads it'),
        (lambda g, relu, tanh: relu.set_input(0, tanh.output), r"before op 1 \(Tanh\) has written it"),
        (lambda g, relu, tanh: g.before(relu).Abs(relu.output), "before op 0"),
        (lambda g, relu, tanh: g.at_end().Abs("a"), "must be Values"),
        (lambda g, relu, tanh: g.at_end().Abs(Graph(net_of("y = Abs(x)"))["y"]), "another graph"),
        (lambda g, relu, tanh: g.rename("a", "x"), "in use"),
        (lambda g, relu, tanh: (g.replace(relu, relu.inputs[0]), g.after(relu)), "no longer"),
    ],
)
def test_impossible_edits_are_refused(edit, says):
    graph = Graph(net_of("a = Relu(x)", "b = Tanh(a)"))
    with pytest.raises(TransformError, match=says):
        edit(graph, *graph)


def test_prune_spares_impure_and_unknown_operators_and_state():
    net_def = net_of("a = Sin(x)", "b = Cos(a)", "r = UniformFill(x)", "u = Unheard(x)", "n = Iter(n)", "y = Abs(x)")
    graph = Graph(net_def)
    graph.keep_only(["y", *graph.state])
    assert graph.prune(*graph) == 2
    assert [node.type for node in graph] == ["UniformFill", "Unheard", "Iter", "Abs"]


def test_external_lists_follow_the_edits():
    net_def = net_of("y = Add(x,b)", "z = Abs(x)", external_input=["x", "b", "spare"], external_output=["y", "z"])
    graph = Graph(net_def)
    graph["y"].producer.set_input(1, graph.value("c"))
    graph.release("z")
    graph.prune(*graph)
    graph.write()
    assert net_def.external_input == ["x", "spare", "c"] and net_def.external_output == ["y"]


def test_rename_reaches_every_version_nested_nets_and_the_init_net():
    net_def = holding(net_of("w = Abs(w)", " = If(flag)", external_input=["w", "flag"]), 1, "y = Sin(w)")
    init = net_of("w = ConstantFill()")
    graph = Graph(net_def, init_net=init)
    graph.rename("w", "v")
    graph.write()
    assert listing(net_def) == ["v = Abs(v)", " = If(flag)"] and net_def.external_input == ["v", "flag"]
    assert listing(net_def.op[1].arg[0].n) == ["y = Sin(v)"] and listing(init) == ["v = ConstantFill()"]


def test_nested_reads_and_writes_are_the_holders():
    graph = Graph(holding(net_of("a = Abs(x)", "y = Cos(x)", " = If(flag)", "z = Exp(y)"), 2, "y = Sin(a)"))
    absolute, cos, branch, exp = graph
    assert absolute.output.readers == cos.output.readers == [branch]
    assert exp.inputs[0].producer is branch and graph.prune(*graph) == 0


def test_arguments_are_typed_and_have_defaults():
    net = core.Net("arguments")
    net.Conv(["x", "w"], "y", kernels=[3, 3], stride_h=2, stride_w=1, pad=0, order="NHWC", exhaustive_search=1)
    (conv,) = Graph(net.Proto())
    args = conv.args
    assert (args["kernel"], args["stride"], args["dilation"], args["group"], args["order"]) == (3, (2, 1), 1, 1, "NHWC")
    assert "kernel" in args and "group" not in args and args.get("colour") is None
    assert args.effective() == {"kernel": 3, "stride": (2, 1), "order": "NHWC"}
    args.update(stride=2, pad=(0, 1, 0, 1), order=None)
    assert [arg.name for arg in conv.op.arg] == ["kernels", "exhaustive_search", "stride", "pads"]


def test_shapes_come_on_demand_and_follow_edits():
    net, init = core.Net("shapes"), core.Net("shapes_init")
    init.XavierFill([], "w", shape=[4, 3, 3, 3])
    net.Relu(net.Conv(["x", "w"], "x", kernel=3), "x")
    net.Gather(["table", "ids"], "rows")
    graph = Graph(net.Proto(), {"x": (2, 3, 8, 8), "ids": (5,)}, init_net=init.Proto())
    assert graph["x"].shape == (2, 4, 6, 6) and graph.inputs["x"].shape == (2, 3, 8, 8)
    graph.nodes[0].args["stride"] = 2
    assert graph["x"].shape == (2, 4, 3, 3) and graph["ids"].dtype == np.int32 and graph["rows"].spec is None
    with pytest.raises(UnknownShape, match=r'"rows".*shapes={"table"'):
        assert graph["rows"].ndim


def test_shapes_of_a_deep_net_need_no_recursion():
    assert Graph(net_of(*["x = Relu(x)"] * 3000), {"x": (2,)})["x"].shape == (2,)


def test_what_is_constant():
    net, init = core.Net("constants"), core.Net("constants_init")
    for name in ("data", "second_input", "bias", "trained"):
        init.ConstantFill([], name, shape=[2])
    init.Scale(init.Const([1.0, 2.0], "weight"), "weight", scale=2.0)
    init.GaussianFill([], "random", shape=[2])
    net.FC(["data", "weight", "bias"], "h")
    net.Sum(["h", "second_input", "trained", "random", net.Sqr("weight", "square"), "fed"], "trained")
    graph = Graph(net.Proto(), init_net=init.Proto())
    assert {name for name, value in graph.inputs.items() if value.is_constant} == {"bias", "weight"}
    graph = Graph(net.Proto(), {"data": (1, 2)}, init_net=init.Proto())
    assert {name for name, value in graph.inputs.items() if value.is_constant} == {"bias", "weight", "random"}
    assert graph["square"].array().tolist() == [4, 16]
    assert graph["random"].array() is None and graph["trained"].array() is None


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_computes_its_outputs(seed):
    net_def, feeds = tangled(seed)
    expected, graph = run(net_def, feeds), Graph(net_def)
    tail = graph.cut(["total"], ["loss"])
    assert listing(tail) == ["wave = Sin(total)", "loss = SumElements(wave)"] and tail.external_input == ["total"]
    head = graph.cut([], ["total", "a"])
    found = run(head, {name: feeds[name] for name in head.external_input})
    np.testing.assert_array_equal(found["total"], expected["total"])
    np.testing.assert_array_equal(found["a"], expected["a"])


def test_sites_follow_renamed_and_retyped_operators():
    net = core.Net("sites")
    net.Relu("x", "y")
    site = sites.site_of(net.Proto(), 0)
    graph = Graph(net.Proto())
    graph.nodes[0].type = "Tanh"
    graph.rename("y", "z")
    graph.write()
    assert "test_graph.py" in site and sites.site_of(net.Proto(), 0) == site
