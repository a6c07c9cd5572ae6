"""The life of a worker process, from the inside."""

import contextlib
import faulthandler
import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import _core, hygiene, messages, pickling, remote_error, reports, seeding, stacks
from .fields import PRIVATE_MEMORY, Array, FlatBatch
from .job import Identity, Job
from .messages import Alive, Failed, Loaded, Order, Outcome, Retry, Spilled, Starved, Trim, Trimmed
from .phase import Phase
from .producer import Producer, exit_code

STACK_SIGNAL = signal.SIGRTMIN + 9
# A worker kills its channel with a signal's number as the cause, or with this plus its exit code.
EXITED = 256

_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
IDLE_TRIM_SECONDS = 0.2
_SPILL_BYTES = 32 << 10


class Descriptors(NamedTuple):
    channel_memory: int
    socket: int
    lane: int
    dump: int  # stacks, and the memory map after a bus error


@dataclass(frozen=True)
class Setup:
    identity: Identity
    held_blocks: list[tuple[int, int]]
    warm_batches: int
    warm_floor_bytes: int


class _Stop(BaseException):
    """The owner has closed or killed the channel."""


def serve(setup: Setup, fds: Descriptors, get_job: Callable[[], Job]) -> None:
    channel = _core.Channel(owner=False, memory_fd=fds.channel_memory, socket_fd=fds.socket)
    for fd in fds:
        os.set_inheritable(fd, False)
    _report_crashes(channel, fds.dump)
    try:
        with _stack_dumped_on_hard_exit(fds.dump):
            _Worker(setup, fds, channel).run(get_job)
    except _Stop:
        pass
    except SystemExit as request:
        os.write(
            fds.dump, stacks.dump(stacks.frames_of(traceback.extract_tb(request.__traceback__)))
        )
        channel.kill(
            EXITED + exit_code(request)
        )  # its threads or children may delay the exit itself
        raise


def _report_crashes(channel: _core.Channel, dump_fd: int) -> None:
    faulthandler.disable()
    for number in _FATAL_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # Paddle's would print pages of C++ frames
    faulthandler.enable(dump_fd)
    faulthandler.register(STACK_SIGNAL, dump_fd)
    _core.report_fatal_signals(channel, dump_fd)


@contextlib.contextmanager
def _stack_dumped_on_hard_exit(dump_fd: int) -> Iterator[None]:
    hard_exit, pid = os._exit, os.getpid()

    def dump_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            with contextlib.suppress(OSError):
                faulthandler.dump_traceback(dump_fd)
        hard_exit(status)

    os._exit = dump_and_exit
    try:
        yield
    finally:
        os._exit = hard_exit


class _Worker:
    def __init__(self, setup: Setup, fds: Descriptors, channel: _core.Channel) -> None:
        self._identity = setup.identity
        self._dump_fd = fds.dump
        self._channel = channel
        self._status = channel.status
        self._writer = _core.LaneWriter(
            fds.lane, setup.held_blocks, channel.returns, setup.warm_batches, setup.warm_floor_bytes
        )
        self._memory = _core.Memory(self._writer)
        self._backlog: deque[Any] = deque()  # orders that came while starved

    def run(self, get_job: Callable[[], Job]) -> NoReturn:
        status = self._status
        status.phase = Phase.LOAD
        try:
            producer = self._start(get_job())
        except Exception as error:
            failed = Failed(remote_error.pack(error), Phase.LOAD, 0)
            while True:
                self._next_order()
                self._send(failed)
        while True:
            order = self._next_order()
            outcome = producer.produce(order) if isinstance(order, Order) else order
            if status.cancelled:
                raise _Stop
            self._answer(outcome, producer)
            status.phase = Phase.IDLE
            producer.idle_since = monotonic()

    def _start(self, job: Job) -> Producer:
        options, identity = job.options, self._identity
        if options.start_method != "fork":
            _report_crashes(self._channel, self._dump_fd)  # imports install handlers of their own
            self._send(Alive())
        hygiene.keep_freed_memory()
        job.framework.identify_process(identity, job.dataset)
        seeding.seed_worker(identity, job.framework)
        producer = Producer(job, identity, self._status, self._memory, self._send)
        producer.start()
        return producer

    def _next_order(self) -> Any:
        return self._backlog.popleft() if self._backlog else self._receive()

    def _receive(self) -> Any:
        """The next Order or Retry; a Failed for an order that cannot be read."""
        channel = self._channel
        while not channel.broken:
            data = channel.receive()
            if data is None:
                if channel.closed:
                    break
                self._writer.trim(everything=False)
                _core.wait([channel], None, IDLE_TRIM_SECONDS)
                continue
            try:
                message = messages.decode(data)
            except Exception as error:
                return Failed(error, Phase.SAMPLE, 0)
            if not isinstance(message, Trim):
                return message
            _core.detach_inherited_blocks()
            self._writer.trim(everything=True)
            self._send(Trimmed())
        raise _Stop

    def _answer(self, outcome: Outcome, producer: Producer) -> None:
        self._status.phase = Phase.WRITE
        if isinstance(outcome, Loaded):
            try:
                self._pack(outcome)
            except Exception as error:
                outcome = producer.failure(error)
        if isinstance(outcome, Failed):
            outcome = Failed(remote_error.pack(outcome.error), outcome.phase, outcome.position)
        self._send(outcome)
        self._writer.end_batch()

    def _pack(self, loaded: Loaded) -> None:
        if loaded.skipped:
            loaded.skipped = [(at, remote_error.pack(error)) for at, error in loaded.skipped]
        batch: FlatBatch | None = loaded.batch
        if batch is None:
            return
        try:
            objects = pickling.dump_objects(batch.objects) if batch.objects else b""
        except pickling.NotPortable as problem:
            path = batch.path_of_object(problem.number)
            raise reports.not_portable(path, "pickled", problem.error) from None
        manifest, dtypes = self._place(batch.arrays, loaded.nbytes)
        loaded.batch = batch.structure, manifest, dtypes, batch.atoms, objects, len(batch.objects)
        loaded.collate_seconds = monotonic() - loaded.started - loaded.fetch_seconds

    def _place(self, arrays: list[Array], nbytes: int) -> tuple[bytes, list[Any]]:
        while True:
            try:
                return _core.pack(arrays, self._memory)
            except OSError as error:
                starved = Starved(nbytes, error.errno or 0)
            # Half a batch in shared memory could be just what an earlier batch is waiting for.
            _core.adopt(arrays, PRIVATE_MEMORY)
            self._writer.trim(everything=True)
            self._send(starved)
            while not isinstance(message := self._receive(), Retry):
                self._backlog.append(message)

    def _send(self, message: object) -> None:
        data = messages.encode(message)
        if len(data) > _SPILL_BYTES:
            with contextlib.suppress(OSError):  # it can still stream through the channel
                manifest, _ = _core.pack([np.frombuffer(data, np.uint8)], self._memory)
                data = messages.encode(Spilled(manifest))
        sent = self._channel.send(data)
        while not sent:
            if self._channel.broken:
                raise _Stop
            sent = self._channel.wait_for_room(IDLE_TRIM_SECONDS)
