"""What this machine can give a run: cores and memory."""

import os
from pathlib import Path

_SURELY_FREE = 64 * 2**20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """Return the bytes that this process can still take, within its container's limit."""
    import psutil

    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if os.access(path, os.R_OK)]
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(text) - held for text in limits if text.isdigit())])


def check_memory(needs: dict[str, int]) -> None:
    """Refuse work that cannot fit. `needs` maps a description, which names the argument, to bytes.

    The system promises memory that it does not have and kills the process later, so asking is the only way.
    """
    total = sum(needs.values())
    if total > _SURELY_FREE and total > (free := free_memory()):
        raise ValueError(
            f"this needs {total / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; "
            f"most of it is for {max(needs, key=needs.__getitem__)}"
        )
