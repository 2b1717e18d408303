"""From a pair of nets back to a model that can be trained."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from netbrew.net import core
from netbrew.net._runtime import as_pair
from netbrew.net.core._blob import Blobs, as_list, name_of
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import ExternalInitializer
from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.net.predictor import _layers
from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import is_float
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms import Graph, Roles
from netbrew.transforms._analysis import STORED, how_to_declare, is_plainly_fixed, refuse_writes
from netbrew.transforms._graph import free_inputs, results_of
from netbrew.transforms.passes import parameters_named
from netbrew.transforms.shapes import infer_shapes

_Operators = list[caffe2_pb2.OperatorDef]
_TAGS = {"weight": ParameterTags.WEIGHT, "operand": ParameterTags.WEIGHT, "bias": ParameterTags.BIAS}


def to_trainable(
    init_net: object,
    predict_net: object,
    freeze: Blobs = (),
    *,
    outputs: Blobs | None = None,
    inputs: Blobs | None = None,
    name: str | None = None,
) -> ModelHelper:
    """A model that starts from the pair's values. Add a loss, gradients and an optimizer to it as usual.

    `freeze` has names or globs of layers ("conv1", "res2*") or of single parameters ("fc_b"), which then stay as they
    are. `outputs` cuts off all that comes after those blobs, such as the old head. `inputs` names all that is fed, for
    a pair that doesn't say. A weight that may be a parameter or a constant is an error, unless it is frozen.
    """
    init, predict = as_pair(init_net, predict_net)
    ends = _names(outputs) or results_of(predict)
    forward = caffe2_pb2.NetDef(op=_leading_to(predict, ends))
    read, roles = free_inputs(forward.op, nested=True), Roles(predict, init, None if inputs is None else _names(inputs))
    _require(_names(inputs), read, "is not an input of the predict net")
    filled = {blob for op in init.op for blob in op.output}
    stored = [blob for blob in read if blob in filled and blob not in roles.inputs]

    model = ModelHelper(name or f"{predict.name or 'model'}_train")
    model.param_init_net.extend_ops(_leading_to(init, stored))
    for net, title in (model.InitProto(), "init net"), (forward, "predict net"):
        refuse_writes(net, title, "Remove them before training it.")
    specs = infer_shapes(model.InitProto(), {})
    floats = [blob for blob in stored if blob not in specs or is_float(specs[blob].dtype)]
    frozen = parameters_named(Graph(forward), _names(freeze), set(floats))
    _refuse_doubts([blob for blob in floats if blob in roles.assumed and blob not in frozen], model.InitProto())
    for blob in (blob for blob in floats if roles[blob] in ("parameter", "state")):
        is_trained = roles[blob] == "parameter" and blob not in frozen
        tag = _TAGS.get(roles.slots.get(blob, "")) if is_trained else ParameterTags.COMPUTED_PARAM
        shape = specs[blob].shape if blob in specs else None
        model.create_param(core.BlobReference(blob, model.param_init_net), shape, ExternalInitializer(), tag)
    model._frozen.update(blob for blob in frozen if roles[blob] == "parameter")

    forward.name = f"{model.net}_forward"
    copy = core.Net(forward)
    for op in copy.Proto().op:
        if op.type != "SpatialBN" or not frozen.issuperset(op.input[1:3]):
            _layers.to_training_mode(op, lambda hint: str(copy.NextBlob(hint)))
    model.net.AddExternalInput(*(blob for blob in read if blob not in stored), *stored)
    model.net.extend_ops(copy.Proto().op)
    model.net.AddExternalOutput(*ends)
    declarations.copy(predict, model.Proto(), read)
    declarations.record_roles(model.Proto(), dict.fromkeys(stored, STORED) | roles.to_record(read))
    return model


def _refuse_doubts(names: list[str], init: caffe2_pb2.NetDef) -> None:
    """Refuse blobs that may be weights or constants: to train a constant spoils a model, as does skipping a weight."""
    weights = Graph(init)
    if unclear := [name for name in names if (array := weights[name].array()) is None or not is_plainly_fixed(array)]:
        shown = ", ".join(f'"{name}"' for name in unclear[:3]) + f" and {len(unclear) - 3} more" * (len(unclear) > 3)
        raise BlobError(
            f"nothing in the pair says whether to train {shown}",
            f"Name constants in freeze=, and what you feed in inputs=. For parameters, first call"
            f" {how_to_declare(unclear, 'parameters')}.",
        )


def _names(blobs: Blobs | None) -> list[str]:
    return [name_of(blob) for blob in as_list(blobs)]


def _require(names: Iterable[str], known: Collection[str], problem: str) -> None:
    for name in names:
        if name not in known:
            raise BlobError(f'"{name}" {problem}', did_you_mean(name, known))


def _leading_to(net: caffe2_pb2.NetDef, ends: list[str]) -> _Operators:
    graph = Graph(net)
    _require(ends, {*graph.final, *net.external_input}, f'is not a blob of net "{net.name}"')
    return [node.op for node in graph.upstream(*map(graph.value, ends))]
