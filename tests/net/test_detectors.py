"""Small detectors, made of the operators that Detectron trains with, learn made-up boxes."""

import itertools

import numpy as np
import pytest

from netbrew.net import cnn, core, muji
from netbrew.net.workspace import Workspace

SIDE, CLASSES, WIDTH, MASK = 32, 3, 16, 8  # the classes include the background
STRIDES = 4, 8
BATCHES = 4  # in the data set
ANCHOR = 2.5  # an anchor's side, in strides


def scene(rng, side=SIDE):
    """Two images, each with a red square or a green triangle. Gives the pixels, boxes, classes and masks."""
    pixels, boxes = rng.normal(0, 0.1, (2, 3, side, side)).astype(np.float32), np.zeros((2, 4), np.float32)
    classes, masks = rng.permutation(2).astype(np.int32) + 1, np.zeros((2, side, side), np.int32)
    for image, size in enumerate(rng.permutation([rng.integers(8, 13), rng.integers(17, 23)])):
        x, y = rng.integers(0, side - size, 2)
        masks[image, y : y + size, x : x + size] = 1 if classes[image] == 1 else np.tri(size)
        pixels[image, classes[image] - 1] += 2 * masks[image]
        boxes[image] = x, y, x + size - 1, y + size - 1
    return pixels, boxes, classes, masks


def overlap(a, b):
    def area(low, high):
        return (high - low + 1).clip(min=0).prod(axis=-1)

    common = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    return common / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - common)


def corrections(start, goal):
    sizes, goal_sizes = (box[..., 2:] - box[..., :2] + 1 for box in (start, goal))
    shifts = (goal[..., :2] + goal_sizes / 2 - start[..., :2] - sizes / 2) / sizes
    return np.concatenate([shifts, np.log(goal_sizes / sizes)], axis=-1).astype(np.float32)


def first_anchor(stride):
    return np.float32([[-1, -1, 1, 1]]) * (ANCHOR * stride - 1) / 2 + (stride - 1) / 2


