"""One worker process, as its owner sees it."""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

from . import _core, child, messages, pickling, remote_error, reports
from .arena import Arena
from .fields import PRIVATE_MEMORY, FlatBatch
from .job import Identity
from .launch import Start
from .messages import Failed, Loaded, Spilled, Starved
from .phase import Phase

_EXIT_SLICE_SECONDS = 0.02
_STACK_WAIT_SECONDS = 0.2
_STACK_POLL_SECONDS = 0.01


class ProcessWorker:
    def __init__(
        self,
        start: Start,
        arena: Arena,
        identity: Identity,
        warm_batches: int,
        warm_floor_bytes: int,
    ) -> None:
        self.identity = identity
        self.starved: Starved | None = None
        self.trims_owed = 0
        self._arena = arena
        with contextlib.ExitStack() as for_now, contextlib.ExitStack() as on_failure:
            owner_end, worker_end = map(for_now.enter_context, socket.socketpair())
            memory = _core.memory_file("paddle_ext-channel")
            for_now.callback(os.close, memory)
            self.channel = _core.Channel(owner=True, memory_fd=memory, socket_fd=owner_end.fileno())
            self._dump = _core.memory_file("paddle_ext-dump")
            on_failure.callback(os.close, self._dump)
            self._lane = arena.check_out()
            on_failure.callback(arena.check_in, self._lane)
            held = self._lane.lend(self.channel.returns)
            self._process = start(
                child.Setup(identity, held, warm_batches, warm_floor_bytes),
                child.Descriptors(memory, worker_end.fileno(), self._lane.fileno(), self._dump),
                owner_end,
            )
            on_failure.pop_all()
        self.pid = self._process.pid
        self.status = self.channel.status
        self._reaped = False
        self._exit_code: int | None = None

    def receive(self) -> Any:
        """The next message, with its batch and exceptions unpacked; None if there is none."""
        data = self.channel.receive()
        if data is None:
            return None
        message = messages.decode(data)
        if type(message) is Spilled:
            (spilled,) = _core.unpack(message.manifest, [], self._lane, PRIVATE_MEMORY)
            message = messages.decode(spilled)
        if type(message) is Loaded:
            return self._unpack(message)
        if type(message) is Failed:
            message.error = remote_error.unpack(message.error)
        return message

    def _unpack(self, loaded: Loaded) -> Loaded | Failed:
        if loaded.skipped:
            loaded.skipped = [(at, remote_error.unpack(error)) for at, error in loaded.skipped]
        if loaded.batch is None:
            return loaded
        structure, manifest, dtypes, atoms, objects, object_count = loaded.batch
        arrays = _core.unpack(manifest, dtypes, self._lane, PRIVATE_MEMORY)
        batch = loaded.batch = FlatBatch(structure, arrays, atoms, [None] * object_count)
        if object_count:
            try:
                batch.objects = pickling.load_objects(objects, object_count)
            except pickling.NotPortable as problem:
                path = batch.path_of_object(problem.number)
                error = reports.not_portable(path, "unpickled", problem.error)
                return Failed(error, Phase.WRITE, loaded.stream.samples - 1 if loaded.stream else 0)
        return loaded

    def is_dying(self) -> bool:
        return self.channel.broken or self.ended()

    def ended(self) -> bool:
        return self._reaped or self._process.ended()

    def dumped(self) -> bytes:
        return os.pread(self._dump, os.fstat(self._dump).st_size, 0)

    def dump_stack(self) -> bytes:
        """Works with the GIL held, because faulthandler writes from the signal handler."""
        if self.status.phase == Phase.BOOT or self.ended():
            return b""  # with no handler yet, the signal would kill it
        os.kill(self.pid, child.STACK_SIGNAL)
        deadline, dumped = time.monotonic() + _STACK_WAIT_SECONDS, b""
        while time.monotonic() < deadline:
            time.sleep(
                _STACK_POLL_SECONDS
            )  # nothing marks the dump's end but that it stops growing
            previous, dumped = dumped, self.dumped()
            if dumped and dumped == previous:
                break
        os.ftruncate(self._dump, 0)
        os.lseek(self._dump, 0, os.SEEK_SET)
        return dumped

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

    def release(self) -> None:
        """Kills it if it still runs. Nothing more can be received."""
        self.reap()
        os.close(self._dump)
        with contextlib.suppress(OSError):  # a lane that cannot be mapped is not used again
            self._arena.check_in(self._lane)
        del self.channel, self.status, self._lane, self._arena, self._process
