"""ShuffleNet V2: Ma et al., arXiv:1807.11164."""

from typing import Any

from netbrew.net import brew
from netbrew.net.core._blob import Blob
from netbrew.net.model_helper import ModelHelper
from netbrew.net.models._head import classify

__all__ = ["ShuffleNetV2Builder", "create_shufflenet"]

_MSRA: tuple[str, dict[str, Any]] = ("MSRAFill", {})
_REPEATS = (3, 7, 3)
_CHANNELS_BY_WIDTH = {
    "0.5x": (24, 48, 96, 192, 1024),
    "1.0x": (24, 116, 232, 464, 1024),
    "1.5x": (24, 176, 352, 704, 1024),
    "2.0x": (24, 244, 488, 976, 2048),
}


class ShuffleNetV2Builder:
    """Builds ShuffleNet V2 for 224x224 images. `detection` adds a 3x3 convolution to each branch, for a wider view."""

    def __init__(
        self,
        model: ModelHelper,
        data: Blob,
        num_input_channels: int,
        num_labels: int,
        num_groups: int = 2,
        width: str = "1.0x",
        is_test: bool = False,
        detection: bool = False,
        bn_epsilon: float = 1e-5,
    ) -> None:
        if width not in _CHANNELS_BY_WIDTH:
            raise ValueError(f"width must be one of {list(_CHANNELS_BY_WIDTH)}, not {width!r}")
        self.model = model
        self.prev_blob = data
        self.num_input_channels = num_input_channels
        self.num_labels = num_labels
        self.num_groups = num_groups
        self.output_channels = _CHANNELS_BY_WIDTH[width]
        self.is_test = is_test
        self.detection = detection
        self.bn_epsilon = bn_epsilon
        self._order = {"order": "NHWC"} if model.arg_scope.get("order") == "NHWC" else {}

    def create(self, label: Blob | None = None, no_loss: bool = True) -> Any:
        """Add the network and return its logits, also left in `last_out`; or else as `create_shufflenet` does."""
        model = self.model
        channels, *stages, width = self.output_channels
        top = brew.conv(model, self.prev_blob, "stage1_conv", self.num_input_channels, channels, 3, _MSRA, stride=2)
        top = brew.max_pool(model, top, "stage1_pool", kernel=3, stride=2)
        for number, (out_channels, repeats) in enumerate(zip(stages, _REPEATS, strict=True), start=2):
            top = self._halving_unit(top, f"stage{number}_stride2", channels, out_channels // 2)
            channels = out_channels
            for repeat in range(1, repeats + 1):
                top = self._basic_unit(top, f"stage{number}_stride1_repeat{repeat}", channels // 2)
        top = brew.conv(model, top, "conv5", channels, width, kernel=1)
        self.prev_blob = brew.average_pool(model, top, "avg_pool", kernel=7)
        self.last_out = f"last_out_L{self.num_labels}"
        return classify(model, self.prev_blob, width, self.num_labels, label, no_loss)

    def _halving_unit(self, top: Blob, name: str, channels: int, half: int) -> Any:
        left = self._widen_field(top, name + "_left", channels)
        left = self._depthwise(left, name + "left_dwconv", channels, stride=2)  # no underscore, as in Caffe2's files
        left = self._pointwise(left, name + "_left_conv1", channels, half)
        return self._shuffle(self._branch(top, name + "_right", channels, half, stride=2), left, name)

    def _basic_unit(self, top: Blob, name: str, half: int) -> Any:
        left, right = self.model.net.Split(top, [name + "_left", name + "_right"], **self._order)
        return self._shuffle(self._branch(right, name + "_right", half, half, stride=1), left, name)

    def _branch(self, top: Blob, name: str, channels: int, half: int, stride: int) -> Any:
        top = self._pointwise(self._widen_field(top, name, channels), name + "_conv1", channels, half)
        top = self._depthwise(top, name + "_dwconv", half, stride)
        return self._pointwise(top, name + "_conv2", half, half)

    def _shuffle(self, right: Blob, left: Blob, name: str) -> Any:
        joined = brew.concat(self.model, [right, left], name + "_concat")
        return self.model.net.ChannelShuffle(
            joined, name + "_ch_shuffle", group=self.num_groups, kernel=1, **self._order
        )

    def _widen_field(self, top: Blob, name: str, channels: int) -> Any:
        if not self.detection:
            return top
        top = brew.conv(self.model, top, name + "_detection_conv", channels, channels, 3, _MSRA, group=channels, pad=1)
        return self._normalise(top, name + "_detection_bn", channels)

    def _pointwise(self, top: Blob, name: str, dim_in: int, dim_out: int) -> Any:
        top = self._normalise(brew.conv(self.model, top, name, dim_in, dim_out, 1, _MSRA), name + "_bn", dim_out)
        return brew.relu(self.model, top, top)

    def _depthwise(self, top: Blob, name: str, channels: int, stride: int) -> Any:
        top = brew.conv(self.model, top, name, channels, channels, 3, _MSRA, group=channels, stride=stride, pad=1)
        return self._normalise(top, name + "_bn", channels)

    def _normalise(self, top: Blob, name: str, channels: int) -> Any:
        return brew.spatial_bn(self.model, top, name, channels, epsilon=self.bn_epsilon, is_test=self.is_test)


def create_shufflenet(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_labels: int,
    label: Blob | None = None,
    is_test: bool = False,
    no_loss: bool = False,
) -> Any:
    """Returns the logits if `no_loss`. Otherwise the probabilities, paired with the loss if there is a `label`."""
    return ShuffleNetV2Builder(model, data, num_input_channels, num_labels, is_test=is_test).create(label, no_loss)
