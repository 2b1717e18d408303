"""Clipping each gradient by its own norm or by value. To clip them all together, see `max_gradient_norm`."""

from collections.abc import Iterable, Mapping
from typing import Any

from netbrew.net import core
from netbrew.net.core._blob import Blob, as_list
from netbrew.net.core._net import Gradient
from netbrew.proto import caffe2_pb2
from netbrew.transforms.passes import norm_of

__all__ = ["GradientClipping"]


class GradientClipping:
    """`GradientClipping("by_norm", clip_threshold=1)(model.net, grad_map=model.param_to_grad)` clips in place.

    "by_norm" scales a gradient down to the norm `clip_threshold`, times the parameter's norm if `use_parameter_norm`.
    "by_value" keeps each element between `clip_min` and `clip_max`. Sparse gradients are left alone, as in Caffe2.
    """

    L1_NORM, L2_NORM = "l1_norm", "l2_norm"
    BY_NORM, BY_VALUE = "by_norm", "by_value"

    def __init__(
        self,
        grad_clip_method: str,
        clip_norm_type: str = L2_NORM,
        clip_threshold: float = 0.1,
        use_parameter_norm: bool = False,
        compute_norm_ratio: bool = False,
        clip_max: float = 1,
        clip_min: float = -1,
        blobs_to_include: Iterable[Blob] | None = None,
        blobs_to_exclude: Iterable[Blob] | None = None,
    ) -> None:
        if grad_clip_method not in (self.BY_NORM, self.BY_VALUE):
            raise ValueError(f'grad_clip_method must be "by_norm" or "by_value", not {grad_clip_method!r}')
        if clip_norm_type not in (self.L1_NORM, self.L2_NORM):
            raise ValueError(f'clip_norm_type must be "l1_norm" or "l2_norm", not {clip_norm_type!r}')
        self.grad_clip_method = grad_clip_method
        self.clip_norm_type = clip_norm_type
        self.clip_threshold = float(clip_threshold)
        self.use_parameter_norm = use_parameter_norm
        self.compute_norm_ratio = compute_norm_ratio
        self.clip_max, self.clip_min = float(clip_max), float(clip_min)
        self.blobs_to_include = None if blobs_to_include is None else as_list(blobs_to_include)
        self.blobs_to_exclude = as_list(blobs_to_exclude)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.modify_net(*args, **kwargs)

    def modify_net(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Gradient] | None = None,
        blob_to_device: Mapping[str, caffe2_pb2.DeviceOption] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        if grad_map is None:
            raise TypeError("GradientClipping needs grad_map, such as model.param_to_grad")
        if modify_output_record:
            raise NotImplementedError("modify_output_record is not supported: nets here have no output record")
        chosen = list(grad_map) if self.blobs_to_include is None else self.blobs_to_include
        if missing := [str(param) for param in chosen if param not in grad_map]:
            raise ValueError(f"blobs_to_include names blobs with no gradient in grad_map: {', '.join(missing)}")

        for param in chosen:
            grad = grad_map[param]
            if param in self.blobs_to_exclude or isinstance(grad, core.GradientSlice):
                continue
            with core.DeviceScope((blob_to_device or {}).get(str(grad), core.DeviceOption(caffe2_pb2.PROTO_CPU))):
                self._clip(net, core.BlobReference(param), core.BlobReference(grad))

    def _clip(self, net: core.Net, param: core.BlobReference, grad: core.BlobReference) -> None:
        if self.grad_clip_method == self.BY_VALUE:
            net.Clip(grad, grad, min=self.clip_min, max=self.clip_max)
            return
        norms = [self._norm(net, grad)]
        if self.use_parameter_norm:
            norms.append(self._norm(net, param))
            if self.compute_norm_ratio:
                net.Div(norms, net.NextScopedBlob(f"{param}_norm_ratio"))
        net.ClipTensorByScaling([grad, *norms], grad, threshold=self.clip_threshold)

    def _norm(self, net: core.Net, blob: core.BlobReference) -> Any:
        power = 1 if self.clip_norm_type == self.L1_NORM else 2
        return norm_of(net, blob, power, net.NextScopedBlob(f"{blob}_{self.clip_norm_type}"))
