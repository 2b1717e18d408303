"""Call a function in a new process, which may be another Python. Arguments and results travel as JSON.

The process is pinned to as many cores as it has threads. That, and the memory figures, need Linux.
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Child:
    def __init__(
        self, function: Callable[..., Any], *args: object, threads: int, python: str = sys.executable, **env: str
    ) -> None:
        self._call = f"{function.__name__}{args}"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        module = Path(sys.argv[0]).stem if function.__module__ == "__main__" else function.__module__
        self._process = subprocess.Popen(
            [python, __file__, module, function.__name__, json.dumps(args)],
            env={**inherited, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads), **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def result(self) -> Any:
        output, errors = self._process.communicate()
        if self._process.returncode:
            sys.exit(f"{errors[-3000:]}\n{self._call} failed with status {self._process.returncode}")
        return json.loads(output.splitlines()[-1])


def resident_mb() -> float:
    return _status_mb("VmRSS")


def peak_mb() -> float:
    """Unlike `ru_maxrss`, this doesn't start from the parent's size."""
    return _status_mb("VmHWM")


def _status_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["OMP_NUM_THREADS"])])
    module, name, arguments = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(module), name)(*json.loads(arguments))))
