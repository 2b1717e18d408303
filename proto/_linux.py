"""The cores and the container's quotas, as Linux shows them under /proc and /sys. Where it doesn't, there is no limit.

psutil knows no cgroups, loky reads only the topmost one's CPU quota, and each takes 30 ms or more to import.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def count_cores(cpus: set[int]) -> int:
    """How many physical cores these logical CPUs are on."""
    folder = ROOT / "sys/devices/system/cpu"
    return len({_read(folder / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus})


def cpu_quota() -> float:
    """How many CPUs' time this process's cgroup may use."""
    lowest = math.inf
    for group in _cgroups("cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        if not quota:  # version 1
            quota, period = _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal() and int(period):  # "max" and -1 mean no limit
            lowest = min(lowest, int(quota) / int(period))
    return lowest


def memory_quota() -> float:
    """How many bytes this process's cgroup may use."""
    limits = (_read(group / name) for group in _cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    return min((int(limit) for limit in limits if limit.isdecimal()), default=math.inf)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits hold for it too."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)", _read(ROOT / "proc/self/cgroup"), re.MULTILINE)
    own = {name: Path(path) for names, path in memberships for name in names.split(",")}  # version 2's has no name
    kind, path = ("cgroup", own[controller]) if controller in own else ("cgroup2", own.get(""))
    mounts = re.findall(rf"^\S+ \S+ \S+ (\S+) (\S+) .* - {kind} \S+ (\S+)", _read(ROOT / "proc/self/mountinfo"), re.M)
    for top, mount_point, options in mounts:
        if path is None or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container may have its own part of the tree mounted, while its path is still given from the host's top.
        if path.is_relative_to(top := _unescaped(top)) and ".." not in (inner := path.relative_to(top)).parts:
            yield from (ROOT / _unescaped(mount_point).lstrip("/") / each for each in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
