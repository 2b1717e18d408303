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
