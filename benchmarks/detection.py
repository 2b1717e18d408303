"""Time Detectron's Faster R-CNN (ResNet-50-C4, 81 classes, random weights) on one image, beside Caffe2.

A step feeds the image, runs the whole net and fetches the detections. Each engine runs in a process of its own, and its
figure is its best round's median step. All must give the same scores.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

import timing
from child import Child, peak_mb
from engines import netdef
from graph import Array

CLASSES, STRIDE = 81, 16
OUTPUTS = ["scores", "boxes", "classes"]
# Each engine's package, and whether its net keeps the outputs alone.
ENGINES = {"netbrew": (netdef.NETBREW, True), "netbrew-all": (netdef.NETBREW, False), "caffe2": (netdef.CAFFE2, False)}


class FasterRCNN:
    """The net as Detectron exports it, with batch norm folded into the convolutions."""

    def __init__(self, net: Any, proposals: int) -> None:
        self.net = net
        self.weights: dict[str, Array] = {"anchors": _anchors()}
        self._rng = np.random.default_rng(0)

        x = self._relu(self._conv("data", "conv1", 3, 64, kernel=7, stride=2))
        x = net.MaxPool(x, "pool1", kernel=3, stride=2, pad=1)
        x = self._stage(x, "res2", 64, 256, blocks=3, stride=1)
        x = self._stage(x, "res3", 256, 512, blocks=4)
        features = self._stage(x, "res4", 512, 1024, blocks=6)

        kinds = len(self.weights["anchors"])
        x = self._relu(self._conv(features, "rpn", 1024, 1024, kernel=3))
        objectness = net.Sigmoid(self._conv(x, "rpn_logits", 1024, kinds, gain=0.5), "rpn_probs")
        deltas = self._conv(x, "rpn_deltas", 1024, 4 * kinds, gain=0.1)
        inputs, limits = [objectness, deltas, "im_info", "anchors"], {"post_nms_topN": proposals, "min_size": 0.0}
        rois, _ = net.GenerateProposals(inputs, ["rois", "roi_probs"], spatial_scale=1 / STRIDE, **limits)

        x = net.RoIAlign([features, rois], "pool5", pooled_h=14, pooled_w=14, spatial_scale=1 / STRIDE)
        x = net.AveragePool(self._stage(x, "res5", 1024, 2048, blocks=3), "res5_pool", kernel=7)
        probs = net.Softmax(net.FC([x, *self._draw("cls", 1.0, CLASSES, 2048)], "cls_score"), "cls_prob")
        deltas = net.FC([x, *self._draw("bbox", 0.5, 4 * CLASSES, 2048)], "bbox_deltas")
        boxes = net.BBoxTransform([rois, deltas, "im_info"], "bbox", weights=[10.0, 10.0, 5.0, 5.0], apply_scale=0)
        net.BoxWithNMSLimit([probs, boxes], OUTPUTS, nms=0.5)

    def _stage(self, x: Any, stage: str, channels: int, width: int, blocks: int, stride: int = 2) -> Any:
        for block in range(blocks):
            name, inner = f"{stage}_{block}", width // 4
            y = self._relu(self._conv(x, f"{name}a", channels, inner, stride=stride))
            y = self._relu(self._conv(y, f"{name}b", inner, inner, kernel=3))
            y = self._conv(y, f"{name}c", inner, width, gain=0.4)
            shortcut = x if block else self._conv(x, f"{name}_shortcut", channels, width, stride=stride, gain=1.0)
            x, channels, stride = self._relu(self.net.Sum([y, shortcut], y)), width, 1
        return x

    def _conv(
        self, x: Any, name: str, channels: int, width: int, kernel: int = 1, stride: int = 1, gain: float = 1.4
    ) -> Any:
        params = self._draw(name, gain, width, channels, kernel, kernel)
        return self.net.Conv([x, *params], name, kernel=kernel, stride=stride, pad=kernel // 2)

    def _relu(self, x: Any) -> Any:
        return self.net.Relu(x, x)

    def _draw(self, name: str, gain: float, *shape: int) -> list[str]:
        self.weights[f"{name}_w"] = self._rng.standard_normal(shape, np.float32) * (gain / math.prod(shape[1:]) ** 0.5)
        self.weights[f"{name}_b"] = self._rng.standard_normal(shape[0], np.float32) / 10
        return [f"{name}_w", f"{name}_b"]


def _anchors() -> Array:
    halves = [(size / ratio**0.5, size * ratio**0.5) for ratio in (0.5, 1, 2) for size in (16, 32, 64, 128, 256)]
    return np.array([(-x, -y, x, y) for x, y in halves], np.float32) + (STRIDE - 1) / 2


def detector(engine: str, threads: int, proposals: int) -> Callable[[Array], list[Array]]:
    """A function from an image to its detections."""
    package, keep_outputs_only = ENGINES[engine]
    workspace = netdef.start(threads, package)
    model = FasterRCNN(import_module(f"{package}.core").Net("faster_rcnn"), proposals)
    for name, value in model.weights.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(model.net, input_blobs=["data", "im_info"], **({"keep": OUTPUTS} if keep_outputs_only else {}))

    def detect(image: Array) -> list[Array]:
        workspace.FeedBlob("data", image)
        workspace.FeedBlob("im_info", np.array([[*image.shape[2:], 1]], np.float32))
        workspace.RunNet(model.net)
        return [workspace.FetchBlob(name) for name in OUTPUTS]

    return detect


def measure(engine: str, threads: int, seconds: float, size: list[int], proposals: int) -> dict[str, Any]:
    detect = detector(engine, threads, proposals)
    image = np.random.default_rng(1).standard_normal((1, 3, *size), np.float32)
    scores, *_ = detect(image)
    times = timing.step_times(lambda: detect(image), seconds, at_least=1)
    return {"scores": sorted(scores.tolist()), "ms": 1e3 * statistics.median(times), "mb": peak_mb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_options(parser)
    parser.add_argument("--size", type=int, nargs=2, default=[800, 1216], metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--proposals", type=int, default=1000, help="the boxes that go through the head")
    options = parser.parse_args()
    pythons = {"netbrew": sys.executable, "netbrew-all": sys.executable, "caffe2": options.caffe2_python}

    arguments = options.threads, options.seconds, options.size, options.proposals
    runs: dict[str, list[dict[str, Any]]] = {engine: [] for engine, python in pythons.items() if python}
    for _ in range(options.rounds):
        for engine, rounds in runs.items():
            rounds.append(Child(measure, engine, *arguments, threads=options.threads, python=pythons[engine]).result())

    best = {engine: min(rounds, key=lambda run: run["ms"]) for engine, rounds in runs.items()}
    print(f"{'engine':14}{'ms':>8}{'to netbrew':>12}{'peak MB':>10}  detections, on {options.threads} thread(s)")
    for engine, run in best.items():
        ratio = run["ms"] / best["netbrew"]["ms"]
        print(f"{engine:14}{run['ms']:8.0f}{ratio:11.2f}x{run['mb']:10.0f}  {len(run['scores'])}")
    expected = best["netbrew"]["scores"]
    for engine, run in best.items():
        if len(run["scores"]) != len(expected) or not timing.agree(run["scores"], expected):
            sys.exit(f"{engine} and netbrew disagree")


if __name__ == "__main__":
    main()
