"""Updating tensors in their own memory, where nothing else can see it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from netbrew.net.eager._autograd import Tensor, Term, explained, operation_for, set_term, term_of
from netbrew.ops import NetError
from netbrew.ops._cpu import Storage
from netbrew.ops._schema import new_lock

stepping = new_lock()


class _Awaited(Term):
    """Stands in a tensor while its memory is overwritten. Another thread that reads it gets the new value."""

    __slots__ = ("result",)

    def __init__(self, before: Term) -> None:
        self.origin, self.index = before.origin, 0
        self.result = Storage(before.value.type, before.value.memory, before.value.address)

    @property
    def value(self) -> Storage:  # type: ignore[override]
        with stepping:
            return self.result


def run_in_place(type: str, inputs: Sequence[Tensor | Term], results: Mapping[int, Tensor], arguments: Any) -> None:
    """Run an operator whose outputs replace some of its inputs. It overwrites those that nothing else holds.

    So a sparse update costs only its rows, and yet no graph, view or detached tensor ever sees a value change.
    """
    awaited, into = {}, {}
    for output, tensor in results.items():
        before = weakref.ref(term_of(tensor).value)
        awaited[output] = _Awaited(term_of(tensor))
        set_term(tensor, awaited[output])
        if before() is None:
            into[output] = awaited[output].result
        else:
            awaited[output].result = before() or awaited[output].result
    try:
        terms = list(map(term_of, inputs))
        values = operation_for(type, terms, arguments).routine.run([term.value for term in terms], into=into)
        for output, term in awaited.items():
            term.result = values[output]
    except NetError as error:  # an update checks its data before it writes
        raise explained(error, type) from None
    finally:
        for output, tensor in results.items():
            set_term(tensor, Term(awaited[output].result, awaited[output].origin))
