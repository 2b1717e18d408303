"""What a host operator may know of the run that it is part of."""

from __future__ import annotations

from typing import Any, NamedTuple


class Invocation(NamedTuple):
    """A host function that draws random numbers, or keeps something between runs, asks for this as `invocation`."""

    seed: int
    rng_counter: int  # with the seed, it decides this run's numbers
    state: dict[str, Any] | None  # the operator's own for as long as its net lasts, or None if there is only this run
