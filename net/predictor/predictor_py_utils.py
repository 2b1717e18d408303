"""Reading and editing the entries of a MetaNetDef, which holds an exported predictor's nets and blob lists."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from netbrew.net._runtime import blob_name
from netbrew.proto.caffe2_pb2 import NetDef, PlanDef
from netbrew.proto.metanet_pb2 import MetaNetDef

__all__ = [
    "AddBlobs",
    "AddNet",
    "AddPlan",
    "GetApplicationSpecificInfo",
    "GetBlobs",
    "GetBlobsByTypePrefix",
    "GetNet",
    "GetPlan",
    "ReplaceBlobs",
    "get_comp_name",
]


def get_comp_name(string: str, name: str | None) -> str:
    """The key of one of several predictors that share a file."""
    return f"{string}_{name}" if name else string


def _lookup(entries: Iterable[Any], key: str, default: object = None) -> Any:
    return next((entry.value for entry in entries if entry.key == key), default)


def GetNet(meta_net_def: MetaNetDef, key: str) -> Any:
    """The NetDef under this key, or None."""
    return _lookup(meta_net_def.nets, key)


def GetPlan(meta_net_def: MetaNetDef, key: str) -> Any:
    """The PlanDef under this key, or None."""
    return _lookup(meta_net_def.plans, key)


def GetBlobs(meta_net_def: MetaNetDef, key: str) -> Any:
    """The blob names under this key, if any."""
    return _lookup(meta_net_def.blobs, key, [])


def GetBlobsByTypePrefix(meta_net_def: MetaNetDef, blob_type_prefix: str) -> list[str]:
    """The blobs of all the lists whose keys start with the prefix, each once."""
    lists = (entry.value for entry in meta_net_def.blobs if entry.key.startswith(blob_type_prefix))
    return list(dict.fromkeys(name for names in lists for name in names))


def GetApplicationSpecificInfo(meta_net_def: MetaNetDef, key: str) -> Any:
    """The text stored under this key, or None."""
    return _lookup(meta_net_def.applicationSpecificInfo, key)


def AddNet(meta_net_def: MetaNetDef, net_name: str, net_def: NetDef) -> None:
    """Store a copy of the net under this key."""
    meta_net_def.nets.add(key=net_name, value=net_def)


def AddPlan(meta_net_def: MetaNetDef, plan_name: str, plan_def: PlanDef) -> None:
    """Store a copy of the plan under this key."""
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def AddBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[object]) -> None:
    """Extend the list of blobs under the key `blob_name`."""
    if (names := _lookup(meta_net_def.blobs, blob_name)) is None:
        names = meta_net_def.blobs.add(key=blob_name).value
    names.extend(_names(blob_def))


def ReplaceBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[object]) -> None:
    """Refill the existing list of blobs that has the key `blob_name`."""
    if (names := _lookup(meta_net_def.blobs, blob_name)) is None:
        raise KeyError(f'the MetaNetDef has no list of blobs "{blob_name}"')
    names[:] = _names(blob_def)


def _names(blobs: Iterable[object]) -> list[str]:
    return [blob_name(blob) for blob in blobs]
