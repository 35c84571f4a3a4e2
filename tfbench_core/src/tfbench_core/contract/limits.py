"""The CPU and memory limits of this process, which in a container are below the machine's."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_NO_LIMIT = 2**60  # cgroup v1 writes a huge number for no limit


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) and its ancestors, whose limits all apply."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = MOUNT / controller if controllers else MOUNT
                yield from (top / each for each in (own, *own.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Return the integers in these files, or [] if one is missing or says `max`."""
    with suppress(OSError, ValueError):
        return [int(word) for file in files for word in (group / file).read_text().split()]
    return []


def _counters(group: Path, file: str) -> dict[str, int]:
    with suppress(OSError, ValueError):
        lines = (group / file).read_text().splitlines()
        return {name: int(value) for name, value in map(str.split, lines)}
    return {}


def _quotas() -> Iterator[tuple[float, Path]]:
    for group in _cgroups("cpu"):
        found = _numbers(group, "cpu.max")
        found = found or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(found) == 2 and min(found) > 0:
            yield found[0] / found[1], group


def cpu_quota() -> float | None:
    """Return the cgroup's CPU quota as a number of CPUs, or None if it has none."""
    return min((quota for quota, _ in _quotas()), default=None)


def throttled_periods() -> tuple[int, int]:
    """Return the number of scheduler periods in which the quota ran out, and of all periods."""
    counted = _counters(min(found)[1], "cpu.stat") if (found := list(_quotas())) else {}
    return counted.get("nr_throttled", 0), counted.get("nr_periods", 0)


def allowed_cpus() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0) if affinity else range(os.cpu_count() or 1))


def cpus() -> int:
    """Return how many threads can run at once, within the CPU affinity and the quota."""
    count = len(allowed_cpus())
    return min(count, math.ceil(cpu_quota() or count))


def cores() -> int:
    """Like `cpus`, but count a core's hyperthreads once, where Linux reports them."""
    with suppress(OSError):
        folders = (Path(f"/sys/devices/system/cpu/cpu{n}/topology") for n in allowed_cpus())
        return min(cpus(), len({(each / "thread_siblings_list").read_text() for each in folders}))
    return cpus()


def has_uniform_memory() -> bool:
    """False on a machine with several memory nodes, where a process may land far from its data."""
    return not Path("/sys/devices/system/node/node1").exists()


def _memory() -> Iterator[tuple[int, int]]:
    """Yield each cgroup's memory limit and its usage, not counting reclaimable page cache."""
    for group in _cgroups("memory"):
        found = _numbers(group, "memory.max", "memory.current")
        found = found or _numbers(group, "memory.limit_in_bytes", "memory.usage_in_bytes")
        if len(found) == 2 and found[0] < _NO_LIMIT:
            stat = _counters(group, "memory.stat")
            kinds = "active_file", "inactive_file"
            page_cache = sum(stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in kinds)
            yield found[0], found[1] - page_cache


def memory_limit() -> int | None:
    return min((limit for limit, _ in _memory()), default=None)


def free_memory(on_the_host: int) -> int:
    return min([on_the_host, *(max(0, limit - used) for limit, used in _memory())])
