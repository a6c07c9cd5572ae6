"""How processes come to share a store although none has handed it to the others.

A store is a memory file whose name is a hash of what it is for. Whoever wants it looks for that
name among the open files of its circle, in /proc, and creates the file if nobody has it. So there
is no server and no owner: a store lasts while any process has it, and not a moment longer. The
kernel lets a process open only the files of its own user's processes in this way.
"""

import contextlib
import errno
import hashlib
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

from feedline import _cache, _core

# Whoever holds the turn for longer than this has been stopped. At worst there are two stores then.
_PATIENCE_SECONDS = 2
STORE_PREFIX = "paddle_ext-cache-"


def store_name(*purpose: object) -> str:
    """By its prefix, `descriptors.py` knows the file as ours, and does not reopen it in a fork."""
    return STORE_PREFIX + hashlib.sha256(ascii(purpose).encode()).hexdigest()[:32]


def _private_file(name: str) -> int:
    os.fchmod(fd := _core.memory_file(name), 0o600)
    return fd


def memory_files_of(pid: int, prefix: str) -> Iterator[str]:
    """The paths in /proc of the process's open memory files whose names have this prefix."""
    with contextlib.suppress(OSError):  # it has ended, or does not let us look
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(path := f"/proc/{pid}/fd/{number}").startswith(f"/memfd:{prefix}"):
                    yield path


def create(name: str, capacity: int) -> _cache.Store:
    fd = _private_file(name)
    try:
        return _cache.Store(fd, capacity)
    finally:
        os.close(fd)


def parent_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b") ")[2].split()[1])


@dataclass(frozen=True)
class Circle:
    """Some of this user's processes on this machine, which share one store for each purpose."""

    job: str  # tells it from other circles with the same root
    root: int = 0  # its members are this process and its descendants; 0 for any process
    member: tuple[int, int] | None = None  # our rank and its pid, in a circle of ranks

    def name(self, *purpose: object) -> str:
        return store_name(self.job, self.root, *purpose)

    def open(self, name: str, capacity: int) -> _cache.Store:
        with _turn(name):
            for fd in self._existing(name):
                store = _cache.Store(fd, capacity)
                # A store that has known another process as our rank belongs to an earlier job.
                if self.member is None or store.enrol(*self.member):
                    return store
            store = create(name, capacity)
            if self.member:
                store.enrol(*self.member)
            return store

    def open_file(self, name: str) -> int:
        """Finds or creates a plain memory file, which starts empty. The caller closes it."""
        with _turn(name):
            for fd in self._existing(name):
                return os.dup(fd)
            return _private_file(name)

    def _existing(self, name: str) -> Iterator[int]:
        """Opens the circle's files of this name, oldest first, and closes each before the next."""
        wanted, found = f"/memfd:{name} (deleted)", []
        for pid in self._processes():
            for path in memory_files_of(pid, name):
                with contextlib.suppress(OSError):
                    found.append((os.stat(path).st_ino, path))
        for _, path in sorted(found):
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                # The number may stand for another file by now. O_PATH pins it without opening it.
                cleanup.callback(os.close, pin := os.open(path, os.O_PATH))
                pinned = f"/proc/self/fd/{pin}"
                if os.readlink(pinned) == wanted and os.fstat(pin).st_uid == os.geteuid():
                    cleanup.callback(os.close, fd := os.open(pinned, os.O_RDWR))
                    yield fd

    def _processes(self) -> Iterator[int]:
        parents = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError, IndexError):
                if os.stat(f"/proc/{pid}").st_uid == os.geteuid():
                    parents[pid] = parent_of(pid)
        for pid in parents:
            ancestor, steps = pid, len(parents)  # pids that were reused meanwhile could form a loop
            while ancestor != self.root and ancestor in parents and steps:
                ancestor, steps = parents[ancestor], steps - 1
            if ancestor == self.root or not self.root:
                yield pid


@contextlib.contextmanager
def _turn(name: str) -> Iterator[None]:
    """A lock between processes, so that two of them do not both create the file of this name.

    The lock is a socket's abstract address: only one socket can have it, and it is freed when that
    socket's process dies. The socket never listens.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with socket.socket(socket.AF_UNIX) as lock:
        while time.monotonic() < deadline:
            try:
                lock.bind(f"\0{name}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
            time.sleep(0.001)
        yield
