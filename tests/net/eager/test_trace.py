"""Tracing, training what was traced, and nets as modules."""

import contextlib
import copy
import functools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import assert_close as close
from calls import holding

from netbrew.net import brew, core, eager, onnx, optimizer, pair, workspace
from netbrew.net.eager import Tensor, ops
from netbrew.net.model_helper import ModelHelper
from netbrew.ops import BlobError, GradientError, NetError, ShapeError
from netbrew.transforms import rewrite
from netbrew.transforms.autodiff import add_gradients

rng = np.random.default_rng(0)
IMAGES, LABELS = rng.standard_normal((8, 2, 4, 4)).astype(np.float32), rng.integers(0, 3, 8)


def types(net):
    return [op.type for op in net.op]


def predict(nets, *inputs):
    return workspace.Predictor(*nets).run(inputs)


class Small(eager.Module):
    def __init__(self, ratio=0.0):
        self.conv, self.norm = eager.Conv(2, 4, 3, pad=1), eager.BatchNorm(4)
        self.drop, self.head = eager.Dropout(ratio), eager.Linear(64, 3)

    def forward(self, image):
        x = self.drop(ops.Relu(self.norm(self.conv(image))))
        return self.head(x.reshape(x.shape[0], -1))


def test_a_trace_is_plain_and_readable():
    module = Small(0.5).eval()
    init, net = eager.trace(module, IMAGES[:1])
    assert types(net) == ["Conv", "SpatialBN", "Relu", "Dropout", "Flatten", "FC"]
    assert list(net.external_input) == ["image", *module.named_tensors()]
    assert [op.output[0] for op in net.op] == ["conv", "norm", "relu", "drop", "flatten", "head"]
    assert (net.name, list(net.external_output)) == ("Small", ["head"])
    close(predict((init, net), IMAGES)[0], module(IMAGES))
    _, net = eager.trace(module, IMAGES, inputs="data", outputs="conv", name="mine")
    assert (net.name, net.op[0].input[0], net.op[0].output[0], net.op[-1].output[0]) == (
        "mine",
        "data",
        "conv_2",
        "conv",
    )


def test_a_function_names_its_tensors_and_modules():
    scale, shifts, layer = Tensor([2.0], True), {"up": Tensor([1.0])}, eager.Linear(4, 2)
    unseen = functools.partial(eager.Linear(2, 2))
    init, net = eager.trace(lambda x: unseen(layer(x * scale + shifts["up"] + np.ones(4) + 0.5)), IMAGES)
    weights = {"scale", "shifts.up", "layer.weight", "layer.bias", "linear.weight", "linear.bias", "constant"}
    assert {op.output[0] for op in init.op} == {"x", *weights} == set(net.external_input)


def test_outputs_that_no_operator_makes():
    w = Tensor([1.0], True)
    nets = eager.trace(lambda x: (x, w, y := x + w, y), IMAGES)
    assert len(set(nets[1].external_output)) == 4
    for got, want in zip(predict(nets, IMAGES), (IMAGES, w, IMAGES + 1, IMAGES + 1), strict=True):
        close(got, want)
    with pytest.raises(TypeError, match="not ndarray"):
        eager.trace(lambda x: IMAGES, IMAGES)
    with pytest.raises(BlobError, match="all different"):
        eager.trace(lambda x: x, IMAGES, outputs="x")
    with pytest.raises(GradientError, match="inside a trace"):
        eager.trace(lambda x: (x * w).backward(), IMAGES)


