"""Stops forked workers from garbling each other's reads through the descriptors they inherit."""

import contextlib
import fcntl
import io
import os
import socket
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.model import holdings

_STANDARD = (0, 1, 2)
# How the kernel names the loader's own memory files.
_OWN_MEMORY = "/memfd:paddle_ext-"
_POOLS = (("urllib3", "HTTPConnectionPool"), ("httpcore", "ConnectionPool"))


def fill_standard_descriptors() -> None:
    """Or the loader's own would get those numbers, and a library's warning would land in them."""
    while (fd := os.open(os.devnull, os.O_RDWR)) in _STANDARD:
        os.set_inheritable(fd, True)
    os.close(fd)


@dataclass
class _OpenFile:
    """A readable, regular file as it was just before the fork."""

    fd: int
    flags: int
    offset: int
    facts: os.stat_result

    @property
    def may_be_a_log(self) -> bool:
        """Whether workers may write one after another, which only works with a shared offset."""
        writes_at_offset = self.flags & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR
        return writes_at_offset and self.offset >= self.facts.st_size

    def reopen(self) -> None:
        """Gives this process an offset of its own, under the same descriptor."""
        with contextlib.suppress(OSError):
            if not os.path.samestat(os.fstat(self.fd), self.facts):
                return
            flags = self.flags & ~(os.O_TMPFILE | os.O_NOFOLLOW)
            fresh = os.open(f"/proc/self/fd/{self.fd}", flags)
            try:
                os.lseek(fresh, self.offset, os.SEEK_SET)
                os.dup2(fresh, self.fd, inheritable=os.get_inheritable(self.fd))
            finally:
                os.close(fresh)


class Descriptors:
    """The files and TCP connections of a process that is about to fork."""

    def __init__(self, user_code: list[Any], several_workers: bool) -> None:
        self._files: list[_OpenFile] = []
        self.connections: dict[int, os.stat_result] = {}
        facts = {}
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # closed since the listing
                facts[fd] = os.fstat(fd)
        outputs = {(facts[fd].st_dev, facts[fd].st_ino) for fd in (1, 2) if fd in facts}
        for fd, each in facts.items():
            with contextlib.suppress(OSError):
                if (each.st_dev, each.st_ino) in outputs:
                    continue
                if stat.S_ISREG(each.st_mode):
                    self._note_file(fd, each)
                elif stat.S_ISSOCK(each.st_mode) and _is_connection(fd):
                    self.connections[fd] = each
        if self.connections and not several_workers:
            # A lone worker may be a connection's only user, so it keeps those it cannot replace.
            pooled = _in_client_pools(user_code)
            self.connections = {fd: each for fd, each in self.connections.items() if fd in pooled}
        self._logs = {file.fd: file for file in self._files if file.may_be_a_log}
        self._file_objects = holdings.anywhere(user_code, (io.FileIO,)) if self._logs else []

    def _note_file(self, fd: int, facts: os.stat_result) -> None:
        flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        own = not facts.st_nlink and os.readlink(f"/proc/self/fd/{fd}").startswith(_OWN_MEMORY)
        if flags & os.O_ACCMODE != os.O_WRONLY and not own:
            self._files.append(_OpenFile(fd, flags, os.lseek(fd, 0, os.SEEK_CUR), facts))

    def separate(self) -> None:
        """In the child."""
        for file in self._files:
            if not file.may_be_a_log:
                file.reopen()
        if self._logs:
            self._reopen_logs_when_sought()
        if self.connections:
            self._hang_up_connections()

    def _reopen_logs_when_sought(self) -> None:
        """A file that is open at its end is a log or a store of records; only use tells which.

        Python has no event for a seek, so this wraps the two calls that make one.
        """

        def watching(seek: Callable[[int, int, int], int]) -> Callable[..., int]:
            def reopen_and_seek(fd: int, offset: int, whence: int = os.SEEK_SET) -> int:
                # Buffered files seek by nothing before each write.
                if (offset or whence == os.SEEK_SET) and (file := self._logs.pop(fd, None)):
                    file.reopen()
                return seek(fd, offset, whence)

            return reopen_and_seek

        os.lseek = watching(os.lseek)
        for raw in self._file_objects:
            if not raw.closed and raw.fileno() in self._logs:
                raw.seek = lambda *where, raw=raw: os.lseek(raw.fileno(), *where)

    def _hang_up_connections(self) -> None:
        """Clients with a pool then reconnect, as they do after a server's idle timeout."""
        hung_up, peer = socket.socketpair()
        peer.close()
        with hung_up:
            for fd, facts in self.connections.items():
                with contextlib.suppress(OSError):
                    if os.path.samestat(os.fstat(fd), facts):
                        os.dup2(hung_up.fileno(), fd, inheritable=False)


def _is_connection(fd: int) -> bool:
    # Without SOCK_NONBLOCK here, a default timeout would be applied to the user's socket.
    borrowed = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=fd)
    try:
        kind = borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE)
        internet = borrowed.family in (socket.AF_INET, socket.AF_INET6)
        return internet and kind == socket.SOCK_STREAM and bool(borrowed.getpeername())
    finally:
        borrowed.detach()


def _in_client_pools(user_code: list[Any]) -> set[int]:
    """The connections that requests, httpx and their like will open again if they look closed."""
    kinds = tuple(getattr(sys.modules[name], kind) for name, kind in _POOLS if name in sys.modules)
    pools = holdings.held_by(user_code, kinds)
    return {each.fileno() for each in holdings.held_by(pools, (socket.socket,))}
