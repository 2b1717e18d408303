"""What netbrew's upper folders need to plan and run operators. It isn't part of the stable interface."""

from netbrew.ops._schema.call import Call, ignore_or_refuse
from netbrew.ops._schema.errors import did_you_mean
from netbrew.ops._cpu.evaluate import as_tensor, run_call
from netbrew.ops._schema.frames import user_frame
from netbrew.ops._schema.locks import new_lock
from netbrew.ops._cpu.memory import Memory, aligned
from netbrew.ops._cpu.pool import pool
from netbrew.ops._schema.seeds import NetSeeds, fresh_seed, mixed, seed_for
from netbrew.ops._schema.seeds import source as random_source
from netbrew.ops._schema.spec import spec_of, type_name
from netbrew.ops._ir.steps import Code
from netbrew.ops._cpu.commands import LinkedTable, Place, Table
from netbrew.ops._ir.tensor import Buffer, declared_view, layout_matters, stored_shape

__all__ = [
    "Buffer",
    "Call",
    "Code",
    "LinkedTable",
    "Memory",
    "NetSeeds",
    "Place",
    "Table",
    "aligned",
    "as_tensor",
    "declared_view",
    "did_you_mean",
    "fresh_seed",
    "ignore_or_refuse",
    "layout_matters",
    "mixed",
    "new_lock",
    "pool",
    "random_source",
    "run_call",
    "seed_for",
    "spec_of",
    "stored_shape",
    "type_name",
    "user_frame",
]
