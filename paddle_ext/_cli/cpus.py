"""How many CPUs this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from feedline import cgroups

_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def usable_cpus(root: Path = cgroups.ROOT, membership: Path = cgroups.MEMBERSHIP) -> int:
    """The least that its affinity and each of its control groups allow."""
    return min([len(os.sched_getaffinity(0)), *_quotas(root, membership)])


def _quotas(root: Path, membership: Path) -> Iterator[int]:
    for version, group in cgroups.directories("cpu", root, membership):
        with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
            text = " ".join((group / file).read_text() for file in _QUOTA_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:
                yield math.ceil(quota / period)
