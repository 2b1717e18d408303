"""Measure SmolLM2-135M-Instruct's perplexity and time per token, with its weights stored in each format.

The model comes from Hugging Face, by way of the export that models.py caches. The text is page.txt: prose from
netbrew's manual, copied so that the figures don't move with the manual. It is scored a token at a time, as text is
generated. The time is the best round's median for the 96 tokens that follow a prompt of 32.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import timing
from child import Child
from engines import netdef
from graph import Predict
from pretrained import SMOLLM, decode, export, save_pair

PAGE = Path(__file__).with_name("page.txt")
PROMPT, TOKENS = 32, 96

# The options of compress_weights.
FORMATS: dict[str, dict[str, Any]] = {
    "float32": {},
    "bfloat16": {"dtype": "bfloat16"},
    "float16": {"dtype": "float16"},
    "int8, by row": {"dtype": "int8"},
}


def tokenize() -> list[int]:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM.source).encode(PAGE.read_text(encoding="utf-8"))


def _load(folder: str, threads: int) -> Predict:
    from netbrew.net import pair

    return netdef.start(threads).Predictor(*pair.load(folder)).run


def perplexity(folder: str, ids: list[int], threads: int) -> float:
    steps = decode(SMOLLM, _load(folder, threads), np.array([ids[:-1]]), prompt=1)
    losses = []
    for logits, token in zip(steps, ids[1:], strict=True):
        shifted = logits.astype(np.float64) - logits.max()
        losses.append(np.log(np.exp(shifted).sum()) - shifted[token])
    return float(np.exp(np.mean(losses)))


def token_ms(folder: str, ids: list[int], threads: int) -> float:
    steps = decode(SMOLLM, _load(folder, threads), np.array([ids]), PROMPT)
    next(steps)
    return 1e3 * statistics.median(timing.step_times(lambda: next(steps), 0, at_least=TOKENS))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group-sizes", type=int, nargs="*", default=[64], help="for int8, besides a scale per row")
    parser.add_argument("--peers-python", default=sys.executable, help="a Python with torch, transformers, onnxscript")
    parser.add_argument("--only", choices=["perplexities", "times"])
    timing.add_options(parser)
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    threads = options.threads
    formats = FORMATS | {f"int8, groups of {n}": {"dtype": "int8", "group_size": n} for n in options.group_sizes}
    path = export(SMOLLM, options.peers_python, threads)
    ids = Child(tokenize, threads=threads, python=options.peers_python).result()

    with TemporaryDirectory() as scratch:
        folders = {name: str(Path(scratch, name)) for name in formats}
        for name, folder in folders.items():
            Child(save_pair, path, folder, formats[name], threads=threads).result()

        if options.only != "times":
            print(f"{'weights':22}{'MB':>5}{'perplexity':>12}{'rise':>9}  on {len(ids)} tokens")
            found = {}
            for name, folder in folders.items():
                found[name] = Child(perplexity, folder, ids, threads, threads=threads).result()
                mb = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
                print(f"{name:22}{mb:5.0f}{found[name]:12.3f}{found[name] / found['float32'] - 1:+9.2%}", flush=True)
        if options.only != "perplexities":
            best = dict.fromkeys(formats, np.inf)
            for name in [*formats] * options.rounds:
                child = Child(token_ms, folders[name], ids, threads, threads=threads)
                best[name] = min(best[name], child.result())
            print(f"{'weights':22}{'ms a token':>10}  on {threads} thread(s)")
            for name, ms in best.items():
                print(f"{name:22}{ms:10.1f}")


if __name__ == "__main__":
    main()
