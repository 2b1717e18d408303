"""The parts of a training net that aren't layers of the model: inputs, counters, metrics and weight decay."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import core
from netbrew.net.brew._parameters import Name
from netbrew.net.brew._registry import Register
from netbrew.net.core._blob import Blobs
from netbrew.net.model_helper import ModelHelper
from netbrew.net.optimizer._gradients import decay, gradients_of_their_own
from netbrew.proto import caffe2_pb2


@Register
def db_input(model: ModelHelper, blobs_out: Blobs, batch_size: int, db: str, db_type: str) -> Any:
    """Read a batch of TensorProtos from a database on each run."""
    return model.TensorProtosDBInput(None, blobs_out, batch_size, db, db_type)


@Register
def image_input(
    model: ModelHelper,
    blob_in: Blobs,
    blob_out: Sequence[Name],
    order: str = "NCHW",
    use_gpu_transform: bool = False,
    **kwargs: Any,
) -> Any:
    """Read a batch of images and their labels from the reader `blob_in` on each run. It needs `is_test`."""
    if "is_test" not in kwargs:
        raise TypeError("brew.image_input needs is_test, which says whether to crop in the centre or at random")
    if order not in ("NCHW", "NHWC"):
        raise ValueError(f'order must be "NCHW" or "NHWC", not {order!r}')
    if not isinstance(blob_out, list | tuple) or len(blob_out) < 2:
        raise TypeError(f"brew.image_input needs a list of names for the images and the labels, not {blob_out!r}")
    if order == "NHWC":
        return model.net.ImageInput(blob_in, blob_out, **kwargs)
    if use_gpu_transform:
        return model.net.ImageInput(blob_in, blob_out, use_gpu_transform=1, **kwargs)
    images, *others = model.net.ImageInput(blob_in, [blob_out[0] + "_nhwc", *blob_out[1:]], **kwargs)
    return model.net.NHWC2NCHW(images, blob_out[0]), *others


@Register
def iter(model: ModelHelper, blob_out: Name, **kwargs: Any) -> Any:
    """A counter of the net's runs."""
    on_cpu = core.DeviceOption(caffe2_pb2.PROTO_CPU)
    model.param_init_net.ConstantFill([], blob_out, shape=[1], value=0, dtype=core.DataType.INT64, device_option=on_cpu)
    kwargs.pop("device_option", None)
    return model.net.Iter(blob_out, blob_out, **kwargs)


@Register
def accuracy(model: ModelHelper, blob_in: Blobs, blob_out: Name, **kwargs: Any) -> Any:
    """The share of rows whose label is among the `top_k` scores. `blob_in` is the scores and the labels."""
    return model.net.Accuracy(blob_in, blob_out, **kwargs)


@Register
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Like `optimizer.add_weight_decay`, for the weights in the current name scope."""
    if weight_decay <= 0:
        return
    weights = set(model.weights) & set(model.GetParams())
    infos = [info for info in gradients_of_their_own(model) if info.blob in weights]
    init_net = model.param_init_net
    rate = init_net.ConstantFill([], init_net.NextScopedBlob("wd"), shape=[1], value=float(weight_decay))
    one = init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
    for info in infos:
        decay(model, info, one, rate)
