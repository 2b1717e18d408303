"""What every operator must do, checked on the samples that stand beside its definition."""

import itertools

import numpy as np
import pytest
from samples import OPERATORS, SAMPLED, SECOND_ORDER, assert_same, calls, deeper, each_operator, gradient_case

from netbrew import ops
from netbrew.net.gradient_checker._runs import is_float, run
from netbrew.ops._schema.call import Call
from netbrew.ops._schema.spec import spec_of
from netbrew.ops.kit import ValuesNeeded
from netbrew.proto import caffe2_pb2, make_argument
from netbrew.transforms.autodiff import add_gradients


def test_every_operator_is_documented_and_sampled():
    """Gradient operators are covered by the samples of the operators that emit them."""
    covered = {operator.name for operator in SAMPLED}
    for operator in SAMPLED:
        for op, inputs, _ in calls(operator):
            if (case := gradient_case(op, inputs)) is not None:
                covered.update(emitted.type for emitted in (deeper(case) or case).net.op)
    built_in = [operator for operator in OPERATORS if operator.rule.__module__.startswith("netbrew.")]
    assert [operator.name for operator in built_in if operator.name not in covered] == []
    assert [operator.name for operator in built_in if not operator.doc] == []
    assert [operator.name for operator in SAMPLED if operator.pure and not operator.reference] == []


@each_operator
def test_values_and_shapes(operator):
    for op, inputs, _ in calls(operator):
        call, before = Call(op), [np.array(value) if isinstance(value, np.ndarray) else value for value in inputs]
        if call.uses_workspace:  # these have tests of their own, with files
            continue
        results = ops.evaluate(op, inputs)
        for value, old in zip(inputs, before, strict=True):
            assert_same(value, old, 0)
        if operator.reference:
            with np.errstate(all="ignore"):
                expected = call.apply(operator.reference, before)
            assert len(expected) >= len(op.output)
            for got, want in zip(results, expected, strict=False):
                assert_same(got, np.asarray(want) if isinstance(got, np.ndarray) else want)
        try:
            inferred = call.infer([spec_of(value).like() for value in inputs])
        except ValuesNeeded:
            continue
        for got, spec in zip(results, inferred, strict=False):
            assert got is None or spec_of(got) == spec
            assert spec.value is None or np.array_equal(got, spec.value, equal_nan=got.dtype.kind == "f")


@each_operator
def test_refusals(operator):
    for op, inputs, sample in calls(operator, refused=True):
        with pytest.raises(ops.NetError) as caught:
            run(op, dict(zip(op.input, inputs, strict=True)))
        assert sample.says in str(caught.value)
        assert operator.name in str(caught.value)


@each_operator
def test_outputs_may_be_named_like_inputs(operator):
    for op, inputs, _ in calls(operator):
        call = Call(op)
        if call.uses_workspace or not op.input or not op.output:
            continue
        expected = ops.evaluate(op, inputs)
        pairs = {(0, 0)} | {(out, slot) for out in range(len(op.output)) for slot in call.may_overwrite(out)}
        for out, slot in sorted(pairs):
            renamed = caffe2_pb2.OperatorDef()
            renamed.CopyFrom(op)
            renamed.output[out] = op.input[slot]
            workspace = run(renamed, dict(zip(op.input, inputs, strict=True)))
            for name, want in zip(renamed.output, expected, strict=True):
                if want is not None:
                    assert_same(workspace.fetch_blob(name), want, 1e-6)


@each_operator
def test_threads_and_layouts_change_nothing(operator, eager_threads):
    """With its gradient. A 1x1 pooling hands on each image unchanged, but stored channels-last."""
    for op, inputs, _ in calls(operator):
        if Call(op).uses_workspace:
            continue
        case = gradient_case(op, inputs)
        net = case.net if case else caffe2_pb2.NetDef(op=[op])
        feeds = case.feeds if case else dict(zip(op.input, inputs, strict=True))
        pooled = caffe2_pb2.NetDef()
        for name, value in feeds.items():
            if is_float(value) and value.ndim == 4 and value.size and np.isfinite(value).all():
                pooled.op.add(type="MaxPool", input=[name], output=[name], arg=[make_argument("kernel", 1)])
        pooled.op.extend(net.op)
        ops.set_num_threads(3)
        shared = run(pooled if ops.is_operator("MaxPool") else net, feeds)
        ops.set_num_threads(1)
        alone = run(net, feeds)
        for name, blob in alone.blobs.items():
            if blob.is_tensor() and (operator.pure or name in feeds or not operator.host):
                assert_same(shared.fetch_blob(name), blob.fetch())


@each_operator
def test_gradients_of_first_and_second_order(operator):
    if operator.name == "FakeQuantize":
        pytest.skip("its gradient passes straight through, which finite differences can't show")
    for op, inputs, _ in calls(operator):
        if case := gradient_case(op, inputs, in_float64=True):
            case.check()
            if second := case.deeper() if operator.name in SECOND_ORDER else deeper(case):
                second.check()


@each_operator
def test_the_gradient_of_a_cast_may_flow_into_it_as_integers(operator):
    """The Cast runs twice, so that two such gradients are added."""
    for (op, inputs, _), dtype in itertools.product(calls(operator), (np.int64, np.uint8, bool)):
        if not op.output or not gradient_case(op, inputs):
            continue
        whole = [np.asarray(abs(x) < 0.5, dtype) if is_float(x) else x for x in inputs]
        specs = {name: ops.Spec.of(x) for name, x in zip(op.input, whole, strict=True)}
        try:
            Call(op).infer(list(specs.values()))
        except ops.NetError:  # it takes only floats
            continue
        net = caffe2_pb2.NetDef(op=[op])
        for name in "a", "b":
            net.op.add(type="Cast", input=op.output[:1], output=[name])
        found = add_gradients(net, {"a": None, "b": None})
        for each in net.op:
            specs.update(zip(each.output, Call(each).infer([specs[name] for name in each.input]), strict=False))
        assert all(specs[g].shape == specs[name].shape for name, g in found.items() if isinstance(g, str))


def test_operators_of_second_order_have_a_gradient():
    assert sorted(name for name in SECOND_ORDER if ops.find_operator(name).gradient is None) == []
