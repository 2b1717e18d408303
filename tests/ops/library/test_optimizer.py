"""Counters, learning-rate policies, and what sparse updates promise beyond their formulas."""

import math
import threading

import numpy as np
import pytest
from calls import holding, make

from netbrew import ops
from netbrew.ops._schema.call import Call
from netbrew.proto import caffe2_pb2


def rates(count, base_lr=1, **arguments):
    op = make("LearningRate", "iter", "lr", base_lr=base_lr, **arguments)
    return [ops.evaluate(op, [np.array([step])])[0].item() for step in range(count)]


WARMUP = {"start_warmup_multiplier": 0.2, "constant_warmup_num_iter": 1, "linear_warmup_num_iter": 2}
POLICIES = [
    ("fixed", {}, [1, 1]),
    ("step", {"stepsize": 2, "gamma": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
    ("exp", {"gamma": 0.5}, [1, 0.5, 0.25]),
    ("inv", {"gamma": 1, "power": 2}, [1, 1 / 4, 1 / 9]),
    ("poly", {"max_iter": 4, "power": 0.5}, [1, math.sqrt(0.75), math.sqrt(0.5), 0.5, 0, 0]),
    ("gate", {"num_iter": 2, "multiplier_2": 3}, [1, 1, 3]),
    ("alter", {"active_period": 1, "inactive_period": 2}, [1, 0, 0, 1]),
    ("alter", {"active_period": 1, "inactive_period": 2, "active_first": 0}, [0, 0, 1, 0]),
    ("constantWarmup", {"num_iter": 2}, [0.5, 0.5, 1]),
    ("linearWarmup", {"num_iter": 2, "start_multiplier": 0.5}, [0.5, 0.75, 1, 1]),
    ("pieceWarmup", {"n1": 1, "n2": 3, "m1": 1, "m2": 2, "m3": 3}, [1, 2, 2, 3]),
    ("hill", {"num_iter": 2, "gamma": 1, "power": 1, "end_multiplier": 0.4}, [0, 0.5, 1, 0.5, 0.4]),
    ("slope", {"num_iter_1": 1, "num_iter_2": 3, "multiplier_1": 3, "multiplier_2": 1}, [3, 3, 2, 1, 1]),
    ("cyclical", {"max_lr": 3, "stepsize": 2, "decay": 0.5}, [1, 2, 3, 2, 1, 1.5, 2]),
    ("cosine", {"min_lr": 0, "max_lr": 1, "period": 2, "lr_shrink": 0.5}, [1, 0.5, 0.5, 0.25]),
    ("cosine", {"min_lr": 0, "max_lr": 1, "period": 1, "t_mult": 3, "lr_shrink": 1}, [1, 1, 0.75, 0.25, 1]),
    ("constantThenLinearWarmup", WARMUP, [0.2, 0.2, 0.6, 1, 1]),
    ("compositeCyclical", WARMUP | {"cyclical_max_lr": 2, "cyclical_step_size": 1}, [0.2, 0.2, 0.6, 1, 2, 1]),
    ("compositeCosine", WARMUP | {"cosine_period": 2}, [0.2, 0.2, 0.6, 0.5, 0.3, 0.495]),
]


@pytest.mark.parametrize(("policy", "arguments", "expected"), POLICIES, ids=[row[0] for row in POLICIES])
def test_policies(policy, arguments, expected):
    assert rates(len(expected), policy=policy, **arguments) == pytest.approx(expected, abs=1e-6)


def test_composite_policy_starts_at_zero_and_stays_with_its_last_part():
    found = rates(
        7,
        base_lr=-2,
        policy="composite",
        sub_policy_num_iters=[2, 2],
        sub_policy_0_policy="linearWarmup",
        sub_policy_0_num_iter=4,
        sub_policy_1_policy="exp",
        sub_policy_1_gamma=0.5,
        sub_policy_1_lr_scale=8,
    )
    assert found == [0, -0.5, -1, -2, -1, -0.5, -0.25]


def test_a_misspelt_argument_of_a_sub_policy_is_refused():
    with pytest.raises(ops.OperatorError, match=r"(?s)sub_policy_0_gama.*sub_policy_N_gamma"):
        rates(1, policy="composite", sub_policy_num_iters=[1], sub_policy_0_policy="fixed", sub_policy_0_gama=1)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"policy": "cyclical"}, "stepsize above 0"),
        ({"policy": "poly", "power": 1}, "max_iter above 0"),
        ({"policy": "alter", "active_period": 0, "inactive_period": 0}, "period"),
        ({"policy": "cosine", "period": 1, "t_mult": 0.5}, "no value at iteration"),
        ({"policy": "composite"}, "sub_policy_num_iters"),
        (
            {"policy": "composite", "sub_policy_num_iters": [1, 1], "sub_policy_0_policy": "fixed"},
            "sub_policy_1_policy",
        ),
        ({"policy": "composite", "sub_policy_num_iters": [1], "sub_policy_0_policy": "composite"}, "itself"),
    ],
)
def test_senseless_schedules_are_refused(arguments, says):
    with pytest.raises(ops.NetError, match=says):
        rates(5, **arguments)


