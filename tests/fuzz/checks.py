"""What a mutant must do: raise one of netbrew's clear errors, or give the results that another way of running gives."""

import math

import numpy as np
from fuzz import guards, mutations, seeds

from netbrew import ops
from netbrew.net import eager
from netbrew.net.gradient_checker._directions import GradientCase, differentiable_outputs, widened
from netbrew.net.gradient_checker._runs import is_float
from netbrew.net.workspace import Workspace
from netbrew.ops._schema.call import Call
from netbrew.ops._schema.spec import spec_of
from netbrew.proto import FormatError, argument_value, quantization_of
from netbrew.transforms._analysis import refuse_writes
from netbrew.transforms._graph import every_operator
from netbrew.transforms.autodiff import add_gradients
from netbrew.transforms.shapes import infer_shapes

_MOST_COMPARED = 3000  # elements. Many references are Python loops.
_MOST_AXES = 16  # references add axes, and NumPy's `ufunc.at` crashes on more than 32
_FIXED_REFERENCES = {"RecurrentNetwork"}  # which know only their samples' arguments

_LENGTHS = 0, 1, 1, 2, 3, 5, 8, 9, 12, 15, 16, 17, 20, 33


class Finding(Exception):
    """netbrew did what it never should."""


class Skipped(BaseException):
    """The case can't go on, for the reason given. It passes through the product's handlers."""


def is_clear(error):
    """A host step's stray exception comes wrapped in a plain NetError, and a bounds error as an OperatorError."""
    if type(error) is ops.NetError and error.__cause__:
        return isinstance(error.__cause__, FormatError | OSError)
    is_bounds_error = "raised an exception" in str(error) or "doesn't compile" in str(error)
    return isinstance(error, ops.NetError | FormatError) and not is_bounds_error


def attempt(function, *arguments):
    """The result, or None after a clear error."""
    try:
        return function(*arguments)
    except Exception as error:
        if not is_clear(error):
            raise
        return None


def require_close(got, want, against, tolerance):
    """With a tolerance of None, only the shapes must agree."""
    if not isinstance(got, np.ndarray):
        return
    if got.shape != (want := np.asarray(want)).shape:
        raise Finding(f"the shape differs from {against}\n{got.shape} and {want.shape}")
    if tolerance is None or (got.dtype == want.dtype and got.tobytes() == want.tobytes()):
        return
    if quantization := quantization_of(got.dtype):  # a near tie may round either way
        got, want = (x.view(quantization.storage).astype(np.int64) for x in (got, want))
        good = abs(got - want) <= (tolerance > 0)
    elif got.dtype.kind == "f":
        is_finite = np.isfinite(want.astype(got.dtype))
        slack = tolerance * (4 if got.itemsize == 2 else 1) * float(abs(want[is_finite]).max(initial=1))
        good = np.where(is_finite, abs(got.astype(np.float64) - want) <= slack, ~np.isfinite(got))
    else:
        good = np.asarray(got == want)
    if not good.all():
        raise Finding(f"a value differs from {against}\n{got[~good][:6]} and {want[~good][:6]}")


def _evaluate(op, feeds, at_end):
    guards.Mode.at_end, guards.Mode.filling = at_end, 0xC1 if at_end else 0x3F
    inputs = [feeds[name] for name in op.input]
    try:
        return ops.evaluate(op, inputs)
    except ops.ShapeError as error:
        if "working buffer" in error.cause:  # a real machine might have tried to provide it
            given = list(map(spec_of, inputs))
            extents = (math.prod(filter(None, spec.shape)) for spec in (*given, *Call(op).infer(given)))
            if sum(extents) < guards.LARGEST // 1000:
                raise Finding(f"its scratch is out of all proportion: {error}") from None
        raise


def check_operator(case, rng):
    """It runs against each guard, in memory of different contents, and then its reference does."""
    [op] = case.net.op
    first, second = (_evaluate(op, case.feeds, at_end) for at_end in (False, True))
    for one, other in zip(first, second, strict=True):
        require_close(one, other, "a run in other memory", 0)
    call, inputs = Call(op), [case.feeds[name] for name in op.input]
    is_small = sum(map(np.size, (*inputs, *first))) < _MOST_COMPARED and all(np.ndim(x) <= _MOST_AXES for x in inputs)
    if case.is_tame and call.operator.reference and is_small and op.type not in _FIXED_REFERENCES:
        try:
            expected = call.apply(call.operator.reference, [np.array(x) for x in inputs])
        except Exception:  # a reference needn't take all that its operator takes
            return "ran"
        for got, want in zip(first, expected, strict=False):
            is_defined = (want := np.asarray(want)).dtype.kind not in "fi" or (abs(want.astype(float)) < 1e9).all()
            require_close(got, want, "the reference", 5e-3 if is_defined else None)
        return "ran and matched its reference"
    return "ran"


