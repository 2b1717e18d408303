"""Which of the blobs in a workspace belong to a model, and which only hold its last batch."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from netbrew import ops
from netbrew.net._runtime import Blob, Workspace, as_net_def
from netbrew.ops import BlobError
from netbrew.proto import declarations
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms import Roles
from netbrew.transforms._analysis import STORED, Uses, how_to_declare, model_roles
from netbrew.transforms._graph import as_model


def roles_in_workspace(source: object, workspace: Workspace, weights: Collection[str] = ()) -> Roles:
    """The roles in a net or a model whose values are in the workspace. `weights` are known to be no inputs.

    The workspace stands in for the init net: a blob that an init net made, and that wasn't fed since, is no input.
    """
    net_def, model = as_net_def(source), as_model(source)
    uses, blobs = Uses(net_def), workspace.blobs
    fills = {name: op_def for op_def in model.InitProto().op for name in op_def.output} if model else {}
    recorded = declarations.roles(net_def) | (model_roles(model) if model else {})
    is_registered = bool(model and (model.params or model._frozen))  # all that it trains, that is
    declared = {}
    for name in (name for name in uses.read if name in blobs and name not in recorded):
        is_written, blob = name in uses.written, blobs[name]
        if name in uses.layer_data and not is_written:  # an init net may make stand-ins for inputs, as in benchmarks
            continue
        if blob.is_initial or (blob.is_initial is None and name in fills and (is_written or _holds(blob, fills[name]))):
            declared[name] = "constant" if is_registered and not is_written else STORED
        elif blob.is_initial is False and (is_registered or weights) and uses.slots.get(name) in ("weight", "bias"):
            declared[name] = "input"  # as in a product of two inputs
    listed = {name: STORED for name in weights if recorded.get(name, "input") == "input"}
    roles = Roles(net_def, declared=declared | recorded | listed)
    # ExtractPredictorNet lists as parameters all the blobs that it wasn't told are inputs.
    for name in (name for name in listed if name in roles.assumed and name in roles.uses.layer_data):
        if name in workspace.blobs and workspace.blobs[name].is_initial is False:
            cause = f'"{name}" is listed as a parameter, but it was fed, and a layer takes it as its data'
            raise BlobError(cause, f"Leave it out; or, to store it, call {how_to_declare([name], 'parameters')} first.")
    return roles


def _holds(blob: Blob, fill: OperatorDef) -> bool:
    """Whether a blob that came back from a checkpoint is still what the init net made, and so is no batch."""
    if fill.input or not ops.find_operator(fill.type).pure or not blob.type:
        return False
    return bool(np.array_equal(ops.evaluate(fill, [])[0], blob.peek()))


def declare_part(part: NetDef, whole: Roles, inputs: Collection[str]) -> list[str]:
    """Record the roles in a net that was cut out of another, and return the blobs to store with it.

    Raises if it reads an input besides `inputs`, so that no batch is stored as if it were a weight.
    """
    roles = Roles(part, declared=whole.to_record(whole) | dict.fromkeys(inputs, "input"))
    if unnamed := [name for name in roles.uses.read if roles[name] == "input" and name not in inputs]:
        others = f", nor are {len(unnamed) - 1} more" * (len(unnamed) > 1)
        cause = f'the outputs need "{unnamed[0]}", which is not among the inputs or known to be a weight{others}'
        raise BlobError(cause, f"Name it as an input; or, to store its value, call {how_to_declare(unnamed)} first.")
    declarations.record_roles(part, roles.to_record(roles))
    return [name for name in roles.uses.read if name not in inputs]
