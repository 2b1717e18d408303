"""The older way to build a model, in which `brew`'s layers are methods."""

from collections.abc import Callable
from typing import Any

from netbrew.net import brew, core, muji
from netbrew.net.brew._parameters import Fill
from netbrew.net.core._blob import Blob
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2

__all__ = ["CNNModelHelper"]


class CNNModelHelper(ModelHelper):
    """`model.Conv(...)` is `brew.conv(model, ...)`, and so on. The bare operator is `model.net.Conv`."""

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ValueError(f'order must be "NCHW" or "NHWC", not {order!r}')
        super().__init__(name or "CNN", init_params, skip_sparse_optim=skip_sparse_optim, param_model=param_model)
        self.order = order
        self.use_cudnn = use_cudnn
        self.cudnn_exhaustive_search = cudnn_exhaustive_search
        self.ws_nbytes_limit = ws_nbytes_limit

    @property
    def arg_scope(self) -> dict[str, Any]:
        """It follows the attributes, which scripts change between layers."""
        for name in ("order", "use_cudnn", "cudnn_exhaustive_search", "ws_nbytes_limit"):
            self._arg_scope[name] = getattr(self, name)
        return self._arg_scope

    Accuracy: Callable[..., Any] = brew.accuracy
    AddWeightDecay: Callable[..., Any] = brew.add_weight_decay
    AveragePool: Callable[..., Any] = brew.average_pool
    Concat: Callable[..., Any] = brew.concat
    Conv: Callable[..., Any] = brew.conv
    ConvNd: Callable[..., Any] = brew.conv_nd
    ConvTranspose: Callable[..., Any] = brew.conv_transpose
    DepthConcat: Callable[..., Any] = brew.depth_concat
    Dropout: Callable[..., Any] = brew.dropout
    FC: Callable[..., Any] = brew.fc
    GroupConv: Callable[..., Any] = brew.group_conv
    ImageInput: Callable[..., Any] = brew.image_input
    InstanceNorm: Callable[..., Any] = brew.instance_norm
    Iter: Callable[..., Any] = brew.iter
    LRN: Callable[..., Any] = brew.lrn
    MaxPool: Callable[..., Any] = brew.max_pool
    PRelu: Callable[..., Any] = brew.prelu
    Relu: Callable[..., Any] = brew.relu
    Softmax: Callable[..., Any] = brew.softmax
    SpatialBN: Callable[..., Any] = brew.spatial_bn
    SpatialGN: Callable[..., Any] = brew.spatial_gn
    Sum: Callable[..., Any] = brew.sum
    Transpose: Callable[..., Any] = brew.transpose

    def PadImage(self, blob_in: Blob, blob_out: Blob, **kwargs: Any) -> core.BlobReference:
        padded: core.BlobReference = self.net.PadImage(blob_in, blob_out, **{"order": self.order} | kwargs)
        return padded

    # Values for `weight_init` and `bias_init`

    @property
    def XavierInit(self) -> Fill:
        return "XavierFill", {}

    @property
    def MSRAInit(self) -> Fill:
        return "MSRAFill", {}

    @property
    def ZeroInit(self) -> Fill:
        return "ConstantFill", {}

    def ConstantInit(self, value: float) -> Fill:
        return "ConstantFill", {"value": float(value)}

    @property
    def CPU(self) -> caffe2_pb2.DeviceOption:
        return muji.OnCPU()

    @property
    def GPU(self) -> caffe2_pb2.DeviceOption:
        return muji.OnGPU(0)
