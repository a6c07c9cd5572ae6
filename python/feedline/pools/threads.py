"""Workers that are threads: start_method="thread", and the one that loads when there are none."""

import contextlib
import copy
import dataclasses
import functools
import queue
import sys
import threading
import weakref
from time import monotonic

from feedline import _core
from feedline.base import LoaderError, Location, Phase, affinity, gate, lifetime, reports, stacks
from feedline.model import Generators, Identity, Job
from feedline.model.messages import Alive, Deferred, Drained, Failed, Loaded, Outcome, Task
from feedline.pools.protocol import (
    AT_EXIT_SECONDS,
    RETIREMENT_SECONDS,
    Ending,
    Event,
    Fault,
    identities,
)
from feedline.worker.producer import Producer, exit_code

_JOIN_SLICE_SECONDS = 0.02
_SPARE_BLOCKS = 4
_SAMPLE, _WRITE = int(Phase.SAMPLE), int(Phase.WRITE)  # the core takes plain integers faster

# Threads that are finishing a sample of an epoch that is over, each with the end of its time.
_retiring: weakref.WeakKeyDictionary["_Worker", float] = weakref.WeakKeyDictionary()


class _Worker(threading.Thread):
    """Answers tasks until it gets None. If it dies, its last event is a Fault."""

    def __init__(
        self, job: Job, identity: Identity, events: queue.SimpleQueue[tuple[int, Event]]
    ) -> None:
        super().__init__(name=f"DataLoader worker {identity.id}", daemon=True)
        self.status = _core.Status()
        self.tasks: queue.SimpleQueue[Task | Deferred | None] = queue.SimpleQueue()
        self._backlog: list[Task | Deferred | None] = []  # taken from `tasks` ahead of their turn
        self.memory = _core.Memory(spare_blocks=_SPARE_BLOCKS)
        self.activity = gate.Activity(self.status)
        self.entered = threading.Event()
        self._cpus = affinity.unpinned_cpus()
        self._dataset = (job.stands_for or job).dataset
        self._job, self._identity, self._events = job, identity, events

    def run(self) -> None:
        try:
            self.serve()
        except BaseException as error:
            self._tell(Fault(functools.partial(_explain_death, error)))

    def _tell(self, event: Event) -> None:
        self._events.put((self._identity.id, event))

    def serve(self) -> None:
        job, activity = self._job, self.activity
        activity.thread, identity = self.ident, None if job.policy.anonymous else self._identity
        try:
            job.framework.enter_thread(identity, job.dataset)
        finally:
            self.entered.set()
        affinity.run_on(self._cpus)
        self._wait_for_forerunners()
        with activity:
            hooks = self._tell, self._upcoming, activity.__enter__
            producer = Producer(job, self._identity, self.status, self.memory, *hooks)
        backlog = self._backlog
        with contextlib.closing(producer):
            while (task := backlog.pop(0) if backlog else self.tasks.get()) is not None:
                if self.status.cancelled:
                    break
                with activity:
                    self._tell(self._load(producer, task))
                producer.rest()

    def _upcoming(self) -> list[Task | Deferred | None]:
        while not self.tasks.empty():
            self._backlog.append(self.tasks.get())
        return self._backlog

    def _wait_for_forerunners(self) -> None:
        """The dataset need not be safe for two threads, so an earlier epoch's must be out of it."""
        for other, deadline in list(_retiring.items()):
            while other._dataset is self._dataset and monotonic() < deadline:
                other.join(_JOIN_SLICE_SECONDS)
                if self.status.cancelled or not other.is_alive():
                    break
                self._tell(Alive())

    def _load(self, producer: Producer, task: Task | Deferred) -> Outcome:
        if isinstance(task, Deferred):
            self.status.phase = _SAMPLE
            drawn = task.drawn = task.draw()
            if isinstance(drawn, (Failed, Drained)):
                return drawn
            task = drawn
        outcome = producer.produce(task)
        if type(outcome) is Loaded and outcome.batch is not None:
            self.status.phase = _WRITE
            try:
                _core.adopt(outcome.batch.arrays, self.memory)
            except MemoryError as error:
                return producer.failure(error)
        return outcome


def _retire(worker: _Worker, deadline: float) -> None:
    _retiring[worker], reference = deadline, weakref.ref(worker)

    def finish_before_exit() -> None:
        if lifetime.exiting and (running := reference()):
            running.join(max(min(deadline - monotonic(), AT_EXIT_SECONDS), 0))

    if not lifetime.exiting:
        lifetime.on_release(worker, finish_before_exit)


