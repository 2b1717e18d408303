"""Write a digit classifier as plain Python, train it, quantize it, trace it, save it, and predict with the files."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from netbrew import ops
from netbrew.net import eager, pair, workspace

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/digits_int8")
ops.set_seed(0)
rng = np.random.default_rng(0)

pixels, labels = load_digits(return_X_y=True)
images = (pixels.reshape(-1, 1, 8, 8) / 16).astype(np.float32)
train_x, test_x, train_y, test_y = train_test_split(images, labels, test_size=0.25, random_state=0)


class Digits(eager.Module):
    def __init__(self):
        self.conv1 = eager.Conv(1, 16, kernel=3, pad=1, bias=False)
        self.norm = eager.BatchNorm(16)
        self.conv2 = eager.Conv(16, 32, kernel=3, pad=1)
        self.scores = eager.Linear(32 * 4 * 4, 10)

    def forward(self, image):
        x = eager.ops.Relu(self.norm(self.conv1(image)))
        x = eager.ops.MaxPool(eager.ops.Relu(self.conv2(x)), kernel=2, stride=2)
        return self.scores(x.flatten(1))


def accuracy(scores):
    return np.mean(np.argmax(np.asarray(scores), axis=1) == test_y)


model = Digits()
optimizer = eager.Adam(model, 0.003)
for _ in range(400):
    batch = rng.choice(len(train_x), 32)
    optimizer.zero_grad()
    eager.cross_entropy(model(train_x[batch]), train_y[batch]).backward()
    optimizer.step()
print(f"float module: {accuracy(model.eval()(test_x)):.1%}")

quantized = eager.quantize(model, np.split(train_x[:256], 4))
print(f"\n{quantized.report}\n")
print(f"int8 module:  {accuracy(quantized(test_x)):.1%}")

pair.save(folder, *eager.trace(quantized, test_x[:1]))

(scores,) = workspace.Predictor(*pair.load(folder)).run([test_x])
print(f"int8 files:   {accuracy(scores):.1%}, from {folder}")
