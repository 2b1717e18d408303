"""LSTM, GRU and recurrent_net, against NumPy and finite differences."""

import numpy as np
import pytest
from sequences import BATCH, FEATURES, LENGTHS, TIME, assert_outputs, check_gradients, draw, fc, scan, sigmoid

from netbrew import ops
from netbrew.net import brew, core, gru_cell, recurrent, rnn_cell, workspace
from netbrew.net.model_helper import ModelHelper


@pytest.mark.parametrize(("lengths", "drop"), [("lengths", False), ("lengths", True), (None, False)])
def test_lstm_layers(lengths, drop):
    model = ModelHelper("m")
    options = {"forget_bias": 1, "drop_states": drop, "return_last_layer_only": False}
    outputs = rnn_cell.LSTM(model, "x", lengths, None, FEATURES, [19, 3], "s", **options)
    feeds = draw(model, x=(TIME, BATCH, FEATURES))
    workspace.RunNetOnce(model.net)

    expected, x = [], feeds["x"]
    for layer, first in ("s/layer_0", "s/i2h"), ("s/layer_1", "s/layer_1/i2h"):

        def advance(share, h, c, layer=layer):
            i, f, o, g = np.split(share + fc(feeds, f"{layer}/gates_t", h), 4, axis=-1)
            c = sigmoid(f + 1) * c + sigmoid(i) * np.tanh(g)
            return sigmoid(o) * np.tanh(c), c

        states = [feeds[f"{layer}/initial_{state}_state"] for state in ("hidden", "cell")]
        expected += scan(advance, fc(feeds, first, x), states, LENGTHS if lengths else np.full(BATCH, TIME), drop)
        x = expected[-4]
    assert_outputs(outputs, expected)
    check_gradients(model, draw(model, np.float64, x=(TIME, BATCH, FEATURES)), outputs)


@pytest.mark.parametrize("linear_before_reset", [False, True])
def test_gru(linear_before_reset):
    model = ModelHelper("m")
    outputs = gru_cell.GRU(model, "x", "lengths", ["h0"], FEATURES, 4, linear_before_reset=linear_before_reset)
    shapes = {"x": (TIME, BATCH, FEATURES), "h0": (1, BATCH, 4)}
    feeds = draw(model, **shapes)
    workspace.RunNetOnce(model.net)

    def advance(share, h):
        r, u, o = np.split(share, 3, axis=-1)
        r, u = sigmoid(r + fc(feeds, "reset_gate_t", h)), sigmoid(u + fc(feeds, "update_gate_t", h))
        o = o + (r * fc(feeds, "output_gate_t", h) if linear_before_reset else fc(feeds, "output_gate_t", r * h))
        return [u * h + (1 - u) * np.tanh(o)]

    assert_outputs(outputs, scan(advance, fc(feeds, "i2h", feeds["x"]), feeds["h0"], LENGTHS, False))
    check_gradients(model, draw(model, np.float64, **shapes), outputs[1:])


def test_names_follow_caffe2():
    model = ModelHelper("m")
    with core.NameScope("cpu_0"):
        *outputs, params = rnn_cell.LSTM(model, "x", "lengths", None, 2, 3, "s", return_params=True)
    assert outputs == [f"cpu_0/s/{state}_state_{part}" for state in ("hidden", "cell") for part in ("all", "last")]
    names = "initial_hidden_state", "initial_cell_state", "i2h_w", "i2h_b", "gates_t_w", "gates_t_b"
    assert model.params == [f"cpu_0/s/{name}" for name in names]
    assert params["recurrent"] == {"weights": "cpu_0/s/gates_t_w", "biases": "cpu_0/s/gates_t_b"}
    assert "cpu_0/lengths" in model.Proto().op[-1].input


def test_builders_refuse_by_name():
    model = ModelHelper("m")
    with pytest.raises(TypeError, match="peepholes"):
        gru_cell.GRU(model, "x", None, None, 2, 3, peepholes=True)
    with pytest.raises(ValueError, match="4 blobs"):
        rnn_cell.LSTM(model, "x", None, ["h", "c"], 2, [3, 3])
    hidden, *_ = rnn_cell.LSTM(model, "x", None, None, 2, 3, forward_only=True)
    with pytest.raises(ops.GradientError, match="forward_only"):
        model.AddGradientOperators([hidden])


def test_one_net_serves_changing_shapes_and_weights():
    """With `keep` and in a Predictor, which both pack the weights ahead of the runs."""
    model = ModelHelper("m")
    _, last, *_ = rnn_cell.LSTM(model, "x", None, None, FEATURES, 40, "s")
    model.net.AddExternalOutput(last)
    workspace.RunNetOnce(model.param_init_net)
    predictor = workspace.Predictor(model.InitProto(), model.Proto())
    kept = model.net.Clone("kept")
    workspace.CreateNet(kept, input_blobs=["x"], keep=[])
    rng = np.random.default_rng(0)
    for time, batch in (9, 2), (12, 2), (10, 9), (1, 1), (0, 2), (3, 0), (9, 2):
        feeds = {str(name): workspace.FetchBlob(name) for name in model.params}
        feeds["x"], feeds["s/gates_t_w"] = (rng.random(shape, np.float32) for shape in ((time, batch, 5), (160, 40)))
        for name, value in feeds.items():
            workspace.FeedBlob(name, value)
        workspace.RunNetOnce(model.net)
        expected = workspace.FetchBlob(last)
        assert expected.shape == (1, batch, 40)
        workspace.RunNet(kept)
        np.testing.assert_allclose(workspace.FetchBlob(last), expected, atol=1e-5)
        np.testing.assert_allclose(predictor.run(feeds)[0], expected, atol=1e-5)


