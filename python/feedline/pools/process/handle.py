"""One worker process, as the training process sees it."""

import contextlib
import functools
import os
import select
import signal
import socket
import time
from collections.abc import Callable

from feedline import _core
from feedline.base import Phase
from feedline.model import PRIVATE_MEMORY
from feedline.pools.process import serve
from feedline.pools.process.arena import Arena
from feedline.pools.process.launch import Start
from feedline.pools.process.wire import Starved

_EXIT_SLICE_SECONDS = 0.02
_LAST_WORDS_SECONDS = 0.2  # for a crashing worker to write its stack
_STACK_WAIT_SECONDS = 0.2
_STACK_POLL_SECONDS = 0.01
_ROLL_CALL_SECONDS = 0.1


class WorkerHandle:
    """Owns one worker's process, channel and lane, from its start until `release`."""

    def __init__(self, start: Start, arena: Arena, setup: serve.Setup) -> None:
        self.identity, self._arena = setup.identity, arena
        self.is_unreadable = False
        # These four belong to the recovery of shared memory.
        self.starved: Starved | None = None
        self.retried = False
        self.trims_owed = 0
        self.held_back: list[bytes] = []  # tasks that it has not been sent yet
        with contextlib.ExitStack() as for_now, contextlib.ExitStack() as on_failure:
            owner_end, worker_end = map(for_now.enter_context, socket.socketpair())
            memory = _core.memory_file("paddle_ext-channel")
            for_now.callback(os.close, memory)
            self.channel = _core.Channel(owner=True, memory_fd=memory, socket_fd=owner_end.fileno())
            self._dump = _core.memory_file("paddle_ext-dump")
            on_failure.callback(os.close, self._dump)
            self._lane = arena.check_out()
            on_failure.callback(arena.check_in, self._lane)
            setup = setup._replace(held_blocks=self._lane.lend(self.channel.returns))
            fds = serve.Endpoints(memory, worker_end.fileno(), self._lane.fileno(), self._dump)
            self._process = start(setup, fds, owner_end)
            on_failure.pop_all()
        self.pid = self._process.pid
        self.status = self.channel.status
        self.take_arrays = functools.partial(_core.unpack, self._lane, PRIVATE_MEMORY)
        self._reaped = False
        self._exit_code: int | None = None

    def ended(self) -> bool:
        return self._reaped or self._process.ended()

    def dumped(self) -> bytes:
        return os.pread(self._dump, os.fstat(self._dump).st_size, 0)

    def dump_stack(self) -> bytes:
        """Works with the GIL held, because faulthandler writes from the signal handler."""
        if self.status.phase == Phase.BOOT or self.ended():
            return b""  # with no handler yet, the signal would kill it
        os.kill(self.pid, serve.STACK_SIGNAL)
        deadline, dumped = time.monotonic() + _STACK_WAIT_SECONDS, b""
        while time.monotonic() < deadline:
            # Nothing marks the end of the dump, so we wait until it has stopped growing.
            time.sleep(_STACK_POLL_SECONDS)
            previous, dumped = dumped, self.dumped()
            if dumped and dumped == previous:
                break
        os.ftruncate(self._dump, 0)
        os.lseek(self._dump, 0, os.SEEK_SET)
        return dumped

    def find_gil_holder(self) -> None:
        """Has the status blame a sample whose thread holds the GIL, if there is one."""
        if self.status.phase != Phase.BOOT and not self.ended():
            os.kill(self.pid, serve.ROLL_CALL_SIGNAL)
            deadline = time.monotonic() + _ROLL_CALL_SECONDS
            while not self.status.blamed_thread and time.monotonic() < deadline:
                time.sleep(_STACK_POLL_SECONDS)

    def cancel(self) -> None:
        self.status.cancelled = True
        self.channel.kill(signal.SIGTERM)

    @property
    def busy(self) -> bool:
        """Whether it may be in the middle of user code."""
        return self.status.phase not in (Phase.IDLE, Phase.WRITE)

    def wait_for_exit(self, deadline: Callable[[], float]) -> bool:
        """The deadline is asked for again and again, since it can move."""
        hang_up = select.poll()
        hang_up.register(self.channel, select.POLLHUP)
        while not self.ended():
            left = deadline() - time.monotonic()
            # A process that the worker has forked keeps the socket open, hence the slices.
            if hang_up.poll(1000 * max(min(left, _EXIT_SLICE_SECONDS), 0)):
                break
            if left <= 0:
                return False
        return True

    def reap(self) -> int | None:
        """Kills it if it still runs. Returns its exit code."""
        if not self._reaped:
            self._reaped = True
            self._exit_code = self._process.reap()
        return self._exit_code

    def finish_off(self, cause: int) -> int | None:
        """For a worker that is dying. Returns the exit code that it would have had by itself.

        `cause` is a signal that it has outlived, or 0.
        """
        deadline = time.monotonic() + (0 if cause else _LAST_WORDS_SECONDS)
        self.wait_for_exit(lambda: deadline)
        exit_code, cause = _core.uninterrupted(self.reap), self.channel.cause or cause
        if not cause:
            return exit_code
        return cause - serve.EXITED if cause >= serve.EXITED else -cause

    def release(self) -> None:
        """Kills it if it still runs. Nothing more can be received."""
        self.reap()
        os.close(self._dump)
        with contextlib.suppress(OSError):  # a lane that cannot be mapped is not used again
            self._arena.check_in(self._lane)
