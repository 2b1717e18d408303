"""What can be known of a net without the runtime: shapes, roles, liveness, and the one interpreter of a Graph."""

from netbrew.transforms._analysis import live, liveness
from netbrew.transforms._analysis.analysis import Shapes
from netbrew.transforms._analysis.exactness import ROUNDED, is_rounded
from netbrew.transforms._analysis.file_access import confine, refuse_reads_outside, refuse_writes
from netbrew.transforms._analysis.graph import Graph
from netbrew.transforms._analysis.interface import Interface, is_reordered
from netbrew.transforms._analysis.interpreter import evaluate, infer, interpret, runs_alone
from netbrew.transforms._analysis.joining import join
from netbrew.transforms._analysis.layers import (
    CONVOLUTIONS,
    PRODUCTS,
    Layer,
    features_axis,
    layer_of,
    units_are_columns,
)
from netbrew.transforms._analysis.placeholders import STORED, fills_zeros, is_plainly_fixed
from netbrew.transforms._analysis.roles import Roles, declare_roles, how_to_declare, model_roles
from netbrew.transforms._analysis.shapes import infer_shapes, natural_type
from netbrew.transforms._analysis.training import known_gradients, trained_weights
from netbrew.transforms._analysis.uses import Uses
from netbrew.transforms._analysis.weights import question_about, tidy_weights

__all__ = [
    "CONVOLUTIONS",
    "PRODUCTS",
    "ROUNDED",
    "STORED",
    "Graph",
    "Interface",
    "Layer",
    "Roles",
    "Shapes",
    "Uses",
    "confine",
    "declare_roles",
    "evaluate",
    "features_axis",
    "fills_zeros",
    "how_to_declare",
    "infer",
    "infer_shapes",
    "interpret",
    "is_plainly_fixed",
    "is_reordered",
    "is_rounded",
    "join",
    "known_gradients",
    "layer_of",
    "live",
    "liveness",
    "model_roles",
    "natural_type",
    "question_about",
    "refuse_reads_outside",
    "refuse_writes",
    "runs_alone",
    "tidy_weights",
    "trained_weights",
    "units_are_columns",
]
