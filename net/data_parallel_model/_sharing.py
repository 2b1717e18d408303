"""`shared_model`: all devices read the first one's parameters."""

from collections.abc import Mapping

from netbrew.net.data_parallel_model._replicas import Replicas
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2


def share_parameters(model: ModelHelper) -> None:
    """Remove the other devices' trained parameters. Each keeps its own computed ones, such as running means."""
    groups = Replicas(model).copies_of(model.params)
    renames = {str(other): str(first) for first, *others in groups for other in others}

    init_net = model.InitProto()
    for at in reversed(range(len(init_net.op))):
        if init_net.op[at].output and renames.keys() >= set(init_net.op[at].output):
            del init_net.op[at]
    for net in (init_net, model.Proto()):
        _rename(net, renames)

    for params in (model.params, model.weights, model.biases):
        params[:] = [param for param in params if param not in renames]
    for name in renames:
        for by_param in (model.param_to_grad, model.grad_map, model._parameters_info):
            by_param.pop(name, None)


def _rename(net: caffe2_pb2.NetDef, renames: Mapping[str, str]) -> None:
    for declared in (net.external_input, net.external_output):
        declared[:] = dict.fromkeys(renames.get(name, name) for name in declared)
    for op in net.op:
        for names in (op.input, op.output):
            names[:] = [renames.get(name, name) for name in names]
        for arg in op.arg:
            for nested in (arg.n,) if arg.HasField("n") else arg.nets:
                _rename(nested, renames)
