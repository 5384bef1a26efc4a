"""What this machine can give a run: cores and memory, within the limits of its control groups."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_SURELY_FREE = 64 * 2**20
_KILLED_AT = 0.95  # of a Dask worker's memory limit, by default
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Return how many cores this process may run on, or its CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us") + _words(
            group, "cpu.cfs_period_us"
        )
        if len(quota) == 2 and all(word.isdigit() and int(word) for word in quota):
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def free_memory() -> int:
    """Return the bytes that this process can still take, under the tightest limit above it."""
    import psutil

    free, own = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for group in _groups("memory"):
        limit = _words(group, "memory.max") or _words(group, "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            used = _words(group, "memory.current") or _words(group, "memory.usage_in_bytes")
            words = _words(group, "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=False))
            # Cached files count as used, but the system gives them up.
            cached = sum(
                int(stat.get(f"total_{key}", stat.get(key, 0))) for key in ("active_file", "inactive_file")
            )
            free = min(free, int(limit[0]) - (int(used[0]) - cached if used else own))
    return max(free, 0)


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and those above it, in either version of cgroups."""
    for line in _text(_MEMBERSHIP).splitlines() or ["0::/"]:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount, own = _GROUPS / controller if controllers else _GROUPS, PurePosixPath(name.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def _words(group: Path, name: str) -> list[str]:
    return _text(group / name).split()


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def check_memory(needs: dict[str, int], limit: int | None = None) -> None:
    """Refuse work that cannot fit. `needs` maps a description, which names the argument, to bytes.

    The system promises memory that it does not have and kills the process later, so asking is the only way.
    `limit` is a Dask worker's own.
    """
    total = sum(needs.values())
    free, under = free_memory() if total > _SURELY_FREE else total, ""
    if limit:
        import psutil

        if (room := max(int(_KILLED_AT * limit) - psutil.Process().memory_info().rss, 0)) < free:
            free, under = room, f" under its memory_limit of {limit / 1e9:,.2f} GB"
    if total > free:
        raise ValueError(
            f"this needs {total / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free{under}; "
            f"most of it is for {max(needs, key=needs.__getitem__)}"
        )
