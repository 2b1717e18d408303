"""A quick slice of the fuzzer's cases, and proof that it sees what it looks for."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz import cases, checks, seeds

from netbrew import ops
from netbrew.ops._cpu import entry_points
from netbrew.transforms import passes


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return cases.Bench(monkeypatch)


def outcomes(bench, monkeypatch, kind, numbers, operators):
    """The seeds' kernels are those of other tests. Compiling any more would take most of the time."""

    def refuse(kernel, dtypes):
        raise checks.Skipped("needs a new kernel")

    seeds.prepare(operators)
    with monkeypatch.context() as patch:
        patch.setattr(entry_points, "_compile", refuse)
        return {bench.run(kind, number, operators) for number in numbers}


@pytest.mark.parametrize("name", seeds.OPERATORS)
def test_mutants_of_each_operator(name, bench, monkeypatch):
    first = 1000 * sum(name.encode())
    for kind, count in ("operator", 20), ("net", 2), ("eager", 1), ("gradient", 1):
        outcomes(bench, monkeypatch, kind, range(first, first + count), [name])


@pytest.mark.parametrize(("kind", "count"), [("fused", 40), ("tools", 100), ("file", 1000), ("minidb", 1000)])
def test_cases_of_the_other_kinds(kind, count, bench, monkeypatch):
    operators = ["Add", "Concat", "Conv", "FC", "Gather", "Relu", "Softmax", "Transpose"]
    assert "ran" in outcomes(bench, monkeypatch, kind, range(count), operators)


@pytest.mark.parametrize("first", range(0, 30, 15))
def test_training_nets_through_the_passes(first, bench):
    assert {bench.run("training", number) for number in range(first, first + 15)} == {"ran"}


def test_a_pass_that_changes_training_is_found(bench, monkeypatch):
    def halve(graph):
        for node in graph.find("ConvGradient"):
            graph.replace(node.outputs[0], graph.after(node).Scale(node.outputs[0], scale=0.5))

    monkeypatch.setattr(passes.recompute, "function", halve)
    with pytest.raises(checks.Finding, match=r"is off by|changed the results"):
        for number in range(15):
            bench.run("training", number)


def test_a_wrong_value_is_found(bench, monkeypatch):
    monkeypatch.setattr(ops.find_operator("Abs"), "reference", lambda X: np.abs(X) + 0.1)
    with pytest.raises(checks.Finding, match="differs from the reference"):
        outcomes(bench, monkeypatch, "operator", range(100), ["Abs"])


@pytest.mark.parametrize(("at_end", "offset"), [(False, -1), (True, 100)])
def test_a_byte_outside_a_buffer_is_fatal(at_end, offset):
    lines = ["import ctypes", "from fuzz import guards", f"guards.Mode.at_end = {at_end}"]
    lines += ["array, address = guards.allocate(100)", f"ctypes.string_at(address + {offset}, 1)"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    status = subprocess.run([sys.executable, "-c", "\n".join(lines)], env=environment, check=False).returncode
    assert -status in (signal.SIGSEGV, signal.SIGBUS)
