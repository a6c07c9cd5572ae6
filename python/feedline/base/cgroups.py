"""Finds this process's control groups, under cgroup v1 and v2."""

from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def directories(controller: str, root: Path, membership: Path) -> Iterator[tuple[int, Path]]:
    """The cgroup version and directory of this process's own group, then of each one above it.

    Some may not exist: a container often has its own group mounted at the root, while the
    membership file still gives the group's path on the host.
    """
    try:
        lines = membership.read_text().splitlines()
    except OSError:  # the kernel has no control groups
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        version, mount = (1, root / controller) if controllers else (2, root)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            yield version, mount / group
