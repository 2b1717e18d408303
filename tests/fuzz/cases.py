"""Cases by number. A number decides everything about its case, so it is all that a replay needs."""

import contextlib
import functools
import io
import itertools
import random
import warnings

import numpy as np
from fuzz import checks, files, guards, mutations, seeds, tools, training

from netbrew import ops
from netbrew.net._runtime import plan, scope
from netbrew.ops._cpu import commands
from netbrew.ops._cpu.pool import pool
from netbrew.ops._ir.steps import Steps
from netbrew.ops._library.fused import attending, separable
from netbrew.ops._library.storage import queues

_MOST_ITERATIONS = 50


def _operator(rng, operators, changes=mutations.OF_OPERATORS):
    originals = seeds.samples_of(rng.choice(operators)) or seeds.samples_of("Relu")
    return mutations.mutant(rng.choice(originals), rng, changes)


def _small_net(rng, operators):
    originals = seeds.samples_of(rng.choice(operators)) if rng.randrange(5) else []
    return mutations.mutant(rng.choice(originals or seeds.scripts()), rng, mutations.OF_NETS, (0, 1, 1, 2))


def _fused_net(rng, operators):
    return mutations.mutant(rng.choice(seeds.FUSED)(rng), rng, mutations.OF_NETS, (0, 1, 1, 2))


def _any_net(rng, operators):
    make = rng.choice([_small_net, _fused_net, *[functools.partial(_operator, changes=mutations.OF_SHAPES)] * 4])
    return make(rng, operators)


# Each kind's share of the numbers, what makes a case, and what runs it.
KINDS = {
    "operator": (50, _operator, checks.check_operator),
    "net": (4, _small_net, checks.check_net),
    "fused": (1, _fused_net, checks.check_net),
    "sizes": (8, _any_net, checks.check_sizes),
    "eager": (2, _operator, checks.check_eager),
    "gradient": (2, functools.partial(_operator, changes=mutations.OF_SHAPES), checks.check_gradient),
    "tools": (1, lambda rng, names: rng.choice([_small_net, _fused_net])(rng, names), tools.check_tools),
    "training": (1, training.training, training.check_training),
    "file": (24, files.net_file, files.check_net_file),
    "minidb": (15, files.database, files.check_database),
}
_WHEEL = [kind for kind, (share, *_) in KINDS.items() for _ in range(share)]


def kind_of(number):
    return _WHEEL[number % len(_WHEEL)]


class Bench:
    """Runs cases in the current folder, with the product changed through a `pytest.MonkeyPatch`."""

    def __init__(self, patch):
        self._iterations, self._is_shared, workers = itertools.count(), False, pool.workers
        guards.install(patch)
        # Small cases are to take the paths of large ones.
        patch.setattr(Steps, "part_cost", 8)
        patch.setattr(attending, "_SCORES", 200)
        patch.setattr(separable, "_CACHED", 2000)
        # Mostly one thread runs all the parts of a step, which is far quicker than waking others.
        patch.setattr(pool, "workers", lambda threads: workers(threads) if self._is_shared else None)
        for module in plan, scope, queues:
            patch.setattr(module, "check_cancellation", self._count_iteration)
        patch.setattr(commands, "TIME_SLICE", 100_000)
        patch.setattr(queues, "_PATIENCE", 0)

    def _count_iteration(self, runs=1):
        if next(self._iterations) > _MOST_ITERATIONS:
            raise checks.Skipped("loops or waits for ever, as it asks to")

    def run(self, kind, number, operators=seeds.OPERATORS, announce=lambda case: None):
        """How the case ended. Any exception is a finding."""
        rng, (_, make, check) = random.Random(number), KINDS[kind]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            announce(case := make(rng, operators))
            self._iterations = itertools.count(-10_000 if kind == "training" else 0)  # whose branches run in many steps
            self._is_shared = rng.random() < (0.02 if kind == "operator" else 0.2)
            guards.Mode.at_end, guards.Mode.apart = number % 2, None
            ops.set_num_threads(threads := rng.choice([1, 1, 1, 3, 3, 16]))
            Steps.part_cost = 8 if threads < 16 else 32  # so that small operators overlap
            ops.set_seed(number)
            try:
                with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
                    return checks.attempt(check, case, rng) or "refused"
            except checks.Skipped as reason:
                return f"skipped: it {reason}"
            except Exception as error:
                error.add_note(f"{kind} case {number}:\n{case}")
                raise
