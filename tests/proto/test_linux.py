"""Cores and quotas, on made-up trees of /proc and /sys."""

import os
import sys

import pytest

from netbrew.proto import _linux, memory_limit, usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

GIB = 2**30
VERSION_2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def version_1(top):
    return (
        "29 25 0:25 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
        f"30 25 0:26 {top} /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        f"31 25 0:27 {top} /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
        f"32 25 0:28 {top} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory"
    )


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up 64 GiB and eight cores, whose second hyperthreads are the CPUs 8 to 15."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def set_up(cgroup="0::/", mounts=VERSION_2, files=(), cpus=range(16)):
        write("proc/self/cgroup", cgroup)
        write("proc/self/mountinfo", f"25 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mounts}")
        for name, text in dict(files).items():
            write(f"sys/fs/cgroup/{name}", text)
        for cpu in range(16):
            write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 8},{cpu % 8 + 8}")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
        return usable_cores(), memory_limit() / GIB

    monkeypatch.setattr(_linux, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 64 * GIB // 4096}.get)
    return set_up


@pytest.mark.parametrize(("cpus", "cores"), [(range(16), 8), (range(4), 4), ([0, 8], 1), ([0, 1, 8, 10], 3)])
def test_hyperthreads_of_one_core_count_once(machine, cpus, cores):
    assert machine(cpus=cpus) == (cores, 64)


@pytest.mark.parametrize(
    ("quota", "cores"),
    [("max 100000", 8), ("200000 100000", 2), ("150000 50000", 3), ("290000 100000", 2), ("1000 100000", 1)],
)
def test_a_quota_gives_whole_cores_and_at_least_one(machine, quota, cores):
    assert machine(files={"cpu.max": quota, "memory.max": "max"}) == (cores, 64)


def test_a_quota_beyond_the_machine_or_the_affinity_changes_nothing(machine):
    assert machine(files={"cpu.max": "1200000 100000", "memory.max": 99 * GIB}, cpus=range(3)) == (3, 64)


def test_ranks_divide_the_cores_that_they_share_and_the_whole_quota(machine):
    machine()
    assert [usable_cores(ranks, ranks) for ranks in (2, 3, 16)] == [4, 2, 1]
    machine(cpus=range(4))
    assert usable_cores(on_its_cpus=1, on_its_machine=2) == 4
    machine(cpus=range(4), files={"cpu.max": "400000 100000"})
    assert usable_cores(on_its_cpus=1, on_its_machine=2) == 2


def test_the_lowest_limit_of_a_cgroup_and_its_parents_holds(machine):
    files = {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "500000 100000", "other/cpu.max": "1 100000"}
    files |= {"pod/memory.max": 4 * GIB, "pod/app/memory.max": GIB // 2, "pod/app/child/memory.max": 1}
    assert machine("0::/pod/app", files=files) == (3, 0.5)


@pytest.mark.parametrize(("top", "folder"), [("/", "docker/a b/"), (r"/docker/a\040b", "")], ids=["host", "container"])
def test_version_1(machine, top, folder):
    cgroup = "4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b\n2:cpuset:/\n0::/"
    files = {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}
    files["memory/memory.limit_in_bytes"] = 2**63 - 4096
    assert machine(cgroup, version_1(top), files) == (8, 64)
    files = {f"cpu,cpuacct/{folder}cpu.cfs_quota_us": 200000, f"cpu,cpuacct/{folder}cpu.cfs_period_us": 100000}
    files[f"memory/{folder}memory.limit_in_bytes"] = 2 * GIB
    assert machine(cgroup, version_1(top), files) == (2, 2)


def test_a_mounted_cgroup_that_the_process_is_not_in_is_ignored(machine):
    assert machine("0::/../other", files={"cpu.max": "100000 100000", "memory.max": GIB}) == (8, 64)
    assert machine("4:memory:/other", version_1("/docker"), {"memory/memory.limit_in_bytes": GIB}) == (8, 64)


@pytest.mark.parametrize("text", ["", "5", "5 0", "many cores", "-1 100000"])
def test_files_that_make_no_sense_set_no_limit(machine, text):
    assert machine(files={"cpu.max": text, "memory.max": f"{text} bytes"}) == (8, 64)
    assert machine(text, text) == (8, 64)


def test_without_proc_and_sys_every_cpu_counts(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 8})
    assert (usable_cores(), memory_limit()) == (3, 64 * GIB)