def test_inputs_may_be_renamed():
    model = ModelHelper("m")
    hidden, *_ = rnn_cell.LSTM(model, "x", "lengths", None, FEATURES, 3)
    gradient = model.AddGradientOperators([hidden])["gates_t_w"]
    feeds = draw(model, x=(TIME, BATCH, FEATURES))
    workspace.RunNetOnce(model.net)
    expected = workspace.FetchBlob(gradient)

    renames = {"i2h": "gates_t_b", "gates_t_b": "bias", "gates_t_w": "weight", "lengths": "sizes"}
    workspace.ResetWorkspace()
    for name, value in feeds.items():
        workspace.FeedBlob(renames.get(name, name), value)
    workspace.RunNetOnce(model.net.Clone("renamed", renames))
    np.testing.assert_array_equal(workspace.FetchBlob(gradient), expected)


def around(cell, inputs=(("x_t", "x"),), **options):
    """A model that runs the cell, whose state goes from "h_prev" to "h"."""
    model = ModelHelper("outer", param_model=cell)
    return model, recurrent.recurrent_net(model.net, cell.net, inputs, [("h_prev", "h0")], {"h_prev": "h"}, **options)


def test_cell_with_two_sequences_shared_weights_and_overwritten_values():
    cell = ModelHelper("cell")
    brew.fc(cell, "h_prev", "a", 2, 2, axis=2)
    cell.Sin(cell.Mul(["a", "x_t"], "a"), "a")
    cell.FC(["a", "a_w", "a_b"], "b", axis=2)
    cell.Sin("y_t", "y_t")
    cell.Sum([cell.Mul(["b", "y_t"], "b"), "h_prev"], "h")
    model, outputs = around(cell, [("x_t", "x"), ("y_t", "y")])
    feeds = draw(model, np.float64, x=(TIME, BATCH, 2), y=(TIME + 1, BATCH, 2), h0=(BATCH, 2))
    workspace.RunNetOnce(model.net)

    def advance(rows, h):
        return [fc(feeds, "a", np.sin(fc(feeds, "a", h) * rows[0])) * np.sin(rows[1]) + h]

    rows = zip(feeds["x"], feeds["y"], strict=False)
    assert_outputs(outputs, scan(advance, rows, [feeds["h0"]], np.full(BATCH, TIME), False))
    np.testing.assert_array_equal(workspace.FetchBlob("y"), feeds["y"])
    check_gradients(model, feeds, outputs)


@pytest.mark.parametrize("additive", [False, True])
def test_cell_whose_gradient_passes_straight_through(additive):
    cell = ModelHelper("cell")
    if additive:
        cell.Sum(["h_prev", "x_t"], "h")
    else:
        cell.Sum([brew.fc(cell, "h_prev", "mixed", 2, 2, axis=2), "x_t"], "h")
    model, outputs = around(cell)
    check_gradients(model, draw(model, np.float64, x=(TIME, BATCH, 2), h0=(2,)), outputs)


def test_a_state_that_nothing_reads_gets_zeros_from_the_backward_step():
    cell = ModelHelper("cell")
    cell.Sin("x_t", "h")
    model, outputs = around(cell)
    arguments = {arg.name: arg for arg in model.Proto().op[0].arg}
    assert b"h_prev_grad" in arguments["backward_link_internal"].strings
    check_gradients(model, draw(model, np.float64, x=(TIME, BATCH, 2), h0=(2,)), outputs)


def test_cell_with_images():
    cell = ModelHelper("cell")
    cell.Reshape("h_prev", ["image", "flat_shape"], shape=[BATCH, 2, 2, 2])
    cell.Reshape(cell.AveragePool("image", "mean", kernel=3, pad=1), ["flat", "image_shape"], shape=[1, BATCH, 8])
    cell.Sum(["flat", "x_t"], "h")
    model, outputs = around(cell)
    feeds = draw(model, x=(TIME, BATCH, 8), h0=(BATCH, 8))
    workspace.RunNetOnce(model.net)

    def advance(x, h):
        return [h.reshape(BATCH, 2, 4).mean(axis=2).repeat(4, axis=1) + x]

    assert_outputs(outputs, scan(advance, feeds["x"], [feeds["h0"]], np.full(BATCH, TIME), False))


