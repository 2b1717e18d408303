"""If, While and Do: how they run, and their gradients against finite differences."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.net_builder import NetBuilder
from netbrew.net.net_builder import ops as block
from netbrew.proto import caffe2_pb2

op = core.CreateOperator
fetch = workspace.FetchBlob


def body(*operators, name="body"):
    return caffe2_pb2.NetDef(name=name, op=operators)


def feed(**values):
    for name, value in values.items():
        workspace.FeedBlob(name, np.asarray(value))


def repeat(iterations, *operators, counter="i"):
    """Operators that run these as often as the blob `iterations` says."""
    test = body(op("Add", [counter, "one"], counter), op("LE", [counter, iterations], f"{counter}_more"), name="test")
    return [
        op("ConstantFill", [], counter, shape=[], value=0),
        op("ConstantFill", [], f"{counter}_more", shape=[], value=1, dtype=core.DataType.BOOL),
        op("While", f"{counter}_more", [], loop_net=body(*operators), cond_net=test),
    ]


def check_gradients(operators, feeds, keep=False):
    """The loss is the sum of squares of "s". Differentiating must leave it as it was."""
    plain = body(*operators, op("Sqr", "s", "squares"), op("SumElements", "squares", "loss"), name="forward")
    net = core.Net(body(*plain.op))
    gradients = net.AddGradientOperators(["loss"])

    def loss(name, **changes):
        feed(one=1, **feeds | changes)
        workspace.RunNet(name)
        return fetch("loss")

    feed(one=1, **feeds)
    floats = [name for name, value in feeds.items() if np.asarray(value).dtype.kind == "f"]
    workspace.CreateNet(plain, overwrite=True)
    workspace.CreateNet(net, keep=["loss", *(gradients[n] for n in floats if n in gradients)] if keep else None)
    assert loss(plain) == pytest.approx(loss(net))
    found = {name: fetch(gradients[name]) if name in gradients else 0 for name in floats}
    for name in floats:
        step = 1e-6 * np.random.default_rng(0).normal(size=np.shape(feeds[name]))
        slope = (loss(plain, **{name: feeds[name] + step}) - loss(plain, **{name: feeds[name] - step})) / 2
        assert np.sum(found[name] * step) == pytest.approx(slope, rel=1e-4, abs=1e-12), name


def test_one_loop_net_gives_each_run_its_own_gradient():
    model, step, test = ModelHelper("powers"), ModelHelper("step"), ModelHelper("test")
    model.net.Const(0, "i")
    model.net.Const(True, "more")
    test.net.LE([test.net.Add(["i", "one"], "i"), "iterations"], "more")
    step.net.Mul(["s", "w"], "s")
    brew.loop(model, "more", ["more", "i", "s"], step, test)
    gradients = model.net.AddGradientOperators(["s"])
    feed(s=1.0, w=2.0, one=1, iterations=0)
    workspace.CreateNet(model.net)
    for iterations in (3, 1, 5, 0):
        feed(s=1.0, iterations=iterations)
        workspace.RunNet(model.net)
        assert (fetch(gradients["w"]), fetch(gradients["s"])) == (iterations * 2.0 ** (iterations - 1), 2.0**iterations)


BODIES = {
    "sum in place": [op("Sum", ["s", "w"], "s")],
    "sine in place": [op("Sin", "s", "s")],
    "branch": [op("GT", ["i", "one"], "late"), op("If", "late", [], then_net=body(op("Mul", ["s", "w"], "s")))],
    "overwritten": [op("Sqr", "w", "s")],
    "delayed": [op("Mul", ["s", "t"], "s"), op("Sin", "w", "t"), op("Cos", "w", "w")],
    "growing": [op("Concat", ["s", "w"], ["s", "split"], axis=0), op("Sin", "s", "s")],
    "sparse": [op("Gather", ["w", "ids"], "rows"), op("Mul", ["s", "rows"], "s")],
    "counter as a factor": [op("Cast", "i", "factor", to="double"), op("Mul", ["s", "factor"], "s")],
}


@pytest.mark.parametrize("iterations", [0, 3])
@pytest.mark.parametrize("name", BODIES)
def test_gradient_of_a_loop(name, iterations):
    s, t, w = np.random.default_rng(1).normal(size=(3, 3))
    check_gradients(
        repeat("iterations", *BODIES[name]), {"s": s, "t": t, "w": w, "ids": [2, 0, 2], "iterations": iterations}
    )


def random_program(rng, depth, names="stuw"):
    operators = []
    for _ in range(rng.integers(1, 4)):
        a, b, out = (str(name) for name in (*rng.choice(list(names), 2), rng.choice(list(names[:3]))))
        kind = rng.integers(6 if depth else 3)
        if kind == 0:
            operators.append(op(str(rng.choice(["Sin", "Tanh", "Copy"])), a, out))
        elif kind < 3:
            operators += [op("Mul" if kind == 1 else "Sum", [a, b], "local"), op("Sin", "local", out)]
        elif kind == 3:
            operators += repeat(f"n{rng.integers(3)}", *random_program(rng, depth - 1), counter=f"i{depth}")
        elif kind == 4:
            nets = {
                name: body(*random_program(rng, depth - 1)) for name in ["then_net", "else_net"][: rng.integers(1, 3)]
            }
            operators.append(op("If", str(rng.choice(["yes", "no"])), [], **nets))
        else:
            read, written = list(dict.fromkeys([a, b])), "xy"[: len({a, b})] + "z" * (out not in (a, b))
            inner = written[read.index(out)] if out in read else "z"
            net = body(op("Mul", ["x", written[len(read) - 1]], "s"), op("Sin", "s", inner))
            bound = {"inner_blobs": list(written), "outer_blobs_idx": range(len(written))}
            operators += [
                op("CreateScope", [], "frames"),
                op("Do", [*read, "frames"], [out, "frames"], net=net, **bound),
            ]
    return operators


@pytest.mark.parametrize("seed", range(40))
def test_gradients_of_random_nested_programs(seed):
    rng = np.random.default_rng(seed)
    start = [op("Copy", name, name) for name in "stu"]  # so that each name's gradient is that of the fed value
    operators = [*start, *random_program(rng, 3), *random_program(rng, 2), op("Sum", ["s", "t", "u"], "s")]
    feeds = dict(zip("stuw", rng.normal(size=(4, 3)), strict=True))
    check_gradients(operators, feeds | {"yes": True, "no": False, "n0": 0, "n1": 2, "n2": 3}, keep=seed % 2)


def test_random_numbers_and_state_are_not_repeated_by_the_gradient():
    iteration = [op("Dropout", "s", ["s", "mask"], ratio=0.5, is_test=0), op("Iter", "count", "count")]
    net = core.Net(body(*repeat("iterations", *iteration)))
    gradient = net.AddGradientOperators(["s"])["s"]
    feed(s=np.ones(200, np.float32), one=1, iterations=2, count=[0])
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(fetch(gradient), fetch("s"))
    assert 25 < np.count_nonzero(fetch("s")) < 75  # each iteration has its own mask
    assert fetch("count") == 2


def test_a_failed_gradient_leaves_the_net_and_names_both_operators():
    net = core.Net(body(op("If", "flag", [], then_net=body(op("Python", "x", "s", token="missing"), name="inner"))))
    net.If("flag", [], then_net=body(op("Sin", "s", "s")))
    before = str(net.Proto())
    with pytest.raises(ops.NetError, match=r'If \(op 0.*Python \(op 0 of net "inner"'):
        net.AddGradientOperators(["s"])
    assert str(net.Proto()) == before


def test_an_error_inside_names_both_operators():
    feed(flag=True, x=np.ones(2), y=np.ones(3))
    with pytest.raises(ops.ShapeError, match=r'If \(op 0 of net "outer"\): Add \(op 0 of net "body"\)'):
        workspace.RunNetOnce(body(op("If", "flag", [], then_net=body(op("Add", ["x", "y"], "z"))), name="outer"))


def undeclared():
    branch = op("If", "empty", [], then_net=body(), else_net=body(op("Mul", ["h", "w"], "y")))
    return body(op("Negative", "x", "h"), op("IsEmpty", "x", "empty"), branch, name="undeclared")


def test_undeclared_blobs_count_as_the_holders():
    feed(x=[1.0])
    with pytest.raises(ops.BlobError, match='"w"'):
        workspace.CreateNet(undeclared())
    feed(w=3.0)
    workspace.CreateNet(undeclared(), keep=["y"])
    for x in ([2.0], []):
        feed(x=x)
        workspace.RunNet("undeclared")
        assert fetch("y") == -6
    assert workspace.Predictor(body(), undeclared()).run({"x": np.ones(1), "w": np.ones(1)}) == [-1]


def test_shapes_that_every_path_agrees_on():
    branches = {"then_net": body(op("Sin", "x", "y"), op("Sin", "x", "z")), "else_net": body(op("Cos", "x", "y"))}
    grow = repeat("one", op("Concat", ["z", "x"], ["z", "split"], axis=0), op("Sin", "y", "y"))
    net = body(op("If", "flag", [], **branches), *grow)
    shapes, _ = workspace.InferShapesAndTypes([net], {"x": [2, 3]})
    assert shapes["y"] == [2, 3] and "z" not in shapes


def test_a_branch_keeps_its_own_blobs_to_itself():
    model, then = ModelHelper("outer"), ModelHelper("then")
    then.net.Sqr(then.net.Negative("x", "t"), "y")
    brew.cond(model, "flag", ["x", "y"], then)
    feed(flag=True, x=3.0, t=7.0)
    workspace.RunNetOnce(model.net)
    assert (fetch("y"), fetch("t")) == (9, 7)


def test_a_gradient_do_starts_from_the_forward_blobs():
    def do(read, written, *operators):
        names = {"inner_blobs": [read, written], "outer_blobs_idx": [0, 1]}
        return op("Do", [read, "frames"], [written, "frames"], net=body(*operators), **names)

    forward = do("x", "y", op("Sqr", "x", "t"), op("Copy", "t", "y"))
    backward = do("dy", "dx", op("Mul", ["t", "dy"], "dx"))
    backward.is_gradient_op = True
    feed(x=3.0, dy=2.0)
    asks = [op("HasScope", "frames", name) for name in ("before", "after")]
    workspace.RunNetOnce(body(op("CreateScope", [], "frames"), forward, asks[0], backward, asks[1]))
    assert workspace.FetchBlobs(["dx", "before", "after"]) == [18, True, False] and not workspace.HasBlob("t")


def test_blocks_become_one_differentiable_net():
    with NetBuilder(_use_control_ops=True, initial_scope=["w"]) as builder:
        s, i = block.Const(1.0), block.Const(0)
        with block.WhileNet():
            with block.Condition():
                block.LE([block.Add([i, block.Const(1)], i), block.Const(3)])
            with block.IfNet(block.EQ([i, block.Const(2)])):
                block.Add([s, "w"], s)
            with block.Else():
                block.Mul([s, "w"], s)
        result = block.Copy(s)
    [net] = builder.get()
    gradient = net.AddGradientOperators([result])["w"]
    feed(w=np.float32(3))
    workspace.RunNetOnce(net)
    assert (fetch(result), fetch(gradient)) == (18, 12)  # 2 w^2


def test_a_clone_renames_inside_nested_nets():
    branch, net = core.Net("branch"), core.Net("holder")
    branch.Sub(["a", "b"], "y")
    net.If("flag", [], then_net=branch.Proto())
    for name, value in {"flag": np.array(True), "a": np.float32(5), "b": np.float32(3)}.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net.Clone("swapped", {"a": "b", "b": "a", "y": "z"}))
    assert workspace.FetchBlob("z") == -2 and not workspace.HasBlob("y")


def maybe_fill(name):
    return op("If", ["cond"], [], then_net=body(op("ConstantFill", [], name, shape=[3], value=7.0)))


def test_a_parents_blob_is_updated_in_place_after_a_branch_that_did_not_write_it():
    parent = workspace.C.Workspace()
    parent.feed_blob("y", np.float32([1, -2, 3]))
    child = workspace.C.Workspace(parent)
    child.feed_blob("cond", np.array(False))
    child.run(body(maybe_fill("y"), op("Relu", "y", "y")))
    assert (child.fetch_blob("y").tolist(), parent.fetch_blob("y").tolist()) == ([1, 0, 3], [1, -2, 3])


def test_each_call_of_a_predictor_updates_the_default_that_its_branch_left():
    net = body(maybe_fill("y"), op("Scale", "y", "y", scale=2.0))
    net.external_output.append("y")
    predictor = workspace.Predictor(body(op("ConstantFill", [], "y", shape=[3], value=1.0)), net)
    assert [predictor.run({"cond": np.array(cond)})[0][0] for cond in (False, True, False, False)] == [2, 14, 2, 2]
