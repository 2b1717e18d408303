"""What netbrew's upper folders need to plan and run operators. It isn't part of the stable interface."""

from netbrew.ops._call import Call
from netbrew.ops._errors import did_you_mean
from netbrew.ops._evaluate import as_tensor, run_call
from netbrew.ops._frames import user_frame
from netbrew.ops._native.memory import Memory, aligned
from netbrew.ops._native.pool import pool
from netbrew.ops._random import seed_for
from netbrew.ops._spec import spec_of, type_name
from netbrew.ops._steps import Code
from netbrew.ops._table import LinkedTable, Place, Table
from netbrew.ops._tensor import Buffer, declared_view, layout_matters, stored_shape

__all__ = [
    "Buffer",
    "Call",
    "Code",
    "LinkedTable",
    "Memory",
    "Place",
    "Table",
    "aligned",
    "as_tensor",
    "declared_view",
    "did_you_mean",
    "layout_matters",
    "pool",
    "run_call",
    "seed_for",
    "spec_of",
    "stored_shape",
    "type_name",
    "user_frame",
]
