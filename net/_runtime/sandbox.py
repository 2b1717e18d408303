"""Running a net for the verifier as users run it, planned and fused, but in a workspace of its own."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from netbrew.net._runtime.program import Program
from netbrew.net._runtime.runner import Runner
from netbrew.net._runtime.workspace import Workspace
from netbrew.ops import DataError
from netbrew.ops._schema import Cancelled, cancellation
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._graph import written_blobs
from netbrew.transforms._verify import NetPath, Runs

MOST_NESTED_RUNS = 20_000


class _Budget:
    """Cancels a run after so many nested nets, since random inputs or a wrong rule can make a loop endless."""

    left = MOST_NESTED_RUNS

    def __call__(self, runs: int) -> bool:
        self.left -= runs
        return self.left < 0


def run(net_def: NetDef, feeds: Sequence[Mapping[str, Any]], wanted: Collection[str], keeps_all: bool) -> Runs:
    """Run the net once for each of `feeds`, and fetch `wanted`. Implements `transforms._verify.runnable.Sandbox`."""
    workspace = Workspace()
    written = written_blobs(net_def)
    kept = [name for name in wanted if name in written or name not in feeds[0]]
    program = Program(net_def, None if keeps_all else kept)
    runner, results = Runner(program, workspace._store, workspace), []
    token = cancellation.set(_Budget())
    try:
        for given in feeds:
            for name, value in given.items():
                workspace.create_blob(name).set(value)
            runner.run()
            blobs = (workspace.blobs.get(name) for name in wanted)
            results.append({blob.name: blob.fetch() for blob in blobs if blob and blob.type})
    except Cancelled:
        raise DataError(f"its loops don't end within {MOST_NESTED_RUNS:,} runs of their nets") from None
    finally:
        cancellation.reset(token)
    return Runs(results, set(_entered(program)))


def _entered(program: Program) -> Iterator[NetPath]:
    for index, programs in program.nested.items():
        for argument, inner in programs.items():
            if inner.is_bound:
                yield from ((index, argument, *path) for path in [(), *_entered(inner)])
