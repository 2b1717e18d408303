import ctypes
import gc
import os
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's threads spin on the cores that other tests need

import pytest
from hypothesis import HealthCheck, settings

from netbrew import ops
from netbrew.net import workspace
from netbrew.ops._ir.steps import Steps
from netbrew.ops._schema import call as _call

# Seeded, and with no deadline: the first example may have to compile kernels.
settings.register_profile(
    "netbrew", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("netbrew")

IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
collect_ignore = ["fuzz"] if sys.platform == "win32" else []  # its guard pages need mprotect


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs a POSIX system")
    if IS_WINE and item.get_closest_marker("replaces_open_files"):
        pytest.skip("Wine can't replace an open file")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all the tests and their parameters


@pytest.fixture(autouse=True)
def fresh_state():
    workspace.SwitchWorkspace("default", True)
    workspace.ResetWorkspace(".")
    ops.set_seed(0)
    _call._warned.clear()
    threads = ops.get_num_threads()
    yield
    ops.set_num_threads(threads)


@pytest.fixture
def eager_threads(monkeypatch):
    """Three threads that share even the smallest step."""
    monkeypatch.setattr(Steps, "part_cost", 1)
    ops.set_num_threads(3)
