"""Symbolic sizes: integers that differ from run to run, so that one plan, trace or export serves them all.

A SymInt goes through shape rules and lowerings like an int. Arithmetic gives other SymInts. Whatever needs a definite
answer gets the one for the `hint`, and leaves a guard that says when that answer holds: a comparison guards its
outcome, and any other use, such as `range(n)`, specializes the size to its hint. The functions of `choices` decide
nothing, and so leave no guard.
"""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # the numbers of the atoms that are multiplied
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]

_HUGE = 2**62  # no size reaches it, though a Slice's end may
_TYPICAL = 96
_HIGHEST_DEGREE = 4  # of a polynomial that is multiplied out to find its bound


def float_word(value: float) -> int:
    """A float64's bits, as an int."""
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _float(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


class Operation(NamedTuple):
    """What an atom does to its operands. One with a `kernel` takes one of that kernel's two results."""

    name: str
    compute: Callable[..., int]
    kernel: Any = None


# Floats travel as their bits. A division by zero gives 0, or infinity.
DIVIDE = Operation("//", lambda a, b: a // b if b else 0)
MIN, MAX = Operation("min", min), Operation("max", max)
NONNEGATIVE = Operation("nonnegative", lambda a: int(a >= 0))
CHOOSE = Operation("choose", lambda index, *options: options[min(max(index, 0), len(options) - 1)])
TO_FLOAT = Operation("float", float_word)
FLOAT_ADD = Operation("float+", lambda a, b: float_word(_float(a) + _float(b)))
FLOAT_MULTIPLY = Operation("float*", lambda a, b: float_word(_float(a) * _float(b)))
FLOAT_DIVIDE = Operation("float/", lambda a, b: float_word(_float(a) / _float(b) if _float(b) else math.inf))


class Guard(NamedTuple):
    """A relation between a size and 0, on which some decision rests."""

    size: SymInt
    relation: Literal[">=", "==", "!="]

    def holds(self, value: int) -> bool:
        """Whether the guard holds when its size has this value."""
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def __str__(self) -> str:
        return f"{text_of(self.size)} {self.relation} 0"


class ShapeEnv:
    """Some symbols, all the sizes made of them, and the guards on those. Equal expressions are one object."""

    def __init__(self) -> None:
        self.symbols: list[SymInt] = []
        self.guards: list[Guard] = []
        self.specialized: list[SymInt] = []
        """The sizes that some code took as plain ints. Each has a guard too."""
        self.sizes: list[SymInt] = []
        """All of them by `number`, each after those that it is made of."""
        self._known: dict[Any, Any] = {}

    def symbol(self, name: str, hint: int, least: int = 0) -> Any:
        """A new unknown. Its `hint` is its value in the run, or for the example, at hand."""
        self.symbols.append(SymInt(self, None, Operation(name, int), (), hint, max(hint, _TYPICAL), least, frozenset()))
        return self.symbols[-1]

    def index(self, name: str) -> Any:
        """A loop's counter. It takes several values in one run, so nothing may be decided by it."""
        return SymInt(self, None, Operation(name, int), (), 0, 0, 0, frozenset([len(self.sizes)]))

    def set_hints(self, values: Sequence[int]) -> None:
        """Give the symbols other hints, such as those of a later run, and all the sizes with them."""
        for symbol, value in zip(self.symbols, values, strict=True):
            symbol.hint = value
        for size in self.sizes:
            if size.operation is None:
                size.hint = sum(factor * math.prod(self.sizes[at].hint for at in atoms) for atoms, factor in size.terms)
            elif size.operands:
                size.hint = size.operation.compute(*map(hint_of, size.operands))

    def atom(self, operation: Operation, operands: Sequence[Any], low: int | None = None) -> Any:
        """The operation's result, which is at least `low`. Nothing is simplified."""
        key = operation, *map(key_of, operands)
        if (size := self._known.get(key)) is None:
            hint, usual = (operation.compute(*map(read, operands)) for read in (hint_of, typical))
            indices = frozenset[int]().union(*(each.indices for each in operands if type(each) is SymInt))
            size = self._known[key] = SymInt(
                self, None, operation, tuple(map(as_size, operands)), hint, usual, low, indices
            )
        return size

    def _polynomial(self, factors: Mapping[Monomial, int]) -> Any:
        terms = tuple(sorted(term for term in factors.items() if term[1]))
        if not terms or (len(terms) == 1 and not terms[0][0]):
            return terms[0][1] if terms else 0
        if (size := self._known.get(terms)) is None:
            hint = typical = 0
            for numbers_, factor in terms:
                atoms = [self.sizes[number] for number in numbers_]
                hint += factor * math.prod(atom.hint for atom in atoms)
                typical += factor * math.prod(atom.typical for atom in atoms)
            indices = frozenset[int]().union(*(self.sizes[number].indices for atoms, _ in terms for number in atoms))
            size = SymInt(self, terms, None, (), hint, typical, self._lower_bound(terms), indices)
        return size

    def _lower_bound(self, terms: Terms) -> int | None:
        """A polynomial's value at its atoms' bounds, if it only grows from there, as `n*n - n` does from 1."""
        lows = {number: low for atoms, _ in terms for number in atoms if (low := self.sizes[number].low) is not None}
        if any(lows.get(number, -1) < 0 for atoms, _ in terms for number in atoms):
            return None
        if any(factor < 0 and atoms for atoms, factor in terms):
            if any(len(atoms) > _HIGHEST_DEGREE for atoms, _ in terms):
                return None
            shifted: Counter[Monomial] = Counter()  # the factors, with each atom counted from its bound
            for atoms, factor in terms:
                for picks in itertools.product((False, True), repeat=len(atoms)):
                    rest = (lows[number] for number, is_picked in zip(atoms, picks, strict=True) if not is_picked)
                    shifted[tuple(itertools.compress(atoms, picks))] += factor * math.prod(rest)
            if any(factor < 0 and atoms for atoms, factor in shifted.items()):
                return None
        return sum(factor * math.prod(map(lows.__getitem__, atoms)) for atoms, factor in terms)

    def guard(self, size: SymInt, relation: Literal[">=", "==", "!="]) -> None:
        """Note that some decision rests on this relation between the size and 0."""
        if size.indices:
            raise AssertionError(f"{text_of(size)} changes within a run, so nothing can be decided by it")
        if (key := (relation, size.number)) not in self._known:
            self._known[key] = True
            self.guards.append(Guard(size, relation))


def _arithmetic(compute: Callable[[ShapeEnv, Any, Any], Any], plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """A method and its reflection, which remember their results. A float makes the result a SymFloat."""

    def apply(env: ShapeEnv, a: Any, b: Any) -> Any:
        key = compute, key_of(a), key_of(b)
        if (result := env._known.get(key)) is None:
            result = env._known[key] = compute(env, a, b)
        return result

    def method(self: SymInt, other: Any, is_reflected: bool = False) -> Any:
        if type(other) is not int and type(other) is not SymInt:
            if _takes_over(other):
                return NotImplemented
            if not isinstance(other, numbers.Integral):
                mine = SymFloat.of(self) if isinstance(other, float | SymFloat) else int(self)
                return plain(other, mine) if is_reflected else plain(mine, other)
            other = int(other)
        elif type(other) is SymInt and other.env is not self.env:
            raise ValueError("symbolic sizes of two different ShapeEnvs can't be combined")
        return apply(self.env, other, self) if is_reflected else apply(self.env, self, other)

    return method, lambda self, other: method(self, other, True)


def _terms(size: Any) -> Terms:
    return size.terms if type(size) is SymInt else (((), size),)


def _add(env: ShapeEnv, a: Any, b: Any, sign: int = 1) -> Any:
    factors = dict(_terms(a))
    for atoms, factor in _terms(b):
        factors[atoms] = factors.get(atoms, 0) + sign * factor
    return env._polynomial(factors)


def _subtract(env: ShapeEnv, a: Any, b: Any) -> Any:
    return _add(env, a, b, -1)


def _multiply(env: ShapeEnv, a: Any, b: Any) -> Any:
    factors: dict[Monomial, int] = {}
    for first, factor in _terms(a):
        for second, other in _terms(b):
            atoms = tuple(sorted(first + second))
            factors[atoms] = factors.get(atoms, 0) + factor * other
    return env._polynomial(factors)


def _divide(env: ShapeEnv, a: Any, b: Any) -> Any:
    """`a // b`. What divides exactly is taken out, so `n * 64 // n` is 64 and `(8 * n + 9) // 8` is n + 1."""
    if type(b) is int:
        if b < 0:
            return -a // -b
        whole = {atoms: factor // b for atoms, factor in _terms(a) if not atoms or factor % b == 0}
        quotient = env._polynomial(whole)
        rest = a - quotient * b
        if type(rest) is int:
            return quotient
        return quotient + env.atom(DIVIDE, (rest, b), None if rest.low is None else rest.low // b)
    quotient, rest = 0, a
    lead, divisor = max(b.terms, key=_degree)
    while not is_same(rest, 0):
        atoms, factor = max(_terms(rest), key=_degree)
        if (left := _without(atoms, lead)) is None or factor % divisor:
            return env.atom(DIVIDE, (a, b), 0 if _is_natural(a) and _is_natural(b) else None)
        part = env._polynomial({left: factor // divisor})
        quotient, rest = quotient + part, rest - part * b
    return quotient


def _remainder(env: ShapeEnv, a: Any, b: Any) -> Any:
    return a - a // b * b


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0][::-1]


def _without(atoms: Monomial, others: Monomial) -> Monomial | None:
    left = list(atoms)
    for atom in others:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _comparison(difference: Callable[[Any, Any], Any], plain: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """A method that is true where `difference` is 0 or more."""

    def compare(self: SymInt, other: Any) -> Any:
        if _takes_over(other):
            return NotImplemented
        if not _is_whole(other):
            return plain(self.hint if other in (math.inf, -math.inf) else int(self), other)
        gap = difference(self, other)
        if type(gap) is SymInt and sign_of(gap) is None:
            self.env.guard(gap if gap.hint >= 0 else -gap - 1, ">=")
        return hint_of(gap) >= 0

    return compare


class SymInt:
    """A polynomial over atoms. An atom is a symbol, or an Operation on other sizes."""

    __slots__ = ("env", "hint", "indices", "key", "low", "number", "operands", "operation", "terms", "typical")
    __array_priority__ = 100  # NumPy's numbers leave the arithmetic to it

    def __init__(
        self,
        env: ShapeEnv,
        terms: Terms | None,
        operation: Operation | None,
        operands: tuple[Any, ...],
        hint: int,
        typical: int,
        low: int | None,
        indices: frozenset[int],
    ) -> None:
        self.env, self.number = env, len(env.sizes)
        self.key = (id(self),)  # unlike the SymInt, it can be hashed and compared with no guard
        self.terms: Terms = terms or (((self.number,), 1),)
        self.operation, self.operands = operation, operands  # of an atom; a symbol has only a name
        self.hint = hint  # its value in the run, or for the example, that it was made for
        self.typical = typical  # its value if no symbol is small
        self.low = low  # a bound, if one is known
        self.indices = indices  # the numbers of the loop counters that it depends on
        env.sizes.append(self)
        env._known[self.terms] = self

    def __index__(self) -> int:
        self.env.guard(self - self.hint, "==")
        self.env.specialized.append(self)
        return self.hint

    def __eq__(self, other: object) -> bool:
        if not _is_whole(other):
            return int(self) == other if isinstance(other, float) else NotImplemented
        gap = self - other
        if type(gap) is SymInt and sign_of(gap - 1) != 1 and sign_of(gap) != -1:
            self.env.guard(gap if gap.terms[-1][1] > 0 else -gap, "!=" if gap.hint else "==")
        return not hint_of(gap)

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    def __hash__(self) -> int:
        return hash(int(self))

    def __float__(self) -> float:
        return float(int(self))

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if _is_natural(self) else self.env.atom(MAX, (self, -self), 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __truediv__(self, other: Any) -> Any:
        return NotImplemented if _takes_over(other) else SymFloat.of(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / SymFloat.of(self)

    def __pow__(self, exponent: Any) -> Any:
        if _takes_over(exponent):
            return NotImplemented
        return math.prod([self] * exponent) if type(exponent) is int and 0 <= exponent < 4 else int(self) ** exponent

    def __repr__(self) -> str:
        """The hint, since a message is about the run at hand. `text_of` gives the expression."""
        return repr(self.hint)

    def __format__(self, spec: str) -> str:
        return format(self.hint, spec)

    __add__, __radd__ = _arithmetic(_add, operator.add)
    __sub__, __rsub__ = _arithmetic(_subtract, operator.sub)
    __mul__, __rmul__ = _arithmetic(_multiply, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_divide, lambda a, b: float(a) // float(b))
    __mod__, __rmod__ = _arithmetic(_remainder, lambda a, b: float(a) % float(b))
    __ge__, __le__ = _comparison(lambda a, b: a - b, operator.ge), _comparison(lambda a, b: b - a, operator.le)
    __gt__, __lt__ = _comparison(lambda a, b: a - b - 1, operator.gt), _comparison(lambda a, b: b - a - 1, operator.lt)


def _float_arithmetic(operation: Operation, plain: Callable[[float, float], float]) -> tuple[Any, Any]:
    def method(self: SymFloat, other: Any, is_reflected: bool = False) -> Any:
        if _takes_over(other):
            return NotImplemented
        if not isinstance(other, int | float | SymInt | SymFloat):
            return plain(other, float(self)) if is_reflected else plain(float(self), other)
        theirs = float_word(other) if isinstance(other, int | float) else SymFloat.of(other).bits
        return SymFloat(self.bits.env.atom(operation, (theirs, self.bits) if is_reflected else (self.bits, theirs)))

    return method, lambda self, other: method(self, other, True)


class SymFloat:
    """A float64 that follows from sizes, such as the `1 / n` of a mean. A kernel takes it as any float."""

    __slots__ = ("bits",)
    __array_priority__ = 100

    def __init__(self, bits: SymInt) -> None:
        self.bits = bits

    @staticmethod
    def of(size: SymInt | SymFloat) -> SymFloat:
        return size if isinstance(size, SymFloat) else SymFloat(size.env.atom(TO_FLOAT, (size,)))

    def __float__(self) -> float:
        for symbol in symbols_in(self.bits):
            operator.index(symbol)
        return _float(self.bits.hint)

    def __int__(self) -> int:
        return int(float(self))

    def __bool__(self) -> bool:
        return bool(float(self))

    def __eq__(self, other: object) -> bool:
        return float(self) == other

    def __hash__(self) -> int:
        return hash(float(self))

    def __neg__(self) -> Any:
        return self * -1.0

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __lt__(self, other: Any) -> Any:
        return NotImplemented if _takes_over(other) else float(self) < other

    def __le__(self, other: Any) -> Any:
        return NotImplemented if _takes_over(other) else float(self) <= other

    def __gt__(self, other: Any) -> Any:
        return NotImplemented if _takes_over(other) else float(self) > other

    def __ge__(self, other: Any) -> Any:
        return NotImplemented if _takes_over(other) else float(self) >= other

    def __pow__(self, other: Any) -> Any:
        return NotImplemented if _takes_over(other) else float(self) ** other

    def __round__(self, digits: Any = None) -> Any:
        return round(float(self), digits)

    def __repr__(self) -> str:
        return repr(_float(self.bits.hint))

    __add__, __radd__ = _float_arithmetic(FLOAT_ADD, operator.add)
    __mul__, __rmul__ = _float_arithmetic(FLOAT_MULTIPLY, operator.mul)
    __truediv__, __rtruediv__ = _float_arithmetic(FLOAT_DIVIDE, operator.truediv)


def guarded(size: Any) -> int:
    """The hint, with a guard but no specialization. It is for a size that takes few values, such as a parity."""
    operator.eq(size, hint := hint_of(size))
    return hint


# Looking at a size, with no guard


def hint_of(size: Any) -> int:
    """The value for the run or the example at hand."""
    return size.hint if type(size) is SymInt else int(size)


def typical(size: Any) -> int:
    """The value if no symbol is small. It is for choices that change only the speed, and no bit of a result."""
    return size.typical if type(size) is SymInt else int(size)


def is_static(*sizes: Any) -> bool:
    """Whether all are plain numbers."""
    return SymInt not in map(type, sizes)


def is_same(a: Any, b: Any) -> bool:
    """Whether the two are equal whatever the symbols are. `is_same(n, 1)` is false for a size that merely may be 1."""
    return a is b if type(a) is SymInt or type(b) is SymInt else bool(a == b)


def key_of(size: Any) -> Any:
    """What stands for the size in a dict's key."""
    return size.key if type(size) is SymInt else size


def as_size(size: Any) -> Any:
    """An int for any whole number, but a SymInt stays one."""
    return size if type(size) is SymInt else int(size)


def symbols_in(size: Any) -> list[SymInt]:
    """The symbols that the size depends on."""
    found: dict[int, SymInt] = {}
    pending = [size]
    while pending:
        if type(each := pending.pop()) is SymInt and each.number not in found:
            found[each.number] = each
            pending += each.operands or [each.env.sizes[at] for atoms, _ in each.terms for at in atoms]
    return [each for _, each in sorted(found.items()) if each.operation and not each.operands and not each.indices]


def text_of(size: Any) -> str:
    """The expression, as in "768*batch*length"."""
    if type(size) is not SymInt:
        return str(size)
    if size.operation is DIVIDE:
        sides = (text if text.replace("_", "").isalnum() else f"({text})" for text in map(text_of, size.operands))
        return "({}//{})".format(*sides)
    if size.operation is not None:
        return size.operation.name + f"({', '.join(map(text_of, size.operands))})" * bool(size.operands)
    parts = []
    for atoms, factor in sorted(size.terms, key=lambda term: (term[1] < 0, not term[0])):
        names = [str(abs(factor))] * (abs(factor) != 1 or not atoms) + [text_of(size.env.sizes[at]) for at in atoms]
        parts.append(f"{'-' if factor < 0 else '+'} {'*'.join(names)}")
    return " ".join(parts).removeprefix("+ ")


def is_zero(size: Any) -> bool:
    """Whether it is 0 whatever the symbols are."""
    return type(size) is not SymInt and not size


def _takes_over(value: object) -> bool:
    """Whether it does arithmetic with a symbolic size itself, as an eager tensor does."""
    return not isinstance(value, SymInt | SymFloat) and getattr(value, "__array_priority__", 0) >= 100


def _is_whole(value: object) -> bool:
    return type(value) is int or type(value) is SymInt or isinstance(value, numbers.Integral)


def _is_natural(size: Any) -> bool:
    return (low := low_of(size)) is not None and low >= 0


def low_of(size: Any) -> int | None:
    """A lower bound of the size, if one is known."""
    return size.low if type(size) is SymInt else int(size)


def sign_of(size: SymInt) -> int | None:
    """1 if it is never negative, -1 if it always is, and None if that depends on the symbols."""
    atoms, offset = size.terms[0]
    if not atoms and abs(offset) >= _HUGE:
        return 1 if offset > 0 else -1
    return 1 if _is_natural(size) else -1 if _is_natural(-size - 1) else None
