"""A model: a net, the net that initialises it, and a record of its parameters."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from netbrew import ops
from netbrew.net import _hooks, core, scope
from netbrew.net.core._blob import Blob, Blobs, require_operator
from netbrew.net.core._net import Gradient, Seeds, seeds_by_name
from netbrew.net.modeling.initializers import Initializer
from netbrew.net.modeling.parameter_info import ParameterInfo, ParameterTags
from netbrew.net.modeling.parameter_sharing import parameter_sharing_context
from netbrew.proto import caffe2_pb2
from netbrew.transforms.show import notebook_html


class ModelHelper:
    """Holds `net`, `param_init_net` and the parameters. `model.Relu(...)` is `model.net.Relu(...)`.

    With `init_params=False`, layers expect their parameters to exist already. With `param_model`, this model shares
    that one's parameters and init net. `arg_scope` holds default arguments for `brew`'s layers.
    """

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        if not allow_not_known_ops:
            raise NotImplementedError("allow_not_known_ops=False is not supported: a model takes every operator")
        self.name = name or "model"
        self.init_params = init_params
        self.skip_sparse_optim = skip_sparse_optim
        self._arg_scope = {"order": "NCHW", "use_cudnn": True, "cudnn_exhaustive_search": False, **(arg_scope or {})}

        self.net = core.Net(self.name)
        self.param_init_net: core.Net = param_model.param_init_net if param_model else core.Net(self.name + "_init")
        self.params: list[core.BlobReference] = param_model.params if param_model else []
        self._computed_params: list[core.BlobReference] = param_model._computed_params if param_model else []
        self._frozen: set[str] = param_model._frozen if param_model else set()  # among the computed ones
        self._own_state: set[str] = param_model._own_state if param_model else set()  # those that differ by replica
        self._parameters_info: dict[Blob, ParameterInfo] = param_model._parameters_info if param_model else {}
        self.weights: list[core.BlobReference] = []
        self.biases: list[core.BlobReference] = []

        self.gradient_ops_added = False
        self._losses: list[str] = []  # as given with the gradients, for the transforms that follow
        self.grad_map: dict[Any, Gradient] = {}
        self.param_to_grad: dict[Any, Gradient] = param_model.param_to_grad if param_model else {}

        # Set by Parallelize. Scripts read them under these names.
        self._devices: list[int] = []
        self._device_prefix = "cpu"
        self._device_type: int = caffe2_pb2.PROTO_CPU

    @property
    def arg_scope(self) -> dict[str, Any]:
        return self._arg_scope

    def get_name(self) -> str:
        return self.name

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def Proto(self) -> caffe2_pb2.NetDef:
        return self.net.Proto()

    def InitProto(self) -> caffe2_pb2.NetDef:
        return self.param_init_net.Proto()

    def GetDevices(self) -> list[int]:
        if not self._devices:
            raise RuntimeError(f'Model "{self.name}" has no devices: data_parallel_model.Parallelize gives it some')
        return self._devices

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        self.param_init_net.RunAllOnGPU(gpu_id, use_cudnn)
        self.net.RunAllOnGPU(gpu_id, use_cudnn)

    def GetCompleteNet(self) -> caffe2_pb2.NetDef:
        """One net that initialises the model and then runs it."""
        return self.param_init_net.Clone(f"{self.net}_complete_net").AppendNet(self.net).Proto()

    # Operators

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        require_operator(self, op_type)
        add: Callable[..., Any] = getattr(self.net, op_type)
        return add

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ops.operator_names()]

    def CreateDB(self, blob_out: Blob, db: str, db_type: str, **kwargs: Any) -> core.BlobReference:
        """Open a reader in the init net."""
        reader: core.BlobReference = self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)
        return reader

    def TensorProtosDBInput(
        self, unused_blob_in: object, blob_out: Blobs, batch_size: int, db: str, db_type: str, **kwargs: Any
    ) -> Any:
        """Read a batch from a database on each run. Further keywords, such as `shard_id`, go to its reader."""
        reader = self.CreateDB(f"dbreader_{db}", db, db_type, **kwargs)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size)

    # Parameters

    def create_param(
        self,
        param_name: str | core.BlobReference,
        shape: Sequence[int] | None,
        initializer: Initializer,
        tags: str | Iterable[str] | None = None,
    ) -> core.BlobReference:
        """Make a parameter, or return the one of this name. A string is scoped, and follows `ParameterSharing`."""
        if not isinstance(param_name, core.BlobReference):
            param_name = core.BlobReference(parameter_sharing_context.get_parameter_name(param_name))
        if (info := self._parameters_info.get(param_name)) is None:
            info = initializer.create_param(param_name=param_name, init_net=self.param_init_net, shape=shape)
            self._register(info, tags)
        elif shape is not None and info.shape is not None and list(shape) != list(info.shape):
            raise ops.ShapeError(
                f'Parameter "{param_name}" exists with shape {tuple(info.shape)}, and is asked for with {tuple(shape)}.'
                " Give the layers different names, unless they are meant to share it."
            )
        return info.blob

    def AddParameter(self, param: Blob, tags: str | Iterable[str] | None = None) -> None:
        """Make a parameter of an existing blob, given by its full name."""
        if param not in self._parameters_info:
            self._register(ParameterInfo(None, self._reference(param)), tags)

    def _register(self, info: ParameterInfo, tags: str | Iterable[str] | None) -> None:
        tags = {tags} if isinstance(tags, str) else set(tags or ())
        self._parameters_info[info.blob] = info
        (self._computed_params if ParameterTags.COMPUTED_PARAM in tags else self.params).append(info.blob)
        if ParameterTags.WEIGHT in tags:
            self.weights.append(info.blob)
        if ParameterTags.BIAS in tags:
            self.biases.append(info.blob)

    def _rename_parameter(self, old: str, new: str) -> None:
        """Follow a transform, if that is a parameter."""
        blob = core.BlobReference(new, self.param_init_net)
        for listed in (self.params, self._computed_params, self.weights, self.biases):
            listed[:] = [blob if each == old else each for each in listed]
        if info := self._parameters_info.get(old):
            self._parameters_info[blob] = info = copy.copy(info)
            info.name, info.blob = new, blob
        for names in (self._frozen, self._own_state):
            if old in names:
                names ^= {old, new}

    def _reference(self, param: Blob) -> core.BlobReference:
        return param if isinstance(param, core.BlobReference) else core.BlobReference(param, self.param_init_net)

    def get_param_info(self, param: Blob) -> ParameterInfo | None:
        """What is known of a parameter, or None if the blob isn't one."""
        return self._info(param) if param in self._parameters_info or param in self.params else None

    def _info(self, param: Blob) -> ParameterInfo:
        if param not in self._parameters_info:  # scripts also append straight to `params`
            self._parameters_info[param] = ParameterInfo(None, self._reference(param))
        return self._parameters_info[param]

    def GetParams(self, namescope: str | None = None, top_scope: bool = False) -> list[core.BlobReference]:
        """The trained parameters at any depth under a scope, by default the current one, whatever `top_scope` says."""
        return _within(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[core.BlobReference]:
        """The parameters that the forward pass updates, such as running means."""
        return _within(namescope, self._computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[core.BlobReference]:
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def Validate(self) -> None:
        """Refuse a parameter that is listed twice, since it would be updated twice."""
        if repeated := [str(param) for param, count in Counter(self.params).items() if count > 1]:
            raise ValueError(f'Model "{self.name}" lists these parameters more than once: {", ".join(repeated)}')

    # Gradients

    def AddGradientOperators(
        self,
        ys: Seeds,
        skip: int = 0,
        *,
        pre_grad_net_transformer_fun: _hooks.ForwardHook | None = None,
        net_transformer_fun: _hooks.BackwardHook | None = None,
    ) -> dict[Any, Gradient]:
        """Append the backward pass as `Net.AddGradientOperators` does, and fill in `grad_map` and `param_to_grad`.

        `pre_grad_net_transformer_fun(model)` may rewrite the net before that, and
        `net_transformer_fun(model, num_devices, device_prefix, device_type)` after it. On an error the model is
        left as it was.
        """
        if self.gradient_ops_added:
            raise RuntimeError(f'Model "{self.name}" has its gradient operators already: pass all losses in one call')
        seeds = seeds_by_name(ys)
        with _hooks.all_or_nothing(self):
            _hooks.run_before_gradients(self, pre_grad_net_transformer_fun, list(seeds))
            self.Validate()
            self.grad_map = self.net.AddGradientOperators(seeds, skip)
            self.gradient_ops_added = True
            self.param_to_grad = self.get_param_to_grad(self.params)
            _hooks.run_after_gradients(self, net_transformer_fun, list(seeds))
            self.GetOptimizationParamInfo()  # gives each ParameterInfo its gradient
        return self.grad_map

    @property
    def _trains_in_part(self) -> bool:
        """Whether the backward pass should end where no trained parameter lies before it."""
        return bool(self._frozen)

    def get_param_to_grad(self, params: Iterable[Blob]) -> dict[Any, Gradient]:
        """The gradient of each of these blobs that has one."""
        self._require_gradients()
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(self, params: Iterable[Blob] | None = None) -> list[ParameterInfo]:
        """The parameters that an optimizer should update, with `grad` as `param_to_grad` now has it."""
        self._require_gradients()
        chosen = self.param_to_grad if params is None else self.get_param_to_grad(params)
        infos = [self._info(param) for param in chosen]
        for info in infos:
            info.grad = self.param_to_grad.get(info.blob, chosen[info.blob])
        return [info for info in infos if not (self.skip_sparse_optim and isinstance(info.grad, core.GradientSlice))]

    def _require_gradients(self) -> None:
        if not self.gradient_ops_added:
            raise RuntimeError(f'Model "{self.name}" has no gradients yet: call AddGradientOperators first')


def _within(namescope: str | None, params: list[core.BlobReference]) -> list[core.BlobReference]:
    prefix = scope.CurrentNameScope() if namescope is None else namescope and namescope.removesuffix("/") + "/"
    return [param for param in params if str(param).startswith(prefix)]
