"""Residual networks: He et al., arXiv:1512.03385, and ResNeXt, Xie et al., arXiv:1611.05431."""

from typing import Any

from netbrew.net import brew
from netbrew.net.core._blob import Blob
from netbrew.net.model_helper import ModelHelper
from netbrew.net.models._head import classify

__all__ = ["ResNetBuilder", "create_resnet50", "create_resnet_32x32", "create_resnext"]

_MSRA: tuple[str, dict[str, Any]] = ("MSRAFill", {})
_BLOCKS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}


class ResNetBuilder:
    """Stacks layers and residual blocks on `prev_blob`, which is always the latest output."""

    def __init__(
        self,
        model: ModelHelper,
        prev_blob: Blob,
        no_bias: bool | int,
        is_test: bool,
        bn_epsilon: float = 1e-5,
        bn_momentum: float = 0.9,
    ) -> None:
        self.model = model
        self.prev_blob = prev_blob
        self.no_bias = no_bias
        self.is_test = is_test
        self.bn_epsilon = bn_epsilon
        self.bn_momentum = bn_momentum
        self.comp_count = 0  # finished blocks
        self.comp_idx = 0  # convolutions in the current block

    def add_conv(
        self, in_filters: int, out_filters: int, kernel: int, stride: int = 1, group: int = 1, pad: int = 0
    ) -> Any:
        self.comp_idx += 1
        self.prev_blob = self._conv(
            self.prev_blob, self._name("conv"), in_filters, out_filters, kernel, stride=stride, group=group, pad=pad
        )
        return self.prev_blob

    def add_relu(self) -> Any:
        self.prev_blob = brew.relu(self.model, self.prev_blob, self.prev_blob)
        return self.prev_blob

    def add_spatial_bn(self, num_filters: int) -> Any:
        self.prev_blob = brew.spatial_bn(
            self.model, self.prev_blob, self._name("spatbn"), num_filters, is_test=self.is_test, **self._bn_options()
        )
        return self.prev_blob

    def add_bottleneck(
        self,
        input_filters: int,
        base_filters: int,
        output_filters: int,
        stride: int = 1,
        group: int = 1,
        spatial_batch_norm: bool = True,
    ) -> int:
        """A block that narrows to `base_filters` for its 3x3 convolution. Returns `output_filters`."""
        branch: list[tuple[int, dict[str, int]]] = [
            (base_filters, {"kernel": 1}),
            (base_filters, {"kernel": 3, "pad": 1, "stride": stride, "group": group}),
            (output_filters, {"kernel": 1}),
        ]
        self._add_block(input_filters, branch, stride, spatial_batch_norm, self._bn_options())
        return output_filters

    def add_simple_block(
        self, input_filters: int, num_filters: int, down_sampling: bool = False, spatial_batch_norm: bool = True
    ) -> None:
        """A block of two 3x3 convolutions."""
        stride = 2 if down_sampling else 1
        branch = [(num_filters, {"kernel": 3, "pad": 1, "stride": stride}), (num_filters, {"kernel": 3, "pad": 1})]
        self._add_block(input_filters, branch, stride, spatial_batch_norm, {"epsilon": 1e-3})

    def _add_block(
        self,
        input_filters: int,
        branch: list[tuple[int, dict[str, int]]],
        stride: int,
        normalise: bool,
        shortcut_bn: dict[str, float],
    ) -> None:
        shortcut, filters = self.prev_blob, input_filters
        self.comp_idx = 0
        for out_filters, window in branch:
            if self.comp_idx:
                self.add_relu()
            self.add_conv(filters, out_filters, **window)
            if normalise:
                self.add_spatial_bn(out_filters)
            filters = out_filters

        if filters != input_filters or stride != 1:
            name = f"shortcut_projection_{self.comp_count}"
            shortcut = self._conv(shortcut, name, input_filters, filters, 1, stride=stride)
            if normalise:
                shortcut = brew.spatial_bn(
                    self.model, shortcut, name + "_spatbn", filters, is_test=self.is_test, **shortcut_bn
                )
        self.prev_blob = brew.sum(self.model, [shortcut, self.prev_blob], self._name("sum"))
        self.add_relu()
        self.comp_idx += 1
        self.comp_count += 1

    def _conv(self, *args: Any, **kwargs: Any) -> Any:
        return brew.conv(self.model, *args, weight_init=_MSRA, no_bias=self.no_bias, **kwargs)

    def _name(self, kind: str) -> str:
        return f"comp_{self.comp_count}_{kind}_{self.comp_idx}"

    def _bn_options(self) -> dict[str, float]:
        return {"epsilon": self.bn_epsilon, "momentum": self.bn_momentum}


