"""Stops forked workers from garbling each other's reads through the descriptors they inherit."""

import contextlib
import fcntl
import functools
import io
import logging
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
    """Opens /dev/null as any of stdin, stdout and stderr that is closed.

    Otherwise one of the loader's files would get that number, and a warning would be written to it.
    """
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
    def writes_at_offset(self) -> bool:
        return self.flags & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR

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
        if self.connections:  # a log handler only writes, and would drop a record to reconnect
            loggers = logging.root, logging.root.manager.loggerDict
            for each in holdings.held_by(loggers, (socket.socket,)):
                self.connections.pop(each.fileno(), None)
        # Workers may take turns to write to a read-write file, which needs a shared offset. So such
        # a "log" keeps it until it is first read or sought in. A file counts as one if it stands at
        # its end, or if a Python file object has it, whose calls we can watch.
        writable = {file.fd: file for file in self._files if file.writes_at_offset}
        self._logs = {fd: f for fd, f in writable.items() if f.offset >= f.facts.st_size}
        search = holdings.anywhere if self._logs else holdings.held_by
        found = search(user_code, (io.FileIO,)) if writable else []
        self._file_objects = [raw for raw in found if not raw.closed and raw.fileno() in writable]
        self._logs |= {raw.fileno(): writable[raw.fileno()] for raw in self._file_objects}

    def _note_file(self, fd: int, facts: os.stat_result) -> None:
        flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        own = not facts.st_nlink and os.readlink(f"/proc/self/fd/{fd}").startswith(_OWN_MEMORY)
        if flags & os.O_ACCMODE != os.O_WRONLY and not own:
            self._files.append(_OpenFile(fd, flags, os.lseek(fd, 0, os.SEEK_CUR), facts))

    def separate(self) -> None:
        """In the child: gives it file offsets of its own, and takes the connections from it."""
        for file in self._files:
            if file.fd not in self._logs:
                file.reopen()
        if self._logs:
            self._reopen_logs_when_read()
        if self.connections:
            self._hang_up_connections()

    def _reopen_logs_when_read(self) -> None:
        """A read-write file is a log or a store of records, and only its use tells which.

        Python has no event for a seek or a read, so this wraps the calls that make them.
        """
        lseek = os.lseek

        def reopen_then(fd: int, call: Callable[..., Any], *arguments: Any) -> Any:
            if file := self._logs.pop(fd, None):
                file.reopen()
            return call(*arguments)

        def seek(fd: int, offset: int, whence: int = os.SEEK_SET, /) -> Any:
            moves = offset or whence == os.SEEK_SET  # buffered files seek by nothing to write
            return reopen_then(fd if moves else -1, lseek, fd, offset, whence)

        os.lseek = seek
        for raw in self._file_objects:
            raw.seek = lambda *where, raw=raw: seek(raw.fileno(), *where)
            for name in ("read", "readall", "readinto"):
                setattr(raw, name, functools.partial(reopen_then, raw.fileno(), getattr(raw, name)))

    def _hang_up_connections(self) -> None:
        """Clients with a pool then reconnect, as they do after a server's idle timeout.

        A socket that was never connected polls as hung up. Reading it is an error, where one whose
        peer has gone would give an end of file, and so a silently empty stream.
        """
        with socket.socket() as hung_up:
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
