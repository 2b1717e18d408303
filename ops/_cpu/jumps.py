"""Branches and loops on a bool in memory, as steps that tell the executor where to go on."""

from __future__ import annotations

import numpy as np

from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._cpu.code import OWN_START, Code
from netbrew.ops._cpu.executor import HEADER, LENGTH
from netbrew.ops._ir import KernelCall, Tensor
from netbrew.ops._schema import Flat, Spec, kernel


@kernel
def _skip_unless(condition: Flat, header: Flat, length: int, skipped: int) -> None:
    header[LENGTH] = length if condition[0] else length + skipped


def _test(condition: Tensor, skipped: int, length: int = 0) -> Code:
    """A step that skips so many words after it if the condition is false."""
    header = Tensor(Spec((HEADER,), np.int64), OWN_START, -HEADER * WORD)
    (code := Code()).call(KernelCall(_skip_unless, (condition, header, length, skipped), 0, ""), 1)
    return code if length else _test(condition, skipped, len(code.words))


def _jump(distance: int) -> Code:
    """A step with no work, after which the executor goes on so many words past its end."""
    return Code([0, 0, 0, HEADER + distance])


def joined(*parts: Code) -> Code:
    """The parts, one after the other."""
    code = Code()
    for part in parts:
        code.extend(part)
    return code


def if_else(condition: Tensor, then: Code, otherwise: Code) -> Code:
    """Code that runs `then` if the condition is true, and `otherwise` if it isn't."""
    return joined(_test(condition, len(then.words) + HEADER), then, _jump(len(otherwise.words)), otherwise)


def while_loop(before: Code, condition: Tensor, body: Code) -> Code:
    """Code that runs `before`, and then the body if the condition is true, until it is false."""
    code = joined(before, _test(condition, len(body.words) + HEADER), body)
    return joined(code, _jump(-len(code.words) - HEADER))
