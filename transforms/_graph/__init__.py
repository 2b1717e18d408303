"""The one editable view of a NetDef: values, nodes, the builder, names, fills, creation sites and nested nets."""

from netbrew.transforms._graph import sites, writing
from netbrew.transforms._graph.arguments import Arguments, same
from netbrew.transforms._graph.attachments import Attachments
from netbrew.transforms._graph.builder import Builder
from netbrew.transforms._graph.dataflow import BY_A_PASS, UNREAD, Dataflow
from netbrew.transforms._graph.errors import NoInitialValue, TransformError, UnknownShape, VerificationError
from netbrew.transforms._graph.fills import compact_fills, fill_operators, piecewise_fills, single_fill, zeros_fill
from netbrew.transforms._graph.names import NameAllocator, rename_in, split_replica
from netbrew.transforms._graph.nested import (
    FixedPointCache,
    every_name,
    nested_names,
    nested_nets,
    nesting_of,
    rename_nested,
    uses_workspace,
)
from netbrew.transforms._graph.net_defs import (
    HasProto,
    Model,
    NetLike,
    arguments_of,
    as_model,
    every_operator,
    free_inputs,
    is_check,
    is_gradient,
    mentioned_blobs,
    names_of,
    proto_of,
    results_of,
    signature_of,
    unscoped_operator,
    written_blobs,
)
from netbrew.transforms._graph.new_weights import NewWeight
from netbrew.transforms._graph.values import GradientSlice, Node, Role, Value, parts_of, upstream

__all__ = [
    "BY_A_PASS",
    "UNREAD",
    "Arguments",
    "Attachments",
    "Builder",
    "Dataflow",
    "FixedPointCache",
    "GradientSlice",
    "HasProto",
    "Model",
    "NameAllocator",
    "NetLike",
    "NewWeight",
    "NoInitialValue",
    "Node",
    "Role",
    "TransformError",
    "UnknownShape",
    "Value",
    "VerificationError",
    "arguments_of",
    "as_model",
    "compact_fills",
    "every_name",
    "every_operator",
    "fill_operators",
    "free_inputs",
    "is_check",
    "is_gradient",
    "mentioned_blobs",
    "names_of",
    "nested_names",
    "nested_nets",
    "nesting_of",
    "parts_of",
    "piecewise_fills",
    "proto_of",
    "rename_in",
    "rename_nested",
    "results_of",
    "same",
    "signature_of",
    "single_fill",
    "sites",
    "split_replica",
    "unscoped_operator",
    "upstream",
    "uses_workspace",
    "writing",
    "written_blobs",
    "zeros_fill",
]
