"""Measure what matters beside the speed of a fixed step, and print each figure with its target."""

from __future__ import annotations

import argparse

import timing
from figures import fetchable, gemm, idle, lengths, shapes, sharing, startup

FIGURES = {
    "fetchable": fetchable,
    "shapes": shapes,
    "lengths": lengths,
    "startup": startup,
    "gemm": gemm,
    "idle": idle,
    "sharing": sharing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", help=f"default: all, which are {', '.join(FIGURES)}")
    timing.add_options(parser)
    parser.add_argument("--steps", type=int, default=10_000, help="over which `shapes` watches the memory")
    options = parser.parse_args()
    for name in sorted({*options.figures} - FIGURES.keys()):
        parser.error(f"there is no figure {name}: --help lists them")
    for name in options.figures or FIGURES:
        print(f"{name}: {FIGURES[name].__doc__}", flush=True)
        for figure in FIGURES[name].measure(options):
            print(figure, flush=True)


if __name__ == "__main__":
    main()
