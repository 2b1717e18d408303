"""`netbrew convert`: between ONNX, a pair, and a net's binary and text formats."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from netbrew.net._cli.files import Model, is_folder, is_onnx
from netbrew.net._cli.inputs import Inputs
from netbrew.net._cli.values import parse_axes
from netbrew.proto import declarations
from netbrew.transforms import Roles, declare_roles
from netbrew.transforms._graph import zeros_fill
from netbrew.transforms.show import counted, name_text

if TYPE_CHECKING:
    from onnx import ModelProto


def main(options: Namespace) -> None:
    exports = is_onnx(options.output)
    if not exports and not is_folder(options.output) and options.inputs:
        raise ValueError(f"--input is recorded in an init net, so it needs a folder, not {options.output}")
    if not exports and (options.fetch or options.free_axes):
        raise ValueError(f"--fetch and --free-axes are for writing ONNX, not {options.output}")
    if options.weights and (exports or not is_folder(options.output)):
        raise ValueError(f"--weights is for writing a pair, so it needs a folder, not {options.output}")
    if options.verify and not (exports or is_onnx(options.net)):
        raise ValueError("--verify compares with ONNX Runtime, so NET or OUT must be a .onnx file")
    if options.tolerance is not None and not options.verify:
        raise ValueError("--tolerance is for --verify")
    model = Model.read(options.net, options.init, options.inputs)
    model.weights = options.weights or model.weights
    if options.constants:
        declare_roles(model.net, constants=options.constants)
    inputs = Inputs.parse(options.inputs, model)
    if exports:
        _export(model, inputs, options)
    else:
        _save(model, inputs, options)


def _export(model: Model, inputs: Inputs, options: Namespace) -> None:
    from netbrew.net import onnx  # it needs an extra

    model.require_utf8()
    if not options.allow_writes:
        model.refuse_writes()
    free_axes = dict(map(parse_axes, options.free_axes))
    exported = onnx.export_model(
        model.init_net,
        model.net,
        inputs.given,
        outputs=options.fetch,
        free_axes=free_axes,
        folder=_folder(options),
        allow_writes=True,
    )
    _verify(exported, model, inputs, options)
    onnx.save_model(exported, options.output)
    print(f"Wrote {options.output}: {counted(len(exported.graph.node), 'node')}")
    for role, values in ("input", exported.graph.input), ("output", exported.graph.output):
        for value in values:
            dims = (dim.dim_param or dim.dim_value or "?" for dim in value.type.tensor_type.shape.dim)
            print(f"  {role} {name_text(value.name)}: ({', '.join(map(str, dims))})")


def _save(model: Model, inputs: Inputs, options: Namespace) -> None:
    _verify(options.net, model, inputs, options)
    if fed := inputs.feedable(model):
        roles = Roles(model.net, model.init_net, fed)
        declarations.record_roles(model.net, roles.to_record(roles))
    # As Caffe2's exporter does, the init net ends with zeros for each input.
    model.init_net.op.extend(zeros_fill(name, spec.shape, spec.dtype) for name, spec in fed.items())
    model.write(options.output)
    if is_onnx(options.net):
        print(f"Wrote {options.output}: {counted(len(model.net.op), 'operator')}")


def _verify(counterpart: ModelProto | str, model: Model, inputs: Inputs, options: Namespace) -> None:
    if options.verify:
        from netbrew.net import onnx

        limit = {} if options.tolerance is None else {"tolerance": options.tolerance}
        found = onnx.verify(
            counterpart,
            model.init_net,
            model.net,
            inputs.given,
            folder=_folder(options),
            allow_writes=options.allow_writes,
            **limit,
        )
        for name, difference in found.items():
            print(f"{name_text(name)}: ONNX Runtime agrees, to {difference:.1e} of the largest magnitude")


def _folder(options: Namespace) -> str:
    home = options.init or options.net
    return home if os.path.isdir(home) else os.path.dirname(home) or "."
