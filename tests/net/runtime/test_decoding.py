"""Keys and values that grow by a token at a time: their values, who may see them change, and what they cost."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.proto.caffe2_pb2 import NetDef

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, np.float32)


def decoder(axis=2, groups=1):
    """Attention of the new tokens over all tokens, whose `groups` of heads share their keys."""
    net = core.Net("decoder")
    keys = net.Concat(["past", "new"], ["present", "sizes"], axis=axis)[0]
    wide = net.Reshape(
        net.Tile(net.ExpandDims(keys, dims=[2]), tiles=groups, axis=2), 2, shape=[0, 3 * groups, -1, 20]
    )[0]
    scores = net.Add([net.BatchMatMul(["query", wide], trans_b=1), "mask"])
    net.AddExternalOutput(net.BatchMatMul([net.ReplaceNaN(net.Softmax(scores, axis=3)), wide], "y"), keys)
    return workspace.Predictor(core.Net("init"), net)


def step(predictor, past, tokens=1, groups=1):
    new, query = draw(2, 3, tokens, 20), draw(2, 3 * groups, tokens, 20)
    wanted = np.concatenate([past, new], 2)
    mask = np.triu(np.full((tokens, wanted.shape[2]), -np.inf, np.float32), 1 + past.shape[2])
    y, present = predictor.run({"past": past, "new": new, "query": query, "mask": mask})
    wide = np.repeat(wanted, groups, 1).astype(np.float64)
    weights = np.exp(query @ wide.swapaxes(2, 3) + mask)
    np.testing.assert_allclose(y, weights / weights.sum(3, keepdims=True) @ wide, atol=2e-5)
    np.testing.assert_array_equal(present, wanted)
    return present


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("axis", [2, -2])
def test_outputs_that_are_fed_back_move_only_when_their_room_doubles(axis, groups):
    predictor, outputs = decoder(axis, groups), [draw(2, 3, 0, 20)]
    for tokens in 5, *[1] * 40, 3, 1:
        outputs.append(step(predictor, outputs[-1], tokens, groups))
    assert len({each.ctypes.data for each in outputs[2:]}) <= 4
    for each in outputs:
        np.testing.assert_array_equal(each, outputs[-1][:, :, : each.shape[2]])


def test_an_output_is_writable_until_one_is_fed_back():
    predictor = decoder()
    first = step(predictor, draw(2, 3, 4, 20))
    first[...] = 1
    assert first.flags.c_contiguous
    second = step(predictor, first)
    with pytest.raises(ValueError, match="read-only"):
        second[...] = 0
    assert step(predictor, second.copy()).flags.writeable


def test_continuations_of_one_prefix_do_not_meet():
    predictor = decoder()
    prefix = step(predictor, step(predictor, draw(2, 3, 4, 20)))
    branches = [step(predictor, each) for each in (prefix, prefix, prefix[:, :, :3], prefix[::-1])]
    copies = [each.copy() for each in branches]
    for each in branches:
        step(predictor, step(predictor, each))
    np.testing.assert_equal(branches, copies)


def test_threads_continue_one_prefix():
    predictor = decoder()
    prefix = step(predictor, step(predictor, draw(2, 3, 4, 20)))

    def continued(number):
        past, new = prefix, np.full((2, 3, 1, 20), number, np.float32)
        for _ in range(20):
            mask = np.zeros((1, past.shape[2] + 1), np.float32)
            past = predictor.run({"past": past, "new": new, "query": new, "mask": mask})[1]
        return past

    with ThreadPoolExecutor(4) as threads:
        for number, past in enumerate(list(threads.map(continued, range(8)))):
            assert (past[:, :, 6:] == number).all() and (past[:, :, :6] == prefix).all()


def test_a_refused_call_leaves_the_output_that_it_was_given():
    predictor = decoder()
    past = step(predictor, step(predictor, draw(2, 3, 4, 20)))
    copy = past.copy()
    with pytest.raises(ops.ShapeError):
        predictor.run({"past": past, "new": draw(2, 3, 1, 19), "query": draw(2, 3, 1, 20), "mask": draw(1, 7)})
    step(predictor, draw(*past.shape))
    step(predictor, past)
    np.testing.assert_array_equal(past, copy)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, object])
@pytest.mark.parametrize(("shape", "axis"), [((2, 3), 0), ((2, 3), 1), ((2, 3, 4), 1), ((2, 3, 4), -1), ((5,), 0)])
def test_any_joined_output_can_be_fed_back(shape, axis, dtype):
    net = core.Net("joined")
    net.AddExternalOutput(net.Concat(["x", "new"], ["y", "sizes"], axis=axis)[0])
    predictor, x = workspace.Predictor(core.Net("init"), net), np.zeros(shape, int).astype(bytes).astype(dtype)
    for number in range(4):
        new = np.full(shape, number).astype(bytes).astype(dtype)
        wanted, (x,) = np.concatenate([x, new], axis), predictor.run({"x": x, "new": new})
        np.testing.assert_array_equal(x, wanted, strict=True)


@pytest.mark.parametrize("through_a_copy", [False, True])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_nets_own_cache_grows_in_place(axis, through_a_copy):
    net, space = core.Net("cache"), workspace.Workspace()
    longer = net.Concat(["cache", "new"], ["longer" if through_a_copy else "cache", "sizes"], axis=axis)[0]
    if through_a_copy:
        net.Copy(longer, "cache")
    net.SumElements(longer, "total")
    space.feed_blob("cache", wanted := draw(2, 3, 2, 4))
    space.feed_blob("new", wanted)
    runner, addresses = space.create_net(net, keep=["total"]), set()
    for _ in range(40):
        space.feed_blob("new", new := draw(2, 3, 2, 4))
        runner.run()
        wanted = np.concatenate([wanted, new], axis)
        np.testing.assert_array_equal(space.fetch_blob("cache"), wanted)
        np.testing.assert_allclose(space.fetch_blob("total"), wanted.sum(), atol=1e-4)
        addresses.add(space.blobs["cache"].memory.address)
    pieces = runner._stages[0].plan.layout.pieces
    assert len(addresses) <= 6 and pieces[0].outputs[0].span.home == "cache"
    space.run(core.CreateOperator("Relu", "cache", "cache"))  # other nets read it as any tensor
    np.testing.assert_array_equal(space.fetch_blob("cache"), np.maximum(wanted, 0))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_keys_that_the_mask_hides_are_skipped(hidden):
    """A NaN there would spread, if they were read. The first row sees no key at all."""
    net = core.Net("masked")
    scores = net.Add([net.BatchMatMul(["q", "k"], trans_b=1), "mask"])
    net.AddExternalOutput(net.BatchMatMul([net.ReplaceNaN(net.Softmax(scores, axis=2)), "v"], "y"))
    q, k, v, mask = draw(2, 30, 8), draw(2, 70, 8), draw(2, 70, 8), np.triu(np.full((30, 70), hidden, np.float32), 1)
    weights = np.exp(q @ k.swapaxes(1, 2) + mask)
    wanted, predictor = weights / weights.sum(2, keepdims=True) @ v, workspace.Predictor(core.Net("init"), net)
    poisoned = np.where(np.arange(70)[:, None] < 30, v, np.nan)
    np.testing.assert_allclose(predictor.run({"q": q, "k": k, "v": poisoned, "mask": mask})[0], wanted, atol=1e-5)
    mask[0], wanted[:, 0] = hidden, 0 if hidden == -np.inf else v.mean(1)
    np.testing.assert_allclose(predictor.run({"q": q, "k": k, "v": v, "mask": mask})[0], wanted, atol=1e-5)


def joiner(axis, *more, output="y", times=1):
    concat = core.CreateOperator("Concat", ["x", "new"], [output, "sizes"], axis=axis)
    return workspace.Predictor(core.Net("init"), NetDef(op=[concat, *more], external_output=[output] * times))


def grown(predictor, x, new, **more):
    """The outputs of the second call, which have room after them."""
    for _ in range(2):
        x, *others = predictor.run({"x": x, "new": new, **more})
    return x, *others


def test_an_output_can_grow_along_another_axis():
    (x,) = grown(joiner(2), draw(2, 8, 8, 4), draw(2, 8, 1, 4))
    copy, new = x.copy(), draw(2, 1, 10, 4)
    np.testing.assert_array_equal(joiner(1).run({"x": x, "new": new})[0], np.concatenate([copy, new], 1))
    np.testing.assert_array_equal(x, copy)


def test_a_branch_that_writes_the_output_changes_no_earlier_one():
    negate = NetDef(op=[core.CreateOperator("Negative", "y", "y")])
    predictor = joiner(0, core.CreateOperator("If", "flag", [], then_net=negate))
    (x,) = grown(predictor, draw(8, 4), draw(1, 4), flag=np.array(True))
    copy = x.copy()
    predictor.run({"x": x, "new": draw(1, 4), "flag": np.array(True)})
    np.testing.assert_array_equal(x, copy)


def test_the_output_may_have_the_name_of_another_input():
    x, new = draw(2, 3), draw(1, 3)
    np.testing.assert_array_equal(joiner(0, output="new").run({"new": new, "x": x})[0], np.concatenate([x, new]))


def test_an_output_that_is_listed_twice_has_two_continuations():
    predictor = joiner(0, times=2)
    first, second = grown(predictor, draw(8, 4), draw(1, 4))
    longer = predictor.run({"x": second, "new": draw(1, 4)})[0]
    copy = longer.copy()
    predictor.run({"x": first, "new": draw(1, 4)})
    np.testing.assert_array_equal(longer, copy)


@pytest.mark.parametrize("axis", [0, 2])
def test_a_cache_does_not_grow_if_the_run_fails_before_its_copy(axis):
    net, space = core.Net("cache"), workspace.Workspace()
    longer = net.Concat(["cache", "new"], 2, axis=axis)[0]
    net.Gather(["new", "at"], "row")
    net.Copy(longer, "cache")
    for name, value in {"cache": draw(1, 2, 1, 2), "new": draw(1, 2, 1, 2), "at": np.int32([0])}.items():
        space.feed_blob(name, value)
    space.create_net(net, keep=["row"])
    space.run_net(net, 3)
    before = space.fetch_blob("cache")
    space.feed_blob("at", np.int32([7]))
    with pytest.raises(ops.DataError):
        space.run_net(net)
    np.testing.assert_array_equal(space.fetch_blob("cache"), before)
