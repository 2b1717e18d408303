"""`netbrew run --profile`: where the time of a run goes."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from netbrew import ops
from netbrew.net._cli.files import Model
from netbrew.net._runtime import Runner
from netbrew.transforms.show import by_layer, name_text, names_text, table

_MOST_ROWS = 20

Row = tuple[list[str], float]  # the leading cells, and the seconds


def report(model: Model, runner: Runner, runs: int, is_whole: bool) -> str:
    """Tables of the time by type, by layer and by operator. Run the net once first, so that compiling isn't timed."""
    started = time.perf_counter()
    for _ in range(runs):
        runner.run()
    whole = (time.perf_counter() - started) / runs
    heading = f"A whole run: {_ms(whole)} ms (runs: {runs}, threads: {ops.get_num_threads()})"
    return "\n\n".join([heading, *tables(model, runner.profile(runs), is_whole)])


def tables(model: Model, seconds: Sequence[float], is_whole: bool) -> list[str]:
    """The tables for these times of the operators."""
    by_type: dict[str, list[float]] = defaultdict(list)
    operators = []
    for index, (op, taken) in enumerate(zip(model.net.op, seconds, strict=True)):
        by_type[op.type].append(taken)
        operators.append(([str(index), name_text(op.type), names_text(op.output[:1])], taken))
    types = [([name_text(name), str(len(each))], sum(each)) for name, each in by_type.items()]

    found = by_layer(model.net, model.init_net)
    is_training = any("backward" in positions for _, positions in found)
    phases = ["forward", "backward", "update"] if is_training else []
    layers = []
    for title, positions in found:
        times = {phase: sum(seconds[at] for at in each) for phase, each in positions.items()}
        cells = [title, str(sum(map(len, positions.values()))), *(_ms(times.get(phase, 0)) for phase in phases)]
        layers.append((cells, sum(times.values())))

    parts = [
        (["type", "operators"], "<>", types),
        (["layer", "operators", *phases], "<>" + ">" * len(phases), layers),
        (["op", "type", "output"], "><<", operators),
    ]
    return [_ranked(header, align, rows, is_whole) for header, align, rows in parts if rows]


def _ranked(header: list[str], align: str, rows: list[Row], is_whole: bool) -> str:
    """The rows as a table, the slowest first."""
    total = sum(taken for _, taken in rows) or 1.0
    rows = sorted(rows, key=lambda row: -row[1])
    rest = [] if is_whole or len(rows) <= _MOST_ROWS + 1 else rows[_MOST_ROWS:]
    cells = [[*leading, _ms(taken), f"{taken / total:.1%}"] for leading, taken in rows[: len(rows) - len(rest)]]
    text = table([[*header, "ms", "share"], *cells], align + ">>")
    if rest:
        taken = sum(taken for _, taken in rest)
        text += f"\n... and {len(rest):,} more, with {_ms(taken)} ms ({taken / total:.1%}). Pass --all to see them."
    return text


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.3f}"
