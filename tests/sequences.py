"""Feeds and NumPy references for the tests of recurrent nets."""

import numpy as np

from netbrew.net import workspace
from netbrew.net.gradient_checker._directions import GradientCase

TIME, BATCH, FEATURES = 4, 3, 5
LENGTHS = np.array([4, 0, 2], np.int32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def draw(model, dtype=np.float32, **shapes):
    """Feed random parameters and inputs of these shapes."""
    rng = np.random.default_rng(0)
    shapes |= {str(name): model.get_param_info(name).shape for name in model.params}
    feeds = {name: rng.uniform(-0.8, 0.8, shape).astype(dtype) for name, shape in shapes.items()}
    feeds["lengths"] = LENGTHS
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    return feeds


def check_gradients(model, feeds, outputs):
    used = {name: value for name, value in feeds.items() if model.net.UsesBlob(name)}
    GradientCase(model.Proto(), used, list(map(str, outputs))).check()


def fc(feeds, name, x):
    return x @ feeds[f"{name}_w"].T + feeds[f"{name}_b"]


def scan(advance, shares, states, lengths, drop):
    """Each state's values, and its last one."""
    history = []
    for time, share in enumerate(shares):
        running = (time < lengths)[:, None]
        pairs = zip(advance(share, *states), states, strict=True)
        states = [np.where(running, new, 0 if drop else old) for new, old in pairs]
        history.append(states)
    return [part for values in np.swapaxes(history, 0, 1) for part in (values, values[-1:])]


def assert_outputs(outputs, expected):
    for blob, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(workspace.FetchBlob(blob), want, rtol=1e-4, atol=1e-5)
