"""The manual's code and the examples run as they are printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from netbrew.net._cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(code_of(page)), encoding="utf-8")
    run("page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_ir_is_as_the_architecture_page_shows_it(tmp_path, monkeypatch, capsys):
    page = ROOT / "docs" / "architecture.md"
    (tmp_path / "page.py").write_text("\n".join(code_of(page)), encoding="utf-8")
    run("page.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    command, *lines = re.search(r"\$ netbrew (.*?)\n```", page.read_text(encoding="utf-8"), re.DOTALL)[1].splitlines()
    assert main(command.split()) == 0
    assert capsys.readouterr().out.splitlines()[:-2] == lines[:-2]  # the kernels depend on the CPU


def test_demo_learns_the_digits(tmp_path):
    output = run(ROOT / "examples" / "digits.py", tmp_path)
    assert "forward hook" in output and "gradient hook" in output
    assert float(re.search(r"held-out digits: ([\d.]+)%", output)[1]) >= 97
    assert sorted(path.name for path in (tmp_path / "build" / "digits").iterdir()) == ["init_net.pb", "predict_net.pb"]


DOWNLOADING = {"finetune_lora.py", "generate.py"}
EXAMPLES = {path.name for path in (ROOT / "examples").glob("*.py")} - DOWNLOADING


@pytest.mark.parametrize("name", sorted(EXAMPLES - {"digits.py"}))
def test_example_runs(name, tmp_path):
    assert run(ROOT / "examples" / name, tmp_path)
