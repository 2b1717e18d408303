"""The cells of rnn_cell, against NumPy and finite differences."""

import numpy as np
import pytest
from sequences import BATCH, FEATURES, LENGTHS, TIME, assert_outputs, check_gradients, draw, fc, scan, sigmoid

from netbrew import ops
from netbrew.net import brew, core, gru_cell, pair, rnn_cell, workspace
from netbrew.net.attention import AttentionType
from netbrew.net.model_helper import ExtractPredictorNet, ModelHelper
from netbrew.transforms import passes

X = {"x": (TIME, BATCH, FEATURES)}
SOURCE, SOURCE_LENGTHS = 6, np.array([6, 1, 3], np.int32)


def lstm(features=FEATURES, units=4, **options):
    return rnn_cell.LSTMCell(features, units, 0.0, False, **options)


def unit(gates, c):
    i, f, o, g = np.split(gates, 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def lstm_layer(feeds, scope, x, first=None):
    """An LSTM's outputs, from its trained initial states."""
    states = [feeds[f"{scope}/initial_{state}_state"] for state in ("hidden", "cell")]
    shares = fc(feeds, first or f"{scope}/i2h", x)
    return scan(lambda share, h, c: unit(share + fc(feeds, f"{scope}/gates_t", h), c), shares, states, LENGTHS, False)


def run(model, outputs, **shapes):
    """Check the gradients, and then run the net on the feeds that are returned."""
    check_gradients(model, draw(model, np.float64, **shapes), dict.fromkeys(outputs))
    feeds = draw(model, **shapes)
    workspace.RunNetOnce(model.net)
    return feeds


@pytest.mark.parametrize("name", ["MILSTM", "LayerNormLSTM", "LayerNormMILSTM"])
def test_lstm_variants(name):
    model = ModelHelper("m")
    outputs = getattr(rnn_cell, name)(model, "x", "lengths", ["h0", "c0"], FEATURES, 4, drop_states=True)
    feeds = run(model, outputs, **X, h0=(BATCH, 4), c0=(4,))

    def advance(x, h, c):
        if "MI" in name:
            h = fc(feeds, "prev_t", h)
            gates = feeds["alpha"] * x * h + feeds["beta1"] * h + feeds["beta2"] * x + feeds["b"]
        else:
            gates = x + fc(feeds, "gates_t", h)
        if "Norm" in name:
            gates = (gates - gates.mean(-1, keepdims=True)) / np.sqrt(gates.var(-1, keepdims=True) + 1e-4)
            gates = gates * feeds["gates_t_norm_scale"] + feeds["gates_t_norm_bias"]
        return unit(gates, c)

    assert_outputs(outputs, scan(advance, fc(feeds, "i2h", feeds["x"]), [feeds["h0"], feeds["c0"]], LENGTHS, True))


@pytest.mark.parametrize(
    ("activation", "lengths", "drop"), [("tanh", "lengths", False), ("relu", "lengths", True), ("relu", None, False)]
)
def test_basic_rnn(activation, lengths, drop):
    model = ModelHelper("m")
    outputs = rnn_cell.BasicRNN(model, "x", lengths, None, FEATURES, 4, activation=activation, drop_states=drop)
    feeds = run(model, outputs, **X)
    activate = np.tanh if activation == "tanh" else lambda x: np.maximum(x, 0)

    def advance(x, h):
        return [activate(x + fc(feeds, "gates_t", h))]

    shares, sizes = fc(feeds, "i2h", feeds["x"]), LENGTHS if lengths else np.full(BATCH, TIME)
    assert_outputs(outputs, scan(advance, shares, [feeds["initial_hidden_state"]], sizes, drop))


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize("residual", [[], [1], [2], [0, 1, 2]])
def test_residual_layers(residual, unrolled):
    model = ModelHelper("m")
    cell = rnn_cell.MultiRNNCell([lstm(), lstm(4), lstm(4)], residual, name="s")
    cell = rnn_cell.UnrolledCell(cell, TIME) if unrolled else cell
    output, histories = cell.apply_over_sequence(model, "x", "lengths")
    feeds = run(model, [output, histories[3]], **X)

    x, expected = feeds["x"], []
    for layer in range(3):
        expected += lstm_layer(feeds, f"s/layer_{layer}", x, None if layer else "s/i2h")
        x = expected[-4] + (x if layer and layer in residual else 0)
    assert_outputs([output, *histories], [x, *expected])


@pytest.mark.parametrize("function", [rnn_cell.LSTM, gru_cell.GRU])
def test_unrolling_keeps_parameters_and_values(function):
    looped, unrolled = ModelHelper("looped"), ModelHelper("unrolled")
    with core.NameScope("outer"):
        arguments = "x", core.BlobReference("lengths"), None, FEATURES, [4, 2], "s"
        expected = function(looped, *arguments, return_last_layer_only=False)
        outputs = function(unrolled, *arguments, return_last_layer_only=False, static_rnn_unroll_size=TIME)
    assert sorted(map(str, unrolled.params)) == sorted(map(str, looped.params))
    assert "RecurrentNetwork" not in {op.type for op in unrolled.Proto().op}
    assert outputs[0].GetNameScope() == "outer/s/layer_0/"
    draw(looped, **{"outer/x": X["x"]})
    workspace.RunNetOnce(looped.net)
    workspace.RunNetOnce(unrolled.net)
    assert_outputs(outputs, map(workspace.FetchBlob, expected))

    draw(looped, **{"outer/x": (2 * TIME, BATCH, FEATURES)})
    with pytest.raises(ops.NetError, match="Split"):
        workspace.RunNetOnce(unrolled.net)


class Leaky(rnn_cell.RNNCell):
    """Written the short way, and without extra_inputs."""

    def apply_override(self, model, input_t, seq_lengths, states, timestep):
        mixed = brew.fc(model, states[0], "mix", FEATURES, FEATURES, axis=2)
        return [model.Sum([model.Sin(mixed, "wave"), input_t], "h")]

    def get_state_names_override(self):
        return ["h_t"]


class Doubled(rnn_cell.RNNCell):
    """Written the long way, with an output that is no state."""

    def _apply(self, model, input_t, seq_lengths, states, timestep, extra_inputs=None):
        return [model.Add([states[0], input_t], self.scope("total"))]

    def get_state_names(self):
        return [self.scope("total_t")]

    def _prepare_output(self, model, states):
        return model.Scale(states[0], self.scope("doubled"), scale=2.0)


def test_own_cells_in_a_loop_and_step_by_step():
    model, cell = ModelHelper("m"), rnn_cell.MultiRNNCell([Doubled("a"), Leaky("b")], name="s")
    assert cell.get_state_names() == ["s/layer_0/a/total_t", "s/layer_1/b/h_t"]
    output, _ = cell.apply_over_sequence(model, "x", None, ["t0", "h0"])
    states, stepped = ["t0", "h0"], ModelHelper("stepped", param_model=model)
    for row in stepped.Split("x", TIME, axis=0):
        last, states = cell.apply(stepped, row, None, states, "unused")
    assert model.params == ["s/layer_1/b/mix_w", "s/layer_1/b/mix_b"]
    feeds = run(model, [output], **X, t0=(1, BATCH, FEATURES), h0=(1, BATCH, FEATURES))
    workspace.RunNetOnce(stepped.net)

    doubled = 2 * (feeds["t0"] + feeds["x"].cumsum(axis=0))
    advance = lambda x, h: [np.sin(fc(feeds, "s/layer_1/b/mix", h)) + x]  # noqa: E731
    assert_outputs([output, last], scan(advance, doubled, feeds["h0"], np.full(BATCH, TIME), False))


@pytest.mark.parametrize("options", [{"is_test": False}, {"is_test": True}, {"is_test": False, "forward_only": True}])
def test_dropout_spares_the_states(options):
    model = ModelHelper("m")
    cell = rnn_cell.DropoutCell(lstm(units=30, name="s"), 0.5, **options)
    output, histories = cell.apply_over_sequence(model, "x", "lengths")
    feeds = draw(model, **X)
    workspace.RunNetOnce(model.net)
    expected = lstm_layer(feeds, "s", feeds["x"])
    assert_outputs(histories, expected)
    factors = set(np.round(workspace.FetchBlob(output) / workspace.FetchBlob(histories[0]), 3).flat)
    assert factors == ({1} if any(options.values()) else {0, 2})


def test_dropout_between_layers_has_the_gradient_of_its_masks():
    model = ModelHelper("m")
    cell = rnn_cell.MultiRNNCell([rnn_cell.DropoutCell(lstm(), 0.5, is_test=False), lstm(4)], name="s")
    output, histories = cell.apply_over_sequence(model, "x", "lengths")
    model.net.set_rand_seed(1)
    feeds = run(model, [output], **X)
    undropped = lstm_layer(feeds, "s/layer_1", workspace.FetchBlob(histories[0]))[0]
    assert not np.allclose(workspace.FetchBlob(output), undropped, atol=1e-2)


def test_extracting_a_predictor_looks_into_the_step():
    def extracted(is_test):
        model = ModelHelper("m")
        cell = rnn_cell.MultiRNNCell([rnn_cell.DropoutCell(lstm(), 0.5, is_test=is_test), lstm(4)])
        output, _ = cell.apply_over_sequence(model, "x")
        return ExtractPredictorNet(model.Proto(), ["x"], [output], device=core.DeviceOption(0, 3))[0].Proto()

    steps = [arg.n for arg in extracted(is_test=True).op[-1].arg if arg.name == "step_net"]
    assert {op.device_option.device_id for op in steps[0].op} == {3}
    with pytest.raises(ValueError, match=r"Dropout .* is_test=0"):
        extracted(is_test=False)


def test_to_inference_switches_off_dropout_between_layers():
    model = ModelHelper("m")
    cell = rnn_cell.MultiRNNCell([rnn_cell.DropoutCell(lstm(), 0.5, is_test=False), lstm(4)], name="s")
    output, _ = cell.apply_over_sequence(model, "x", "lengths")
    feeds = draw(model, **X)
    passes.to_inference.apply(model.Proto(), keep=[str(output)])
    workspace.RunNetOnce(model.net)
    hidden = lstm_layer(feeds, "s/layer_0", feeds["x"], "s/i2h")[0]
    assert_outputs([output], lstm_layer(feeds, "s/layer_1", hidden)[:1])


def attend(feeds, kind, h, context, coverage):
    """The next context, and the weights as (batch, source time)."""
    values = feeds["source"]
    query = fc(feeds, "s/weighted_decoder_hidden_state", h) if "s/weighted_decoder_hidden_state_w" in feeds else h
    if kind == AttentionType.Dot:
        scores = (values * query).sum(-1)
    else:
        total = query + (feeds["keys"] if "keys" in feeds else fc(feeds, "s/weighted_encoder_outputs", values))
        if kind == AttentionType.Recurrent:
            total += fc(feeds, "s/weighted_prev_attention_context", context)
        if kind == AttentionType.SoftCoverage:
            total += fc(feeds, "s/coverage_weights", values) * coverage.T[..., None]
        scores = np.tanh(total) @ feeds["s/attention_logits_w"][0]
    weights = np.exp(scores) * (np.arange(SOURCE)[:, None] < SOURCE_LENGTHS)
    weights /= weights.sum(axis=0)
    return (weights[..., None] * values).sum(axis=0), weights.T


def decoded(feeds, kind):
    """The histories of the hidden state, the cell state, the context and the coverage."""
    states, history = [feeds["h0"], feeds["c0"], feeds["a0"], feeds.get("v0", np.zeros((BATCH, SOURCE)))], []
    for time, share in enumerate(fc(feeds, "s/decoder/i2h", feeds["x"])):
        h, c, context, coverage = states
        new = unit(share + fc(feeds, "s/decoder/gates_t", np.hstack([h, context])), c)
        h, c = np.where((time < LENGTHS)[:, None], new, (h, c))
        context, weights = attend(feeds, kind, h, context, coverage)
        history.append(states := [h, c, context, coverage + weights])
    return [part for values in zip(*history, strict=True) for part in (np.array(values), np.array(values[-1:]))]


def attention_shapes(size):
    return X | {"h0": (BATCH, 4), "c0": (BATCH, 4), "a0": (BATCH, size), "source": (SOURCE, BATCH, size)}


@pytest.mark.parametrize(
    ("kind", "size", "keys", "unrolled"),
    [
        (AttentionType.Regular, 7, None, False),
        (AttentionType.Regular, 7, "keys", True),
        (AttentionType.Recurrent, 7, None, False),
        (AttentionType.Dot, 7, None, False),
        (AttentionType.Dot, 4, None, False),
        (AttentionType.SoftCoverage, 7, None, False),
    ],
)
def test_attention(kind, size, keys, unrolled):
    model = ModelHelper("m")
    known = model.net.Const(SOURCE_LENGTHS)
    cell = rnn_cell.LSTMWithAttentionCell(size, "source", known, FEATURES, 4, "s", kind, keys, 0.0, False, False)
    states = ["h0", "c0", "a0", "v0"][: len(cell.get_state_names())]
    runner = rnn_cell.UnrolledCell(cell, TIME) if unrolled else cell
    output, histories = runner.apply_over_sequence(model, "x", "lengths", states)
    shapes = attention_shapes(size) | {"v0": (BATCH, SOURCE), "s/attention_logits_b": (1,)}
    feeds = run(model, [output, histories[-1]], **shapes, **{keys: shapes["source"]} if keys else {})

    expected = decoded(feeds, kind)
    assert_outputs([output, *histories], [np.dstack([expected[0], expected[4]]), *expected[: len(histories)]])
    assert cell.get_output_dim() == 4 + size
    if unrolled:
        weights = workspace.FetchBlob(cell.get_attention_weights())
        np.testing.assert_allclose((weights.swapaxes(0, 1) * feeds["source"]).sum(0), expected[5][0], atol=1e-5)


def test_attention_model_is_saved_and_predicts(tmp_path):
    model, kind = ModelHelper("m"), AttentionType.SoftCoverage
    encoder = 7, "source", "source_lengths"
    outputs = rnn_cell.LSTMWithAttention(model, "x", "lengths", "h0", "c0", "a0", *encoder, FEATURES, 4, "s", kind)
    assert "s/attention_logits_b" not in model.GetAllParams()
    workspace.RunNetOnce(model.param_init_net)
    feeds = draw(model, **attention_shapes(7)) | {"source_lengths": SOURCE_LENGTHS}
    inputs = {name: value for name, value in feeds.items() if name not in model.params}
    pair.save(tmp_path / "pair", model, inputs=list(inputs), outputs=outputs)
    workspace.ResetWorkspace()
    results = workspace.Predictor(*pair.load(tmp_path / "pair")).run(inputs)
    for result, expected in zip(results, decoded(feeds, kind), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_attention_cell_reads_each_nets_own_encoder():
    cell = rnn_cell.AttentionCell(4, "source", None, lstm(name="d"), 4, AttentionType.Dot, None, False, name="s")
    for name in "train", "test":
        model = ModelHelper(name)
        cell.apply_over_sequence(model, "x", None, ["h0", "c0", "a0"])
        assert "source" in model.net.external_inputs


def test_cudnn_lstm():
    """Its vector has each layer's weights and then each layer's biases, with the cell gate before the output gate."""
    model = ModelHelper("m")
    x, *states = map(core.BlobReference, ("x", "h0", "c0"))
    outputs = rnn_cell.cudnn_LSTM(model, x, states, FEATURES, 4, "s", num_layers=2)
    assert model.params == ["s/lstm_weight"]
    feeds = run(model, outputs, **X, h0=(2, BATCH, 4), c0=(2, BATCH, 4))

    *weights, biases = np.split(feeds["s/lstm_weight"], np.cumsum([16 * FEATURES, 64, 64, 64]))
    x, last = feeds["x"], []
    for layer in range(2):
        W, R = (each.reshape(16, -1) for each in weights[2 * layer : 2 * layer + 2])

        def advance(share, h, c, R=R):
            i, f, g, o = np.split(share + h @ R.T, 4, axis=-1)
            return unit(np.hstack([i, f, o, g]), c)

        shares = x @ W.T + biases.reshape(2, 2, 16)[layer].sum(axis=0)
        x, h, _, c = scan(advance, shares, [feeds["h0"][layer], feeds["c0"][layer]], np.full(BATCH, TIME), False)
        last.append((h[0], c[0]))
    assert_outputs(outputs, [x, *np.swapaxes(last, 0, 1)])


def test_parameters_carry_over_from_cudnn_lstm():
    flat, plain = ModelHelper("flat"), ModelHelper("plain")
    x, bias, *states = map(core.BlobReference, ("x", "bias", "h0", "c0"))
    given = {"input_params": {"cell_b": bias}, "return_params": True}
    expected, _, _, (extractor, pieces) = rnn_cell.cudnn_LSTM(flat, x, states, FEATURES, 4, "a", **given)
    output, *_, params = rnn_cell.LSTM(plain, x, None, states, FEATURES, 4, "b", return_params=True)
    feeds = draw(plain, **X, bias=(4,), h0=(1, BATCH, 4), c0=(1, BATCH, 4))
    for net in flat.param_init_net, flat.net, extractor:
        workspace.RunNetOnce(net)
    values = {side: {name: workspace.FetchBlob(each[0]) for name, each in own.items()} for side, own in pieces.items()}
    np.testing.assert_array_equal(values["input"]["cell_b"], feeds["bias"])
    rnn_cell.InitFromLSTMParams(params, values)
    workspace.RunNetOnce(plain.net)
    assert_outputs([output], [workspace.FetchBlob(expected)])

    values["recurrent"]["cell_w"] = np.ones(3)
    with pytest.raises(ops.ShapeError, match="recurrent cell_w has 3 elements"):
        rnn_cell.InitFromLSTMParams(params, values)


def test_sizes_may_be_an_array():
    model = ModelHelper("m")
    rnn_cell.LSTM(model, "x", None, None, 2, np.array([3, 5]), scope="s")
    assert list(model.get_param_info("s/layer_1/i2h_w").shape) == [20, 3]


def test_names_of_layers_follow_caffe2():
    model = ModelHelper("m")
    cells = [rnn_cell.DropoutCell(lstm(name="a"), 0.1, is_test=True), rnn_cell.MILSTMCell(4, 4, 0, False, name="b")]
    output, histories = rnn_cell.MultiRNNCell(cells, [1], name="s").apply_over_sequence(model, "x", None, list("hcij"))
    assert (output, histories[4]) == ("s/residual_output_sequence", "s/layer_1/b/hidden_t_intermediate_all")
    first = "s/a/i2h_w s/a/i2h_b s/layer_0/a/gates_t_w s/layer_0/a/gates_t_b"
    second = "i2h_w i2h_b prev_t_w prev_t_b alpha beta1 beta2 b"
    assert model.params == [*first.split(), *(f"s/layer_1/b/{name}" for name in second.split())]


def attending(kind=AttentionType.Dot):
    return rnn_cell.AttentionCell(4, "source", None, lstm(), 4, kind, None, False)


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda m: rnn_cell.BasicRNN(m, "x", None, None, 2, 3), "activation"),
        (lambda m: rnn_cell.LSTM(m, "x", None, None, 2, 3, static_rnn_unroll_size=0), "at least one time step"),
        (lambda m: rnn_cell.LSTM(m, "x", None, None, 2, [3, 3], return_params=True), "return_params"),
        (lambda m: gru_cell.GRU(m, "x", None, None, 2, 3, return_params=True), "return_params"),
        (lambda m: rnn_cell.DropoutCell(lstm(), 0.5), "is_test"),
        (lambda m: rnn_cell.MultiRNNCell([]), "at least one cell"),
        (lambda m: rnn_cell.MultiRNNCell([lstm()], [1]), "residual_output_layers"),
        (lambda m: rnn_cell.RNNCell().apply_over_sequence(m, "x", None, ["h"]), "get_state_names"),
        (lambda m: lstm().apply(m, "x", None, "hc", "t"), "2 blobs"),
        (lambda m: Leaky().apply_over_sequence(m, "x"), "Leaky has no initializer"),
        (lambda m: rnn_cell.InitFromLSTMParams({"input": {}}, {"inpt": {}}), 'has "inpt"'),
        (lambda m: rnn_cell.InitFromLSTMParams({"input": {}}, {"input": {}}), "lacks .*input_gate_w"),
        (lambda m: attending("dot"), "attention_type"),
        (lambda m: attending().get_attention_weights(), "until it has been applied"),
        (lambda m: rnn_cell.cudnn_LSTM(m, "x", ["h"], 2, 3, "s"), "a hidden and a cell state"),
        (lambda m: rnn_cell.cudnn_LSTM(m, "x", ["h", "c"], 2, 3, "s", {"cell": "w"}), 'recurrent_params has "cell"'),
    ],
)
def test_mistakes_are_named(build, says):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=says):
        build(ModelHelper("m"))