@pytest.mark.parametrize(
    ("add", "says"),
    [
        (lambda cell: cell.Print("x_t", []), "Print .* runs in Python"),
        (lambda cell: cell.Unique(cell.Cast("x_t", "ids", to=2), "found"), "Unique .* step_net"),
        (lambda cell: cell.Relu("lengths_as_floats", "lengths_as_floats"), "belongs to the outer net"),
        (lambda cell: cell.Gather(["lengths", "timestep"], "length"), "holds 3 at position 0"),
    ],
)
def test_what_a_cell_cannot_do_is_named(add, says):
    cell = ModelHelper("cell")
    add(cell)
    cell.Sum(["h_prev", "x_t"], "h")
    model, _ = around(cell, forward_only=True)
    draw(model, x=(TIME, BATCH, 2), h0=(2,), lengths_as_floats=(2,))
    with pytest.raises(ops.NetError, match=says):
        workspace.RunNetOnce(model.net)


def noisy():
    """A model whose state is the sum of two masks, of 0 or 2 and of 0 or 4."""
    cell = ModelHelper("cell")
    first, second = (brew.dropout(cell, "x_t", name, ratio=0.5, is_test=False) for name in "ab")
    cell.Sum([first, second, second], "h")
    workspace.FeedBlob("x", np.ones((TIME, BATCH, 100), np.float32))
    workspace.FeedBlob("h0", np.zeros(100, np.float32))
    return around(cell)


def test_random_operators_draw_anew_in_each_step_and_run():
    model, (states, _) = noisy()
    gradient = model.AddGradientOperators([states])["x"]
    model.net.set_rand_seed(3)
    runs = []
    for _ in range(2):
        workspace.CreateNet(model.net, overwrite=True)
        for _ in range(3):
            workspace.RunNet(model.net)
            runs.append(workspace.FetchBlob(states))
            np.testing.assert_array_equal(workspace.FetchBlob(gradient), runs[-1])
    np.testing.assert_array_equal(runs[:3], runs[3:])
    assert len({step.tobytes() for run in runs for step in run}) == 3 * TIME
    values, counts = np.unique(runs, return_counts=True)
    assert values.tolist() == [0, 2, 4, 6]
    np.testing.assert_allclose(counts / counts.sum(), 0.25, atol=0.03)


@pytest.mark.parametrize(("key", "says"), [(b"", "Dropout .* random_key"), (b"x", "two int32"), (b"no", "two int32")])
def test_random_operators_need_a_key(key, says):
    model, _ = noisy()
    next(arg for arg in model.Proto().op[-1].arg if arg.name == "random_key").s = key
    with pytest.raises(ops.NetError, match=says):
        workspace.RunNetOnce(model.net)


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (1, 0, 2)])
def test_a_whole_state_may_be_an_output(order):
    cell = ModelHelper("cell")
    cell.Sin(cell.Sum(["h_prev", "x_t"], "sum"), "h")
    model, outputs = around(cell, scope="s")
    names, op = [*map(str, outputs), "s/h_prev_states"], model.Proto().op[0]
    op.output[:] = [*(names[at] for at in order), op.output[-1]]
    feeds = draw(model, np.float64, x=(TIME, BATCH, 2), h0=(1, BATCH, 2))
    workspace.RunNetOnce(model.net)
    every, last = scan(lambda x, h: [np.sin(h + x)], feeds["x"], feeds["h0"], np.full(BATCH, TIME), False)
    assert_outputs(names, [every, last, np.concatenate([feeds["h0"], every])])
    check_gradients(model, feeds, names)


def test_executor_hints_are_recorded_and_change_nothing():
    model = ModelHelper("m")
    hidden, *_ = rnn_cell.LSTM(model, "x", None, None, FEATURES, 3)
    recurrent.set_rnn_executor_config(model.Proto().op[1], num_threads=2)
    assert [(arg.name, arg.i) for arg in model.Proto().op[1].arg if "executor" in arg.name] == [
        ("rnn_executor.num_threads", 2)
    ]
    check_gradients(model, draw(model, np.float64, x=(TIME, BATCH, FEATURES)), [hidden])
    with pytest.raises(ValueError, match="not a FC"):
        recurrent.set_rnn_executor_config(model.Proto().op[0], num_threads=2)


def test_damaged_wiring_never_crashes():
    model = ModelHelper("m")
    model.AddGradientOperators(list(rnn_cell.LSTM(model, "x", "lengths", None, FEATURES, 3)))
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        draw(model, x=(TIME, BATCH, FEATURES))
        net = model.net.Clone("damaged").Proto()
        op = [op for op in net.op if op.type.startswith("Recurrent")][rng.integers(2)]
        lists = [op.input, op.output, *(values for arg in op.arg for values in (arg.ints, arg.strings) if values)]
        values = lists[rng.integers(len(lists))]
        at = int(rng.integers(len(values)))
        if rng.random() < 0.2:
            del values[at]
        else:
            choices = [-(2**62), -6, -1, 0, 1, 2, 5, 2**62] if isinstance(values[at], int) else values
            values[at] = choices[rng.integers(len(choices))]
        try:
            workspace.RunNetOnce(net)
        except ops.NetError:
            refused += 1
    assert 50 < refused < 200