@pytest.mark.parametrize("example", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0], -1),
        lambda x: x.reshape(-1, x.shape[0]),
        lambda x: x.reshape(x.shape[0] * x.shape[1], 2, -1),
        lambda x: x.reshape(2, x.shape[0], 16),
        lambda x: x.reshape(x.shape[0] * 32 // 4, 4).T.reshape(2, 2, -1).swapaxes(0, 2).flatten(1),
        lambda x: x.transpose(1, 0, 2, 3).flatten(2).reshape(x.shape),
        lambda x: x.mean() + x.mean(0) + x.sum() / x.shape[0] + x.size,
        lambda x: x[:, :1].squeeze() * x.shape[-1] ** -0.5,
        lambda x: x[-1] + x[0, 1] + x[x.shape[0] - 1],
        lambda x: x[1:, 1] - x[:-1, 0, ::-1],
        lambda x: x[::-1, None][::2],
        lambda x: x[: x.shape[0] // 2],
        lambda x: x * ((x.shape[0] - 3) // 2) - (-x.shape[0] // 4),
        lambda x: x[eager.arange(x.shape[0]), x[:, :, 0, 0].argmax(1)],
        lambda x: (picked := x[x > 0]).sum() / picked.shape[0],
        lambda x: ops.Concat(eager.zeros((x.shape[0], 3)), x.flatten(1), axis=1),
        lambda x: x @ x.swapaxes(2, 3) if x.shape[1] == 2 and x.shape == (x * 2).shape else None,
    ],
)
def test_a_trace_takes_any_batch(function, example):
    predictor = workspace.Predictor(*eager.trace(function, IMAGES[:example]))
    for size in 2, 7:
        close(predictor.run([IMAGES[:size]])[0], function(Tensor(IMAGES[:size])))


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_a_slice_of_the_batch_is_pythons_at_any_size(step):
    def slices(x):
        bounds = None, 2, -1, -3, 2 - x.shape[0], x.shape[0] // 2
        return [x[start:stop:step] for start in bounds for stop in bounds]

    predictor = workspace.Predictor(*eager.trace(slices, IMAGES[:1, 0, 0]))
    for size in 0, 1, 5:
        for got, want in zip(predictor.run([x := IMAGES[:size, 0, 0]]), slices(x), strict=True):
            close(got, want)


ALIKE_AT_MANY_LENGTHS = [
    lambda x: x[:4].shape[0],
    lambda x: x[-3:].shape[0],
    lambda x: x[::100].shape[0],
    lambda x: x[60:].shape[0],
    lambda x: x.shape[0] // 100,
    lambda x: x.shape[0] - x.shape[0] // 6 * 6,
    lambda x: x[x.shape[0] // 2 * 2 :].shape[0],
    lambda x: x.reshape(-1, 4)[:2].shape[0],
    lambda x: x[x > 0][:2].shape[0],
]


@pytest.mark.parametrize("size_of", ALIKE_AT_MANY_LENGTHS)
def test_a_size_that_seldom_changes_is_still_worked_out_or_warned_of(size_of):
    predictor = workspace.Predictor(*eager.trace(lambda x: x.sum() * 0 + size_of(x), np.ones((8, 1), np.float32)))
    found = set()
    for x in (np.ones((length, 1), np.float32) for length in (1, 2, 4, 8, 9, 56, 100, 333)):
        with contextlib.suppress(ValueError):  # NumPy can't reshape it
            found.add(expected := size_of(x))
            assert predictor.run([x])[0] == expected
    assert len(found) > 1
    with pytest.raises((eager.TraceWarning, eager.TraceError), match=r"test_trace\.py"):
        eager.trace(lambda x: x * int(size_of(x)), np.ones((8, 1), np.float32))


@pytest.mark.parametrize(
    "pick", [lambda x, y: (x, y), lambda x, y: (x[x > 0], y[y > 0]), lambda x, y: (x, x[: x.shape[0] // 2 * 2])]
)
def test_sizes_that_are_equal_by_chance_are_kept_apart(pick):
    examples = np.ones((2, 2), np.float32)
    with pytest.raises((eager.TraceWarning, eager.TraceError)):
        eager.trace(lambda x, y: x if len({each.shape[0] for each in pick(x, y)}) == 1 else y, *examples)


def test_a_reshape_takes_the_size_that_it_was_given():
    nets = eager.trace(lambda x, y: x.reshape(y.shape[0], -1), *np.ones((2, 2, 6), np.float32))
    assert predict(nets, np.ones((2, 6), np.float32), np.ones((3, 6), np.float32))[0].shape == (3, 4)


def test_sizes_that_are_fixed_or_tied_give_no_warning():
    def function(x, y):
        total, picked = x + y, x[x > 0]
        assert total.shape == x.shape == y.shape and picked.shape == picked.shape
        return total[:1] / total[:1].shape[0] / int(x.size // x.shape[0])

    close(predict(eager.trace(function, IMAGES, IMAGES), IMAGES[:3], IMAGES[:3])[0], IMAGES[:1] / 16)


def test_a_dict_names_the_outputs_and_an_input_may_be_unused_or_indexed():
    nets = eager.trace(lambda unused, x: {"first": x[:, 0], "twice": x * 2}, LABELS, IMAGES)
    assert list(nets[1].external_output) == ["first", "twice"]
    close(eager.NetModule(*nets)(LABELS, IMAGES)[0], IMAGES[:, 0])


def test_floats_are_written_as_floats_as_caffe2_needs():
    _, net = eager.trace(lambda x: ops.Clip(x, min=0, max=np.int64(6)) + eager.ones(4), IMAGES)
    assert {arg.name for op in net.op for arg in op.arg if arg.HasField("f")} == {"min", "max", "value"}


def test_sizes_that_depend_on_data():
    def function(lengths, data):
        packed = ops.PackSegments(lengths, data)
        return packed.sum(1) / packed.shape[1] / packed.shape[2] ** 0.5

    nets = eager.trace(function, [1, 2], IMAGES[0, 0, :3])
    close(predict(nets, np.array([4]), IMAGES[0, 0])[0], IMAGES[0, :1].mean(1) / 2)


def test_an_example_that_is_no_batch():
    nets = eager.trace(lambda x, w: (y := x @ w) / y.shape[1] ** 0.5, IMAGES[0, 0, :3], IMAGES[1, 0])
    close(predict(nets, IMAGES[0, 1], IMAGES[1, 1])[0], IMAGES[0, 1] @ IMAGES[1, 1] / 2)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.numpy(),
        lambda x: np.exp(x),
        lambda x: np.from_dlpack(x),
        lambda x: 1 if x.sum() > 0 else 2,
        lambda x: float(x.max()),
        lambda x: x.detach().tolist(),
        lambda x: ops.UniformFill(shape=[1]).item(),
    ],
)
def test_reading_a_value_into_python_is_refused_with_the_line(read):
    with pytest.raises(eager.TraceError, match=f"test_trace.py:{read.__code__.co_firstlineno}: "):
        eager.trace(lambda x: (read(x), -x)[1], IMAGES)
    read(Tensor(IMAGES))  # and only in a trace


@pytest.mark.parametrize(
    "read",
    [
        lambda x: len(x),
        lambda x: list(x),
        lambda x: range(x.shape[0]),
        lambda x: np.zeros(x.shape),
        lambda x: x.shape[0] ** 0.5,
        lambda x: x.shape[0] == 8,
        lambda x: ops.TopK(x, k=x.shape[0] - 6),
    ],
)
def test_reading_the_batch_size_into_python_fixes_it(read):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predictor = workspace.Predictor(*eager.trace(lambda x: (read(x), -x)[1], IMAGES))
    assert {(each.category, each.filename, each.lineno) for each in caught} == {
        (eager.TraceWarning, __file__, read.__code__.co_firstlineno)
    }
    close(predictor.run([IMAGES]), [-IMAGES])
    with pytest.raises(ShapeError, match="would be wrong for"):
        predictor.run([IMAGES[1:]])


def test_a_trace_that_has_seen_its_other_sizes_takes_no_others(tmp_path):
    short, long = np.ones((2, 3), np.float32), np.ones((2, 9), np.float32)
    assert workspace.Predictor(*eager.trace(lambda x: x.sum(1), short)).run([long])[0].tolist() == [9, 9]
    nets = eager.trace(lambda x: x.sum(1) / x.shape[1], short, outputs="y")
    pair.save(tmp_path, nets, "x", "y")
    trainable = pair.to_trainable(*pair.load(tmp_path))
    workspace.FeedBlob("x", long)
    for use in (
        lambda: workspace.Predictor(*nets).run([long]),
        lambda: eager.NetModule(*nets)(long),
        lambda: workspace.RunNetOnce(trainable.net),
        lambda: onnx.export_model(*nets, {"x": long}),
        lambda: onnx.export_model(*nets, {"x": short}, free_axes={"x": [0, 1]}),
    ):
        with pytest.raises(NetError, match="was made for"):
            use()
    assert workspace.Predictor(*nets).run([short[:1]])[0].tolist() == [1]


def test_stopped_gradients_stay_stopped():
    w = Tensor([3.0], True)

    def function(x):
        with eager.no_grad():
            frozen = w * w
        return x * w * w.detach() + frozen * w + Tensor(w * 2)

    with eager.no_grad():  # has no say inside the trace
        init, net = eager.trace(function, [2.0], outputs="y")
    names = add_gradients(net, {"y": None})
    blobs = holding()
    blobs.run(init)
    blobs.feed_blob("x", np.array([2], np.float32))
    blobs.run(net)
    assert blobs.fetch_blob(names["w"]).item() == eager.grad(function(Tensor([2.0])), [w])[0].item() == 15


def test_state_is_carried_by_the_net_and_not_changed_by_the_trace():
    class Delay(eager.Module):
        def __init__(self):
            self.older, self.old, self.total = Tensor([0.0]), Tensor([1.0]), Tensor([0.0])

        def forward(self, x):
            oldest, before, scratch = self.older.detach(), self.total.detach(), Tensor([5.0])
            self.older.set_data(self.old)
            self.old.set_data(x)
            self.total.set_data(self.total + x)
            scratch.set_data(scratch + x)
            self.total.detach().set_data(x)
            self.older.detach().set_data(x)
            return oldest, before * 2 + self.total + scratch

    module = Delay()
    predictor = workspace.Predictor(*eager.trace(module, [9.0]))
    assert [tensor.item() for tensor in module.named_tensors().values()] == [0, 1, 0]
    for x in np.arange(2, 6, dtype=np.float32)[:, None]:
        close(predictor.run([x]), [each.numpy() for each in module(Tensor(x))])

    module.forward = lambda x: setattr(module, "total", module.total + x) or module.total
    with pytest.raises(eager.TraceError, match='replaced its "total"'):
        eager.trace(module, [1.0])


def test_a_traced_dropout_draws_anew():
    predictor = workspace.Predictor(*eager.trace(eager.Dropout(), IMAGES))
    first, second = (predictor.run([IMAGES])[0] for _ in range(2))
    assert 0.3 < np.mean(first == 0) < 0.7 and (first != second).any()


def test_errors_of_the_net_name_the_traced_line():
    layer, line = eager.Linear(4, 2), sys._getframe().f_lineno + 1
    nets = eager.trace(lambda x: layer(x), IMAGES, name="traced_here")
    with pytest.raises(ShapeError, match=rf'FC(?s:.*)"layer.weight"(?s:.*)test_trace.py:{line}'):
        predict(nets, IMAGES[..., :3])


def test_training_on_the_runtime_matches_eager_training(tmp_path):
    module = Small()
    twin = copy.deepcopy(module)
    model = eager.to_trainable(module, eager.cross_entropy, IMAGES, LABELS, optimizer=eager.SGD(module, 0.1, 0.9))
    assert model.inputs == ["image", "label"] and list(map(str, model.params)) == list(module.named_parameters())
    by_hand = eager.SGD(twin, 0.1, 0.9)
    for size in 8, 5, 8:
        twin.zero_grad()
        loss = eager.cross_entropy(twin(IMAGES[:size]), LABELS[:size])
        loss.backward()
        by_hand.step()
        assert model.step(IMAGES[:size], LABELS[:size]) == pytest.approx(loss.item(), rel=1e-4)
    model.update_module()
    close(module.norm.running_var, twin.norm.running_var)
    close(module.eval()(IMAGES), twin.eval()(IMAGES))
    pair.save(tmp_path, model, "image", "head", workspace=model.workspace)
    close(predict(pair.load(tmp_path), IMAGES)[0], twin(IMAGES))


def built_by_hand():
    model = ModelHelper("by_hand")
    x = brew.spatial_bn(model, brew.conv(model, "image", "conv", 2, 4, 3, pad=1), "norm", 4, is_test=False)
    x = brew.dropout(model, brew.relu(model, x, x), "drop", ratio=0.0, is_test=False)
    brew.fc(model, model.Flatten(x, "flat"), "head", 64, 3)
    return model


def test_a_traced_step_has_the_operators_of_the_hand_built_one():
    model, build = built_by_hand(), functools.partial(optimizer.build_sgd, base_learning_rate=0.1)
    model.AddGradientOperators([model.SoftmaxWithLoss(["head", "label"], ["softmax", "loss"])[1]])
    build(model)
    traced = eager.to_trainable(Small(), eager.cross_entropy, IMAGES, LABELS, optimizer=build)
    assert types(traced.Proto()) == types(model.Proto())


def test_hooks_and_transforms_apply():
    seen = []
    rule = rewrite(lambda op, x: op.Relu(x))(lambda op, x: op.Tanh(x))
    hooks = {"pre_grad_net_transformer_fun": rule, "net_transformer_fun": lambda model, *_: seen.append(model.grad_map)}
    model = eager.to_trainable(Small(), eager.cross_entropy, IMAGES, LABELS, **hooks)
    assert "TanhGradient" in types(model.Proto()) and "conv.weight" in seen[0]
    init, net = eager.trace(Small().eval(), IMAGES)
    assert rule.apply(net, init_net=init).applied == 1


def test_a_table_that_is_read_with_ids_of_different_shapes():
    table, history, target = eager.Embedding(6, 3), rng.integers(0, 6, (5, 4)), rng.integers(0, 6, 5).astype(np.int32)

    def score(history, target):
        return (table(history).mean(1) * table(target) + table(0)).sum()

    sgd = eager.SGD(table, 0.1, momentum=0.5)
    model = eager.to_trainable(score, lambda y: y, (history[:2], target[:2]), optimizer=sgd)
    assert types(model.Proto()).count("Gather") == 3
    model.step(history, target)
    score(history, target).backward()
    sgd.step()
    close(model.workspace.fetch_blob("table.weight"), table.weight)


def test_frozen_layers_get_no_gradient_operators():
    module = Small()
    for parameter in (*module.conv.parameters(), *module.norm.parameters()):
        parameter.requires_grad = False
    model = eager.to_trainable(module, lambda y, want: ((y - want) ** 2).mean(), IMAGES, np.ones((8, 3), np.float32))
    assert list(map(str, model.param_to_grad)) == ["head.weight", "head.bias"]
    assert "ConvGradient" not in types(model.Proto())
    with pytest.raises(GradientError, match="one element"):
        eager.to_trainable(module, lambda y: y, IMAGES)


def test_a_net_as_a_module_gives_the_net_back():
    model = built_by_hand()
    model.net.AddExternalOutput(core.BlobReference("head"))
    module = eager.NetModule(model.param_init_net, model.net)
    assert module.inputs == ["image"] and module.training
    assert list(module.named_parameters()) == list(map(str, model.params))
    init, net = eager.trace(module, IMAGES)
    assert list(net.op) == list(model.Proto().op) and net.name == model.Proto().name
    close(predict((init, net), IMAGES)[0], module(IMAGES))
    assert module.weights["norm_rm"].numpy().any()

    steps = list(module.eval().steps(IMAGES))
    assert [op.type for op, _ in steps] == types(net) and steps[2][1]["norm"].min().item() == 0
    steps[-1][1]["head"].backward()
    assert module.weights["head_b"].grad.tolist() == [8] * 3
    twice = eager.trace(lambda x: module(x) + module(-x), IMAGES)
    close(predict(twice, IMAGES)[0], module(IMAGES) + copy.deepcopy(module)(-IMAGES))
    with pytest.raises(BlobError, match="takes the inputs"):
        module()


def test_a_net_with_control_flow_as_a_module():
    body, net = core.Net("body"), core.Net("branching")
    body.Negative("y", "y")
    net.Copy("x", "y")
    net.If(["flip", "y"], ["y"], then_net=body.Proto())
    module = eager.NetModule(core.Net("nothing"), net, inputs=["x", "flip"])
    assert [module([1.0], [flip]).item() for flip in (False, True)] == [1, -1]
    assert list(eager.trace(module, [1.0], [True])[1].op) == list(net.Proto().op)


def test_a_branch_may_use_blobs_that_its_operator_does_not_list():
    body, net = core.Net("body"), core.Net("branching")
    body.Add(["x", "shift"], "y")
    net.Negative("x", "y")
    net.If(["flip"], [], then_net=body.Proto())
    net.Scale("y", "z", scale=2.0)
    module = eager.NetModule(core.Net("nothing"), net, inputs=["x", "flip", "shift"])
    assert [module([1.0], [flip], [4.0]).item() for flip in (False, True)] == [-2, 10]


def test_work_in_another_thread_is_refused():
    with ThreadPoolExecutor() as threads, pytest.raises(eager.TraceError, match="another thread"):
        eager.trace(lambda x: x + threads.submit(lambda: x * 2).result(), IMAGES)


def test_a_trace_that_is_cut_is_still_held_to_its_sizes(tmp_path):
    nets = eager.trace(lambda x: ops.Tanh(x).sum(1) / x.shape[1], IMAGES)
    pair.save(tmp_path, nets, nets[1].op[0].output, nets[1].external_output)
    predictor = workspace.Predictor(*pair.load(tmp_path))
    close(predictor.run([IMAGES[:3]])[0], IMAGES[:3].mean(1))
    with pytest.raises(ShapeError, match="would be wrong"):
        predictor.run([IMAGES[:, :1]])
