"""Running each parameter's update as soon as its gradient is complete, while both are still in the cache.

The gradient's memory can then be used again, so a net never holds all of them at once.
"""

from __future__ import annotations

from collections import defaultdict

from netbrew.net._runtime.pieces import Piece
from netbrew.net._runtime.placement import Span


def update_early(pieces: list[Piece]) -> list[Piece]:
    """Move the pieces after the backward pass as far up as what they read and overwrite allows.

    Nothing passes a check of the data, such as EnforceFinite, since that may be there to prevent the update.
    """
    end = 1 + max((at for at, piece in enumerate(pieces) if piece.operation.is_gradient), default=-1)
    written: dict[Span, int] = {}  # the position after which each is complete
    used: defaultdict[str | None, int] = defaultdict(int)  # that of each blob's last use
    names: defaultdict[Span, set[str | None]] = defaultdict(set)
    read = {value.span for piece in pieces for value in piece.read}
    positions, barrier = [], 0
    for at, piece in enumerate(pieces):
        made = [value for value in piece.outputs if value.has_memory]
        for value in (*piece.read, *made):
            names[value.span].add(value.name)
        blobs = [value.name for value in made if value.name]
        is_update = piece.operation.call.operator.pure and not {value.name for value in piece.read}.isdisjoint(blobs)
        position = at
        if at >= end > 0:
            source = max((written.get(value.span, 0) for value in piece.read), default=0)
            # A learning rate checks only the state that it reads.
            is_rate = not source and any(value.span in read for value in made)
            if not piece.compiled.may_fail or is_update or is_rate:
                position = max(barrier, source, *(used[name] for name in blobs))
        positions.append(position)
        if piece.compiled.may_fail and (at < end or not is_update):
            barrier = position
        written |= dict.fromkeys((value.span for value in made), position)
        for name in {name for value in (*piece.read, *made) for name in names[value.span]}:
            used[name] = max(used[name], position)
    return [pieces[at] for at in sorted(range(len(pieces)), key=positions.__getitem__)]
