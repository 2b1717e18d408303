"""The detection operators, beyond what the samples show: worked examples, wild data, and changing numbers of boxes."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core
from netbrew.net._runtime import hoisting
from netbrew.net.workspace import Workspace
from netbrew.ops._schema.call import Call
from netbrew.ops.kit import Refused
from netbrew.ops.reference import families

WILD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e9, -1e9, -1, 0])
RAMP = np.arange(48, dtype=np.float32).reshape(1, 1, 6, 8)


def op_def(type, inputs, outputs=1, **arguments):
    return core.CreateOperator(
        type, [f"in{i}" for i in range(inputs)], [f"out{i}" for i in range(outputs)], **arguments
    )


def run(type, *inputs, outputs=1, **arguments):
    arrays = [value if isinstance(value, np.ndarray) else np.array(value, np.float32) for value in inputs]
    results = ops.evaluate(op_def(type, len(inputs), outputs, **arguments), arrays)
    return results[0] if outputs == 1 else results


def assert_like_reference(type, inputs, outputs=1, **arguments):
    op = op_def(type, len(inputs), outputs, **arguments)
    call = Call(op)
    for got, want in zip(ops.evaluate(op, inputs), call.apply(call.operator.reference, inputs), strict=False):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def random_boxes(rng, count, size):
    corners = rng.uniform(-0.2 * size, size, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0, size, (count, 2))]).astype(np.float32)


def test_roi_align_of_a_ramp_is_its_value_at_each_bins_centre():
    pooled = run("RoIAlign", RAMP, [[2, 2, 10, 6]], spatial_scale=0.5, pooled_w=2)
    np.testing.assert_allclose(pooled.ravel(), [2 * 8 + 2, 2 * 8 + 4])
    np.testing.assert_allclose(run("RoIAlign", RAMP, [[3, 2, 4, 3]], aligned=1).ravel(), RAMP[0, 0, 2, 3])


def test_an_aligned_box_of_no_size_pools_to_zero():
    assert run("RoIAlign", RAMP, [[3, 2, 3, 2]], aligned=1).item() == 0


def test_a_large_box_is_sampled_only_where_it_meets_the_map():
    assert_like_reference("RoIAlign", [RAMP * 1e3, np.float32([[-300, -200.5, 411, 77]])], pooled_h=2, pooled_w=3)
    assert run("RoIAlign", RAMP, [[-3e38, -3e38, 3e38, 3e38]]).item() == pytest.approx(0)


@pytest.mark.parametrize("seed", range(20))
def test_roi_operators_match_their_references(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2, *rng.integers(1, 20, 3)), np.float32)
    rois = np.column_stack([rng.integers(2, size=5), random_boxes(rng, 5, 40)]).astype(np.float32)
    height, width, ratio = rng.integers(1, 5, 3).tolist()
    bins = {"pooled_h": height, "pooled_w": width, "spatial_scale": 0.4, "order": ["NCHW", "NHWC"][seed % 2]}
    assert_like_reference("RoIAlign", [X, rois], sampling_ratio=ratio - 1, aligned=seed % 3 == 0, **bins)
    assert_like_reference("RoIPool", [X, rois], outputs=2, **bins)


def test_the_gradient_of_overlapping_boxes_has_the_same_bits_on_any_threads(eager_threads):
    rng = np.random.default_rng(0)
    X, dY = rng.standard_normal((1, 50, 9, 9), np.float32), rng.standard_normal((30, 50, 3, 3), np.float32)
    inputs = X, random_boxes(rng, 30, 9), dY
    shared = run("RoIAlignGradient", *inputs, pooled_h=3, pooled_w=3)
    ops.set_num_threads(1)
    np.testing.assert_array_equal(shared, run("RoIAlignGradient", *inputs, pooled_h=3, pooled_w=3))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [0.9, 0.7]),
        ({"nms": 0.5}, [0.9, 0.8, 0.7]),
        ({"soft_nms_enabled": 1}, [0.9, 0.7, 0.4]),
        ({"soft_nms_enabled": 1, "soft_nms_min_score_thres": 0.5}, [0.9, 0.7]),
        ({"soft_nms_enabled": 1, "soft_nms_method": "gaussian"}, [0.9, 0.7, 0.8 * np.exp(-0.5)]),
        ({"detections_per_im": 1}, [0.9]),
    ],
)
def test_suppression_of_a_box_that_overlaps_the_best_by_half(arguments, expected):
    scores, boxes = [[0, 0.8], [0, 0.7], [0, 0.9]], [[0, 0, 9, 4], [20, 20, 29, 29], [0, 0, 9, 9]]
    kept, *_ = run("BoxWithNMSLimit", scores, boxes, outputs=3, cls_agnostic_bbox_reg=1, **arguments)
    np.testing.assert_allclose(kept, expected, rtol=1e-6)


def test_of_equal_scores_the_earlier_box_wins():
    boxes = [[i // 2 * 10, 0, i // 2 * 10 + 5, 5] for i in range(40)]
    results = run("BoxWithNMSLimit", np.ones((40, 2), np.float32), boxes, outputs=5, cls_agnostic_bbox_reg=1)
    assert results[4].tolist() == list(range(0, 40, 2))


@pytest.mark.parametrize("seed", range(12))
def test_suppression_matches_its_reference(seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.random((70, 3), np.float32), random_boxes(rng, 210, 50).reshape(70, 12), np.int32([33, 37])]
    method = {"soft_nms_enabled": seed % 3 > 0, "soft_nms_method": ["linear", "gaussian"][seed % 3 // 2]}
    assert_like_reference("BoxWithNMSLimit", inputs, outputs=6, detections_per_im=seed // 3 * 9, **method)


def test_a_proposal_whose_score_or_place_is_nan_is_dropped():
    scores, deltas = np.float32([np.nan, 0.9, 0.8]).reshape(1, 1, 1, 3), np.zeros((1, 4, 1, 3), np.float32)
    deltas[0, 2, 0, 1] = np.nan
    rois, probs = run("GenerateProposals", scores, deltas, [[16, 48, 1]], [[0, 0, 15, 15]], outputs=2)
    assert (rois.tolist(), probs.tolist()) == ([[0, 32, 0, 47, 15]], [np.float32(0.8)])


def test_each_box_is_clipped_to_its_own_image_in_any_order():
    rois, info = [[1, 0, 0, 50, 50], [0, 0, 0, 50, 50]], [[10, 10, 1], [20, 30, 1]]
    boxes = run("BBoxTransform", rois, np.zeros((2, 4), np.float32), info)
    assert boxes.tolist() == [[0, 0, 29, 19], [0, 0, 9, 9]]


def test_batch_permutation_undoes_the_dealing_to_levels():
    rois = np.float32([[0, 0, 0, side - 1, side - 1] for side in (448, 10, 224, 2000, 223, 112)])
    *levels, restore = run("DistributeFpnProposals", rois, outputs=5)
    assert [(level[:, 3] + 1).tolist() for level in levels] == [[10], [223, 112], [224], [448, 2000]]
    np.testing.assert_array_equal(run("BatchPermutation", np.concatenate(levels), restore), rois)


def test_a_keypoint_is_the_top_of_a_quadratic_heatmap():
    y, x = np.indices((5, 5), np.float32)
    keypoint = run("HeatmapMaxKeypoint", (3 - (x - 2.25) ** 2 - (y - 1.4) ** 2)[None, None], [[10, 20, 20, 25]])
    np.testing.assert_allclose(keypoint.ravel(), [10 + 2.75 * 2, 20 + 1.9, 3, 0], rtol=1e-5)


@pytest.mark.parametrize("operator", families()["detection"], ids=lambda operator: operator.name)
def test_wild_data_gives_a_result_or_a_clear_error(operator):
    """The inputs get extreme values, or an empty axis. Nothing may hang, crash or fail inside NumPy."""
    rng = np.random.default_rng(0)
    for sample in [sample for sample in operator.samples if not isinstance(sample, Refused)] * 12:
        op, inputs = sample.op_def(operator.name, ops.default_output_count(operator.name, 0) or 1), sample.draw(rng)
        if rng.integers(4):
            chosen = inputs[rng.integers(len(inputs))]
            if chosen.dtype.kind == "f":
                np.putmask(chosen, rng.random(chosen.shape) < rng.choice([0.1, 0.9]), rng.permutation(WILD))
        else:
            gone = rng.choice(inputs[0].shape)
            inputs = [x[tuple(slice(0 if size == gone else None) for size in x.shape)] for x in inputs]
        try:
            assert len(ops.evaluate(op, inputs)) == len(op.output)
        except ops.NetError as error:
            assert "raised an exception" not in str(error)


def test_changing_numbers_of_boxes_share_the_packed_weights(monkeypatch):
    rng = np.random.default_rng(0)
    net, workspace = core.Net("head"), Workspace()
    pooled = net.RoIAlign(["features", "rois"], "pooled", pooled_h=4, pooled_w=4)
    hidden = net.Relu(net.Conv([pooled, "w"], "conv", kernel=3, pad=1), "hidden")
    net.FC([net.AveragePool(hidden, "mean", kernel=4), "fc_w", "fc_b"], "scores")
    for name, shape in {"features": (1, 64, 9, 9), "w": (64, 64, 3, 3), "fc_w": (3, 64), "fc_b": (3,)}.items():
        workspace.feed_blob(name, rng.standard_normal(shape, np.float32))
    boxes = random_boxes(rng, 90, 9)
    workspace.feed_blob("rois", boxes)
    workspace.create_net(net, keep=["scores"])
    workspace.run_net(net)
    expected = workspace.fetch_blob("scores")

    packed, compute = [], hoisting.Kept._compute
    monkeypatch.setattr(hoisting.Kept, "_compute", lambda *args: packed.append(compute(*args)))
    for count in [*range(89, 9, -1), 1, 0, 90]:
        workspace.feed_blob("rois", boxes[:count])
        workspace.run_net(net)
        np.testing.assert_allclose(workspace.fetch_blob("scores"), expected[:count], atol=1e-2)
    assert len(packed) <= 4
