"""Check the float and int8 ResNet-18 on real weights, timm/resnet18.a1_in1k from Hugging Face. It needs PyTorch.

The float module must agree with PyTorch on scikit-learn's two photographs. It is then quantized on random crops of
them. On other crops, wherever the float net gives its class a probability of a half or more, the exported int8 net must
pick that class too, 95% of the time.
"""

from __future__ import annotations

import argparse
import sys
from importlib import import_module
from typing import Any

import numpy as np

from graph import Array
from netbrew.net import eager, workspace
from netbrew.net.eager import ops

CONFIDENT, AGREEMENT, TOLERANCE = 0.5, 0.95, 1e-4
SIZE, BATCH = 224, 8
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
WIDTHS = 64, 128, 256, 512


class Block(eager.Module):
    def __init__(self, inputs: int, width: int) -> None:
        stride = width // inputs
        self.conv1, self.bn1 = eager.Conv(inputs, width, 3, stride, pad=1, bias=False), eager.BatchNorm(width)
        self.conv2, self.bn2 = eager.Conv(width, width, 3, pad=1, bias=False), eager.BatchNorm(width)
        shortcut = [eager.Conv(inputs, width, 1, stride, bias=False), eager.BatchNorm(width)]
        self.downsample = eager.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: Any) -> Any:
        return ops.Relu(self.bn2(self.conv2(ops.Relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(eager.Module):
    def __init__(self) -> None:
        self.conv1, self.bn1 = eager.Conv(3, 64, 7, stride=2, pad=3, bias=False), eager.BatchNorm(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            eager.Sequential(Block(max(width // 2, 64), width), Block(width, width)) for width in WIDTHS
        )
        self.fc = eager.Linear(512, 1000)

    def forward(self, image: Any) -> Any:
        x = ops.MaxPool(ops.Relu(self.bn1(self.conv1(image))), kernel=3, stride=2, pad=1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def in_pytorch(state: dict[str, Array], images: Array) -> Array:
    torch, F = import_module("torch"), import_module("torch.nn.functional")
    weights = {name: torch.tensor(array) for name, array in state.items()}

    def conv_bn(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        w = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2), *statistics)

    x = F.max_pool2d(F.relu(conv_bn(torch.tensor(images), "conv1", "bn1", 2)), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = conv_bn(F.relu(conv_bn(x, f"{block}.conv1", f"{block}.bn1", stride)), f"{block}.conv2", f"{block}.bn2")
        x = F.relu(y + (conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x))
    scores: Array = F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()
    return scores


def as_input(photo: Array) -> Array:
    pixels = np.asarray(import_module("PIL.Image").fromarray(photo).resize((SIZE, SIZE)))
    image: Array = ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1).astype(np.float32)
    return image


def crops(photos: list[Array], count: int, seed: int) -> list[Array]:
    """Batches of squares of any size from 160 pixels up, half of them mirrored."""
    rng, images = np.random.default_rng(seed), []
    for number in range(count):
        photo = photos[number % len(photos)]
        side = rng.integers(160, min(photo.shape[:2]) + 1)
        top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
        images.append(as_input(photo[top : top + side, left : left + side][:, :: rng.choice([1, -1])]))
    return [np.stack(images[start : start + BATCH]) for start in range(0, count, BATCH)]


def predict(module: eager.Module, batches: list[Array]) -> Array:
    predictor = workspace.Predictor(*eager.trace(module, batches[0][:1]))
    return np.concatenate([predictor.run([batch])[0] for batch in batches])


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibration", type=int, default=64, help="crops to calibrate on")
    parser.add_argument("--crops", type=int, default=400, help="crops to check on")
    parser.add_argument("--ranges", default="mse")
    parser.add_argument("--report", action="store_true", help="print each layer's size and error")
    options = parser.parse_args()

    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model = ResNet18().eval()
    model.load_state_dict({name: array for name, array in state.items() if "num_batches" not in name})
    photos = import_module("sklearn.datasets").load_sample_images().images
    whole = np.stack([as_input(photo) for photo in photos])
    expected = in_pytorch(state, whole)
    difference = max(np.abs(found - expected).max() for found in (model(whole).numpy(), predict(model, [whole])))
    print(f"float32, eager and traced: classes {expected.argmax(1)}, within {difference:.1e} of PyTorch's scores")
    passed = difference <= TOLERANCE * np.abs(expected).max()

    fresh = crops(photos, options.crops, seed=1)
    scores = predict(model, fresh)
    confident = 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1) >= CONFIDENT
    print(f"it is confident on {confident.sum()} of {len(scores)} fresh crops")
    print(f"{'int8 scales':14}{'weights':>8}{'error':>8}{'same class if confident':>26}{'on all':>8}")
    for name, per_channel in ("per tensor", False), ("per channel", True):
        samples = crops(photos, options.calibration, seed=0)
        quantized = eager.quantize(model, samples, per_channel=per_channel, ranges=options.ranges)
        found, report = predict(quantized, fresh), quantized.report
        same, error = found.argmax(1) == scores.argmax(1), np.linalg.norm(found - scores) / np.linalg.norm(scores)
        share = report.bytes / report.float_bytes
        print(f"{name:14}{share:8.1%}{error:8.1%}{same[confident].mean():26.1%}{same.mean():8.1%}")
        if options.report:
            print(report)
        passed &= same[confident].mean() >= AGREEMENT
    if not passed:
        sys.exit("a check failed")


if __name__ == "__main__":
    main()
