"""Helpers for users' unit tests."""

import tempfile
import unittest
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netbrew.net import core, workspace

__all__ = ["TestCase", "numOps", "randBlob", "randBlobFloat32", "randBlobsFloat32", "rand_array"]


class TestCase(unittest.TestCase):
    """Each test starts with an empty current workspace, and has a second one of its own in `self.ws`."""

    def setUp(self) -> None:
        workspace.ResetWorkspace()
        self.ws = workspace.Workspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()

    def make_tempdir(self) -> Path:
        """A folder that is removed after the test."""
        return Path(self.enterContext(tempfile.TemporaryDirectory()))


def rand_array(*dims: int) -> NDArray[np.float32]:
    """Values from -0.5 to 0.5. Like the others here, it follows `np.random.seed`."""
    return np.asarray(np.random.random_sample(dims) - 0.5, np.float32)


def randBlob(name: str, type: DTypeLike, *dims: int, offset: float = 0.0) -> None:
    """Feed a blob with values from `offset` to `offset` + 1."""
    workspace.FeedBlob(name, np.asarray(np.random.random_sample(dims) + offset).astype(type))


def randBlobFloat32(name: str, *dims: int, offset: float = 0.0) -> None:
    """`randBlob` for float32."""
    randBlob(name, np.float32, *dims, offset=offset)


def randBlobsFloat32(names: Iterable[str], *dims: int, offset: float = 0.0) -> None:
    """`randBlobFloat32` for each name."""
    for name in names:
        randBlobFloat32(name, *dims, offset=offset)


def numOps(net: core.Net) -> int:
    """How many operators the net has, without those of nested nets."""
    return len(net.Proto().op)
