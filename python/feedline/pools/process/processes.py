"""Starting and reaping child processes, without multiprocessing's hold on them."""

import contextlib
import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
import types
from collections.abc import Callable
from multiprocessing import resource_tracker
from typing import Any, Protocol

from feedline import _core
from feedline.base import affinity
from feedline.pools.process import hygiene

_main_hidden = threading.Lock()


class Process(Protocol):
    """A worker's process, be it our own child or the fork server's."""

    pid: int

    def ended(self) -> bool: ...

    def reap(self) -> int | None:
        """Kills it and all that it started. Returns its exit code, negative for a signal."""


class ChildProcess:
    """A child of this process that only we reap, so that its pid stays ours until then."""

    def __init__(self, method: str, target: Callable[..., None], *args: object) -> None:
        context: Any = multiprocessing.get_context(method)
        self._process = context.Process(target=target, args=args, name="DataLoader worker")
        # multiprocessing forbids its daemons, such as a Pool's processes, to have children, lest
        # they be orphaned. Ours die with their parent.
        me = multiprocessing.current_process()
        settings: dict[str, Any] = me._config  # type: ignore[attr-defined]
        self._process.daemon, daemonic = False, settings.pop("daemon", False)
        try:
            # The child must not run our handlers, nor die of a Ctrl-C, before it has set its own.
            _core.with_signals_blocked(self._process.start)
        finally:
            if daemonic:
                settings["daemon"] = True
        # multiprocessing would reap it behind our back, and join it when a forked child exits.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]
        self.pid: int = self._process.pid

    def ended(self) -> bool:
        """Leaves it a zombie, so that its pid cannot go to a stranger before reap()."""
        try:
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:  # the program ignores SIGCHLD, or reaps every child
            return True

    def reap(self) -> int | None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if not self.ended():
                os.kill(self.pid, signal.SIGKILL)  # it may not lead its group yet
            os.killpg(self.pid, signal.SIGKILL)
        self._process.join()
        exit_code: int | None = self._process.exitcode
        if exit_code is not None:
            self._process.close()
        # Dropping it runs a callback that would swallow a Ctrl-C, which our callers are deferring.
        self._process = None
        return exit_code


def fork(inheritance: hygiene.Inheritance, target: Callable[[], None]) -> ChildProcess:
    parent, collects = os.getpid(), gc.isenabled()

    def run() -> None:
        gc.freeze()
        if collects:
            gc.enable()
        inheritance.cure()
        hygiene.become_worker(parent, inheritance.handled_signals)
        target()

    # The child must not collect the parent's garbage, whose finalizers would run twice.
    gc.disable()
    try:
        return ChildProcess("fork", run)
    finally:
        if collects:
            gc.enable()


def hash_seed() -> str:
    """The PYTHONHASHSEED of all new interpreters: workers that split a set must see one order."""
    given = os.environ.get("PYTHONHASHSEED", "")
    return given if given.isdecimal() else str(hash(__name__) % 2**32)


def spawn(target: Callable[[socket.socket], None], link: socket.socket) -> ChildProcess:
    """Runs `target` in a new interpreter, which does not run the user's script again."""
    resource_tracker.ensure_running()  # later it would unblock the signals that ChildProcess blocks
    with _main_hidden:
        main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        vars(sys.modules["__main__"]).update(vars(main), __spec__=None, __file__=None)
        # multiprocessing has no way to give a new process an environment of its own.
        given, os.environ["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED"), hash_seed()
        try:
            cpus = affinity.unpinned_cpus()
            return ChildProcess("spawn", _run_spawned, os.getpid(), cpus, target, link)
        finally:
            sys.modules["__main__"] = main
            del os.environ["PYTHONHASHSEED"]
            os.environ.update({} if given is None else {"PYTHONHASHSEED": given})


def _run_spawned(
    parent: int, cpus: set[int], target: Callable[[socket.socket], None], link: socket.socket
) -> None:
    hygiene.restrict_environment()
    affinity.run_on(cpus)
    hygiene.become_worker(parent)
    hygiene.limit_thread_pools(hygiene.thread_pools())
    target(link)
