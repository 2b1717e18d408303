"""Changes to a case that know what its parts mean. Each takes the case and a `random.Random`, and edits in place."""

import math
import typing

import numpy as np
from fuzz.seeds import OPERATORS

from netbrew import ops
from netbrew.ops._schema.nesting import named_nets
from netbrew.ops.kit import ANY, NUMBERS, STRING
from netbrew.proto import make_argument, quantized_type

TAME_INTS = [0, 0, 1, 1, -1, -1, 2, 2, -2, 3, 3, 4, 5, -5, 8, 17, 33]
WILD_INTS = [255, 256, 2**16, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63)]
TAME_FLOATS = [0.0, 1.0, -1.0, 0.5, 0.1, 2.5]
WILD_FLOATS = [1e-30, 1e-44, 1e9, 1e30, -1e30, 3e38, np.inf, -np.inf, np.nan, np.nan]
# Around the widths of vectors, tiles and blocks.
SIZES = [0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 47, 49, 63, 64, 65, 129, 257, 513, 1025]
TYPES = [*NUMBERS, *NUMBERS, *ANY, quantized_type(0.1, 3)]
_MOST_ELEMENTS = 60_000
_MOST_AXES = 32 if np.__version__.startswith("1.") else 33  # one too many for netbrew, if NumPy can make that


def number(case, rng, kind):
    tame, wild = (TAME_FLOATS, WILD_FLOATS) if kind is float else (TAME_INTS, WILD_INTS)
    if rng.random() < 0.7:
        return rng.choice(tame)
    case.is_tame = False
    return rng.choice(wild)


def _value_for(hint, case, rng):
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return rng.choice(members)
    if origin in (tuple, typing.Annotated):
        items = [_value_for(members[0] if origin is tuple else float, case, rng) for _ in range(rng.randrange(6))]
        return [item for item in items if type(item) is type(items[0])]
    if members:
        return _value_for(rng.choice(members), case, rng)
    if hint in (int, float):
        return number(case, rng, hint)
    return rng.choice([0, 1] if hint is bool else ["", "NHWC", "x", 1, 0.5])


def _some_operator(net, rng):
    op = rng.choice(net.op)
    nested = [argument.n for argument in op.arg if argument.n.op]
    return _some_operator(rng.choice(nested), rng) if nested and rng.randrange(2) else op


def set_argument(case, rng):
    op = _some_operator(case.net, rng)
    if leaves := [leaf for parameter in ops.find_operator(op.type).arguments for leaf in parameter.leaves()]:
        leaf = rng.choice(leaves)
        name = leaf.argument.replace("_N_", "_0_")
        for argument in [argument for argument in op.arg if argument.name == name]:
            op.arg.remove(argument)
        op.arg.append(make_argument(name, _value_for(leaf.hint, case, rng)))


def bend_argument(case, rng):
    if not (op := _some_operator(case.net, rng)).arg:
        return
    argument = rng.choice(op.arg)
    items = argument.ints or argument.floats or argument.strings
    if items and rng.randrange(3):
        at, kind = rng.randrange(len(items)), type(items[0])
        new = rng.choice(items) if kind is bytes else number(case, rng, kind)
        items[at : at + rng.choice([0, 1, 1, 1])] = [new] * rng.choice([0, 1, 1, 1])
    elif (words := argument.s.split()) and rng.randrange(4):  # it may be a net's text
        words[rng.randrange(len(words))] = rng.choice([*words, b"", b"\xff", b"\0"])
        argument.s = b" ".join(words)
    elif argument.HasField("i") and abs(argument.i) < 2**62 and rng.randrange(3):
        argument.i += rng.choice([-1, 1, 2])
    else:
        op.arg.remove(argument)


def change_counts(case, rng):
    op, choice = _some_operator(case.net, rng), rng.randrange(4)
    if choice == 0:
        op.output.append(f"extra{len(op.output)}")
    elif choice == 1:
        del op.output[-1:]
    elif choice == 2:
        del op.input[-1:]
    else:
        op.input.append(name := f"more{len(op.input)}")
        case.feeds[name] = rng.choice([*case.feeds.values(), np.int32([2, 1]), np.ones(3, np.float32)])


def _arrays(case):
    return {name: x for name, x in case.feeds.items() if isinstance(x, np.ndarray)}


def resized(x, shape):
    """The same elements over again. Repeated floats shrink a little, so that they make no ties."""
    if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
        return x
    y = np.resize(x if x.size else np.full(1, b"" if x.dtype == object else 1).astype(x.dtype), shape)
    if y.dtype.kind == "f" and y.size > x.size and (x != np.round(x)).any():
        y = y * np.linspace(1, 0.9, y.size, dtype=y.dtype).reshape(shape)
    return np.asarray(y)


