"""`netbrew convert`."""

from __future__ import annotations

from argparse import Namespace

from netbrew.net._cli.files import Model, is_folder
from netbrew.net._cli.inputs import Inputs
from netbrew.net.predictor._fills import unscoped_operator
from netbrew.proto import data_type_of


def main(options: Namespace) -> None:
    if not is_folder(options.output) and options.inputs:
        raise ValueError(f"--input is recorded in an init net, so it needs a folder, not {options.output}")
    model = Model.read(options.net, options.init)
    # As Caffe2's exporter does, the init net ends with zeros for each input.
    for name, spec in Inputs.parse(options.inputs, model).feedable(model).items():
        zeros = unscoped_operator("ConstantFill", [], [name], shape=spec.shape, dtype=data_type_of(spec.dtype))
        model.init_net.op.append(zeros)
    model.write(options.output)
