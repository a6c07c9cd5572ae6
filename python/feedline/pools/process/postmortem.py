"""Works out why a worker process died."""

import contextlib
import os
import re
import signal
from pathlib import Path

from feedline.base import LoaderError, Location, cgroups, reports, stacks

_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) \S+ ([0-9a-f]+) \S+ \d+ +(/.*)$", re.MULTILINE)
_KILL_COUNT_FILES = {1: "memory.oom_control", 2: "memory.events"}


def out_of_memory_kills(
    root: Path = cgroups.ROOT, membership: Path = cgroups.MEMBERSHIP
) -> int | None:
    """The count for the nearest of our control groups that keeps one, or else for the machine."""
    groups = cgroups.directories("memory", root, membership)
    files = [group / _KILL_COUNT_FILES[version] for version, group in groups]
    for file in (*files, Path("/proc/vmstat")):
        with contextlib.suppress(OSError):
            if found := re.search(rb"^oom_kill (\d+)", file.read_bytes(), re.MULTILINE):
                return int(found[1])
    return None


def is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] in b"Tt"
    return False


def explain(
    exit_code: int | None, dumped: bytes, fault_address: int, kills_before: int | None, at: Location
) -> LoaderError:
    stack = stacks.render(stacks.parse(dumped, crashed=True))
    if exit_code == -signal.SIGKILL:
        kills = out_of_memory_kills()
        struck = None if kills is None or kills_before is None else kills > kills_before
        return reports.crashed(at, exit_code, stack, out_of_memory=struck)
    if exit_code == -signal.SIGBUS:
        for start, end, offset, name in _MAPPING.findall(dumped):
            if int(start, 16) <= fault_address < int(end, 16):
                file = os.fsdecode(name).removesuffix(" (deleted)")
                capacity = _full_mount(file, int(offset, 16) + fault_address - int(start, 16))
                if capacity:
                    return reports.mount_full(at, file, capacity, stack)
                return reports.crashed(at, exit_code, stack, mapped_file=file)
    return reports.crashed(at, exit_code, stack)


def _full_mount(file: str, offset: int) -> int | None:
    """The size of the file's mount, if a lack of room there is what made the offset unreachable."""
    with contextlib.suppress(OSError):
        if os.path.exists(file) and offset >= os.path.getsize(file):
            return None
        mount = os.statvfs(os.path.dirname(file))
        if mount.f_bavail == 0:
            return mount.f_blocks * mount.f_frsize
    return None
