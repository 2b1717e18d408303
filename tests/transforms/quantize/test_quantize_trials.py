"""The quantize pass leaves in float the layers that would spoil a net's results."""

import math

import numpy as np
import pytest
from quantizing import Model

from netbrew.net import core, workspace
from netbrew.transforms import TransformError, declare_roles, passes


def outlying_activation(m, x):
    """One channel is huge, so the layer's output as a whole has a small error. The next operator needs the others."""
    return m.Tanh(m.FC(x, m.drawn(16, 16), m.given([300] + [0] * 15), to="culprit"))


def outlying_weight(m, x):
    w = m.rng.standard_normal((16, 16)) / 4
    w[0, 0] = 100
    return m.Tanh(m.FC(m.Mul(x, m.given(np.arange(16) > 0)), m.given(w), m.drawn(16), to="culprit"))


def masked_scores(m, x):
    return m.Softmax(m.FC(x, m.drawn(16, 16), m.given([-1000] * 4 + [0] * 12), to="culprit"))


def around(middle):
    m = Model(x=(16,))
    m.fc(middle(m, m.Tanh(m.fc("x", 16, 16, to="first"))), 16, 8, to="last")
    return m


def reasons(report):
    return {layer.name: layer.reason for layer in report.layers if layer.bytes and "FC" in layer.type}


@pytest.mark.parametrize("middle", [outlying_activation, outlying_weight, masked_scores])
def test_only_the_layer_that_spoils_the_results_stays_in_float(middle):
    plain, m = around(middle), around(middle)
    assert plain.quantize(max_error=math.inf).applied == 3 and plain.error() > 0.15
    report = m.quantize()
    found = reasons(report)
    assert "alone puts the results off" in found.pop("culprit") and found == {"first": None, "last": None}
    assert report.applied == 2 and m.error() < 0.04
    assert m.types.count("Int8Quantize") == m.types.count("Int8Dequantize") == 2
    assert not [name for op in m.init.op for name in op.output if name.startswith("culprit")]


def test_the_reason_gives_the_error_of_a_net_with_only_that_layer_in_int8():
    m, alone = around(outlying_activation), around(outlying_activation)
    batches = [m.batch(16) for _ in range(3)]
    alone.quantize(batches, leave=["first", "last"], max_error=math.inf)
    assert reasons(m.quantize(batches))["culprit"].endswith(f" {np.median([*map(alone.error, batches)]):.1%}")


@pytest.mark.parametrize("seed", range(4))
def test_a_tighter_limit_is_met_with_fewer_operators(seed):
    counts = []
    for limit in 1, 0.01, 0.005, 1e-5:
        m = Model(x=(4, 6, 6))
        m.rng = np.random.default_rng(seed)
        x = m.MaxPool(m.Relu(m.conv("x", 4, 8)), kernel=2, stride=2)
        m.fc(m.Relu(m.Add(m.conv(m.Relu(m.conv(x, 8, 8)), 8, 8), x)), 72, 5)
        counts.append(m.quantize(max_error=limit).applied)
        assert m.error(m.seen[0]) <= 1.05 * limit
    assert counts == sorted(counts, reverse=True) and (counts[0], counts[-1]) == (6, 0) and "Int8" not in m.types


@pytest.mark.parametrize("middle", [outlying_activation, lambda m, x: x])
def test_a_net_that_only_gives_a_class_is_judged_by_its_scores(middle):
    m = around(middle)
    m.ArgMax("last", axis=1)
    assert m.quantize().applied == 2
    found, expected = (workspace.Predictor(*nets).run(m.seen[0])[0] for nets in ((m.init, m.net), m.floats))
    assert np.mean(found == expected) > 0.9


def test_a_choice_that_rounding_tips_is_no_reason_to_leave_a_layer():
    m = Model(x=(16,))
    twins = m.FC("x", m.given(m.rng.standard_normal(16) + 1e-4 * m.rng.standard_normal((8, 16))), m.given([0] * 8))
    m.Gather(m.drawn(8, 3), m.ArgMax(twins, axis=1, keepdims=0))
    assert m.quantize().applied == 1 and m.error(m.seen[0]) > 0.5


def test_a_first_score_near_zero_is_no_reason_either():
    m = Model(x=(4,))
    m.FC("x", m.given([[1, -1, 1, 1]]), m.given([0]))
    first = {"x": np.float32([[1, 0.999, 0, 0]])}
    assert m.quantize([first, *(m.batch(1) for _ in range(40))]).applied == 1


@pytest.mark.parametrize("limit", [0, -1, math.nan, "5%"])
def test_a_limit_must_be_a_positive_number(limit):
    with pytest.raises(TransformError, match="max_error must be"):
        around(outlying_weight).quantize(max_error=limit)


def two_layers(between):
    rng, init, net = np.random.default_rng(0), core.Net("init"), core.Net("net")
    weights = {"w": rng.standard_normal((8, 8), np.float32), "b": np.zeros(8, np.float32)}
    for name, array in (weights | {"h": np.zeros((16, 8), np.float32)}).items():
        init.GivenTensorFill([], name, shape=array.shape, values=array)
    net.AddExternalOutput(net.FC([between(net, net.FC(["x", "w", "b"])), "w", "b"], "y"))
    declare_roles(net, inputs=["x"], parameters=list(weights), state=["h"] * net.UsesBlob("h"))
    return init.Proto(), net.Proto()


def errors_of_quantized(between, samples, batches):
    init, net = two_layers(between)
    passes.quantize(samples=samples).apply(net, init_net=init)
    exact, rounded = workspace.Predictor(*two_layers(between)), workspace.Predictor(init, net)
    pairs = [(exact.run([x])[0], rounded.run([x])[0]) for x in batches]
    return [np.linalg.norm(found - wanted) / np.linalg.norm(wanted) for wanted, found in pairs]


@pytest.mark.parametrize("place", [0, 1, 30])
def test_one_unusual_batch_does_not_decide_the_trials(place):
    usual = list(np.random.default_rng(1).standard_normal((30, 16, 8), np.float32))
    samples = [*usual[:place], 30 * usual[0], *usual[place:]]
    assert np.median(errors_of_quantized(lambda net, x: net.Relu(x), samples, usual)) < 0.1


def test_what_follows_state_is_not_clipped_to_its_first_value():
    batches = [np.random.default_rng(1).standard_normal((16, 8), np.float32)] * 5
    assert max(errors_of_quantized(lambda net, x: net.Add([x, "h"], "h"), batches, batches)) < 0.03
