"""A process that has imported what a job needs, and forks workers on request.

We cannot use multiprocessing's fork server: the whole program shares that one, and may need the
accelerators that ours hides.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from feedline import _core
from feedline.base import LoaderError, lifetime, reports
from feedline.model import shipping
from feedline.pools.process import hygiene, processes, shipped

_REPLY_SECONDS = 10


def _serve_forks(link: socket.socket) -> None:
    """The fork server's side: answers one request at a time, until the loader hangs up."""
    connection = Connection(os.dup(link.fileno()))
    children: dict[int, processes.ChildProcess] = {}
    inheritance = hygiene.Inheritance([], several_workers=True)

    def preload(modules: list[str], surroundings: Any) -> None:
        nonlocal inheritance
        shipped.adopt(*surroundings)
        shipping.import_all(modules)
        _core.outlive_termination(None)  # importing Paddle installs a handler
        inheritance = hygiene.Inheritance([], several_workers=True)

    def run_worker(fds: list[int]) -> None:
        link.close()
        connection.close()
        shipped.run(fds)

    def fork() -> int:
        fds = shipped.receive_fds(link)
        started = processes.fork(inheritance, lambda: run_worker(fds))
        for fd in fds:
            os.close(fd)
        children[started.pid] = started
        return started.pid

    handlers: dict[str, Callable[..., Any]] = {
        "preload": preload,
        "fork": fork,
        "ended": lambda pid: children[pid].ended(),
        "reap": lambda pid: children.pop(pid).reap(),
    }
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            name, *args = connection.recv()
            connection.send(handlers[name](*args))


class ForkServer:
    """The training process's end. It asks one thing at a time, and stops a server that fails."""

    def __init__(self) -> None:
        self._link, far_end = socket.socketpair()
        self._link.setblocking(True)  # whatever socket.setdefaulttimeout says
        with far_end:
            far_end.setblocking(True)
            self._process = processes.spawn(_serve_forks, far_end)
        self._connection = Connection(os.dup(self._link.fileno()))
        self._lock = threading.RLock()
        self._cleanup = contextlib.ExitStack()  # runs once, be it for stop() or the finalizer
        for step in (self._process.reap, self._connection.close, self._link.close):
            self._cleanup.callback(step)
        lifetime.on_release(self, self._cleanup.close)

    def stop(self) -> None:
        _core.uninterrupted(self._cleanup.close)

    def alive(self) -> bool:
        return not self._connection.closed and not self._process.ended()

    def preload(self, modules: list[str], seconds: float | None) -> None:
        self.ask("preload", modules, shipped.surroundings(), seconds=seconds)

    def fork(self, fds: list[int]) -> processes.Process:
        return _ServersChild(self, self.ask("fork", fds=fds))

    def ask(
        self, *request: object, fds: list[int] | None = None, seconds: float | None = _REPLY_SECONDS
    ) -> Any:
        with self._lock:
            try:
                self._connection.send(request)
                if fds:
                    socket.send_fds(self._link, [b"."], fds)
                if self._connection.poll(seconds):
                    return self._connection.recv()
            except (EOFError, OSError):
                seconds = None
            except BaseException:
                self.stop()  # its reply would be taken for the next request's
                raise
            self.stop()
            raise reports.server_failed(seconds)


class _ServersChild:
    """A Process that the server has forked. If the server dies it does too, with no exit code."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server = server
        self.pid = pid

    def ended(self) -> bool:
        with contextlib.suppress(LoaderError):
            return bool(self._server.ask("ended", self.pid))
        return True

    def reap(self) -> int | None:
        with contextlib.suppress(LoaderError):
            exit_code: int | None = self._server.ask("reap", self.pid)
            return exit_code
        return None
