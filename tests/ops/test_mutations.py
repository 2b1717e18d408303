"""No OperatorDef may crash: each sample, and each gradient operator that it emits, is bent at random and run.

A mutant must raise a NetError, or give results that don't depend on what its memory held before.
"""

import dataclasses
import typing

import numpy as np
import pytest

from netbrew import ops
from netbrew.net.gradient_checker._directions import GradientCase, differentiable_outputs
from netbrew.net.gradient_checker._runs import is_float
from netbrew.ops._machine import Call, Memory
from netbrew.ops._native import memory
from netbrew.ops.kit import Kernel, Refused
from netbrew.proto import caffe2_pb2, make_argument

INTS = [0, 0, 1, 1, -1, -1, 2, 2, -2, 3, 4, 5, -5, 17, 33, 2**31 - 1, -(2**31), 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 1.0, -1.0, 0.5, 2.5, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
SIZES = [0, 0, 1, 1, 2, 3, 4, 7, 16, 17, 35]


@dataclasses.dataclass
class Case:
    op: caffe2_pb2.OperatorDef
    inputs: list

    def __str__(self):
        shown = [f"{x.dtype}{x.shape} {x.ravel()[:12]}" if isinstance(x, np.ndarray) else repr(x) for x in self.inputs]
        return "\n".join([" ".join(str(self.op).split()), *shown])


def originals(operator):
    """The working samples, each followed by the operators of its backward pass."""
    for number, sample in enumerate(operator.samples):
        op = sample.op_def(operator.name, ops.default_output_count(operator.name, len(sample.inputs)) or 1)
        op.device_option.random_seed = number
        if isinstance(sample, Refused) or Call(op).uses_workspace:
            continue
        feeds = dict(zip(op.input, sample.draw(np.random.default_rng(number)), strict=True))
        net = caffe2_pb2.NetDef(op=[op])
        if operator.gradient and any(map(is_float, feeds.values())):
            case = GradientCase(net, feeds, differentiable_outputs(op))
            net, feeds = case.net, dict(case.feeds)
        for step in net.op:
            inputs = [feeds[name] for name in step.input]
            feeds.update(zip(step.output, ops.evaluate(step, inputs), strict=False))
            if step.type == operator.name or not ops.find_operator(step.type).samples:
                yield Case(step, inputs)


def pick(rng, items):
    return items[rng.integers(len(items))]


def value_for(hint, rng):
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return pick(rng, members)
    if origin in (tuple, typing.Annotated):
        items = [value_for(members[0] if origin is tuple else float, rng) for _ in range(rng.integers(5))]
        return [item for item in items if type(item) is type(items[0])]
    if members:
        return value_for(pick(rng, members), rng)
    return pick(rng, {int: INTS, float: FLOATS, bool: [0, 1]}.get(hint, ["", "NHWC", "x", 1, 0.5]))


def set_argument(case, rng):
    leaves = [leaf for parameter in ops.find_operator(case.op.type).arguments for leaf in parameter.leaves()]
    if leaves:
        leaf = pick(rng, leaves)
        name = leaf.argument.replace("_N_", "_0_")
        kept = [argument for argument in case.op.arg if argument.name != name]
        del case.op.arg[:]
        case.op.arg.extend([*kept, make_argument(name, value_for(leaf.hint, rng))])


def bend_argument(case, rng):
    if case.op.arg:
        argument = pick(rng, case.op.arg)
        if argument.ints:
            argument.ints[rng.integers(len(argument.ints))] = pick(rng, INTS)
        elif argument.HasField("i") and rng.integers(2):
            argument.i = pick(rng, INTS)
        else:
            case.op.arg.remove(argument)


def change_counts(case, rng):
    choice = rng.integers(4)
    if choice == 0:
        case.op.output.append(f"extra{len(case.op.output)}")
    elif choice == 1:
        del case.op.output[-1:]
    elif choice == 2:
        del case.op.input[-1:], case.inputs[-1:]
    else:
        case.op.input.append(f"more{len(case.inputs)}")
        case.inputs.append(pick(rng, [*case.inputs, np.array([2, 1], np.int32), np.ones(3, np.float32)]))


def on_arrays(change):
    """Make a mutation of a function that chooses a change for one input. It may go to all inputs of the same rank."""

    def mutation(case, rng):
        if arrays := [x for x in case.inputs if isinstance(x, np.ndarray)]:
            chosen, together = pick(rng, arrays), rng.integers(3) == 0
            apply = change(chosen, rng)
            alike = [x for x in arrays if x is chosen or (together and x.ndim == chosen.ndim)]
            case.inputs = [apply(x) if any(x is other for other in alike) else x for x in case.inputs]

    return mutation


def resized(x, shape):
    return np.resize(x if x.size else np.full(1, b"" if x.dtype == object else 0, x.dtype), shape)


def resize_everywhere(case, rng):
    """Sizes that were equal stay equal, so the mutant gets past the shape rule and into the kernels."""
    if sizes := [size for x in case.inputs if isinstance(x, np.ndarray) for size in x.shape]:
        old, new = pick(rng, sizes), pick(rng, SIZES)
        for index, x in enumerate(case.inputs):
            if isinstance(x, np.ndarray):
                case.inputs[index] = resized(x, [new if size == old else size for size in x.shape])


@on_arrays
def reshape(chosen, rng):
    """Drop, insert or replace an axis, or drop all from it on."""
    axis, new, gone = rng.integers(chosen.ndim + 1), [pick(rng, SIZES)] * rng.integers(2), pick(rng, [0, 1, 1, 9])
    return lambda x: resized(x, [*x.shape[:axis], *new, *x.shape[axis + gone :]])


@on_arrays
def retype(chosen, rng):
    dtype = pick(rng, [np.float32, np.int32, np.int64])
    return lambda x: x if x.dtype == object else x.astype(dtype)


@on_arrays
def spoil(chosen, rng):
    def apply(x):
        x = x.copy()
        if x.size and x.dtype != object:
            value = np.array(pick(rng, FLOATS if x.dtype.kind == "f" else INTS)).astype(x.dtype)
            x.reshape(-1)[rng.integers(x.size) if rng.integers(3) else slice(None)] = value
        return x

    return apply


MUTATIONS = [set_argument, set_argument, bend_argument, change_counts, resize_everywhere, reshape, retype, spoil]


def mutant(original, rng):
    case = Case(caffe2_pb2.OperatorDef.FromString(original.op.SerializeToString()), list(original.inputs))
    with np.errstate(all="ignore"):
        for _ in range(rng.integers(1, 4)):
            pick(rng, MUTATIONS)(case, rng)
    return case


def run_dirty(case, byte, monkeypatch):
    """The outputs, made in memory that was full of one byte."""
    allocate = Memory.__init__

    def dirty(self, nbytes):
        allocate(self, nbytes)
        self.bytes[:] = byte

    with monkeypatch.context() as patch:
        patch.setattr(Memory, "__init__", dirty)
        patch.setattr(memory, "PHYSICAL_BYTES", 2**23)
        return ops.evaluate(case.op, case.inputs)


def survive(case, monkeypatch):
    """The outputs, or None after a clean refusal."""
    try:
        first, second = (run_dirty(case, byte, monkeypatch) for byte in (0x3F, 0xC1))
    except ops.NetError as error:
        assert "raised an exception" not in str(error) and "doesn't compile" not in str(error)
        return None
    for one, other in zip(first, second, strict=True):
        if isinstance(one, np.ndarray):
            assert np.array_equal(one, other, equal_nan=one.dtype.kind == "f"), "uninitialised memory is used"
    return first


class NewKernel(Exception):
    """The mutant needs a kernel that its original didn't."""


def refuse_to_compile(kernel, dtypes):
    raise NewKernel


BUILT_IN = map(ops.find_operator, ops.operator_names())
NATIVE = [operator for operator in BUILT_IN if operator.samples and not operator.host]


@pytest.mark.filterwarnings("ignore::netbrew.ops.ArgumentWarning")
@pytest.mark.parametrize("operator", NATIVE, ids=lambda operator: operator.name)
def test_mutants_run_or_are_refused(operator, monkeypatch):
    cases, rng = list(originals(operator)), np.random.default_rng(list(operator.name.encode()))
    monkeypatch.setattr(Kernel, "_compile", refuse_to_compile)
    for _ in range(25 if cases else 0):
        case = mutant(pick(rng, cases), rng)
        try:
            survive(case, monkeypatch)
        except NewKernel:
            continue
        except Exception as error:
            error.add_note(str(case))
            raise
