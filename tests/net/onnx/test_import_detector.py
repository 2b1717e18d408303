"""A detector that netbrew has exported imports again, and finds the same boxes."""

import numpy as np
import pytest
from onnx_models import noise

from netbrew.net import brew, model_helper, workspace
from netbrew.net.onnx import export_model, import_model


def detector(soft):
    """A small Faster R-CNN with three classes."""
    model = model_helper.ModelHelper("detector")
    net, scale = model.net, {"spatial_scale": 0.25}
    model.param_init_net.Proto().device_option.random_seed = 1
    model.param_init_net.GivenTensorFill([], "anchors", shape=[2, 4], values=[-4.0, -4, 7, 7, -10, -6, 13, 9])
    x = brew.relu(model, brew.conv(model, "data", "conv", 3, 8, kernel=4, stride=4), "features")
    objectness = net.Sigmoid(brew.conv(model, x, "rpn_logits", 8, 2, kernel=1))
    deltas = net.Scale(brew.conv(model, x, "rpn_deltas", 8, 8, kernel=1), scale=0.2)
    inputs = [objectness, deltas, "im_info", "anchors"]
    rois, _ = net.GenerateProposals(inputs, 2, post_nms_topN=20, min_size=2.0, **scale)
    pooled = net.RoIAlign([x, rois], pooled_h=2, pooled_w=2, **scale)
    probs = net.Softmax(brew.fc(model, pooled, "cls", 32, 3))
    boxes, splits = net.BBoxTransform([rois, brew.fc(model, pooled, "bbox", 32, 12), "im_info"], 2, weights=[5.0] * 4)
    outputs = ["scores", "boxes", "classes", "counts"]
    net.BoxWithNMSLimit([probs, boxes, splits], outputs, score_thresh=0.3, detections_per_im=9, soft_nms_enabled=soft)
    net.AddExternalOutput(*outputs)
    return model.param_init_net, net


def images(count, height, width):
    return {"data": noise(count, 3, height, width), "im_info": np.float32([[height, width, 1]] * count)}


@pytest.mark.parametrize("soft", [0, 1])
def test_there_and_back(soft):
    nets = detector(soft)
    model = export_model(*nets, images(1, 32, 32), free_axes={"data": [0, 2, 3], "im_info": [0]})
    assert {"Loop", "NonMaxSuppression", "RoiAlign"} <= {node.op_type for node in model.graph.node}
    original, imported = workspace.Predictor(*nets), workspace.Predictor(*import_model(model))
    nothing_fits = images(2, 16, 16) | {"im_info": np.float32([[16, 16, 99]] * 2)}
    for feed in images(2, 32, 40), nothing_fits, images(1, 24, 24):
        wanted = original.run(feed)
        assert bool(wanted[0].size) == (feed is not nothing_fits)
        for found, expected in zip(imported.run(feed), wanted, strict=True):
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
