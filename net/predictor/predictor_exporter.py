"""A predictor as one database: its nets, in a MetaNetDef, beside its parameters."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from netbrew.net import core, scope
from netbrew.net._runtime import Workspace, as_net_def
from netbrew.net.core._blob import Blobs, as_list, name_of
from netbrew.net.core._cloning import clone
from netbrew.net.predictor import predictor_py_utils as utils
from netbrew.net.predictor._stored import declare_part, roles_in_workspace
from netbrew.net.predictor_constants import predictor_constants as keys
from netbrew.ops import BlobError, check
from netbrew.ops._library import Database
from netbrew.ops._schema import ignore_or_refuse_keywords
from netbrew.proto import FormatError, declarations
from netbrew.proto.atomic import atomic_read
from netbrew.proto.caffe2_pb2 import DeviceOption, NetDef
from netbrew.proto.metanet_pb2 import MetaNetDef
from netbrew.transforms._analysis import refuse_writes
from netbrew.transforms._graph import unscoped_operator

__all__ = [
    "PredictorExportMeta",
    "get_meta_net_def",
    "load_from_db",
    "prepare_prediction_net",
    "save_to_db",
    "set_model_info",
]


class PredictorExportMeta:
    """What to export. Weights that the net reads are saved even if `parameters` leaves them out.

    A loader first runs a net that loads the parameters, followed by `global_init_net`; and then one that fills the
    inputs and outputs with zeros of the given `shapes` or of their present ones, followed by `extra_init_net`.
    """

    def __init__(
        self,
        predict_net: object,
        parameters: Blobs,
        inputs: Blobs,
        outputs: Blobs,
        shapes: Mapping[Any, Sequence[int]] | None = None,
        name: str = "",
        extra_init_net: object = None,
        global_init_net: object = None,
        net_type: str | None = None,
        num_workers: int | None = None,
        trainer_prefix: str | None = None,
    ) -> None:
        self.predict_net = as_net_def(predict_net)
        self.parameters, self.inputs, self.outputs = (
            list(dict.fromkeys(map(name_of, as_list(blobs)))) for blobs in (parameters, inputs, outputs)
        )
        self.shapes = {name_of(blob): shape for blob, shape in (shapes or {}).items()}
        self.name = name
        self.extra_init_net, self.global_init_net = extra_init_net, global_init_net
        self.net_type, self.num_workers = net_type, num_workers
        self.trainer_prefix = trainer_prefix
        for blob in set(self.parameters).intersection(self.inputs + self.outputs):
            raise BlobError(f'"{blob}" is a parameter, and so can\'t be an input or an output too')

    def inputs_name(self) -> str:
        return utils.get_comp_name(keys.INPUTS_BLOB_TYPE, self.name)

    def outputs_name(self) -> str:
        return utils.get_comp_name(keys.OUTPUTS_BLOB_TYPE, self.name)

    def parameters_name(self) -> str:
        return utils.get_comp_name(keys.PARAMETERS_BLOB_TYPE, self.name)

    def global_init_name(self) -> str:
        return utils.get_comp_name(keys.GLOBAL_INIT_NET_TYPE, self.name)

    def predict_init_name(self) -> str:
        return utils.get_comp_name(keys.PREDICT_INIT_NET_TYPE, self.name)

    def predict_net_name(self) -> str:
        return utils.get_comp_name(keys.PREDICT_NET_TYPE, self.name)

    def train_init_plan_name(self) -> str:
        return self._plan_name(keys.TRAIN_INIT_PLAN_TYPE)

    def train_plan_name(self) -> str:
        return self._plan_name(keys.TRAIN_PLAN_TYPE)

    def _plan_name(self, kind: str) -> str:
        name = utils.get_comp_name(kind, self.name)
        return f"{self.trainer_prefix}_{name}" if self.trainer_prefix else name


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta, ws: Workspace | None = None, db_type: str | None = None
) -> MetaNetDef:
    """The three nets and the three lists of blobs. They are the same for every `db_type`."""
    export, workspace = predictor_export_meta, ws or Workspace.current
    after_load, after_fill = (
        [] if net is None else list(as_net_def(net).op) for net in (export.global_init_net, export.extra_init_net)
    )
    whole = NetDef(name=export.predict_net.name, op=[*after_load, *after_fill, *export.predict_net.op])
    whole.arg.extend(export.predict_net.arg)
    roles = roles_in_workspace(whole, workspace, export.parameters)
    try:
        stored = declare_part(whole, roles, [*export.inputs, keys.PREDICTOR_DBREADER])
    except BlobError as error:
        raise error.at(f'Cannot export net "{whole.name}"') from None
    parameters = list(dict.fromkeys(export.parameters + stored))

    load = unscoped_operator("Load", [keys.PREDICTOR_DBREADER], parameters)
    global_init = NetDef(
        name="global-init", op=[load, *after_load], external_input=load.input, external_output=parameters
    )
    ends = [name for name in dict.fromkeys(export.inputs + export.outputs) if name not in parameters]
    zeros = [
        unscoped_operator("ConstantFill", [], [end], shape=_shape(export, workspace, end), value=0.0) for end in ends
    ]
    predict_init = NetDef(name="predict-init", op=zeros + after_fill, external_input=ends)

    predict = clone(export.predict_net, export.predict_net.name or "predict", {})
    predict.external_input[:] = export.inputs + parameters
    predict.external_output[:] = export.outputs
    declarations.copy(whole, predict, predict.external_input)
    predict.MergeFrom(NetDef(type=export.net_type, num_workers=export.num_workers))

    meta = MetaNetDef()
    utils.AddNet(meta, export.predict_init_name(), predict_init)
    utils.AddNet(meta, export.global_init_name(), global_init)
    utils.AddNet(meta, export.predict_net_name(), predict)
    utils.AddBlobs(meta, export.parameters_name(), parameters)
    utils.AddBlobs(meta, export.inputs_name(), export.inputs)
    utils.AddBlobs(meta, export.outputs_name(), export.outputs)
    return meta


def _shape(export: PredictorExportMeta, workspace: Workspace, name: str) -> Sequence[int]:
    blob = workspace.blobs.get(name)
    return export.shapes.get(name, blob.type.shape if blob and blob.type else [0])


def set_model_info(meta_net_def: MetaNetDef, project_str: str, model_class_str: str, version: str) -> None:
    """Fill in the description that is stored with the nets."""
    info = meta_net_def.modelInfo
    info.project, info.modelClass, info.version = project_str, model_class_str, version


def save_to_db(
    db_type: str,
    db_destination: str | os.PathLike[str],
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
    **kwargs: Any,
) -> None:
    """Write the nets, and the parameters' current values. Other keywords are arguments of Save, such as `chunk_size`.

    `use_ideep` says which device has the parameters, and every device is the CPU.
    """
    meta = get_meta_net_def(predictor_export_meta)
    saved = [keys.META_NET_DEF, *utils.GetBlobs(meta, predictor_export_meta.parameters_name())]
    scratch = Workspace(Workspace.current)
    scratch.feed_blob(keys.META_NET_DEF, meta.SerializeToString())
    place = {"db": os.fspath(db_destination), "db_type": db_type, "absolute_path": 1}
    arguments = {name: value for name, value in kwargs.items() if value is not None}
    save = unscoped_operator("Save", saved, [], **place, **arguments)
    check(save, arguments)
    scratch.run(save)


def load_from_db(
    filename: str | os.PathLike[str], db_type: str, device_option: DeviceOption | None = None, **kwargs: Any
) -> MetaNetDef:
    """Read the nets, and leave in the workspace the reader from which the global init net loads the parameters.

    Their operators get `device_option`, or else the current scope's, if there is one.
    """
    ignore_or_refuse_keywords("load_from_db", kwargs)
    reader = unscoped_operator("CreateDB", [], [keys.PREDICTOR_DBREADER], db=os.fspath(filename), db_type=db_type)
    load = unscoped_operator("Load", reader.output, [keys.META_NET_DEF], allow_incomplete=1)
    scratch = Workspace()
    scratch.run(NetDef(op=[reader, load]))
    try:
        meta = MetaNetDef.FromString(scratch.fetch_blob(keys.META_NET_DEF))
    except (BlobError, DecodeError, TypeError):
        raise FormatError(f'{filename} is not an exported predictor: it has no valid "{keys.META_NET_DEF}"') from None
    for name, blob in scratch.blobs.items():
        Workspace.current.create_blob(name).set(blob.peek())
    if (device := device_option or scope.CurrentDeviceScope()) is not None:
        for op in (op for entry in meta.nets for op in entry.value.op):
            op.device_option.CopyFrom(device)
    return meta


def prepare_prediction_net(
    filename: str | os.PathLike[str], db_type: str, device_option: DeviceOption | None = None
) -> core.Net:
    """Load the parameters into the workspace, and return the predict net, created and ready for RunNet."""
    # The nets and the parameters are read one after the other, and must be of the same save.
    predict = atomic_read(Database(db_type, filename).file, lambda: _load_and_fill(filename, db_type, device_option))
    net = core.Net(predict)
    Workspace.current.create_net(net, overwrite=True)
    return net


def _load_and_fill(filename: str | os.PathLike[str], db_type: str, device_option: DeviceOption | None) -> Any:
    """Run the two init nets, and return the predict net."""
    meta = load_from_db(filename, db_type, device_option)
    kinds = (keys.GLOBAL_INIT_NET_TYPE, keys.PREDICT_INIT_NET_TYPE, keys.PREDICT_NET_TYPE)
    *init_nets, predict = nets = [utils.GetNet(meta, kind) for kind in kinds]
    if None in nets:
        found = ", ".join(entry.key for entry in meta.nets)
        raise FormatError(f"{filename} has the nets {found}; pick from them with load_from_db and GetNet")
    for kind, net in zip(kinds, nets, strict=True):
        refuse_writes(net, f"{kind} of {filename}", "If you trust it, run its nets yourself after load_from_db.")
    for init_net in init_nets:
        Workspace.current.run(init_net)
    return predict
