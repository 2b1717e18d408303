"""The limit on a tensor's memory."""

from __future__ import annotations

from netbrew.ops._schema.errors import ShapeError
from netbrew.ops._schema.symbolic import hint_of
from netbrew.proto import memory_limit

PHYSICAL_BYTES = memory_limit()


def require_fit(nbytes: int, what: object) -> None:
    """Refuse at once what would otherwise end with the system killing the process.

    A symbolic size is judged by its hint. Its later values are checked when their memory is allocated.
    """
    if (nbytes := hint_of(nbytes)) > PHYSICAL_BYTES:
        have = PHYSICAL_BYTES / 2**30
        raise ShapeError(f"{what} needs {nbytes / 2**30:,.0f} GiB, but this machine has {have:,.0f} GiB of memory")
