"""Cutting the inference net out of a training net."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from netbrew.net import core
from netbrew.net.core._blob import Blob, Blobs, as_list, name_of, renames_by_name
from netbrew.net.core._cloning import clone
from netbrew.ops import BlobError
from netbrew.ops._schema import named_nets
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms import Graph
from netbrew.transforms._graph import NetLike, free_inputs, proto_of, sites
from netbrew.transforms.passes import cut_down


def ExtractPredictorNet(
    net_proto: NetLike,
    input_blobs: Blobs,
    output_blobs: Blobs,
    device: caffe2_pb2.DeviceOption | None = None,
    renames: Mapping[Any, Blob] | None = None,
    disabled_inputs: Blobs | None = None,
) -> tuple[core.Net, list[str]]:
    """A net of the operators that compute the outputs from the inputs, and the other blobs that it reads.

    Those are the parameters to export with it. The outputs must not depend on `disabled_inputs`.
    """
    source = proto_of(net_proto)
    inputs, outputs, disabled = (
        [name_of(blob) for blob in as_list(blobs)] for blobs in (input_blobs, output_blobs, disabled_inputs)
    )
    graph = Graph(sites.copy_of(source))
    cut_down(graph, inputs, outputs)
    graph.write()
    operators = list(graph.net_def.op)
    _check(source.name, operators, inputs, disabled)

    parameters = [name for name in free_inputs(operators) if name not in inputs]
    cut = caffe2_pb2.NetDef(op=operators, external_input=inputs + parameters, external_output=outputs)
    sites.inherit(cut, graph.net_def)
    declarations.copy(source, cut, cut.external_input)
    if device is not None:
        for op in _with_steps(cut.op):
            op.device_option.device_type, op.device_option.device_id = device.device_type, device.device_id
    net = core.Net(clone(cut, source.name + "_predict", renames_by_name(renames)))
    return net, [str(blob) for blob in net.external_inputs[len(inputs) :]]


def _with_steps(operators: Iterable[caffe2_pb2.OperatorDef]) -> Iterator[caffe2_pb2.OperatorDef]:
    """The operators, and those of their step nets."""
    for op in operators:
        yield op
        for step in named_nets(op).values() if op.type == "RecurrentNetwork" else ():
            yield from _with_steps(step.op)


def _check(net_name: str, operators: list[caffe2_pb2.OperatorDef], inputs: list[str], disabled: list[str]) -> None:
    refusal = f'Cannot extract a predictor from net "{net_name}"'
    read = {name for op in operators for name in op.input}
    if read.isdisjoint(inputs):
        raise BlobError(f"{refusal}: the outputs depend on none of the inputs {inputs}")
    if forbidden := [name for name in disabled if name in read]:
        raise BlobError(f'{refusal}: the outputs depend on the disabled input "{forbidden[0]}"')
    for op in _with_steps(operators):
        if any(arg.name == "is_test" and not arg.i for arg in op.arg):
            raise ValueError(
                f'{refusal}: the {op.type} that writes "{op.output[0]}" has is_test=0.'
                " Build the model again with is_test=1, and extract from that."
            )