@pytest.mark.parametrize("keep", [None, ["rate"]])
@pytest.mark.parametrize(("made", "after"), [({}, 3), ({"iter": np.array([10])}, 13)])
def test_iter_without_an_input_counts_in_its_output(made, after, keep):
    workspace = holding(**made)
    schedule = make("LearningRate", "iter", "rate", base_lr=1.0, policy="step", stepsize=1, gamma=0.5)
    net = workspace.create_net(caffe2_pb2.NetDef(name="old", op=[make("Iter", "", "iter"), schedule]), keep=keep)
    for _ in range(3):
        net.run()
    assert workspace.fetch_blob("iter").tolist() == [after]
    assert workspace.fetch_blob("rate") == 0.5**after


def test_atomic_iter_loses_no_count_between_threads():
    workspace = holding(iter=np.array([0]))
    workspace.run(make("CreateMutex", "", "mutex"))
    ops_of_net = [make("AtomicIter", "mutex iter", "iter")] * 200
    nets = [workspace.create_net(caffe2_pb2.NetDef(name=name, op=ops_of_net)) for name in "ab"]
    for net in nets:
        net.run()
    threads = [threading.Thread(target=lambda net=net: [net.run() for _ in range(100)]) for net in nets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert workspace.fetch_blob("iter") == 2 * 101 * 200


UPDATES = [
    make("SparseMomentumSGDUpdate", "grad a lr param indices", "step a param", momentum=0.9),
    make("SparseAdagrad", "param a indices grad lr", "param a"),
    make("RowWiseSparseAdagrad", "param per_row indices grad lr", "param per_row"),
    make("SparseAdadelta", "param a b indices grad lr", "param a b"),
    make("SparseAdam", "param a b indices grad lr iter", "param a b"),
    make("SparseFtrl", "param n_z indices grad", "param n_z"),
]
each_update = pytest.mark.parametrize("op", UPDATES, ids=lambda op: op.type)


def tensors(seed):
    rng = np.random.default_rng(seed)
    rows, width, count = rng.integers(1, 60), rng.integers(1, 70), rng.integers(40, 90)
    table = rows, width
    shapes = {"param": table, "a": table, "b": table, "n_z": (*table, 2), "per_row": rows, "grad": (count, width)}
    blobs = {name: rng.uniform(0.5, 2, shape).astype(np.float32) for name, shape in shapes.items()}
    return blobs | {"indices": rng.integers(0, rows, count), "lr": np.float32([-0.1]), "iter": np.array([3])}


@each_update
@pytest.mark.parametrize("seed", range(3))
def test_repeated_rows_step_in_order_on_any_number_of_threads(op, seed, eager_threads):
    blobs, call = tensors(seed), Call(op)
    expected = call.apply(call.operator.reference, [blobs[name] for name in op.input])
    results = []
    for threads in 1, 3:
        ops.set_num_threads(threads)
        workspace = holding(**blobs)
        workspace.run(op)
        results.append([workspace.fetch_blob(name) for name in op.output])
    for alone, shared, want in zip(*results, expected, strict=False):
        np.testing.assert_array_equal(alone, shared)
        np.testing.assert_allclose(alone, want, rtol=2e-4, atol=1e-5)


@each_update
def test_a_bad_index_leaves_every_row_as_it_was(op):
    blobs = tensors(0)
    blobs["indices"][-1] = len(blobs["param"])
    workspace = holding(**blobs)
    with pytest.raises(ops.DataError, match="out of range"):
        workspace.run(op)
    for name in op.input:
        np.testing.assert_array_equal(workspace.fetch_blob(name), blobs[name])


@pytest.mark.parametrize("steps", [1, 5, 6, 200])
def test_rectified_adam_waits_until_the_variance_is_known(steps):
    one = np.ones(1)
    op = make("SparseAdam", "p m v i g lr t", "p m v step", enableRAdam=1, beta1=0.5, beta2=0.96875, epsilon=0)
    step = ops.evaluate(op, [one, one, one, np.array([0]), one, one, np.array([steps - 1])])[3]
    left = 0.96875**steps
    span = 63 - 2 * steps * left / (1 - left)
    rectifier = math.sqrt((span - 4) * (span - 2) * 63 / (59 * 61 * span) * (1 - left)) if span >= 5 else 1
    assert step == pytest.approx(rectifier / (1 - 0.5**steps))


def test_clipping_does_not_compound_its_factor():
    workspace = holding(x=np.float32([3, 4]), norm=np.float32([5]), factor=np.float32([0.5]))
    net = workspace.create_net(
        caffe2_pb2.NetDef(name="clip", op=[make("ClipTensorByScaling", "x norm factor", "y", threshold=2)])
    )
    for _ in range(2):
        net.run()
        assert workspace.fetch_blob("y") == pytest.approx([0.6, 0.8])
