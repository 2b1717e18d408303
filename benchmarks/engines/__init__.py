"""Each engine turns a graph and a thread count into a step: NumPy batch in, NumPy loss or output back.

An engine imports its framework only when it is called, since no one Python need have them all. The real Caffe2 runs
on Python 3.9, so this package and what it imports keep to that version.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from engines import netdef, ort, pytorch, vino, xla
from graph import Graph, Step

ENGINES: dict[str, Callable[[Graph, int], Step]] = {
    "netbrew": partial(netdef.make_step, keep_output_only=True),
    "netbrew-all": netdef.make_step,  # every blob stays fetchable, as in an unchanged Caffe2 script
    "caffe2": partial(netdef.make_step, package=netdef.CAFFE2),
    "torch": pytorch.make_step,
    "torch-nhwc": partial(pytorch.make_step, channels_last=True),
    "torch-compile": partial(pytorch.make_step, channels_last=True, compiled=True),  # needs a C++ compiler
    "jax": xla.make_step,
    "ort": ort.make_step,
    "openvino": vino.make_step,
}

# The distributions whose versions are recorded, by the first word of an engine's name. Caffe2 ships inside torch.
DISTRIBUTIONS = {
    "netbrew": ["netbrew", "numba", "numpy"],
    "caffe2": ["torch"],
    "torch": ["torch"],
    "jax": ["jax"],
    "ort": ["onnxruntime"],
    "openvino": ["openvino"],
}


def family(engine: str) -> str:
    return engine.partition("-")[0]