def anchor_targets(boxes, stride, side=SIDE):
    """For each image, row and column: 1 for an object, 0 or -1; and the corrections."""
    y, x = np.indices((side // stride,) * 2) * stride
    anchors = np.stack([x, y, x, y], axis=-1) + first_anchor(stride)
    overlaps = overlap(anchors, boxes[:, None, None])
    labels = np.select([overlaps > 0.4, overlaps < 0.25], [1, 0], -1).astype(np.int32)
    return labels, corrections(anchors, boxes[:, None, None])


def conv(model, x, name, dim_in, dim_out, kernel=3, stride=1, **options):
    return model.Conv(x, name, dim_in, dim_out, kernel, stride=stride, pad=kernel // 2, **options)


def pyramid(model):
    """A backbone with frozen batch norms, and its feature pyramid from the finest level on."""
    x, stages = model.StopGradient("data", "data"), []
    for stage, dim_in in enumerate([3, WIDTH, WIDTH]):
        x = conv(model, x, f"stage{stage}", dim_in, WIDTH, stride=2, no_bias=True, weight_init=model.MSRAInit)
        scale = model.param_init_net.ConstantFill([], f"stage{stage}_s", shape=[WIDTH], value=1.2)
        bias = model.param_init_net.ConstantFill([], f"stage{stage}_b", shape=[WIDTH], value=0.05)
        x = model.net.AffineChannel([x, scale, bias], x)
        stages.append(x := model.Relu(x, x))
    coarse, lateral = (conv(model, stages[at], f"lateral{at}", WIDTH, WIDTH, kernel=1) for at in (2, 1))
    return model.net.Sum([lateral, model.net.UpsampleNearest(coarse, "top_down", scale=2)], "fine"), coarse


def shared_head(model, levels, name, dim_out, bias=0.0):
    """Two convolutions, with the same weights on every level."""
    hidden = conv(model, levels[0], f"{name}_hidden", WIDTH, WIDTH)
    fills = {"weight_init": ("GaussianFill", {"std": 0.01}), "bias_init": model.ConstantInit(bias)}
    first = conv(model, model.Relu(hidden, hidden), name, WIDTH, dim_out, **fills)
    hidden = model.net.Conv([levels[1], hidden + "_w", hidden + "_b"], f"{name}_hidden_coarse", kernel=3, pad=1)
    return first, model.net.Conv([model.Relu(hidden, hidden), first + "_w", first + "_b"], kernel=3, pad=1)


def sample_boxes(inputs, outputs):
    """Pick boxes for the heads among the proposals and those near the truth, and deal them to the levels."""
    *proposals, boxes, classes, masks = (blob.data for blob in inputs)
    rois = np.concatenate(proposals)
    images = rois[:, 0].astype(int)
    labels = np.where(overlap(rois[:, 1:], boxes[images]) > 0.5, classes[images], 0).astype(np.int32)
    own = np.repeat((labels[:, None] == np.arange(CLASSES)) & (labels[:, None] > 0), 4, axis=1).astype(np.float32)
    mask_targets = np.full((np.count_nonzero(labels), CLASSES, MASK, MASK), -1, np.int32)
    for target, roi, label in zip(mask_targets, rois[labels > 0], labels[labels > 0], strict=True):
        xs, ys = np.linspace(roi[1:3], roi[3:], MASK).round().astype(int).T
        target[label] = masks[int(roi[0])][np.ix_(ys, xs)]
    is_large = rois[:, 3] - rois[:, 1] > 14
    restore = np.argsort(np.argsort(is_large, kind="stable")).astype(np.int32)
    box_targets = np.tile(corrections(rois[:, 1:], boxes[images]), CLASSES)
    results = (
        rois[~is_large],
        rois[is_large],
        restore,
        labels,
        box_targets,
        own,
        mask_targets.reshape(-1, CLASSES * MASK**2),
    )
    for output, result in zip(outputs, results, strict=True):
        output.feed(result)


def mask_rcnn(model):
    net, levels, losses, proposals = model.net, pyramid(model), {"objectness": [], "anchors": []}, []
    heads = shared_head(model, levels, "objectness", 1), shared_head(model, levels, "deltas", 4)
    for stride, scores, deltas in zip(STRIDES, *heads, strict=True):
        labels = net.SpatialNarrowAs([f"labels{stride}", scores])
        targets = [net.SpatialNarrowAs([f"{name}{stride}", deltas]) for name in ("targets", "inside", "outside")]
        losses["objectness"].append(net.SigmoidCrossEntropyLoss([scores, labels]))
        losses["anchors"].append(net.SmoothL1Loss([deltas, *targets], beta=1 / 9))
        anchors = model.param_init_net.Const(first_anchor(stride), f"anchor{stride}")
        inputs = [net.Sigmoid(scores), deltas, "im_info", anchors]
        proposals.append(net.GenerateProposals(inputs, 2, spatial_scale=1 / stride, post_nms_topN=4, min_size=2.0)[0])

    names = ["small", "large", "restore", "roi_labels", "roi_targets", "roi_weights", "mask_targets"]
    *rois, restore, labels, targets, weights, masks = net.Python(sample_boxes)(
        [*proposals, "near", "boxes", "classes", "masks"], names
    )
    parts = [
        net.RoIAlign([level, boxes], spatial_scale=1 / stride, pooled_h=4, pooled_w=4, sampling_ratio=2)
        for level, boxes, stride in zip(levels, rois, STRIDES, strict=True)
    ]
    pooled = net.BatchPermutation([net.Concat(parts, 2, axis=0)[0], restore], "pooled")
    hidden = model.Relu(model.FC(pooled, "fc", WIDTH * 16, 32), "fc")
    losses["classes"] = [net.SoftmaxWithLoss([model.FC(hidden, "class_scores", 32, CLASSES), labels], 2)[1]]
    deltas = model.FC(hidden, "box_deltas", 32, 4 * CLASSES)
    losses["boxes"] = [net.SmoothL1Loss([deltas, targets, weights, weights], beta=0.1)]
    larger = model.ConvTranspose(net.SampleAs([pooled, labels]), "larger", WIDTH, WIDTH, 2, stride=2)
    mask_scores = conv(model, model.Relu(larger, larger), "mask_scores", WIDTH, CLASSES)
    losses["masks"] = [net.SigmoidCrossEntropyLoss([mask_scores, masks])]
    return losses


def mask_rcnn_feeds(rng):
    side = rng.choice([SIDE, SIDE + 8])
    pixels, boxes, classes, masks = scene(rng, side)
    feeds = {"data": pixels, "boxes": boxes, "classes": classes, "masks": masks}
    near = boxes + rng.uniform(-0.15, 0.15, (4, 2, 4)) * (boxes[:, 2:3] - boxes[:, :1])
    feeds["near"] = np.column_stack([[0, 1] * 4, near.reshape(8, 4).clip(0, side - 1)]).astype(np.float32)
    feeds["im_info"] = np.float32([[side, side, 1]] * 2)
    for stride in STRIDES:  # for the largest image that might come
        labels, targets = anchor_targets(boxes, stride, SIDE + 16)
        inside = np.float32(labels[:, None] > 0).repeat(4, axis=1)
        blobs = {"labels": labels[:, None], "targets": np.moveaxis(targets, -1, 1), "inside": inside}
        feeds |= {f"{name}{stride}": blob for name, blob in (blobs | {"outside": inside / 8}).items()}
    return feeds


def retinanet(model, softmax):
    net, levels, losses = model.net, pyramid(model), {"classes": [], "boxes": []}
    count = CLASSES if softmax else CLASSES - 1
    heads = shared_head(model, levels, "scores", count, bias=-3.0), shared_head(model, levels, "deltas", 4)
    for stride, scores, deltas in zip(STRIDES, *heads, strict=True):
        inputs, focus = [scores, f"labels{stride}", "objects"], {"gamma": 2.0, "num_classes": count}
        loss = net.SoftmaxFocalLoss(inputs, 2, **focus)[0] if softmax else net.SigmoidFocalLoss(inputs, **focus)
        losses["classes"].append(loss)
        inputs = [deltas, f"targets{stride}", f"locations{stride}", "objects"]
        losses["boxes"].append(net.SelectSmoothL1Loss(inputs, beta=0.11))
    return losses


def retinanet_feeds(rng):
    pixels, boxes, classes, _ = scene(rng)
    feeds = {"data": pixels, "objects": np.zeros(1, np.float32)}
    for stride in STRIDES:
        labels, targets = anchor_targets(boxes, stride)
        feeds[f"labels{stride}"] = np.where(labels > 0, classes[:, None, None], labels)[:, None]
        feeds[f"targets{stride}"] = targets[labels > 0]
        feeds[f"locations{stride}"] = np.argwhere(labels[:, None] > 0).astype(np.float32)
        feeds["objects"] += np.count_nonzero(labels > 0)
    return feeds


def train(build, draw, steps, rate, devices=1):
    """Momentum SGD on replicas whose gradients are summed. Gives each loss's last epoch over its first."""
    model, workspace, rng = cnn.CNNModelHelper(name="detector"), Workspace(), np.random.default_rng(0)
    model.param_init_net.Proto().device_option.random_seed = 0
    replicas = []
    for device in range(devices):
        with core.NameScope(f"gpu_{device}"), core.DeviceScope(muji.OnGPU(device)):
            replicas.append({name: model.net.Sum(parts, f"{name}_loss") for name, parts in build(model).items()})
    model.AddGradientOperators([loss for losses in replicas for loss in losses.values()])
    lr = model.param_init_net.ConstantFill([], "lr", shape=[1], value=rate / devices)
    count = len(model.params) // devices
    for copies in (model.params[at::count] for at in range(count)):
        gradients = [model.param_to_grad[param] for param in copies]
        model.net.NCCLAllreduce(gradients, gradients)
        for param, gradient in zip(copies, gradients, strict=True):
            model.param_init_net.Copy(copies[0], param)
            momentum = model.param_init_net.ConstantFill([param], param + "_momentum", value=0.0)
            model.net.MomentumSGDUpdate([gradient, momentum, lr, param], [gradient, momentum, param], momentum=0.9)

    workspace.run(model.param_init_net)
    batches, history = itertools.cycle([draw(rng) for _ in range(BATCHES)]), []
    for step in range(steps):
        for device in range(devices):
            for name, value in next(batches).items():
                workspace.feed_blob(f"gpu_{device}/{name}", value)
        if step == 0:
            workspace.create_net(model.net)
        elif step == steps * 3 // 4:
            workspace.feed_blob(lr, workspace.fetch_blob(lr) / 10)
        workspace.run_net(model.net)
        history.append([workspace.fetch_blob(loss) for loss in replicas[0].values()])
    for first, last in zip(model.params[:count], model.params[-count:], strict=True):
        np.testing.assert_array_equal(workspace.fetch_blob(first), workspace.fetch_blob(last))
    return dict(zip(replicas[0], np.mean(history[-BATCHES:], axis=0) / np.mean(history[:BATCHES], axis=0), strict=True))


def test_mask_rcnn_with_a_feature_pyramid_learns():
    shares = train(mask_rcnn, mask_rcnn_feeds, steps=200, rate=0.01)
    assert len(shares) == 5 and max(shares.values()) < 0.75, shares


@pytest.mark.parametrize(("softmax", "devices"), [(False, 2), (True, 1)])
def test_retinanet_learns(softmax, devices):
    shares = train(lambda model: retinanet(model, softmax), retinanet_feeds, steps=200, rate=0.01, devices=devices)
    assert max(shares.values()) < 0.1, shares