def check_gradient(case, rng):
    """Few gradient operators have a reference, so they are held against finite differences."""
    [op], feeds = case.net.op, case.feeds
    # A gradient operator's inputs follow from each other, so they can't be varied one by one.
    if not case.is_tame or op.is_gradient_op or not Call(op).operator.gradient:
        raise Skipped("has no gradient to check")
    results = _evaluate(op, feeds, guards.Mode.at_end)
    slots = Call(op).operator.inputs
    if any(slots.label(at) == "b" and np.ndim(feeds[name]) != 1 for at, name in enumerate(op.input)):
        raise Skipped("has a bias that isn't a vector")  # as in Caffe2, its gradient is one all the same
    wide = widened(case.net, feeds := {name: feeds[name] for name in op.input})
    has_ties = any(np.unique(x).size == 1 < x.size for x in feeds.values() if is_float(x))
    if wide is feeds or has_ties or not all(np.isfinite(y).all() for y in results if is_float(y)):
        raise Skipped("has no gradient to check")
    if (gradients := GradientCase(case.net, wide, differentiable_outputs(op))).differentiated:
        gradients.check()
    return "ran"


def _one_by_one(case):
    blobs = dict(case.feeds)
    for op in case.net.op:
        if not blobs.keys() >= {*op.input}:
            return None
        blobs.update(zip(op.output, _evaluate(op, blobs, guards.Mode.at_end), strict=False))
    return blobs


def _has_pure_operators(net):
    return all(ops.is_operator(op.type) and ops.find_operator(op.type).pure for op in net.op)


def require_harmless(net):
    """As on the command line, a net from anywhere writes no files."""
    refuse_writes(net, "net")
    if not all(seeds.is_alone(op.type) for op in every_operator(net)):
        raise Skipped("has a collective operator")


def _differentiate(case):
    """Append the backward pass of the last operator's first output, which is its own gradient."""
    if ends := differentiable_outputs(case.net.op[-1])[:1]:
        case.net.op.add(type="Copy", input=ends, output=["seed"])
        add_gradients(case.net, {ends[0]: "seed"})


def _store_channels_last(case):
    """A 1x1 pooling hands an image on unchanged, but for its layout."""
    for name, x in case.feeds.items():
        if is_float(x) and x.ndim == 4 and x.size and x.dtype == np.float32:
            case.net.op.insert(0, seeds.make("MaxPool", name, name, kernel=1))


