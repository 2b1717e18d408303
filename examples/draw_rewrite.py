"""Rewrite a small net, and draw what changed.  Usage: python examples/draw_rewrite.py [FOLDER]"""

import shutil
import sys
from pathlib import Path

from netbrew.net import brew
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import rewrite, show


@rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))
def swish(op, x):
    return op.Swish(x)


def main(folder):
    model = ModelHelper("classifier")
    hidden = brew.fc(model, "data", "hidden", dim_in=64, dim_out=32)
    active = model.Mul([hidden, model.Sigmoid(hidden, "gate")], "active")
    brew.fc(model, active, "logits", dim_in=32, dim_out=10)

    before = model.net.Clone("before")
    print(f"{swish.name}: {swish.apply(model)}")
    print(show.diff(before, model))

    drawing = show.draw_diff(before, model, {"data": (8, 64)}, init_net=model.param_init_net)
    drawing.set("rankdir", "LR")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("hooks.svg" if shutil.which("dot") else "hooks.dot")  # only a picture needs Graphviz
    drawing.save(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
