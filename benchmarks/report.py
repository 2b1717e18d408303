"""Turn compare.py's JSON into Markdown tables, and into a chart of netbrew's speed over the fastest peer."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from compare import lead
from timing import Run

Workloads = dict[str, dict[str, Run]]

NAMES = {
    "netbrew": "netbrew",
    "netbrew-all": "netbrew, all blobs",
    "caffe2": "Caffe2",
    "torch": "PyTorch",
    "torch-nhwc": "PyTorch, channels last",
    "torch-compile": "PyTorch, compiled",
    "jax": "JAX",
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
}
TITLES = {"ms": "Step, ms", "first": "First step, s", "mb": "Peak memory, MB"}
AHEAD, BEHIND, INK, FAINT = "#2b6cb0", "#dd8a2e", "#1f2328", "#6a737d"


def table(workloads: Workloads, figure: str) -> str:
    """One figure for each workload and engine, with the best in bold."""
    engines = [engine for engine in NAMES if any(engine in runs for runs in workloads.values())]
    header = [TITLES[figure], *(NAMES[engine] for engine in engines)] + ["Over the fastest peer"] * (figure == "ms")
    rows = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for workload, runs in workloads.items():
        cells = {engine: _number(run[figure]) for engine, run in runs.items()}
        best = min(runs, key=lambda engine: runs[engine][figure])
        cells[best] = f"**{cells[best]}**"
        rows.append([f"`{workload}`", *(cells.get(engine, "") for engine in engines)])
        if figure == "ms":
            rows[-1].append(f"{found[1]:.2f}x" if (found := lead(runs)) else "")
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def setting(figures: dict[str, Any]) -> str:
    hardware = "{cpu}, {cores} cores, {memory_gb} GB, {system}, Python {python}".format(**figures["hardware"])
    versions = [
        f"Caffe2 from {name} {version}" if engine == "caffe2" else f"{name} {version}"
        for engine, distributions in figures["versions"].items()
        for name, version in distributions.items()
    ]
    method = "Threads: {threads}. Rounds: {rounds} of {seconds} s".format(**figures)
    return f"Hardware: {hardware}. {method}. Versions: {', '.join(versions)}."


def chart(workloads: Workloads, path: Path) -> None:
    leads = {workload: found for workload, runs in workloads.items() if (found := lead(runs))}
    if not leads:
        raise SystemExit("A chart needs a workload that both netbrew and a peer ran.")
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "netbrew", "font.size": 10, "text.color": INK})
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(leads)), layout="constrained")
    axes = figure.subplots()
    ratios = [ratio for _, ratio in leads.values()]
    axes.barh(list(leads), ratios, height=0.66, color=[AHEAD if ratio >= 1 else BEHIND for ratio in ratios])
    axes.axvline(1, color=INK, linewidth=0.8)
    for row, (peer, ratio) in enumerate(leads.values()):
        style: dict[str, Any] = {"textcoords": "offset points", "va": "center"}
        axes.annotate(f"{ratio:.2f}x", (max(ratio, 1), row), (5, 0), **style)
        axes.annotate(NAMES[peer], (1, row), (8, 0), xycoords=("axes fraction", "data"), color=FAINT, **style)
    axes.set(xlim=(0, 1.12 * max(1, *ratios)), ylim=(len(leads) - 0.4, -0.6))
    axes.set_xticks([1], ["as fast as the peer"])
    axes.set_title("netbrew's speed over the fastest peer", loc="left", fontweight="bold")
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=120, metadata={"Date": None})


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="a later file's workloads replace an earlier one's")
    parser.add_argument("--tables", default="ms", help=f"some of {','.join(TITLES)}")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to write")
    options = parser.parse_args()
    for name in sorted({*options.tables.split(",")} - TITLES.keys()):
        parser.error(f"there is no table {name}: --help lists them")
    files = [json.loads(path.read_text()) for path in options.files]
    workloads = {name: runs for figures in files for name, runs in figures["workloads"].items() if runs}
    for figure in options.tables.split(","):
        print(table(workloads, figure), end="\n\n")
    print(*dict.fromkeys(map(setting, files)), sep="\n\n")
    if options.chart:
        chart(workloads, options.chart)


if __name__ == "__main__":
    main()
