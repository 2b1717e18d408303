"""The values of `--input`, and what they mean for a net."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from netbrew.net._cli import values
from netbrew.net._cli.files import Model
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import Array, Shape, is_float
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Roles, show
from netbrew.transforms._analysis import fills_zeros
from netbrew.transforms._graph import free_inputs, mentioned_blobs
from netbrew.transforms.shapes import infer_shapes
from netbrew.transforms.show import names_text


@dataclass(frozen=True)
class Inputs:
    given: dict[str, Array | Spec | Shape]  # a bare shape has the type that its reader needs

    @staticmethod
    def parse(texts: Iterable[str], *models: Model) -> Inputs:
        nets = [model.net for model in models]
        names = mentioned_blobs(*nets)
        names.update(name for net in nets for name in net.external_input)
        given = values.parse(texts, names, lambda name: _other_names(name, models[-1]))
        return Inputs({name: _typed(name, value, models[-1]) for name, value in given.items()})

    @property
    def shapes(self) -> dict[str, Spec | Shape]:
        return {n: Spec(v.shape, v.dtype) if isinstance(v, np.ndarray) else v for n, v in self.given.items()}

    def specs(self, model: Model) -> Mapping[str, Spec]:
        """The inputs' specs: the given ones, typed by their readers, and those that the init net records."""
        found = show.summary(model.net, self.shapes, init_net=model.init_net).inputs
        given = {name: shape if isinstance(shape, Spec) else Spec(shape) for name, shape in self.shapes.items()}
        # To name inputs says that there are no others, which only the user can know while some blob is in doubt.
        roles = Roles(model.net, model.init_net, given or None)
        known = given if any(map(roles.is_doubtful, roles)) else found
        return given | {name: spec for name, spec in found.items() if spec and name in known}

    def feedable(self, model: Model) -> Mapping[str, Spec]:
        """The given inputs' specs, unless the net would overwrite one of these blobs before reading it."""
        for name in self.given.keys() - {*free_inputs(model.net.op, nested=True), *model.net.external_input}:
            raise BlobError(f'--input: the net computes "{name}" itself', _other_names(name, model))
        return {name: spec for name, spec in self.specs(model).items() if name in self.given}

    def arrays(self, model: Model) -> dict[str, Array]:
        """An array for each input. A shape gets the same random floats each time, or zeros, which suit any index."""
        random = np.random.default_rng(0)
        arrays = {}
        for name, spec in self.feedable(model).items():
            if isinstance(value := self.given[name], np.ndarray):
                arrays[name] = value
            elif is_float(spec.dtype):
                arrays[name] = random.standard_normal(spec.shape, np.float32).astype(spec.dtype, copy=False)
            else:
                arrays[name] = np.zeros(spec.shape, spec.dtype)
        return arrays


def _typed(name: str, given: Array | Spec | Shape, model: Model) -> Array | Spec | Shape:
    """The input, with a bare shape typed by the init net's placeholder, unless that has the default, float32."""
    if isinstance(given, np.ndarray | Spec):
        return given
    fills = [op for op in model.init_net.op if name in op.output and fills_zeros(op)]
    filled = infer_shapes(NetDef(op=fills), {}).get(name)
    return Spec(given, filled.dtype) if filled and filled.dtype != np.float32 else given


def _other_names(name: str, model: Model) -> str:
    names = list(show.summary(model.net, init_net=model.init_net).inputs)
    return did_you_mean(name, names) or (f"Its inputs are: {names_text(names)}" if names else "")
