"""One plan serves every batch, length and image size, and gives the bits of a plan that was made for those sizes."""

import numpy as np
import pytest

from netbrew.net import brew, core, model_helper, optimizer
from netbrew.net._runtime import plan
from netbrew.net.modeling.initializers import Initializer
from netbrew.net.workspace import Workspace

WIDTH, HEADS, WORDS = 32, 4, 50


@pytest.fixture
def plans(monkeypatch):
    """Those that have been made."""
    made, init = [], plan.Plan.__init__
    monkeypatch.setattr(plan.Plan, "__init__", lambda self, *args: made.append(self) or init(self, *args))
    return made


def transformer(model, trains):
    net = model.net

    def table(name, rows):
        return model.create_param(name, [rows, WIDTH], Initializer("XavierFill"))

    def dense(x, name, inputs=WIDTH, outputs=WIDTH):
        return brew.fc(model, x, name, inputs, outputs, axis=2)

    def heads(x, name):
        split = net.Reshape(dense(x, name), 2, shape=[0, 0, HEADS, -1])[0]
        return net.Transpose(split, axes=[0, 2, 1, 3])

    def norm(x):
        return net.LayerNorm(x, 3, axis=2)[0]

    x = net.Add([net.Gather([table("words", WORDS), "ids"]), net.Gather([table("places", 200), "positions"])])
    for layer in range(2):
        q, k, v = (heads(x, f"{name}{layer}") for name in "qkv")
        scores = net.Add([net.Scale(net.BatchMatMul([q, k], trans_b=1), scale=0.3), "mask"])
        mixed = net.Transpose(net.BatchMatMul([net.Softmax(scores, axis=3), v]), axes=[0, 2, 1, 3])
        x = norm(net.Add([x, dense(net.Reshape(mixed, 2, shape=[0, 0, -1])[0], f"o{layer}")]))
        wide = net.Gelu(dense(x, f"up{layer}", outputs=64))
        x = norm(net.Add([x, dense(wide, f"down{layer}", inputs=64)]))
    return net.Reshape(dense(x, "logits", outputs=WORDS), 2, shape=[-1, WORDS])[0]


def texts(rng, batch, length):
    return {
        "ids": rng.integers(WORDS, size=(batch, length)),
        "positions": np.arange(length),
        "mask": np.triu(np.full((length, length), -1e4, np.float32), 1),
        "label": rng.integers(WORDS, size=batch * length, dtype=np.int32),
    }


def convolutional(model, trains):
    def block(x, name, inputs, outputs, kernel, **window):
        x = brew.conv(model, x, name, inputs, outputs, kernel, pad=kernel // 2, **window)
        return brew.relu(
            model,
            brew.spatial_bn(model, x, f"{name}_bn", outputs, is_test=not trains),
            f"{name}_relu",
        )

    x = brew.max_pool(model, block("data", "stem", 3, 32, 5, stride=2), "pool", kernel=3, stride=2, pad=1)
    x = model.net.Add([x, block(x, "winograd", 32, 32, 3)])
    x = block(block(block(x, "expand", 32, 48, 1), "depthwise", 48, 48, 3, group=48), "project", 48, 16, 1, stride=2)
    x = model.net.PadImage(model.net.ResizeNearest(x, height_scale=2.0, width_scale=2.0), pad=1, mode="reflect")
    x = brew.average_pool(model, x, "smooth", kernel=3, pad=1)
    return brew.fc(model, brew.average_pool(model, x, "mean", global_pooling=True), "logits", 16, 10)


def images(rng, batch, height, width):
    data = rng.standard_normal((batch, 3, height, width), np.float32)
    return {"data": data, "label": rng.integers(10, size=batch, dtype=np.int32)}


@pytest.mark.parametrize("keeps_all", [False, True])
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("build", "draw", "sizes"),
    [
        (transformer, texts, [(2, 7), (3, 9), (1, 1), (1, 150), (9, 2), (4, 4), (16, 33), (5, 1), (2, 7)]),
        (convolutional, images, [(2, 20, 24), (3, 33, 17), (1, 9, 9), (1, 224, 160), (8, 64, 64), (2, 15, 120)]),
    ],
)
def test_one_plan_serves_all_sizes(build, draw, sizes, trains, keeps_all, plans):
    model = model_helper.ModelHelper("any_size")
    result = logits = build(model, trains)
    if trains:
        result = model.net.SoftmaxWithLoss([logits, "label"], ["probabilities", "loss"])[1]
        model.AddGradientOperators([result])
        optimizer.build_sgd(model, 0.01)
    rng, lasting, keep = np.random.default_rng(0), Workspace(), None if keeps_all else [str(result)]
    lasting.run(model.param_init_net)
    state, counts = [name for name in lasting.blobs if "mutex" not in name], []
    for size in sizes:
        (fresh := Workspace()).run(model.param_init_net)
        feeds = {name: lasting.fetch_blob(name) for name in state}
        for name, value in feeds.items():
            fresh.feed_blob(name, value)
        for name, value in draw(rng, *size).items():
            fresh.feed_blob(name, value), lasting.feed_blob(name, value)
        fresh.create_net(model.net, keep=keep).run()
        plans.clear()
        (lasting.nets.get(model.net.Name()) or lasting.create_net(model.net, keep=keep)).run()
        counts.append(len(plans))
        for name in str(result), *state:
            np.testing.assert_array_equal(lasting.fetch_blob(name), fresh.fetch_blob(name), f"{name} at {size}")
    assert counts == [1, 1, *[0] * (len(sizes) - 2)]  # the first is for its very sizes


def test_a_size_that_an_operator_has_to_know_gets_a_plan_for_each_value(plans):
    net, workspace = core.Net("bilinear"), Workspace()
    net.UpsampleBilinear("x", "y", height_scale=2.0, width_scale=1.0)
    for batch, height in (1, 2), (2, 3), (3, 3), (4, 4), (5, 3), (6, 4):
        workspace.feed_blob("x", np.full((batch, 1, height, 2), batch, np.float32))
        (workspace.nets.get(net.Name()) or workspace.create_net(net)).run()
        np.testing.assert_allclose(workspace.fetch_blob("y"), np.full((batch, 1, 2 * height, 2), batch), rtol=1e-6)
    (segment,) = workspace.nets[net.Name()]._stages.values()
    assert [bool(each.dynamic) for each in segment.planner.plans] == [True, True, False]