def create_resnet_32x32(
    model: ModelHelper, data: Blob, num_input_channels: int, num_groups: int, num_labels: int, is_test: bool = False
) -> Any:
    """A network for CIFAR, with `2 * num_groups` blocks at each of three sizes. Returns the probabilities."""
    top = brew.conv(model, data, "conv1", num_input_channels, 16, kernel=3, stride=1)
    top = brew.spatial_bn(model, top, "conv1_spatbn", 16, epsilon=1e-3, is_test=is_test)
    builder = ResNetBuilder(model, brew.relu(model, top, "relu1"), no_bias=False, is_test=is_test)
    filters = 16
    for stage_filters in (16, 32, 64):
        for _ in range(2 * num_groups):
            builder.add_simple_block(filters, stage_filters, down_sampling=filters != stage_filters)
            filters = stage_filters
    top = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=8, stride=1)
    return brew.softmax(model, brew.fc(model, top, "last_out", 64, num_labels), "softmax")


def create_resnext(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_labels: int,
    num_layers: int,
    num_groups: int,
    num_width_per_group: int,
    label: Blob | None = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool | int = True,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
    log: object = None,
    bn_epsilon: float = 1e-5,
    bn_momentum: float = 0.9,
) -> Any:
    """Returns the logits if `no_loss`. Otherwise the probabilities, paired with the loss if there is a `label`.

    Caffe2's checkpoints were trained on a graph in which every depth has bottleneck blocks, the last pool is global,
    and `bn_epsilon` and `bn_momentum` reach the first normalisation only. This is that graph. Nothing goes to `log`.
    """
    if num_layers not in _BLOCKS_BY_DEPTH:
        raise ValueError(f"num_layers must be one of {list(_BLOCKS_BY_DEPTH)}, not {num_layers}")
    stem = {"kernel": conv1_kernel, "stride": conv1_stride, "pad": 3, "weight_init": _MSRA, "no_bias": no_bias}
    top = brew.conv(model, data, "conv1", num_input_channels, 64, **stem)
    top = brew.spatial_bn(
        model, top, "conv1_spatbn_relu", 64, epsilon=bn_epsilon, momentum=bn_momentum, is_test=is_test
    )
    top = brew.max_pool(model, brew.relu(model, top, top), "pool1", kernel=3, stride=2, pad=1)

    builder = ResNetBuilder(model, top, no_bias, is_test)
    filters = 64
    for stage, blocks in enumerate(_BLOCKS_BY_DEPTH[num_layers]):
        inner = num_groups * num_width_per_group * 2**stage
        outer = (64 if num_layers < 50 else 256) * 2**stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            filters = builder.add_bottleneck(filters, inner, outer, stride, num_groups)

    top = brew.average_pool(
        model, builder.prev_blob, "final_avg", kernel=final_avg_kernel, stride=1, global_pooling=True
    )
    return classify(model, top, filters, num_labels, label, no_loss)


def create_resnet50(
    model: ModelHelper,
    data: Blob,
    num_input_channels: int,
    num_labels: int,
    label: Blob | None = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool | int = False,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
) -> Any:
    """`create_resnext` with 50 layers and one group of 64."""
    options = (label, is_test, no_loss, no_bias, conv1_kernel, conv1_stride, final_avg_kernel)
    return create_resnext(model, data, num_input_channels, num_labels, 50, 1, 64, *options)
