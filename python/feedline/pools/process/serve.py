"""The life of a worker process, from the inside."""

import contextlib
import faulthandler
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from feedline import _core
from feedline.base import Phase, stacks
from feedline.model import PRIVATE_MEMORY, Array, Identity, Job, seeding
from feedline.model.messages import Alive, Failed, Loaded, Outcome
from feedline.pools.process import hygiene
from feedline.pools.process.wire import CODEC, Retry, Spilled, Starved, Trim, Trimmed
from feedline.worker.producer import Producer, exit_code

STACK_SIGNAL, ROLL_CALL_SIGNAL = signal.SIGRTMIN + 9, signal.SIGRTMIN + 10
# A worker kills its channel with a signal's number as the cause, or with this plus its exit code.
EXITED = 256

_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
IDLE_TRIM_SECONDS = 0.2
_SPILL_BYTES = 32 << 10
_WRITE = int(Phase.WRITE)  # the core takes a plain integer several times faster


class Endpoints(NamedTuple):
    """The descriptors through which a worker reaches the training process."""

    channel_memory: int
    socket: int
    lane: int
    dump: int  # stacks, and the memory map after a bus error


class Setup(NamedTuple):
    """What a worker needs besides its job: who it is, and how to use its lane."""

    identity: Identity
    warm_batches: int
    warm_floor_bytes: int
    held_blocks: Sequence[tuple[int, int]] = ()


class _Stop(BaseException):
    """The training process has closed or killed the channel."""


def serve(setup: Setup, fds: Endpoints, get_job: Callable[[], Job]) -> None:
    channel = _core.Channel(owner=False, memory_fd=fds.channel_memory, socket_fd=fds.socket)
    for fd in fds:
        os.set_inheritable(fd, False)
    _report_crashes(channel, fds.dump)
    try:
        with _stack_dumped_on_hard_exit(fds.dump, channel.status):
            _Worker(setup, fds, channel).run(get_job)
    except _Stop:
        pass
    except SystemExit as request:
        os.write(fds.dump, stacks.dump(stacks.frames_of(request.__traceback__)))
        # The exit itself may be delayed by threads or children that the dataset has started.
        channel.kill(EXITED + exit_code(request))
        raise


def _report_crashes(channel: _core.Channel, dump_fd: int) -> None:
    faulthandler.disable()
    for number in _FATAL_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # Paddle's would print pages of C++ frames
    faulthandler.enable(dump_fd)
    faulthandler.register(STACK_SIGNAL, dump_fd)
    _core.report_fatal_signals(channel, dump_fd)
    _core.answer_roll_calls(ROLL_CALL_SIGNAL, channel.status)
    _core.outlive_termination(channel.status)


@contextlib.contextmanager
def _stack_dumped_on_hard_exit(dump_fd: int, worker: _core.Status) -> Iterator[None]:
    """os._exit runs no handler and raises no audit event, so only a wrapper can see it called."""
    hard_exit, pid = os._exit, os.getpid()

    def dump_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            worker.blame_this_thread()
            with contextlib.suppress(OSError):
                faulthandler.dump_traceback(dump_fd)
        hard_exit(status)

    os._exit = dump_and_exit
    try:
        yield
    finally:
        os._exit = hard_exit


class _Worker:
    """Answers each task in turn, until the channel is closed or killed."""

    def __init__(self, setup: Setup, fds: Endpoints, channel: _core.Channel) -> None:
        self._identity = setup.identity
        self._dump_fd = fds.dump
        self._channel = channel
        self._status = channel.status
        self._writer = _core.LaneWriter(
            fds.lane, setup.held_blocks, channel.returns, setup.warm_batches, setup.warm_floor_bytes
        )
        self._memory = _core.Memory(self._writer)
        self._backlog: deque[Any] = deque()  # tasks that it has received ahead of their turn

    def run(self, get_job: Callable[[], Job]) -> NoReturn:
        status = self._status
        status.phase = Phase.LOAD
        try:
            producer = self._start(get_job())
        except Exception as error:
            while True:
                self._next_task()
                self._tell(Failed(error, Phase.LOAD))
        try:
            while True:
                task = self._next_task()
                outcome = task if type(task) is Failed else producer.produce(task)
                if status.cancelled:
                    raise _Stop
                self._answer(outcome, producer)
                producer.rest()
        except _Stop:
            producer.close()
            raise

    def _start(self, job: Job) -> Producer:
        if job.options.start_method != "fork":
            _report_crashes(self._channel, self._dump_fd)  # imports install handlers of their own
            self._tell(Alive())
        hygiene.keep_freed_memory()
        job.framework.identify_process(self._identity, job.dataset)
        seeding.seed_worker(self._identity, job.framework)
        return Producer(job, self._identity, self._status, self._memory, self._tell, self._upcoming)

    def _next_task(self) -> Any:
        return self._backlog.popleft() if self._backlog else self._receive()

    def _upcoming(self) -> deque[Any]:
        while (task := self._receive(waits=False)) is not None:
            self._backlog.append(task)
        return self._backlog

    def _receive(self, waits: bool = True) -> Any:
        """The next task or Retry; a Failed for a task that cannot be read."""
        channel = self._channel
        while not channel.broken:
            data = channel.receive()
            if data is None:
                if channel.closed or not waits:
                    break
                self._writer.trim(everything=False)
                _core.wait([channel], None, IDLE_TRIM_SECONDS)
                continue
            try:
                message = CODEC.decode(data)
            except Exception as error:
                return Failed(error, Phase.SAMPLE)
            if type(message) is not Trim:
                return message
            _core.detach_inherited_blocks()
            self._writer.trim(everything=True)
            self._tell(Trimmed())
        if waits:
            raise _Stop
        return None

    def _answer(self, outcome: Outcome, producer: Producer) -> None:
        self._status.phase = _WRITE
        try:
            loaded = type(outcome) is Loaded and CODEC.encode_loaded(outcome, self._place)
        except Exception as error:
            loaded, outcome = False, producer.failure(error)
        self._send(loaded or CODEC.encode(outcome))
        self._writer.end_batch()

    def _place(self, arrays: list[Array]) -> tuple[bytes, list[Any]]:
        while True:
            try:
                return _core.pack(arrays, self._memory)
            except OSError as error:
                starved = Starved(sum(array.nbytes for array in arrays), error.errno or 0)
            # Half a batch in shared memory could be just what an earlier batch is waiting for.
            _core.adopt(arrays, PRIVATE_MEMORY)
            self._writer.trim(everything=True)
            self._tell(starved)
            while not isinstance(message := self._receive(), Retry):
                self._backlog.append(message)

    def _tell(self, message: object) -> None:
        self._send(CODEC.encode(message))

    def _send(self, data: bytes) -> None:
        if len(data) > _SPILL_BYTES:
            with contextlib.suppress(OSError):  # it can still stream through the channel
                manifest, _ = _core.pack([np.frombuffer(data, np.uint8)], self._memory)
                data = CODEC.encode(Spilled(manifest))
        sent = self._channel.send(data)
        while not sent:
            if self._channel.broken:
                raise _Stop
            sent = self._channel.wait_for_room(IDLE_TRIM_SECONDS)
