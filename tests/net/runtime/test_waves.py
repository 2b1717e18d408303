"""Small independent operators run at the same time, and nothing else about a run changes."""

import numpy as np
import pytest
from calls import holding

from netbrew import ops
from netbrew.net import brew, core, model_helper, optimizer, workspace
from netbrew.net._runtime import layout
from netbrew.net.modeling.initializers import Initializer
from netbrew.ops import kit
from netbrew.ops._cpu import executor, waves
from netbrew.ops._ir import Steps
from netbrew.ops._schema import registry

TABLES = 6


@pytest.fixture(autouse=True)
def many_threads(monkeypatch):
    ops.set_num_threads(16)
    monkeypatch.setattr(Steps, "part_cost", 1000)


def waves_taken(runner):
    """For each wave that the last run took, its pieces and the most parts in one of its rounds."""
    plan, found = runner._stages[0].plan, []
    for each in plan.layout._waves:
        row = plan.executable._words[plan.executable._commands.starts[each.start] :]
        if row[executor.LENGTH] == executor.HEADER + waves._ARGUMENTS:
            rounds, row = row[executor.HEADER + waves._ROUNDS], row[row[executor.LENGTH] :]
            found.append((len(each), row[executor.WORK :: row[executor.LENGTH]][:rounds].max()))
    return found


def recommender():
    model = model_helper.ModelHelper("recommender")
    features = [brew.fc(model, "x", f"fc{at}", 16, 8) for at in range(3)]
    for at in range(TABLES):
        table = model.create_param(f"table{at}", [50, 8], Initializer("GaussianFill"))
        features.append(model.net.SparseLengthsSum([table, f"ids{at}", "lengths"], f"pooled{at}"))
    joined = brew.concat(model, features, "joined")
    sides = [model.net.Tanh(brew.fc(model, joined, f"side{at}", 8 * len(features), 4)) for at in range(2)]
    model.AddGradientOperators([model.net.SumSqrElements(model.net.Mul(sides), "loss")])
    optimizer.build_adam(model, 0.01)
    return model


def feed(batch, seed=0):
    rng = np.random.default_rng(seed)
    workspace.FeedBlob("x", rng.standard_normal((batch, 16), np.float32))
    workspace.FeedBlob("lengths", np.full(batch, 3, np.int32))
    for at in range(TABLES):
        workspace.FeedBlob(f"ids{at}", rng.integers(50, size=3 * batch))


def train(batches, keep):
    workspace.ResetWorkspace()
    ops.set_seed(0)
    model, taken = recommender(), []
    workspace.RunNetOnce(model.param_init_net)
    feed(1)
    runner = workspace.C.Workspace.current.create_net(model.net, keep=keep)
    for step, batch in enumerate(batches):
        feed(batch, step)
        runner.run()
        taken.append(waves_taken(runner))
    return [workspace.FetchBlob(name) for name in ("loss", *model.params)], taken


@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("batches", [[40] * 3, [30, 40, 1, 2000, 0, 35]], ids=["fixed", "changing"])
def test_training_overlaps_and_keeps_its_bits(batches, keep, monkeypatch):
    found, taken = train(batches, keep)
    assert any(pieces >= TABLES and parts >= TABLES for pieces, parts in taken[-1])
    assert 2000 not in batches or len(taken[3]) < len(taken[-1])  # large steps are better off alone
    monkeypatch.setattr(layout, "find_waves", lambda *_: [])
    np.testing.assert_equal(found, train(batches, keep)[0])


def test_two_threads_have_no_waves():
    ops.set_num_threads(2)
    assert train([40], None)[1] == [[]]


@pytest.mark.parametrize("bad", range(TABLES))
def test_a_failure_names_its_operator_and_leaves_the_earlier_blobs(bad):
    model = recommender()
    workspace.RunNetOnce(model.param_init_net)
    feed(40)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net)
    before = [workspace.FetchBlob(name) for name in model.params]
    feed(40, seed=1)
    for at in {bad, TABLES - 1}:
        workspace.FeedBlob(f"ids{at}", np.arange(120))
    with pytest.raises(ops.DataError, match=f'"ids{bad}".* holds 50'):
        workspace.RunNet(model.net)
    np.testing.assert_equal([workspace.FetchBlob(name) for name in model.params], before)
    for at in range(bad):
        rows = workspace.FetchBlob(f"table{at}")[workspace.FetchBlob(f"ids{at}")]
        np.testing.assert_allclose(workspace.FetchBlob(f"pooled{at}"), rows.reshape(40, 3, 8).sum(1), atol=1e-5)
    for at in range(bad, TABLES):
        with pytest.raises(ops.BlobError, match="failed"):
            workspace.FetchBlob(f"pooled{at}")


def test_state_after_a_check_is_left_alone():
    net = core.Net("checked")
    net.Gather(["table", "ids"], "rows")
    net.Scale("state", "state", scale=2.0)
    net.Copy("table", "copy")
    ones = np.ones((300, 8), np.float32)
    space = holding(table=ones, state=ones, copy=3 * ones, ids=np.arange(1, 301))
    with pytest.raises(ops.DataError):
        space.create_net(net).run()
    np.testing.assert_equal([space.fetch_blob("state"), space.fetch_blob("copy")], [ones, 3 * ones])


def test_a_write_waits_for_the_reads_before_it_and_a_profile_runs_each_operator_once():
    net = core.Net("rotating")
    net.Scale("a", "old", scale=1.0)
    for name in "abc":
        net.Scale(name, name, scale=2.0)
    ones = np.ones(1500, np.float32)
    runner = (space := holding(a=ones, b=ones, c=ones)).create_net(net)
    runner.run()
    assert [pieces for pieces, _ in waves_taken(runner)] == [3]
    runner.timings = [0.0] * 4
    runner.run()
    assert [set(space.fetch_blob(name)) for name in ("old", *"abc")] == [{2}, {4}, {4}, {4}]
    assert all(runner.timings)


@kit.kernel
def _take_a_number(X: kit.Flat, counter: kit.Flat, Y: kit.Flat):
    counter[0] += 1
    for i in range(len(X)):
        Y[i] = counter[0]


def test_a_users_operators_with_side_effects_keep_their_order(monkeypatch):
    monkeypatch.setattr(registry, "_registry", dict(registry._registry))
    counter = np.zeros(1, np.float32)
    define = kit.operator("TakeANumber", pure=False, lower=lambda steps, X, Y: steps.run(_take_a_number, X, counter, Y))
    define(lambda X: X.like())
    net = core.Net("in order")
    for name in "abcd":
        net.TakeANumber("x", name)
    runner = (space := holding(x=np.ones(1500, np.float32))).create_net(net)
    runner.run()
    assert [space.fetch_blob(name)[0] for name in "abcd"] == [1, 2, 3, 4]
    assert not waves_taken(runner)
