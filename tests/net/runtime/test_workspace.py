"""The runtime's promises about blobs, plans and errors."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_nets import interpret, random_net

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime.placement import Span, place
from netbrew.ops._cpu import commands, executor, jit


def feed(**arrays):
    for name, value in arrays.items():
        workspace.FeedBlob(name, value if isinstance(value, np.ndarray) else np.float32(value))


def classifier():
    net = core.Net("train")
    hidden = net.Relu(net.FC(["x", "w", "b"], "fc"), "hidden")
    net.SoftmaxWithLoss([net.FC([hidden, "w2", "b2"], "scores"), "label"], ["p", "loss"])
    feed(x=np.ones((2, 4), np.float32), w=np.ones((3, 4), np.float32), b=[0, 0, 0], label=np.int32([0, 1]))
    feed(w2=np.zeros((5, 3), np.float32), b2=np.zeros(5, np.float32))
    workspace.CreateNet(net)
    return net


@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("seed", range(40))
def test_plans_agree_with_one_operator_at_a_time(seed, keep, eager_threads):
    """Over three runs, as the nets overwrite their own inputs."""
    net, blobs = random_net(seed, np.float32)
    found = net.AddGradientOperators(["loss"]) if seed % 2 else {}
    keep = keep and [*keep, *(found[name] for name in blobs if name in found)]
    feed(**blobs)
    workspace.CreateNet(net, keep=keep)
    for _ in range(3):
        workspace.RunNet(net)
        blobs = interpret(net.Proto(), blobs)
        for name in map(str, keep or blobs):
            scale = max(1, np.abs(blobs[name]).max())
            np.testing.assert_allclose(workspace.FetchBlob(name), blobs[name], atol=2e-3 * scale, err_msg=name)


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 20), st.integers(0, 8)), max_size=60))
def test_buffers_that_live_together_never_overlap(requests):
    spans = [Span(size, born, born + life) for size, born, life in requests]
    size = place(spans)
    for time in range(30):
        live = sorted((s.offset, s.offset + s.nbytes) for s in spans if s.nbytes and s.born <= time <= s.dies)
        bounds = [0, *(bound for pair in live for bound in pair), size]
        assert bounds == sorted(bounds)


def test_fed_and_fetched_arrays_are_the_users():
    net = core.Net("double")
    net.Scale("x", "x", scale=2.0)
    fed = np.float32([1, 2])
    feed(x=fed)
    workspace.CreateNet(net)
    workspace.RunNet(net)
    fetched = workspace.FetchBlob("x")
    workspace.RunNet(net, 2)
    assert (fed.tolist(), fetched.tolist(), workspace.FetchBlob("x").tolist()) == ([1, 2], [2, 4], [8, 16])


@pytest.mark.parametrize("change", [np.asfortranarray, lambda a: a.astype(">f4"), lambda a: a.repeat(2, 1)[:, ::2]])
def test_any_array_layout_can_be_fed(change):
    value = np.arange(6, dtype=np.float32).reshape(2, 3)
    for _ in range(2):
        feed(x=change(value))
        workspace.RunOperatorOnce(core.CreateOperator("Negative", "x", "y"))
        np.testing.assert_array_equal(workspace.FetchBlob("y"), -value)


def test_strings_and_what_cant_be_fed():
    workspace.FeedBlob("text", "café")
    workspace.FeedBlob("words", np.array(["a", "é"]))
    assert workspace.FetchBlob("text") == "café".encode()
    assert workspace.FetchBlob("words").tolist() == [b"a", "é".encode()]
    with pytest.raises(ops.BlobError, match=r'(?s)"ids".*uint32.*astype'):
        workspace.FeedBlob("ids", np.uint32([1]))
    assert not workspace.HasBlob("ids")


def test_packed_weights_follow_every_kind_of_write():
    layer, update = core.Net("layer"), core.Net("update")
    layer.FC(["x", "w", "b"], "y")
    update.Scale("w", "w", scale=2.0)
    feed(x=[[1, 1]], w=[[1, 2], [0, 0]], b=[0, 0])
    workspace.CreateNet(layer)
    workspace.CreateNet(update)

    def predict():
        workspace.RunNet(layer, 3)
        return workspace.FetchBlob("y")[0, 0]

    assert predict() == 3
    feed(w=[[2, 2], [0, 0]])
    assert predict() == 4
    for expected in 8, 16, 32, 64:
        workspace.RunNet(update)
        assert predict() == expected
    feed(x=np.ones((5, 2), np.float32), w=np.ones((3, 2), np.float32), b=[1, 1, 1])
    assert predict() == 3 and workspace.FetchBlob("y").shape == (5, 3)


def test_new_shapes_compile_nothing():
    net = classifier()
    workspace.RunNet(net)
    compiled = ops.compiled_kernels()
    for batch in [*range(2, 90), 7, 2]:
        feed(x=np.ones((batch, 4), np.float32), label=np.zeros(batch, np.int32))
        workspace.RunNet(net)
        assert workspace.FetchBlob("hidden").tolist() == [[4] * 3] * batch
    assert ops.compiled_kernels() == compiled


def test_state_may_change_its_shape_in_each_run():
    net = core.Net("grow")
    net.Concat(["log", "entry"], ["log", "sizes"], axis=0)
    feed(log=[0], entry=[1, 2])
    workspace.CreateNet(net)
    workspace.RunNet(net, 40)
    assert workspace.FetchBlob("log").tolist() == [0] + [1, 2] * 40


def test_shapes_that_depend_on_data():
    net = core.Net("masked")
    net.SumElements(net.Sqr(net.BooleanMask([net.Negative("x", "n"), "mask"], "picked"), "squares"), "total")
    workspace.CreateNet(net, input_blobs=["x", "mask"], keep=["total"])
    for mask, total in ([1, 0, 1], 10), ([0, 1, 0], 4), ([0, 0, 0], 0), ([1, 1, 0], 5):
        feed(x=[1, 2, 3], mask=np.array(mask, bool))
        workspace.RunNet(net)
        assert workspace.FetchBlob("total") == total


def test_a_blob_that_isnt_kept_says_so():
    net = classifier()
    workspace.RunNet(net)
    workspace.CreateNet(net, overwrite=True, keep=["loss"])
    workspace.RunNet(net)
    assert workspace.FetchBlob("loss") == pytest.approx(np.log(5))
    with pytest.raises(ops.BlobError, match=r'(?s)"hidden".*keep'):
        workspace.FetchBlob("hidden")
    with pytest.raises(ops.BlobError, match=r'(?s)keep names "los".*"loss"'):
        workspace.CreateNet(net, overwrite=True, keep=["los"])


def test_a_wrong_shape():
    net = classifier()
    feed(w2=np.zeros((5, 7), np.float32))
    with pytest.raises(RuntimeError) as caught:
        workspace.RunNet(net)
    line = classifier.__code__.co_firstlineno + 3
    assert str(caught.value).splitlines() == [
        f'FC (op 2 of net "{net.Name()}"): X "hidden" (2, 3) has 3 features, but W "w2" (5, 7) expects 7.',
        f'  Added at test_workspace.py:{line}. "hidden" was last written by op 1 (Relu).',
        '  Pass dim_in=3 where "w2" is created, or change the layers before it.',
    ]
    feed(w2=np.zeros((5, 3), np.float32))
    assert workspace.RunNet(net)


def test_a_label_out_of_range():
    net = classifier()
    workspace.RunNet(net, 3)
    feed(label=np.int32([0, 5]), x=np.full((2, 4), 2, np.float32))
    with pytest.raises(ops.DataError, match=r'(?s)SoftmaxWithLoss \(op 3.*"label".*holds 5.*test_workspace.py'):
        workspace.RunNet(net)
    assert workspace.FetchBlob("hidden").tolist() == [[8] * 3] * 2
    with pytest.raises(ops.BlobError, match="failed"):
        workspace.FetchBlob("loss")
    assert workspace.RunNet(net, allow_fail=True) is False
    feed(label=np.int32([0, 4]))
    workspace.RunNet(net)
    assert workspace.FetchBlob("loss") == pytest.approx(np.log(5))


def test_missing_blobs_and_nets():
    net = core.Net("needy")
    net.Relu("imagee", "y")
    feed(image=[1])
    for action in workspace.CreateNet, workspace.RunNetOnce:
        with pytest.raises(ops.BlobError, match=r'(?s)Relu \(op 0.*no blob "imagee".*test_workspace.py.*"image"'):
            action(net)
    workspace.CreateNet(net, input_blobs=["imagee"])
    with pytest.raises(ops.BlobError, match='"y" has no value yet'):
        workspace.FetchBlob("y")
    with pytest.raises(ops.BlobError, match="overwrite=True"):
        workspace.CreateNet(net)
    with pytest.raises(ops.BlobError, match='no net "other"'):
        workspace.RunNet("other")


def test_a_misspelt_operator_in_a_netdef():
    net = core.Net("typo")
    net.Proto().op.add(type="Reluu", input=["x"], output=["y"])
    with pytest.raises(RuntimeError, match=r'(?s)Reluu \(op 0.*Did you mean "Relu"'):
        workspace.RunNetOnce(net)


def test_a_tensor_larger_than_the_machine_is_refused():
    with pytest.raises(ops.ShapeError, match=r"ConstantFill.*GiB"):
        workspace.RunOperatorOnce(core.CreateOperator("ConstantFill", [], "x", shape=[10**6, 10**6, 100]))
    with pytest.raises(ops.ShapeError, match="possible shape"):
        workspace.RunOperatorOnce(core.CreateOperator("ConstantFill", [], "x", shape=[0, 2, 2**32, 2**32]))


def test_a_created_net_is_a_private_copy():
    net = core.Net("edited")
    net.Scale("x", "y", scale=2.0)
    before = net.Proto().SerializeToString()
    feed(x=[1])
    workspace.CreateNet(net, keep=["y"])
    assert net.Proto().SerializeToString() == before
    net.Proto().op[0].arg[0].f = 5
    workspace.RunNet(net)
    assert workspace.FetchBlob("y") == 2


def test_switching_and_separate_workspaces():
    feed(x=[1])
    with pytest.raises(KeyError), workspace.WorkspaceGuard("other"):
        assert not workspace.HasBlob("x")
        raise KeyError
    assert workspace.CurrentWorkspace() == "default" and workspace.blobs["x"] == 1
    net, totals = core.Net("count"), {}
    net.Add(["total", "step"], "total")

    def count(step):
        own = workspace.Workspace()
        own.feed_blob("total", np.zeros(step, np.float32))
        own.feed_blob("step", np.float32([step]))
        own.create_net(net)
        own.run_net(net, 200)
        totals[step] = own.fetch_blob("total").tolist()

    threads = [threading.Thread(target=count, args=(step,)) for step in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {step: [200 * step] * step for step in (1, 2, 3)}


def test_inferred_shapes_and_the_profile():
    net = classifier()
    given = {"x": [9, 4], "w": [3, 4], "b": [3], "w2": [5, 3], "b2": [5], "label": [9]}
    shapes, types = workspace.InferShapesAndTypes([net], given)
    assert (shapes["p"], shapes["loss"], types["label"]) == ([9, 5], [], core.DataType.INT32)
    assert workspace.InferShapesAndTypes([net])[0]["scores"] == [2, 5]
    times = workspace.BenchmarkNet(net.Name(), 1, 2, True)
    assert len(times) == 5 and min(times) > 0


def test_blobs_is_a_whole_mapping():
    workspace.blobs["x"] = np.float32([1])
    assert workspace.blobs.get("missing", 3) == 3
    assert workspace.blobs.pop("x") == 1
    with pytest.raises(ops.BlobError, match=r'^there is no blob "x"'):
        workspace.blobs["x"]


def test_changes_of_layout_follow_a_changing_batch():
    """Two nets that meet the same lengths must not share the steps that were planned for one of them."""
    feed(w=np.ones((2, 2, 1, 1), np.float32))
    for name in ("first", "second"):
        net = core.Net(name)
        net.Conv(["x", "w"], "y", kernel=1)
        workspace.CreateNet(net, input_blobs=["x"])
        for batch in (2, 11, 12):
            x = np.arange(batch * 18, dtype=np.float32).reshape(batch, 2, 3, 3)
            feed(x=x)
            workspace.RunNet(net)
            np.testing.assert_array_equal(workspace.FetchBlob("y")[:, 0], x.sum(1))


def test_an_unread_output_that_is_written_again_after_a_host_step():
    net = core.Net("again")
    net.Split("x", ["left", "right"], axis=0)
    net.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data + 1))("left", "raised")
    net.Split("raised", ["left", "right"], axis=0)
    feed(x=np.arange(400, dtype=np.float32))
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(workspace.FetchBlob("right"), np.arange(101, 201))


def test_an_init_net_leaves_one_copy_of_its_values():
    def fill(size):
        net = core.Net("init")
        net.GivenTensorFill([], "w", shape=[size], values=np.arange(size, dtype=np.float32))
        return net

    workspace.RunNetOnce(fill(1000))
    net = fill(1 << 20)
    gc.disable()
    tracemalloc.start()
    try:
        workspace.RunNetOnce(net)
        assert tracemalloc.get_traced_memory()[0] < 1.5 * (4 << 20)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_reset_frees_the_memory_at_once():
    workspace.RunNet(classifier())
    memory = weakref.ref(workspace.Workspace.current.blobs["hidden"].memory.bytes)
    gc.disable()
    try:
        workspace.ResetWorkspace()
        assert memory() is None
    finally:
        gc.enable()


def test_a_python_operator_sees_every_blob_as_it_is_at_that_point():
    def count(inputs, outputs, space):
        outputs[0].data[...] += space.blobs["b"].fetch()

    net = core.Net("prying")
    net.Split("x", ["a", "b"], axis=0)
    net.Python(count, pass_workspace=True)([], ["total"])
    net.Relu("a", "b")
    feed(x=[1, 5], total=[0])
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    assert workspace.FetchBlob("total") == 10


def test_an_interrupt_within_an_operator_leaves_its_outputs_without_a_value(monkeypatch):
    monkeypatch.setattr(commands, "TIME_SLICE", 0)
    walk, calls = jit.native(executor.execute).ctypes, []

    def counted(request):
        calls.append(walk(request))
        if len(calls) == last:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(jit.native(executor.execute), "ctypes", counted)
    net, last = classifier(), 0
    workspace.RunNet(net, 2)
    calls.clear()
    workspace.RunNet(net)
    last = 2 * len(calls) - 1  # in the next run, before the loss's last step
    with pytest.raises(KeyboardInterrupt):
        workspace.RunNet(net)
    assert workspace.FetchBlob("scores").shape == (2, 5)
    with pytest.raises(ops.BlobError, match="no value"):
        workspace.FetchBlob("loss")
    workspace.RunNet(net)
    assert workspace.FetchBlob("loss") == pytest.approx(np.log(5))


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("text", ["q", "k", "v"])
def test_strings_in_a_fused_group_are_refused_by_the_operator_that_cannot_take_them(text, before):
    net = core.Net("attention")
    if before:
        net.Sin("other", "wave")
    q, v = (net.Transpose(name, axes=[0, 2, 1, 3]) for name in "qv")
    scores = net.BatchMatMul([q, net.Transpose("k", axes=[0, 2, 3, 1])])
    net.Transpose(net.BatchMatMul([net.Softmax(scores, axis=3), v]), "y", axes=[0, 2, 1, 3])
    feed(**dict.fromkeys(["q", "k", "v", "other"], np.ones((2, 3, 4, 5), np.float32)))
    workspace.FeedBlob(text, np.full((2, 3, 4, 5), b"text", object))
    workspace.CreateNet(net, keep=["y", "wave"][: 1 + before])
    with pytest.raises(ops.NetError, match=r"^BatchMatMul .*string"):
        workspace.RunNet(net)
