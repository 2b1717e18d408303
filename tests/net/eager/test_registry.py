"""Every operator gives the same in eager mode, in a trace and in a hand-built net."""

import numpy as np
import pytest
from samples import SAMPLED, SECOND_ORDER, assert_same, calls, each_operator, gradient_case

from netbrew import ops
from netbrew.net import eager
from netbrew.net.gradient_checker._runs import dense_gradient, is_float, run
from netbrew.ops._schema.call import Call
from netbrew.ops.kit import no_gradient
from netbrew.proto import caffe2_pb2
from netbrew.transforms.autodiff import add_gradients

DIFFERENTIABLE = [operator for operator in SAMPLED if operator.gradient not in (None, no_gradient)]
each_differentiable_operator = pytest.mark.parametrize("operator", DIFFERENTIABLE, ids=lambda operator: operator.name)


def eager_calls(operator):
    """Each sample on tensors alone: its OperatorDef, its inputs, and the same as a function that returns a list."""
    for op, inputs, sample in calls(operator):
        call = Call(op)
        if call.uses_workspace or call.uses_scope or not all(isinstance(value, np.ndarray) for value in inputs):
            continue

        def function(*tensors, op=op, sample=sample):
            options = {"outputs": len(op.output), "random_seed": op.device_option.random_seed, **sample.arguments}
            results = getattr(eager.ops, op.type)(*tensors, **options)
            return [results] if len(op.output) == 1 else list(results or ())

        yield op, inputs, function


def weighted(case, op, results):
    """The loss that the case differentiates."""
    named = dict(zip(op.output, results, strict=True))
    return sum((named[name] * case.feeds[seed]).sum() for name, seed in case.seeds.items())


def gradients_of(loss, tensors, **options):
    found = eager.grad(loss, tensors, **options) if loss.requires_grad else [None] * len(tensors)
    return [eager.zeros(x.shape, x.dtype) if dx is None else dx for x, dx in zip(tensors, found, strict=True)]


@each_operator
def test_values_and_refusals(operator):
    for op, inputs, function in eager_calls(operator):
        expected = ops.evaluate(op, inputs)
        for _ in range(2):  # the second call finds everything cached
            for got, want in zip(function(*map(eager.Tensor, inputs)), expected, strict=True):
                assert_same(got.numpy(), want, 1e-6)
        if op.output and all(isinstance(value, np.ndarray) for value in expected):
            _, net = eager.trace(function, *inputs, inputs=op.input, outputs=op.output)
            assert len(net.op) == 1
            traced = run(net, dict(zip(op.input, inputs, strict=True)))
            for name, want in zip(op.output, expected, strict=True):
                assert_same(traced.fetch_blob(name), want, 1e-6)
    for op, inputs, sample in calls(operator, refused=True):
        if all(isinstance(value, np.ndarray) for value in inputs) and not operator.host:
            with pytest.raises(ops.NetError) as caught:
                getattr(eager.ops, op.type)(*inputs, outputs=len(op.output), **sample.arguments)
            assert operator.name in str(caught.value) and "test_registry.py:" in str(caught.value)


@each_differentiable_operator
def test_gradients(operator):
    for op, inputs, function in eager_calls(operator):
        if not (case := gradient_case(op, inputs)):
            continue
        by_hand = run(case.net, case.feeds)
        net = caffe2_pb2.NetDef(op=eager.trace(function, *inputs, inputs=op.input, outputs=op.output)[1].op)
        names = add_gradients(net, case.seeds)
        traced = run(net, case.feeds)
        for chosen in [case.differentiated, *([name] for name in case.differentiated[1:])]:
            tensors = {name: eager.Tensor(case.feeds[name], name in chosen) for name in op.input}
            weighted(case, op, function(*tensors.values())).backward()
            for name in chosen:
                want = dense_gradient(by_hand, case.gradients[name], name, case.feeds[name])
                assert_same(tensors[name].grad.numpy(), want, 1e-5)
                assert_same(dense_gradient(traced, names[name], name, want), want, 1e-5)


@each_differentiable_operator
def test_second_order_matches_finite_differences(operator):
    rng = np.random.default_rng(0)
    for op, inputs, function in eager_calls(operator):
        case = gradient_case(op, inputs, in_float64=True)
        if not case or not all(np.isfinite(value).all() for value in inputs if is_float(value)):
            continue
        start = {name: case.feeds[name] for name in case.differentiated}
        step, tolerance = (1e-3, 2e-2) if case._narrow else (1e-6, 1e-5)
        weights, direction = ({name: case._random(x) * rng.uniform(0.5, 1) for name, x in start.items()} for _ in "wd")

        def slope(distance, case=case, op=op, function=function, start=start, weights=weights, direction=direction):
            """A weighted sum of the first gradients, and the tensors that it depends on."""
            moved = {name: eager.Tensor(x + distance * direction[name], True) for name, x in start.items()}
            loss = weighted(case, op, function(*(moved.get(name, case.feeds[name]) for name in op.input)))
            first = gradients_of(loss, list(moved.values()), create_graph=True)
            return sum((dx * w).sum() for dx, w in zip(first, weights.values(), strict=True)), list(moved.values())

        try:
            second = gradients_of(*slope(0))
        except ops.GradientError as error:
            assert "first-order" in str(error) and operator.name not in SECOND_ORDER
            continue
        terms = np.concatenate([np.ravel(ddx.numpy() * d) for ddx, d in zip(second, direction.values(), strict=True)])
        measured = (slope(step)[0].item() - slope(-step)[0].item()) / (2 * step)
        assert terms.sum() == pytest.approx(measured, abs=tolerance * max(1, np.abs(terms).sum()))
