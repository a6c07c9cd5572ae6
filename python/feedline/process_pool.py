"""Workers that are processes."""

import dataclasses
import errno
import functools
import gc
import pickle
from collections.abc import Iterable
from time import monotonic, sleep
from typing import Any

import cloudpickle

from . import _core, child, messages, postmortem, reports, shutdown, stacks
from .arena import Arena
from .descriptors import fill_standard_descriptors
from .errors import LoaderError
from .fields import PRIVATE_MEMORY, FlatBatch
from .job import Identity, Job
from .launch import Launcher, Start
from .messages import Alive, Failed, Notice, Order, Retry, Starved, Trim, Trimmed
from .phase import Location, Phase
from .pool import Ending, Pool
from .process_worker import ProcessWorker
from .schedule import Task

_WARM_FLOOR_BYTES = 4 << 20
_LAST_WORDS_SECONDS = 0.2  # for a crashing worker to write its stack
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.ENOMEM)


class ProcessPool(Pool):
    def __init__(
        self, job: Job, base_seed: int, arena: Arena, launcher: Launcher, lookahead_bytes: int
    ) -> None:
        super().__init__(job, base_seed)
        self._arena, self._launcher = arena, launcher
        self._warm_floor_bytes = max(_WARM_FLOOR_BYTES, lookahead_bytes // len(self.queues))
        self._dumps = pickle.dumps if job.options.start_method == "fork" else cloudpickle.dumps
        self._kills_before = postmortem.out_of_memory_kills()
        self._workers: list[ProcessWorker] = []
        self._channels: list[_core.Channel] = []
        self._dismissed = False
        self._relief_step, self._relieved = 0, -1
        self.stop_on_release(functools.partial(shutdown.stop, self._workers))
        fill_standard_descriptors()
        try:
            with launcher.starting(job) as start:
                for number in range(len(self.queues)):
                    identity = Identity(number, len(self.queues), base_seed)
                    _core.uninterrupted(functools.partial(self._start, start, identity))
            self.cut_connections = launcher.cut_connections
        except BaseException:
            self.stop(Ending.URGENT)
            raise

    def _start(self, start: Start, identity: Identity) -> None:
        # Those in flight, the one that the caller has, the one before, and one for fragments.
        warm_batches = self.job.options.prefetch_factor + 3
        try:
            worker = ProcessWorker(
                start, self._arena, identity, warm_batches, self._warm_floor_bytes
            )
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            at = self.locate(-1, None, Phase.BOOT, 0)
            raise self._exhausted(at, Starved(_core.CHANNEL_BYTES, error.errno)) from None
        self._workers.insert(identity.id, worker)
        self._channels = [worker.channel for worker in self._workers]

    @property
    def stopped(self) -> bool:
        return not self._workers

    def submit(self, task: Task, order: Order) -> None:
        try:
            data = messages.encode(order, self._dumps)
        except Exception as error:
            task.outcome = Failed(error, Phase.SAMPLE, 0)
            return
        self._relief_step = 0
        self.queues[task.worker].append(task)
        self._channels[task.worker].send(data)

    def collect(self, worker: int | None) -> None:
        if worker is None or self.starving:
            for number in range(len(self._workers)):
                self._collect(number)
        else:
            self._collect(worker)

    def _collect(self, number: int) -> None:
        worker = self._workers[number]
        while (message := self._receive(number)) is not None:
            self.heard_at[number] = monotonic()
            kind = type(message)
            if kind is Starved:
                worker.starved, self.starving = message, True
            elif kind is Trimmed:
                worker.trims_owed -= 1
            elif kind is Notice:
                reports.log.warning(message.text)
            elif kind is not Alive:
                self.queues[number].popleft().outcome = message
                if number == self._relieved:
                    self._relief_step = 0

    def _receive(self, number: int) -> Any:
        try:
            return self._workers[number].receive()
        except OSError as error:  # this process has no room to map the worker's batch
            at = self.locate(number, self.queues[number][0], Phase.WRITE, 0)
            raise self._exhausted(
                at, Starved(self._arena.reserved_bytes, error.errno or 0)
            ) from None

    def wait(self, worker: int | None, seconds: float) -> bool:
        channels = self._channels
        reading = None if worker is None or self.starving else channels[worker]
        # A broken channel would end every wait at once.
        return _core.wait([each for each in channels if not each.broken], reading, seconds)

    def find_death(self) -> tuple[int, LoaderError] | None:
        for number, worker in enumerate(self._workers):
            if not self._dismissed and worker.is_dying():
                cause = worker.channel.cause
                worker.wait_for_exit(functools.partial(float, monotonic() + _LAST_WORDS_SECONDS))
                exit_code = _core.uninterrupted(worker.reap)
                if cause:  # we may have had to finish it off
                    exit_code = cause - child.EXITED if cause >= child.EXITED else -cause
                at, address = self.whereabouts(number), worker.status.fault_address
                dumped = worker.dumped()
                return number, postmortem.explain(
                    at, exit_code, dumped, address, self._kills_before
                )
        return None

    def status(self, worker: int) -> _core.Status:
        return self._workers[worker].status

    def pid(self, worker: int) -> int:
        return self._workers[worker].pid

    def stack(self, worker: int) -> tuple[str, bool]:
        if postmortem.is_stopped(self.pid(worker)):
            return "", True
        return stacks.render(stacks.parse(self._workers[worker].dump_stack(), crashed=False)), False

    def replace(self, worker: int, same_seeds: bool) -> None:
        identity = self._workers[worker].identity
        if not same_seeds:
            identity = dataclasses.replace(identity, generation=identity.generation + 1)
        _core.uninterrupted(lambda: self._workers.pop(worker).release())
        self.queues[worker].clear()
        self._kills_before = postmortem.out_of_memory_kills()
        with self._launcher.starting(self.job) as start:
            _core.uninterrupted(functools.partial(self._start, start, identity))

    def relieve(self, worker: int, undelivered: Iterable[FlatBatch]) -> int:
        """Retries; then twice has everyone give back what they can; then retries a last time.

        A starved worker that is not awaited stays so, which is what prefetching less amounts to.
        """
        for other in self._workers:
            if other.trims_owed:
                return other.identity.id
        awaited = self._workers[worker]
        if not awaited.starved:
            self.starving = any(each.starved for each in self._workers)
            return worker
        step = self._relief_step if self._relieved == worker else 0
        self._relief_step, self._relieved = step + 1, worker
        if step == 4 and self._arena.others_reserved_bytes():
            sleep(2 * child.IDLE_TRIM_SECONDS)  # their idle workers give memory back unprompted
            step = 3
        if step in (0, 3):
            awaited.starved = None
            awaited.channel.send(messages.encode(Retry()))
        elif step < 3:
            for batch in undelivered:
                _core.adopt(batch.arrays, PRIVATE_MEMORY)
            if step == 2 and self._arena.held_bytes > 2 * awaited.starved.needed_bytes:
                gc.collect()  # batches in unreachable cycles
            Arena.shrink_all()
            for other in self._workers:
                other.trims_owed += 1
                other.channel.send(messages.encode(Trim()))
        else:
            raise self._exhausted(self.whereabouts(worker), awaited.starved)
        return worker

    def _exhausted(self, at: Location, starved: Starved) -> LoaderError:
        arena = self._arena
        return reports.exhausted(
            at,
            starved.needed_bytes,
            arena.reserved_bytes + arena.others_reserved_bytes(),
            arena.held_bytes,
            arena.directory,
            starved.errno,
        )

    def dismiss(self) -> None:
        if not self._dismissed:
            self._dismissed = True
            for channel in self._channels:
                channel.close()

    def stop(self, ending: Ending) -> None:
        self._channels = []
        _core.uninterrupted(functools.partial(shutdown.stop, self._workers, ending))
        for tasks in self.queues:
            tasks.clear()
        # A traceback can keep this object alive long after its loader has gone.
        vars(self).pop("_arena", None)
        vars(self).pop("_launcher", None)
