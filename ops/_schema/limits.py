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
        have = _in_gib(PHYSICAL_BYTES)
        raise ShapeError(f"{what} needs {_in_gib(nbytes)}, but this machine or container has {have} of memory")


def _in_gib(nbytes: int) -> str:
    gib = nbytes / 2**30
    return f"{gib:,.0f} GiB" if gib >= 10 else f"{gib:.2f} GiB"
