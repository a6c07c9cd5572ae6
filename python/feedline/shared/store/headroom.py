"""How much more memory a cache may take.

The kernel does not refuse pages of a memory file when memory runs out: it kills a process. So a
cache has to look before it grows.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from feedline.base import cgroups

# The share of each limit that stays available, for a program whose needs have yet to peak.
_KEPT_FREE = 0.2

_LIMITS = {1: ["memory.limit_in_bytes"], 2: ["memory.max", "memory.high"]}
_USAGE = {1: "memory.usage_in_bytes", 2: "memory.current"}
_PAGE_CACHE = {1: r"(?m)^total_(?:in)?active_file (\d+)", 2: r"(?m)^(?:in)?active_file (\d+)"}


def spare_bytes(
    root: Path = cgroups.ROOT,
    membership: Path = cgroups.MEMBERSHIP,
    machine: Path = Path("/proc/meminfo"),
) -> int:
    """Under the tightest of the machine's memory and the limits of our control groups."""
    kilobytes = dict(re.findall(r"(MemTotal|MemAvailable): *(\d+)", machine.read_text()))
    total, available = int(kilobytes["MemTotal"]) << 10, int(kilobytes["MemAvailable"]) << 10
    limits = [(total, available), *_group_limits(root, membership, total)]
    return int(min(available - limit * _KEPT_FREE for limit, available in limits))


def _group_limits(root: Path, membership: Path, below: int) -> Iterator[tuple[int, int]]:
    """Each limit, and what is available under it once cached files have been dropped."""
    for version, group in cgroups.directories("memory", root, membership):
        for name in _LIMITS[version]:
            with contextlib.suppress(OSError, ValueError):  # no such group, or a limit of "max"
                if (limit := int((group / name).read_text())) < below:
                    usage = int((group / _USAGE[version]).read_text())
                    files = re.findall(_PAGE_CACHE[version], (group / "memory.stat").read_text())
                    yield limit, limit - usage + sum(map(int, files))