def check_net(case, rng):
    """One created net runs on inputs of changing sizes, and leaves what its operators give one by one."""
    require_harmless(case.net)
    if rng.random() < 0.3:
        attempt(_differentiate, case)
    if rng.random() < 0.3:
        _store_channels_last(case)
    attempt(infer_shapes, case.net, {name: spec_of(x).like() for name, x in case.feeds.items()})
    written = list(dict.fromkeys(name for op in case.net.op for name in op.output))
    last = list(case.net.op[-1].output)
    keep = rng.choice([None, last, last, rng.sample(written, len(written) // 2)])
    guards.Mode.at_end, guards.Mode.apart = rng.randrange(2), rng.choice([None, [], []])
    runs = rng.choice([1, 1, 2, 4])
    if runs > 1:  # a plan with symbolic sizes needs an arena, which then isn't at address 0
        guards.Mode.apart = None

    workspace, outcome = Workspace(), "refused"
    for name in case.feeds:
        workspace.create_blob(name)
    runner = workspace.create_net(case.net, keep=keep)
    for turn in range(runs):
        if turn:
            _change_lengths(case, rng)
        for name, x in case.feeds.items():
            workspace.create_blob(name).set(x)
        expected = attempt(_one_by_one, case) if _has_pure_operators(case.net) else None
        if attempt(lambda: runner.run() or True):
            outcome = "ran"
            for name in (written if keep is None else keep) if expected else ():
                tolerance = 2e-3 if case.is_tame else None
                require_close(workspace.fetch_blob(name), expected[name], "its operators one by one", tolerance)
            for name in case.feeds.keys() - written if expected else ():
                require_close(workspace.fetch_blob(name), case.feeds[name], "what was fed", 0)
    plans = [stage.plan for stage in runner._stages.values() if getattr(stage, "plan", None)]
    kernels = {step.kernel.name for plan in plans for piece in plan.layout.pieces for step in piece.compiled.code.steps}
    return (
        outcome + " in tiles" * ("run_chunks" in kernels) + " with symbolic sizes" * any(plan.dynamic for plan in plans)
    )


def check_sizes(case, rng):
    """A plan with symbolic sizes gives the very bits of one made for the sizes at hand, or the same refusal."""
    require_harmless(case.net)
    if not _has_pure_operators(case.net) or not all(isinstance(x, np.ndarray) for x in case.feeds.values()):
        raise Skipped("isn't a function of tensors")
    if any(op.type == "Iter" and not op.input for op in case.net.op):
        raise Skipped("counts its runs")
    if rng.random() < 0.4:
        attempt(_differentiate, case)
    if rng.random() < 0.3:
        _store_channels_last(case)
    written = list(dict.fromkeys(name for op in case.net.op for name in op.output))
    keep = rng.choice([None, list(case.net.op[-1].output), rng.sample(written, len(written) // 2)])
    guards.Mode.at_end, guards.Mode.apart = rng.randrange(2), None

    def results(workspace):
        for name, x in case.feeds.items():
            workspace.create_blob(name).set(x)
        if not workspace.nets:
            workspace.create_net(case.net, keep=keep)
        try:
            workspace.run_net(case.net)
        except ops.NetError as error:
            return error.cause
        return {name: workspace.fetch_blob(name) for name in (written if keep is None else keep)}

    lasting, outcome = Workspace(), "refused"
    results(lasting)
    sizes = sorted({size for x in case.feeds.values() for size in x.shape}) or [0]
    axes = [_axes_of_size(case, size, rng) for size in rng.sample(sizes, min(len(sizes), rng.choice([1, 1, 2])))]
    for _ in range(3):
        for group in axes:
            _resize(case, group, rng.choice(_LENGTHS))
        got, want = results(lasting), results(Workspace())
        if isinstance(got, str) or isinstance(want, str):
            # Of a net's two faults, the one that is met first depends on where its segments end.
            are_two = isinstance(got, str) and isinstance(want, str) and got.split(":")[0] != want.split(":")[0]
            if got != want and not are_two and "of memory" not in f"{got}{want}":
                raise Finding(f"one plan gave {got!r}, and a new one {want!r}")
            continue
        for name, value in want.items():
            require_close(got[name], value, f'"{name}" from a new plan', 0)
        stages = lasting.nets[case.net.name]._stages.values()
        is_symbolic = any(stage.plan.dynamic for stage in stages if getattr(stage, "plan", None))
        outcome = "ran with symbolic sizes" if is_symbolic or "symbolic" in outcome else "ran"
    return outcome


def _axes_of_size(case, size, rng):
    """Axes of one size often have to change together, but needn't."""
    axes = [(name, axis) for name, x in case.feeds.items() for axis, found in enumerate(x.shape) if found == size]
    return axes if rng.random() < 0.7 else [each for each in axes if rng.random() < 0.5]


def _resize(case, axes, size):
    for name, axis in axes:
        x = case.feeds[name]
        case.feeds[name] = mutations.resized(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _change_lengths(case, rng):
    """Lengths that keep changing are planned as symbols, so that one plan serves them all."""
    arrays = [x for x in case.feeds.values() if isinstance(x, np.ndarray) and x.ndim]
    axes = (
        [
            (name, 0)
            for name, x in case.feeds.items()
            if isinstance(x, np.ndarray) and x.shape[:1] == arrays[0].shape[:1] != ()
        ]
        if arrays
        else []
    )
    _resize(case, axes, rng.choice(_LENGTHS))


def check_eager(case, rng):
    """The operator gives what `evaluate` gives, also when its lowering is reused, and its backward pass runs."""
    [op], guards.Mode.at_end = case.net.op, rng.randrange(2)
    if not all(isinstance(x, np.ndarray) for x in case.feeds.values()) or not Call(op).operator.pure:
        raise Skipped("isn't a function of tensors")
    tensors = {name: eager.Tensor(x, requires_grad=bool(is_float(x))) for name, x in case.feeds.items()}
    arguments = {argument.name: argument_value(argument) for argument in op.arg}
    expected = attempt(_one_by_one, case)
    for _ in range(2):
        results = getattr(eager.ops, op.type)(*map(tensors.get, op.input), outputs=len(op.output), **arguments)
        results = results if isinstance(results, tuple) else [results] * len(op.output)
        for name, result in zip(op.output, results, strict=True) if expected else ():
            require_close(result.numpy(), expected[name], "evaluate", 2e-3 if case.is_tame else None)
    if results and results[0].requires_grad:
        results[0].backward(np.ones_like(results[0].numpy()))
    return "ran"
