"""The end that the ImageNet classifiers share."""

from typing import Any

from netbrew.net import brew
from netbrew.net.core._blob import Blob
from netbrew.net.model_helper import ModelHelper


def classify(model: ModelHelper, features: Blob, width: int, num_labels: int, label: Blob | None, no_loss: bool) -> Any:
    """The logits if `no_loss`. Otherwise the probabilities, paired with the loss if there is a label."""
    logits = brew.fc(model, features, f"last_out_L{num_labels}", width, num_labels)
    if no_loss:
        return logits
    if label is None:
        return brew.softmax(model, logits, "softmax")
    return model.net.SoftmaxWithLoss([logits, label], ["softmax", "loss"])
