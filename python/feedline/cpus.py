"""How many CPUs this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The least that its affinity and each of its control groups allow."""
    return min([len(os.sched_getaffinity(0)), *_quotas(cgroups, membership)])


def _quotas(cgroups: Path, membership: Path) -> Iterator[int]:
    for line in membership.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        root = cgroups / "cpu" if controllers else cgroups
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                text = " ".join((root / group / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
