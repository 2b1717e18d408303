"""The builder that a layer's translator uses, and the decorator that registers it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from netbrew.net.caffe_translator._model import TranslatorRegistry
from netbrew.ops import OperatorError, ShapeError, Spec
from netbrew.ops.kit import Array
from netbrew.proto import make_argument, numpy_to_tensor
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef, TensorProto
from netbrew.transforms._graph import unscoped_operator


def BaseTranslate(layer: Any, caffe2_type: str) -> OperatorDef:
    """An operator that reads the layer's bottoms and writes its tops."""
    return unscoped_operator(caffe2_type, layer.bottom, layer.top)


def AddArgument(op: OperatorDef, key: str, value: Any) -> None:
    """Append an argument, whose kind follows from the value."""
    op.arg.append(make_argument(key, value))


class Translation:
    """Collects the operators and the weights that one Caffe layer becomes."""

    def __init__(
        self, layer: Any, blobs: Sequence[Array], is_test: bool, net: NetDef, specs: Mapping[str, Spec]
    ) -> None:
        self.layer, self.blobs, self.is_test = layer, blobs, is_test
        self.bottoms: list[str] = list(layer.bottom)
        self.tops: list[str] = list(layer.top)
        self.operators: list[OperatorDef] = []
        self.params: list[TensorProto] = []
        self._net, self._specs = net, specs

    @property
    def bottom(self) -> str:
        return self.bottoms[0]

    @property
    def top(self) -> str:
        return self.tops[0]

    def add(self, type: str, *inputs: str, out: str | Sequence[str] | None = None, **arguments: Any) -> str:
        """Add an operator, without its arguments that are None. Returns its first output, by default a new blob."""
        if out is None:
            out = f"_{self.top}_{type.lower()}{len(self._net.op) + len(self.operators)}"
        outputs = [out] if isinstance(out, str) else out
        given = {name: value for name, value in arguments.items() if value is not None}
        self.operators.append(unscoped_operator(type, inputs, outputs, **given))
        return outputs[0]

    def with_extra(self, type: str, *inputs: str, out: str | None = None, **arguments: Any) -> str:
        """`add` for an operator of which Caffe2 demands a second output, such as Reshape."""
        first = self.add(type, *inputs, out=out, **arguments)
        self.operators[-1].output.append(f"_{first}_dims")
        return first

    def integers(self, values: Sequence[int]) -> str:
        return self.add("GivenTensorInt64Fill", shape=[len(values)], values=values)

    def affine(self, x: str, scale: float, shift: float = 0.0) -> str:
        """scale * x + shift."""
        if scale != 1:
            x = self.add("Scale", x, scale=float(scale))
        if shift != 0:
            x = self.add("Add", x, self.add("ConstantFill", shape=[1], value=float(shift)), broadcast=1)
        return x

    def finish(self, result: str) -> None:
        """Make a blob the layer's top."""
        if self.operators and self.operators[-1].output[0] == result:
            self.operators[-1].output[0] = self.top
        elif result != self.top:
            self.add("Copy", result, out=self.top)

    def trained(self, index: int, size: int | None = None) -> Array:
        """One of the layer's weights. Given the `size` that it must have, it is a vector."""
        if index >= len(self.blobs):
            cause = f"needs {index + 1} or more trained blobs, and the model has {len(self.blobs)} under its name"
            raise OperatorError(cause, "Do the .prototxt and the .caffemodel belong together?")
        if size is not None and self.blobs[index].size != size:
            raise ShapeError(f"its trained blob {index} must have {size} values, not {self.blobs[index].shape}")
        return self.blobs[index] if size is None else self.blobs[index].reshape(-1)

    def param(self, suffix: str, value: Array) -> str:
        """Add a weight, named after the top."""
        self.params.append(numpy_to_tensor(np.asarray(value, np.float32), self.top + suffix))
        return self.top + suffix

    def rank(self, name: str) -> int | None:
        """A bottom's number of axes, if the inputs' shapes or its writer tell it."""
        if name in self._specs:
            return self._specs[name].ndim
        writer = next((op for op in reversed(self._net.op) if name in op.output), None)
        if writer and writer.type in ("FC", "FCTransposed"):
            return 1 + next((argument.i for argument in writer.arg if argument.name == "axis"), 1)
        return None

    def required_rank(self, name: str) -> int:
        if (rank := self.rank(name)) is None:
            raise ShapeError(f'needs to know the shape of "{name}"', "Give input_dims.")
        return rank

    def axis(self, axis: int) -> int:
        """An axis of the first bottom, counted from the front."""
        rank = self.required_rank(self.bottom) if axis < 0 else self.rank(self.bottom)
        if rank is not None and not -rank <= axis < rank:
            raise ShapeError(f'"{self.bottom}" has no axis {axis}, since its rank is {rank}')
        return axis % rank if rank else axis

    def refuse(self, what: str) -> NoReturn:
        raise OperatorError(f"{what} is not supported")


def translates(
    *types: str, bottoms: tuple[int, float] = (1, 1), tops: tuple[int, float] = (1, 1)
) -> Callable[[Callable[[Translation], object]], None]:
    """Register a built-in translator, for layers with at least and at most so many bottoms and tops."""

    def register(function: Callable[[Translation], object]) -> None:
        def translate(
            layer: Any, pretrained_blobs: Sequence[Array], is_test: bool, **kwargs: Any
        ) -> tuple[list[OperatorDef], list[TensorProto]]:
            for kind, found, (least, most) in (("bottoms", layer.bottom, bottoms), ("tops", layer.top, tops)):
                if not least <= len(found) <= most:
                    raise OperatorError(f"can't be translated with {len(found)} {kind}")
            t = Translation(layer, pretrained_blobs, is_test, kwargs.get("net", NetDef()), kwargs.get("specs", {}))
            function(t)
            return t.operators, t.params

        for type in types:
            TranslatorRegistry.Register(type)(translate)

    return register


ANY, SOME = (0, math.inf), (1, math.inf)
