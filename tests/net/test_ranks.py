"""Real processes under mpiexec, all on this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import parallel_job
import pytest

from netbrew.proto import usable_cores

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="mpi4py is missing: pip install '.[test]'"),
    pytest.mark.skipif(not MPIEXEC, reason="mpiexec is missing: pip install mpich"),
]


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    parallel_job.write_examples()


def launch(count, *arguments):
    """The exit status and the output."""
    command = [MPIEXEC, "-n", str(count), sys.executable, "-W", "error", *map(os.fspath, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        try:
            output, _ = job.communicate(timeout=240)
        finally:
            job.terminate()  # which mpiexec passes on to the ranks
    return job.returncode, output


def train(count, mishap="", devices=1):
    return launch(count, parallel_job.__file__, mishap, str(devices))


def assert_all_learnt(count, expected):
    ranks = []
    for rank in range(count):
        with np.load(f"rank{rank}.npz") as saved:
            ranks.append(dict(saved))
        np.testing.assert_equal(ranks[-1], ranks[0])
    parallel_job.assert_same_weights(ranks[0], expected)


@pytest.mark.parametrize(("count", "devices"), [(1, 1), (2, 2), (3, 1)])
def test_any_number_of_ranks_learns_what_one_net_does(count, devices):
    expected = parallel_job.expected_weights()
    status, output = train(count, devices=devices)
    assert status == 0, output
    assert output.count(f"steps 0 to 4 on {max(usable_cores() // count, 1)} threads") == count
    assert_all_learnt(count, expected)


def test_a_killed_job_ends_and_resumes_from_its_checkpoint(monkeypatch):
    expected = parallel_job.expected_weights()
    status, output = train(3, "is killed")
    assert status != 0 and "signal 9" in output
    assert not list(Path().glob("*.npz"))

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    status, output = train(2)
    assert status == 0, output
    assert output.count("steps 2 to 4 on 3 threads") == 2
    assert_all_learnt(2, expected)


@pytest.mark.parametrize(
    ("mishap", "says"),
    [
        ("differs", ["the ranks differ", "LearningRate", "base_lr=0.2,", "base_lr=0.25,"]),
        ("raises", ["the disk is full", "rank 1 failed, so all ranks are stopped"]),
        ("exits", ["rank 1 has ended, but rank 0 is waiting for it in Barrier"]),
        ("sticks", ["rank 0 waited 0.5 s for the other ranks"]),
    ],
)
def test_a_mishap_on_one_rank_ends_the_job_with_a_message(mishap, says):
    status, output = train(2, mishap)
    assert status != 0
    assert [words for words in says if words not in output] == [], output


def test_a_rank_that_never_starts_mpi_is_not_awaited_for_ever():
    join = "from netbrew.net import data_parallel_model; data_parallel_model.MPIRendezvous(timeout_sec=0.5)"
    status, output = launch(1, "-c", join, ":", "-n", "1", sys.executable, "-c", "pass")
    assert status != 0 and "Timeout" in output and "wait_for_all_ranks_to_start" in output


COLLECTIVES = """
import numpy as np
import pytest
from netbrew import ops
from netbrew.net import core, data_parallel_model

rank = data_parallel_model.MPIRendezvous()["shard_id"]
from mpi4py.MPI import COMM_WORLD

def run(type, *inputs, outputs=None, **arguments):
    names = [f"x{index}" for index in range(len(inputs))]
    return ops.evaluate(core.CreateOperator(type, names, names[:outputs], **arguments), inputs)

def check(found, *expected):
    for each, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(each, other, strict=True)

def mixed(n):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3).T
    return n * grid, np.array(n * 2**40), np.float16([n]), np.zeros((0, 2), np.float32), np.full(70_000, n, np.float32)

check(run("Allreduce", *mixed(rank)), *mixed(0 + 1 + 2))
check(run("Broadcast", *mixed(rank), np.array([rank == 2]), root=2), *mixed(2), np.array([True]))
rows = [np.full((n, 2), n, np.int32) for n in range(3)]
check(run("Allgather", rows[rank], np.float32([rank])), np.concatenate(rows), np.float32([0, 1, 2]))
columns = [np.arange(n, 43 * n, dtype=np.int64).reshape(6, 7 * n).T for n in (1, 0, 2)]
check(run("Allgather", columns[rank], np.zeros((rank, 0))), np.concatenate(columns), np.zeros((3, 0)))

# A sum in the background is finished with no further call, and from the values as they were at its start.
values = mixed(rank)
(ticket,) = run("Allreduce", *values, outputs=1, background=True)
values[0][...] = -1
ticket.result(200)
COMM_WORLD.Barrier()
check(run("AllreduceWait", ticket, *values, outputs=5), *mixed(3))

with pytest.raises(ops.NetError, match=f"built for rank 0 of 4, but this is rank {rank} of 3"):
    run("JoinRanks", shard_id=0, num_shards=4)
with pytest.raises(ops.NetError, match="from 0 to 2, not 3"):
    run("Broadcast", rows[1], root=3)
with pytest.raises(ops.NetError, match=r"rank 0 has Allreduce of int32 .0, 2. where rank 1 has .* .1, 2."):
    run("Allreduce", rows[rank])
"""


def test_collectives_give_what_numpy_does():
    status, output = launch(3, "-c", COLLECTIVES)
    assert status == 0, output


# A stand-in for a library that counts to 40 at most. It has no other calls, such as mpi4py's own for objects.
SHORT_COUNTS = """
from netbrew.ops._library.collective import messages, world

messages.MOST_BYTES = 40

class ShortCounts:
    def __init__(self, comm):
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.Iallgather, self.Allgather = comm.Iallgather, comm.Allgather  # a few numbers from each rank

    def Allreduce(self, source, target):
        assert target.nbytes <= 40
        self.comm.Allreduce(source, target)

    def Bcast(self, message, root):
        assert message.nbytes <= 40
        self.comm.Bcast(message, root)

    def Allgatherv(self, source, target):
        assert target[0].nbytes <= 40
        self.comm.Allgatherv(source, target)

joined = world.join(60)
joined.connected.result(200)
joined._comm = ShortCounts(joined._comm)
"""


def test_no_message_is_longer_than_mpi_can_count():
    status, output = launch(3, "-c", SHORT_COUNTS + COLLECTIVES.replace("70_000", "25"))
    assert status == 0, output


def test_the_example_learns_on_two_ranks():
    status, output = launch(2, Path(__file__).parents[2] / "examples" / "digits_mpi.py")
    assert status == 0, output
    assert "2 ranks" in output and float(output.rpartition(": ")[2].strip("%\n")) >= 96


@pytest.mark.parametrize(
    "start", ["import mpi4py; mpi4py.rc.initialize = False", "from mpi4py import MPI; MPI.Finalize()"]
)
def test_a_collective_while_mpi_is_not_running_is_an_error_and_no_abort(start):
    barrier = (
        "from netbrew.net import core, workspace; workspace.RunOperatorOnce(core.CreateOperator('Barrier', [], []))"
    )
    status, output = launch(1, "-c", f"{start}; {barrier}")
    assert status and "RankError" in output and "MPI isn't running" in output
