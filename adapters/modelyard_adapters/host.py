"""This machine's memory."""

import ctypes
from collections.abc import Iterator
from pathlib import Path

import psutil

# For each version of cgroups: the folder, the files of the limit and the use, and the statistic
# for the part of that use which is file cache, and is given up on demand.
CGROUP_V2 = ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
CGROUP_V1 = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
)


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that this process could still take, without swap and within its cgroups."""
    return max(min([psutil.virtual_memory().available, *_left_in_cgroups(root)]), 0)


def trim_heap() -> None:
    """Return freed memory to the system, which glibc does only when it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _left_in_cgroups(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, reclaimable = CGROUP_V1 if controllers else CGROUP_V2
        own = Path(path.lstrip("/"))
        # A container sees its own cgroup at the top, whatever its path is said to be.
        for folder in (root / mount / each for each in (own, *own.parents)):
            limit = folder / limit_file
            if limit.exists() and (text := limit.read_text().strip()) != "max":
                lines = (folder / "memory.stat").read_text().splitlines()
                statistics = dict(map(str.split, lines))
                used = int((folder / usage_file).read_text()) - int(statistics.get(reclaimable, 0))
                yield int(text) - used
