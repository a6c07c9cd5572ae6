"""Workers that are threads: start_method="thread", and the one that loads when there are none."""

import copy
import dataclasses
import functools
import queue
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

from . import _core, affinity, fork_gate, reports, stacks
from .errors import LoaderError
from .job import Identity, Job
from .messages import Alive, Loaded, Notice, Order
from .phase import Phase
from .pool import RETIREMENT_SECONDS, Ending, Pool, is_urgent
from .producer import Producer, exit_code
from .schedule import Task

# The sampler's next task. It has an outcome already if the sampler has failed or ended.
Draw = Callable[[], Task]

_JOIN_SLICE_SECONDS = 0.02
_SPARE_BLOCKS = 4

# Threads that are finishing a sample of an epoch that is over, each with the end of its time.
_retiring: weakref.WeakKeyDictionary["_Worker", float] = weakref.WeakKeyDictionary()


class _Worker(threading.Thread):
    def __init__(
        self, job: Job, identity: Identity, answers: queue.SimpleQueue[Any], draw: Draw | None
    ) -> None:
        super().__init__(name=f"DataLoader worker {identity.id}", daemon=True)
        self.status = _core.Status()
        self.orders: queue.SimpleQueue[tuple[Task, Order] | None] = queue.SimpleQueue()
        self.memory = _core.Memory(spare_blocks=_SPARE_BLOCKS)
        self.activity = fork_gate.Activity(self.status)
        self._cpus = affinity.unpinned_cpus()
        self.entered = threading.Event()
        self.ended_by: BaseException | None = None
        self._job, self._identity, self._answers, self._draw = job, identity, answers, draw

    def run(self) -> None:
        try:
            self.serve()
        except BaseException as error:  # or its owner would wait for it for ever
            self.ended_by = error
            self._answer(Alive())

    def _answer(self, message: object) -> None:
        self._answers.put((self._identity.id, message))

    def serve(self) -> None:
        job, status = self._job, self.status
        try:
            job.framework.enter_thread(
                self._identity if job.options.num_workers else None, job.dataset
            )
        finally:
            self.entered.set()
        affinity.run_on(self._cpus)
        self._wait_for_forerunners()
        pause = self.activity.pause
        producer = Producer(job, self._identity, status, self.memory, self._answer, pause)
        with self.activity:
            producer.start()
        while (work := self.orders.get()) and not status.cancelled:
            with self.activity:
                self._answer(self._load(producer, *work))
            del work  # its task will hold the batch
            status.phase = Phase.IDLE
            producer.idle_since = monotonic()

    def _wait_for_forerunners(self) -> None:
        """The dataset need not be safe for two threads, so an earlier epoch's must be out of it."""
        for other, deadline in list(_retiring.items()):
            while other._job.dataset is self._job.dataset and monotonic() < deadline:
                other.join(_JOIN_SLICE_SECONDS)
                if self.status.cancelled or not other.is_alive():
                    break
                self._answer(Alive())

    def _load(self, producer: Producer, task: Task, order: Order) -> object:
        if self._draw and task.indices is None:
            self.status.phase = Phase.SAMPLE
            drawn = self._draw()
            if drawn.outcome is not None:
                return drawn.outcome
            order.number = task.number = drawn.number
            order.indices = task.indices = drawn.indices
        outcome = producer.produce(order)
        if type(outcome) is Loaded and outcome.batch is not None:
            self.status.phase = Phase.WRITE
            try:
                _core.adopt(outcome.batch.arrays, self.memory)
            except MemoryError as error:
                return producer.failure(error)
        return outcome


def _own_copy(job: Job) -> Job:
    """Sharding code sets attributes on the dataset, and expects other workers not to see them."""
    if not job.options.num_workers or not (job.iterable or job.worker_init_fn):
        return job
    dataset = copy.copy(job.dataset)
    if hasattr(dataset, "__del__"):  # it would close what the copy shares with the original
        kind = type(dataset)
        dataset.__class__ = type(
            kind.__name__, (kind,), {"__del__": lambda _: None, "__slots__": ()}
        )
    return dataclasses.replace(job, dataset=dataset)


def _stop(workers: list[_Worker], ending: Ending) -> None:
    """A thread cannot be killed: one that outlasts the grace ends when its sample returns."""
    for worker in workers:
        worker.status.cancelled = True
        worker.orders.put(None)
    started = monotonic()
    while workers:
        worker = workers.pop()
        worker.memory.stop_keeping()
        while worker.is_alive() and worker is not threading.current_thread():
            urgent = is_urgent(ending)
            if monotonic() - started > (Ending.URGENT if urgent else ending).seconds:
                if ending is Ending.URGENT:
                    worker.activity.overdue = True
                else:
                    _retiring[worker] = started + RETIREMENT_SECONDS
                break
            worker.join(_JOIN_SLICE_SECONDS)


class ThreadPool(Pool):
    def __init__(self, job: Job, base_seed: int, draw: Draw | None = None) -> None:
        super().__init__(job, base_seed)
        self._answers: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._workers = [
            _Worker(
                _own_copy(job), Identity(number, len(self.queues), base_seed), self._answers, draw
            )
            for number in range(len(self.queues))
        ]
        self._running = list(self._workers)
        self.stop_on_release(functools.partial(_stop, self._running))
        for worker in self._workers:
            worker.start()
            worker.entered.wait()  # it reads global settings that the caller may change next

    @property
    def stopped(self) -> bool:
        return not self._running

    def submit(self, task: Task, order: Order) -> None:
        self.queues[task.worker].append(task)
        self._workers[task.worker].orders.put((task, order))

    def collect(self, worker: int | None) -> None:
        while not self._answers.empty():
            self._accept(*self._answers.get())

    def _accept(self, worker: int, message: Any) -> None:
        self.heard_at[worker] = monotonic()
        if type(message) is Notice:
            reports.log.warning(message.text)
        elif type(message) is not Alive:
            self.queues[worker].popleft().outcome = message

    def wait(self, worker: int | None, seconds: float) -> bool:
        if worker is not None and self.job.collate_fn:
            self._workers[worker].memory.zero_a_spare()
        try:
            answer = self._answers.get(timeout=seconds)
        except queue.Empty:
            return False
        self._accept(*answer)
        return self._workers[answer[0]].ended_by is not None

    def find_death(self) -> tuple[int, LoaderError] | None:
        for number, worker in enumerate(self._workers):
            if (error := worker.ended_by) is not None:
                stack = stacks.render(stacks.frames_of(traceback.extract_tb(error.__traceback__)))
                code = exit_code(error) if isinstance(error, SystemExit) else None
                crash = reports.crashed(self.whereabouts(number), code, stack)
                if code is None:
                    crash.__cause__ = error
                return number, crash
        return None

    def status(self, worker: int) -> _core.Status:
        return self._workers[worker].status

    def stack(self, worker: int) -> tuple[str, bool]:
        frame = sys._current_frames().get(self._workers[worker].ident or 0)
        return stacks.render(
            stacks.frames_of(traceback.extract_stack(frame) if frame else [])
        ), False

    def dismiss(self) -> None:
        for worker in self._workers:
            worker.orders.put(None)

    def stop(self, ending: Ending) -> None:
        _core.uninterrupted(functools.partial(_stop, self._running, ending))
        self.collect(None)
        for tasks in self.queues:
            tasks.clear()
