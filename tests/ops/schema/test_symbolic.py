"""Symbolic sizes agree with Python's ints: at their hints, at other values, and in the compiled program."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netbrew.ops._cpu.commands import CommandBuffer, Executable
from netbrew.ops._schema import choices
from netbrew.ops._schema.choices import at_least, greatest, least
from netbrew.ops._schema.symbolic import ShapeEnv, hint_of, is_same, low_of, text_of

# Each with what it does to plain ints. Divisors are kept positive.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    *[(lambda a, b: a // (b * b + 1),) * 2, (lambda a, b: a % (abs(b) + 2),) * 2, (lambda a, b: a // -3 + b,) * 2],
    (least, min),
    (greatest, max),
    (at_least, lambda a, b: int(a >= b)),
    (choices.gcd, math.gcd),
]
leaves = st.sampled_from("mn") | st.integers(-9, 9)
trees = st.recursive(leaves, lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner), max_leaves=6)
values = st.tuples(st.integers(0, 12), st.integers(1, 12))


def compute(tree, m, n, side):
    if isinstance(tree, tuple):
        return tree[0][side](compute(tree[1], m, n, side), compute(tree[2], m, n, side))
    return {"m": m, "n": n}.get(tree, tree)


def symbols(m=5, n=7):
    env = ShapeEnv()
    return env, env.symbol("m", m), env.symbol("n", n, least=1)


@given(trees, values, values)
def test_arithmetic_holds_for_all_values_and_leaves_no_guard(tree, hints, others):
    env, m, n = symbols(*hints)
    size, expected = compute(tree, m, n, 0), compute(tree, *others, 1)
    assert hint_of(size) == compute(tree, *hints, 1)
    assert env.guards == []
    assert low_of(size) is None or low_of(size) <= expected
    assert Executable(CommandBuffer([], 0, 1, env, [size])).bind_sizes(others) == [expected]
    env.set_hints(others)
    assert hint_of(size) == expected


@given(trees, trees, st.sampled_from([operator.lt, operator.ge, operator.eq, operator.ne]), values, values)
def test_a_comparisons_guard_holds_just_where_its_answer_does(a, b, compare, hints, others):
    env, m, n = symbols(*hints)
    answer = compare(compute(a, m, n, 0), compute(b, m, n, 0))
    assert answer == compare(compute(a, *hints, 1), compute(b, *hints, 1))
    binds = Executable(CommandBuffer([], 0, 1, env, [])).bind_sizes(others) is not None
    assert binds == (answer == compare(compute(a, *others, 1), compute(b, *others, 1)))


def test_equal_expressions_are_one_object():
    _, m, n = symbols()
    assert is_same((m + n) * (m - n), m * m - n * n)
    assert is_same(m * n * 64 // n, 64 * m)
    assert is_same((8 * n + 9) // 8, n + 1)
    assert text_of(768 * m * n - 1) == "768*m*n - 1"


@pytest.mark.parametrize("use", [int, float, range, hash, np.zeros])
def test_any_other_use_specializes(use):
    env, m, _ = symbols()
    use(m)
    assert [size is m for size in env.specialized[:1]] == [True]
    assert list(map(str, env.guards)) == ["m - 5 == 0"]