def _explain_death(error: BaseException, at: Location) -> LoaderError:
    stack = stacks.render(stacks.frames_of(error.__traceback__))
    if isinstance(error, SystemExit):
        return reports.crashed(at, exit_code(error), stack)
    crash = reports.crashed(at, None, stack)
    crash.__cause__ = error
    return crash


def _own_copy(job: Job) -> Job:
    """Sharding code sets attributes on the dataset, and expects other workers not to see them."""
    if job.policy.anonymous or not (job.iterable or job.worker_init_fn):
        return job
    dataset = copy.copy(job.dataset)
    if hasattr(dataset, "__del__"):
        # The copy's finalizer would close what it shares with the original. Python looks for
        # __del__ on the class alone, so the only way to switch it off is to change the class.
        kind = type(dataset)
        harmless = {"__del__": lambda _: None, "__slots__": ()}
        dataset.__class__ = type(kind.__name__, (kind,), harmless)
    return dataclasses.replace(job, dataset=dataset)


class ThreadPool:
    """A Pool of threads. One cannot be killed: if it outlasts `close`, it ends with its sample."""

    def __init__(self, job: Job, base_seed: int) -> None:
        self._events: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()
        self._pads = job.collate_fn is not None  # only a collate_fn asks for zeroed memory
        self._workers = [
            _Worker(_own_copy(job), each, self._events) for each in identities(job, base_seed)
        ]
        try:
            for worker in self._workers:
                worker.start()
                worker.entered.wait()  # it reads global settings that the caller may change next
        except BaseException:
            self.close(Ending.URGENT)
            raise

    def submit(self, worker: int, task: Task | Deferred) -> None:
        self._workers[worker].tasks.put(task)

    def poll(self, awaited: int | None, seconds: float) -> list[tuple[int, Event]]:
        events, waiting = [], self._events
        if seconds and waiting.empty():
            worker = self._workers[awaited or 0]
            if worker.activity.held:
                worker.activity.let_in()
            if self._pads:
                worker.memory.zero_a_spare()
            try:
                events.append(waiting.get(timeout=seconds))
            except queue.Empty:
                return events
        while not waiting.empty():
            events.append(waiting.get())
        return events

    def inspect(self, worker: int) -> Location:
        status = self._workers[worker].status
        return Location(Phase(status.phase), worker, status.position, start_method="thread")

    def stack(self, worker: int) -> str:
        frame = sys._current_frames().get(self._workers[worker].ident or 0)
        return stacks.render(stacks.frames_of(frame))

    def restart(self, worker: int, same_seeds: bool) -> None:
        raise NotImplementedError("a thread cannot be killed, so Options refuses max_restarts")

    def dismiss(self) -> None:
        for worker in self._workers:
            worker.tasks.put(None)

    def close(self, ending: Ending) -> None:
        workers, self._workers, started = self._workers, [], monotonic()
        for worker in workers:
            worker.status.cancelled = True
            worker.tasks.put(None)
            worker.memory.stop_keeping()
        for worker in workers:
            while worker.is_alive() and worker is not threading.current_thread():
                if monotonic() - started > (Ending.URGENT if ending.is_urgent else ending).value:
                    if ending is Ending.URGENT:
                        worker.activity.overdue = True
                    else:
                        _retire(worker, started + RETIREMENT_SECONDS)
                    break
                worker.join(_JOIN_SLICE_SECONDS)
        ThreadPool.poll(self, None, 0)  # drops the batches that nobody will take


class LockstepPool(ThreadPool):
    """One thread that seeds the training loop's own generators, and has them on loan to load.

    The caller's thread lends them and takes them back, so it has them again after a timeout too.
    """

    def __init__(self, job: Job, base_seed: int) -> None:
        self._generators = Generators(job.framework, {} if job.iterable else job.named_generators)
        self._loan = contextlib.ExitStack()
        self._unanswered = 0
        super().__init__(job, base_seed)

    def submit(self, worker: int, task: Task | Deferred) -> None:
        if not self._unanswered:
            self._loan.enter_context(self._generators.borrowed())
        self._unanswered += 1
        super().submit(worker, task)

    def poll(self, awaited: int | None, seconds: float) -> list[tuple[int, Event]]:
        events = super().poll(awaited, seconds)
        self._unanswered -= sum(isinstance(event, Outcome) for _, event in events)
        if not self._unanswered:
            self._loan.close()
        return events

    def close(self, ending: Ending) -> None:
        with self._loan:
            super().close(ending)