def resize_everywhere(case, rng, choices=SIZES):
    """Sizes that were equal stay equal, so the mutant gets past the shape rule and into the kernels."""
    if sizes := [size for x in _arrays(case).values() for size in x.shape]:
        old, new = rng.choice(sizes), rng.choice(choices)
        for name, x in _arrays(case).items():
            if old in x.shape:
                case.feeds[name] = resized(x, [new if size == old else size for size in x.shape])


def hollow(case, rng):
    """Tensors with no elements cost nothing, however long their other axes are."""
    if sizes := [size for x in _arrays(case).values() for size in x.shape]:
        new = {rng.choice(sizes): rng.choice([2**20, 2**31, 2**32 + 1, 2**40]), rng.choice(sizes): 0}
        case.is_tame = False
        for name, x in _arrays(case).items():
            if 0 in (shape := [new.get(size, size) for size in x.shape]) and math.prod(filter(None, shape)) < 2**59:
                case.feeds[name] = np.empty(shape, x.dtype)


def _on_arrays(choose):
    """Make a mutation of a function that chooses a change for one input. It may go to all the inputs like that one."""

    def mutation(case, rng):
        if arrays := _arrays(case):
            chosen, together = rng.choice(list(arrays.values())), rng.randrange(2)
            change = choose(case, chosen, rng)
            for name, x in arrays.items():
                if x is chosen or (together and (x.ndim, x.dtype) == (chosen.ndim, chosen.dtype)):
                    case.feeds[name] = change(x)

    return mutation


@_on_arrays
def reshape(case, chosen, rng):
    """Drop, insert or replace an axis, or drop all from it on."""
    axis, gone = rng.randint(0, chosen.ndim), rng.choice([0, 1, 1, 9])
    new = rng.choice([[], [], *[[rng.choice(SIZES)]] * 5, [2] * rng.randint(2, 6), [1] * (32 - chosen.ndim)])
    return lambda x: resized(x, [*x.shape[:axis], *new, *x.shape[axis + gone :]])


@_on_arrays
def retype(case, chosen, rng):
    dtype = rng.choice(TYPES)

    def change(x):
        if dtype == STRING:
            return np.full(x.shape, b"text", object)
        return np.ones(x.shape, np.uint8).astype(dtype) if x.dtype == object else x.astype(dtype)

    return change


@_on_arrays
def spoil(case, chosen, rng):
    def change(x):
        x = x.copy()
        if x.size and x.dtype != object:
            value = np.array(number(case, rng, float if x.dtype.kind == "f" else int)).astype(x.dtype)
            x.reshape(-1)[rng.randrange(x.size) if rng.randrange(3) else slice(None)] = value
        return x

    return change


def redraw_integers(case, rng):
    """Indices, sorted ids or lengths that fit some axis, or just fail to."""
    arrays = _arrays(case)
    names = [name for name, x in arrays.items() if x.dtype.kind == "i" and x.size]
    sizes = [size for x in arrays.values() for size in x.shape]
    if names and sizes:
        x, limit = arrays[name := rng.choice(names)], rng.choice(sizes)
        values = np.array(rng.choices(range(limit + (not limit or rng.random() < 0.2)), k=x.size))
        lengths = np.diff(np.sort(values[1:]), prepend=0, append=limit)
        case.feeds[name] = rng.choice([values, np.sort(values), lengths, lengths]).astype(x.dtype).reshape(x.shape)


def rewire(case, rng):
    """An operator reads or writes another blob."""
    op = _some_operator(case.net, rng)
    names = [name for each in (op, *case.net.op) for name in (*each.input, *each.output)]
    if slots := rng.choice([op.input, op.output]):
        slots[rng.randrange(len(slots))] = rng.choice(names)


def rearrange(case, rng):
    """An operator is moved, doubled, dropped, or given another type."""
    operators, choice = case.net.op, rng.randrange(4)
    op = operators[at := rng.randrange(len(operators))]
    if choice == 0 and not named_nets(op):
        op.type = rng.choice(OPERATORS)
        return
    if choice != 1:
        del operators[at]
    if choice != 2 or not operators:
        operators.insert(rng.randint(0, len(operators)), op)


OF_SHAPES = [set_argument, resize_everywhere] * 4 + [reshape, reshape, bend_argument, change_counts, redraw_integers]
OF_OPERATORS = [*OF_SHAPES, spoil, spoil, retype, hollow]
OF_NETS = [*OF_OPERATORS, rewire, rewire, rewire, rearrange, rearrange]


def mutant(original, rng, mutations, counts=(1, 1, 2, 2, 3, 4)):
    case = original.copy()
    for _ in range(rng.choice(counts)):
        rng.choice(mutations)(case, rng)
    return case
