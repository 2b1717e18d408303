"""Imported LSTM, GRU and RNN layers, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import allow_only_native_steps, assert_gradients, check_all, model_of, noise, problems, reference

from netbrew.net import core, workspace
from netbrew.net.onnx import import_model

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(type, attributes="", direction="forward", lengths=False, states=False, peepholes=False):
    """A layer of 5 units over 3 features, and a function that gives its inputs for a length and a batch."""
    count, rows = 1 + (direction == "bidirectional"), 5 * GATES[type]
    weights = {"w": noise(count, rows, 3), "r": noise(count, rows, 5) / 2, "b": noise(count, 2 * rows)}
    names = ["h", "c"][: 1 + (type == "LSTM")]
    declared = [
        "float[?, ?, 3] x",
        *["int32[?] lens"] * lengths,
        *(f"float[?, ?, 5] {name}0" for name in names if states),
    ]
    inputs = ["x, w, r, b", "lens" * lengths, *(f"{name}0" * states for name in names), *["p"] * peepholes]
    weights |= {"p": noise(count, 15)} if peepholes else {}
    settings = f'hidden_size = 5, direction = "{direction}"' + f", {attributes}" * bool(attributes)
    results = ", ".join(["float[?, ?, ?, 5] y", *(f"float[?, ?, 5] {name}" for name in names)])
    body = f"y, {', '.join(names)} = {type}<{settings}>({', '.join(inputs)})"

    def feed(time, batch):
        found = {f"{name}0": noise(count, batch, 5, seed=ord(name)) for name in names if states}
        found |= {"lens": np.int32([time, 1, 0, time - 1][:batch])} if lengths else {}
        return {"x": noise(time, batch, 3), **found}

    return model_of(f"({', '.join(declared)}) => ({results})", body, **weights), feed


@pytest.mark.parametrize("type", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("lengths", "states"), [(False, False), (True, True)])
def test_any_length_runs_natively(type, direction, lengths, states, monkeypatch):
    allow_only_native_steps(monkeypatch)
    model, feed = layer(type, "", direction, lengths, states)
    check_all(model, [feed(4, 4), feed(9, 2), feed(1, 1)])


@pytest.mark.parametrize(
    ("type", "attributes", "peepholes"),
    [
        ("GRU", "linear_before_reset = 1", False),
        (
            "GRU",
            'clip = 0.7, activations = ["HardSigmoid", "Softsign", "Sigmoid", "Tanh"], activation_alpha = [0.3],'
            " activation_beta = [0.4]",
            False,
        ),
        (
            "RNN",
            'clip = 0.7, activations = ["Relu", "ScaledTanh"], activation_alpha = [0.3], activation_beta = [2.0]',
            False,
        ),
        ("RNN", 'activations = ["Affine", "LeakyRelu"], activation_alpha = [0.3, 0.1], activation_beta = [2.0]', False),
        ("LSTM", "clip = 0.7", True),
        ("LSTM", "input_forget = 1", True),
        ("LSTM", 'activations = ["Sigmoid", "Softsign", "Relu", "Sigmoid", "Tanh", "Softsign"]', False),
    ],
)
def test_options(type, attributes, peepholes):
    model, feed = layer(type, attributes, "bidirectional", True, True, peepholes)
    check_all(model, [feed(5, 4)])


@pytest.mark.parametrize("type", GATES)
def test_the_step_nets_use_the_outer_names_by_which_caffe2_goes(type):
    _, net = import_model(layer(type, "", "bidirectional")[0])
    states = []
    for op in (op for op in net.op if op.type == "RecurrentNetwork"):
        arguments = {argument.name: argument for argument in op.arg}
        names = {name: [*map(bytes.decode, argument.strings)] for name, argument in arguments.items()}
        step, linked = arguments["step_net"].n, {*names["link_internal"], arguments["timestep"].s.decode()}
        reads = {name for inner in step.op for name in inner.input} - {name for each in step.op for name in each.output}
        assert reads == set(step.external_input) and reads - linked <= set(op.input)
        assert set(names["link_external"]) == {op.input[0], *names["recurrent_states"]}
        assert names["alias_dst"] == op.output[:-1]
        states += names["recurrent_states"]
    assert len(set(states)) == len(states) >= 2


def test_a_step_may_use_one_constant_twice():
    activations = 'activations = ["Affine", "Affine"], activation_alpha = [0.3, 0.1], activation_beta = [0.5, 0.5]'
    model, feed = layer("GRU", activations)
    check_all(model, [feed(5, 4)])


def test_the_batch_may_come_first():
    (model, feed), (other, _) = (layer("LSTM", f"layout = {n}", "bidirectional", True, True) for n in (0, 1))
    y, *lasts = reference(model, feed(5, 4))
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feed(5, 4).items()}
    wanted = [y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in lasts)]
    for pair in zip(workspace.Predictor(*import_model(other)).run(swapped), wanted, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_no_time_steps_leave_the_states_as_they_were():
    model, feed = layer("GRU", "", "bidirectional", states=True)
    y, h = workspace.Predictor(*import_model(model)).run(feed(0, 2))
    assert y.shape == (0, 2, 2, 5)
    np.testing.assert_array_equal(h, feed(0, 2)["h0"])


@pytest.mark.parametrize(("type", "peepholes"), [("RNN", False), ("GRU", False), ("LSTM", False), ("LSTM", True)])
@pytest.mark.parametrize("output", ["y", "h"])
def test_the_weights_are_trained_under_their_own_names(type, peepholes, output):
    model, feed = layer(type, "", "bidirectional", True, True, peepholes)
    assert_gradients(model, feed(4, 4), output)


def test_the_nets_do_not_depend_on_scopes_or_earlier_imports():
    model, _ = layer("LSTM")
    nets = import_model(model)
    with core.NameScope("outer"), core.DeviceScope(core.DeviceOption(0, random_seed=1)):
        assert import_model(model) == nets


def test_an_unknown_activation_is_refused_by_name():
    (problem,) = problems(layer("RNN", 'activations = ["Sinc"]')[0])
    assert "'Sinc'" in problem
