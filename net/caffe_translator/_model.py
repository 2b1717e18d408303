"""The registry of layers, and the walk over a Caffe net."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from netbrew.net._runtime import blob_name
from netbrew.net.caffe_translator._caffe_nets import included_layers, input_specs, trained_blobs
from netbrew.net.caffe_translator._padding import spell_out_padding
from netbrew.ops import NetError, OperatorError, Spec, check, is_operator
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import Array
from netbrew.proto import DTYPES, tensor_to_numpy
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef, TensorProto, TensorProtos
from netbrew.transforms._graph import NameAllocator, piecewise_fills, zeros_fill
from netbrew.transforms.shapes import infer_shapes

Translator: TypeAlias = Callable[..., tuple[Any, Sequence[TensorProto]]]
_Function = TypeVar("_Function", bound=Translator)


class TranslatorRegistry:
    """A function for each type of Caffe layer."""

    registry_: ClassVar[dict[str, Translator]] = {}

    @classmethod
    def Register(cls, op_name: str) -> Callable[[_Function], _Function]:
        """Decorate `function(layer, pretrained_blobs, is_test, **kwargs)` as the translator of a type of layer.

        It returns an operator, a list of them or None; and a list of named TensorProtos, its weights. The keywords are
        the `net` and the `net_params` so far, the `input_dims`, and the `specs` of the blobs that have a known one.
        """

        def register(function: _Function) -> _Function:
            cls.registry_[op_name] = function
            return function

        return register

    @classmethod
    def TranslateLayer(
        cls, layer: Any, pretrained_blobs: Sequence[Array], is_test: bool, **kwargs: Any
    ) -> tuple[list[OperatorDef], list[TensorProto]]:
        """One layer's operators and weights."""
        if layer.type not in cls.registry_:
            hint = did_you_mean(layer.type, cls.registry_) or "Add one with TranslatorRegistry.Register."
            raise OperatorError(f'there is no translator for the type "{layer.type}"', hint)
        operators, params = cls.registry_[layer.type](layer, pretrained_blobs, is_test, **kwargs)
        return [operators] if isinstance(operators, OperatorDef) else list(operators or ()), list(params)

    @classmethod
    def TranslateModel(
        cls,
        caffe_net: Any,
        pretrained_net: Any,
        is_test: bool = False,
        net_state: Any = None,
        remove_legacy_pad: bool = False,
        input_dims: Sequence[int] | None = None,
    ) -> tuple[NetDef, TensorProtos]:
        """A net and its weights, from the NetParameters of a .prototxt and of a .caffemodel.

        `is_test` is the mode of Dropout and BatchNorm, and `net_state` chooses the layers. The net takes inputs of any
        size, unless `remove_legacy_pad`: that spells out the pools' padding for the declared sizes, or `input_dims`.
        """
        layers = included_layers(caffe_net, net_state)
        specs = input_specs(caffe_net, layers, input_dims)
        first_dims = list(next(iter(specs.values())).shape) if specs else []
        net, net_params = NetDef(name=caffe_net.name), TensorProtos()
        blobs = {*caffe_net.input, *(name for layer in layers for name in (*layer.bottom, *layer.top))}
        names = NameAllocator(blobs)
        for layer in layers:
            try:
                weights = trained_blobs(pretrained_net, layer.name)
                operators, params = cls.TranslateLayer(
                    layer, weights, is_test, net=net, net_params=net_params, input_dims=first_dims, specs=specs
                )
                _name_apart(params, operators, names)
                specs |= {tensor.name: Spec(tensor.dims, DTYPES[tensor.data_type]) for tensor in params}
                for op in operators:
                    if remove_legacy_pad:
                        spell_out_padding(op, specs)
                    _infer(op, specs)
            except NetError as error:
                raise error.at(f'{layer.type} layer "{layer.name}"') from None
            net.op.extend(operators)
            for tensor in params:
                net_params.protos.add().CopyFrom(tensor)  # `extend` would serialize a weight on the way
        return net, net_params


TranslateModel = TranslatorRegistry.TranslateModel


def _name_apart(params: Iterable[TensorProto], operators: Sequence[OperatorDef], names: NameAllocator) -> None:
    """Rename a layer's weights where others have their names. They are named after its top, which layers may share."""
    for tensor in params:
        old, tensor.name = tensor.name, names.fresh(tensor.name)
        for blobs in (blobs for op in operators for blobs in (op.input, op.output)):
            blobs[:] = [tensor.name if name == old else name for name in blobs]


def _infer(op: OperatorDef, specs: dict[str, Spec]) -> None:
    """Check an operator, and record its outputs. One that netbrew lacks may be meant for another runtime."""
    known = {name: specs[name] for name in op.input if name in specs}
    for name in op.output:
        specs.pop(name, None)
    if is_operator(op.type):
        check(op)
        specs |= infer_shapes(NetDef(op=[op]), known)


def ConvertTensorProtosToInitNet(net_params: TensorProtos, input_name: object) -> NetDef:
    """An init net that fills the weights, and makes an empty blob for the input."""
    return init_net_for(net_params, [blob_name(input_name)], "init")


def init_net_for(net_params: TensorProtos, inputs: Iterable[str], name: str) -> NetDef:
    net = NetDef(name=name)
    for tensor in net_params.protos:
        for fill in piecewise_fills(tensor.name, tensor_to_numpy(tensor)):
            net.op.add().CopyFrom(fill)
    # Empty, so that an input which is never fed can't pass for zeros.
    net.op.extend(zeros_fill(blob, [0], np.dtype(np.float32)) for blob in inputs)
    return net
