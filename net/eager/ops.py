"""Every operator as a function that runs at once: `ops.Conv(x, w, b, kernel=3)`.

Inputs are tensors, arrays or numbers, and keywords are the operator's arguments. Those that are None are left out. The
result is a tensor, or a tuple if the operator has several outputs that aren't optional. `outputs=` asks for another
number of them, and `random_seed=` fixes a random operator's numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netbrew import ops as _registry
from netbrew.net.eager._autograd import operator_function

__all__: list[str] = []


def __getattr__(name: str) -> Callable[..., Any]:
    if not _registry.is_operator(name):
        raise AttributeError(_registry.unknown_operator(name))
    globals()[name] = function = operator_function(name)
    function.__module__ = __name__  # where pickle looks for it
    return function


def __dir__() -> list[str]:
    return _registry.operator_names()
