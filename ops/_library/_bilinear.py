"""Gradients of the gradient of any operator that is linear in each of two inputs, such as FC and Conv."""

from __future__ import annotations

from collections.abc import Callable

from netbrew.ops.kit import Backward, Ref


def second_order(
    g: Backward,
    forward: Callable[[Ref, Ref, Ref], Ref],
    backward: Callable[[Ref, Ref], tuple[Ref, Ref]],
    inputs: tuple[Ref, Ref],
    given: tuple[Ref, Ref, Ref],
) -> tuple[Ref, Ref, Ref]:
    """The gradients of X, W and dY, from `given` gradients (or None) of dX, dW and db.

    `forward(X, W, b)` emits the operator, with no bias for None. `backward(X, W)` emits its gradient operator for the
    same dY, and returns dX and dW. As dX is linear in W and dW in X, those two are all that it takes.
    """
    (X, W), (ddX, ddW, ddb) = inputs, given
    if ddX is None and ddW is None:
        return None, None, forward(X, g.filled(W, 0), ddb)
    pairs = [(x, w) for x, w in ((ddX, W), (X, ddW)) if x is not None and w is not None]
    terms = [forward(x, w, None if number else ddb) for number, (x, w) in enumerate(pairs)]
    dX, dW = backward(X if ddX is None else ddX, W if ddW is None else ddW)
    return None if ddW is None else dX, None if ddX is None else dW, g.Sum(*terms) if terms[1:] else terms[0]
