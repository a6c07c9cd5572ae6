"""One pass over the data: the only iterator, whatever the dataset and the workers are.

    cursor -> schedule -> pool -> schedule -> caller
     tasks     assigns    loads   reorders

The sampler is drawn from at fixed points of the caller's own calls, never when a worker happens to
finish, so the caller's use of the global generators interleaves with it the same way in every run.
"""

import itertools
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from feedline.base import Phase, WorkerCrashed, WorkerTimeout, lifetime, reports
from feedline.crew import Crew
from feedline.model import FlatBatch, Interval, Policy, Skipped, Stats, remote_error
from feedline.model.messages import Drained, Failed, Loaded, Notice, Stuck
from feedline.order import Cursor, Slot
from feedline.order.window import Window
from feedline.pools.protocol import Ending, Fault
from feedline.watchdog import PATROL_SECONDS, Watchdog


class Epoch:
    """Keeps tasks in flight, and gives each batch once. Any exception ends it and its workers."""

    def __init__(self, crew: Crew, cursor: Cursor, policy: Policy, stats: Stats) -> None:
        self._crew, self._cursor, self._policy, self._stats = crew, cursor, policy, stats
        self._schedule, self._watchdog = crew.schedule, Watchdog(crew, cursor, stats)
        self._window = Window(policy)
        self._next_patrol = monotonic() + PATROL_SECONDS
        self._process = lifetime.process
        self._ended = False
        # The name of the exception that ended the epoch, kept until a later next() reports it.
        self._cut_short_by: str | None = None
        stats.skipped = []
        with crew.lock:
            self._turn = crew.take_turn()
            crew.schedule.clear(cursor.first_worker)
            try:
                # This becomes None once there are no more.
                self._tasks: Iterator[Any] | None = cursor.tasks(crew.base_seed)
                if policy.fills_at_start:
                    self._fill(0)
            except BaseException:
                crew.close(Ending.URGENT)
                raise

    def next(self, prepare: Callable[[FlatBatch], None] | None = None) -> FlatBatch:
        """`prepare` runs under the lock, and the batch counts as delivered only if it returns."""
        if lifetime.process is not self._process:
            raise reports.inherited()
        crew = self._crew
        with crew.lock:
            if self._ended:
                lifetime.leave_if_exiting()
                kind, self._cut_short_by = self._cut_short_by, None
                raise StopIteration if kind is None else reports.cut_short(kind)
            if crew.turn != self._turn:
                raise reports.superseded()
            try:
                batch = self._next(prepare)
            except BaseException as error:
                self._abort(error)
                raise
            if batch is None:
                self._ended = self._cursor.finished = True
                if not self._policy.persistent:
                    crew.close(Ending.ORDERLY)
                raise StopIteration
            return batch

    def upcoming(self, count: int) -> list[FlatBatch]:
        """For `prepare`: of the next `count` batches, those that are ready."""
        # A worker that was replaced now would load the uncounted batch in hand again.
        self._listen(None, 0, heals=False)
        outcomes = (slot.outcome for slot in self._schedule.ready())
        batches = (each.batch for each in outcomes if type(each) is Loaded and each.batch)
        return list(itertools.islice(batches, count))

    def abort(self, cause: BaseException) -> None:
        """For an exception outside next(). A thread that is inside ends the epoch itself."""
        if lifetime.process is not self._process or self._ended:
            return
        if not self._crew.lock.acquire(blocking=False):
            self._cut_short_by = type(cause).__name__
            return
        try:
            self._abort(cause)
        finally:
            self._crew.lock.release()

    def _abort(self, cause: BaseException) -> None:
        if self._ended or self._crew.turn != self._turn:
            return
        self._ended, self._cut_short_by = True, type(cause).__name__
        self._watchdog.death = None  # its traceback refers to this object, which would be a cycle
        urgent = isinstance(cause, WorkerCrashed | WorkerTimeout | KeyboardInterrupt)
        try:
            if isinstance(cause, Exception):  # some training loops swallow it
                reports.log.error(reports.epoch_failed(cause))
        finally:
            self._crew.close(Ending.URGENT if urgent else Ending.ORDERLY)

    def _next(self, prepare: Callable[[FlatBatch], None] | None) -> FlatBatch | None:
        schedule, started = self._schedule, monotonic()
        if self._cut_short_by or lifetime.exiting:
            self._leave_if_told()
        if started > self._next_patrol:
            self._next_patrol = started + PATROL_SECONDS
            self._listen(None, 0)
            self._watchdog.check_all()
        batch = None
        while batch is None:
            self._fill(1)
            slot = schedule.take() or self._wait()
            if slot is None:
                return None
            outcome = slot.outcome
            if type(outcome) is Loaded:
                batch = outcome.batch
                if prepare and batch is not None:
                    prepare(batch)
                self._deliver(slot, outcome)
            elif type(outcome) is Failed:
                at = self._crew.locate(slot, outcome.phase, outcome.position)
                raise remote_error.annotate(outcome.error, at)
            elif type(outcome) is Drained:
                self._cursor.drain(slot.worker or 0, outcome)
                self._tasks = None if schedule.all_drained else self._tasks
        more_to_submit = self._tasks or self._policy.persistent or schedule.unassigned
        if not (more_to_submit or any(schedule.queues)):
            self._crew.pool.dismiss()  # the workers exit while the last batches are in use
        waited, stats = monotonic() - started, self._stats
        stats.wait_seconds += waited
        if stats.timeline is not None:
            stats.timeline.append(Interval(None, "wait", stats.batches, started, waited))
        return batch

    def _leave_if_told(self) -> None:
        lifetime.leave_if_exiting()
        if self._cut_short_by:  # in another thread that shares this epoch
            raise reports.cut_short(self._cut_short_by)

    def _fill(self, beyond_depth: int) -> None:
        schedule, window = self._schedule, self._window
        if self._watchdog.death:
            return
        while self._tasks and len(schedule.slots) < window.depth + beyond_depth:
            drawn = next(self._tasks)
            if type(drawn) is not Drained:
                schedule.add(drawn)
            if type(drawn) is Drained or type(drawn) is Failed:
                self._tasks = None
            elif self._policy.samples_in_flight:
                window.note_task(drawn)
        if not self._dispatch():
            self._listen(None, 0)  # a worker may have become free during the training step
            self._dispatch()

    def _dispatch(self) -> bool:
        """False if a slot has to wait for a free worker."""
        while self._schedule.unassigned:
            if (slot := self._schedule.assign()) is None:
                return False
            if not self._schedule.queues[slot.worker or 0]:
                self._watchdog.hear(slot.worker or 0)  # it was rightly silent until now
            self._crew.submit(slot, self._cursor)
        return True

    def _listen(self, awaited: int | None, seconds: float, heals: bool = True) -> None:
        crew = self._crew
        for worker, event in crew.pool.poll(awaited, seconds):
            if type(event) is Stuck:
                self._watchdog.stuck[worker] = event
                continue
            self._watchdog.hear(worker)
            if isinstance(event, (Loaded, Failed, Drained)):
                self._schedule.queues[worker].popleft().outcome = event
                if self._policy.lookahead_bytes and type(event) is Loaded:
                    self._window.note_batch(event.nbytes)
            elif type(event) is Fault:
                crew.faults.setdefault(worker, event)
            elif type(event) is Notice:
                reports.log.warning(event.text)
        if crew.faults and heals:
            self._watchdog.look_at_faults()

    def _wait(self) -> Slot | None:
        """The next slot to deliver; None at the end."""
        schedule, since, seconds = self._schedule, monotonic(), 0.0
        while schedule.slots:
            # A slot with no worker yet waits behind what an earlier epoch left in their queues.
            self._listen(schedule.slots[0].worker or 0, seconds)
            if self._tasks and len(schedule.slots) <= self._window.depth:
                self._fill(1)  # batches that have arrived meanwhile have widened the window
            if schedule.unassigned:
                self._dispatch()
            if slot := schedule.take():
                return slot
            self._leave_if_told()
            seconds = self._watchdog.check(schedule.slots[0].worker or 0, since)
        if self._watchdog.death and self._tasks:
            raise self._watchdog.death
        return None

    def _deliver(self, slot: Slot, loaded: Loaded) -> None:
        task = slot.task
        assert task is not None and slot.worker is not None
        if loaded.skipped:
            self._count_skipped(slot, loaded.skipped)
        self._cursor.deliver(slot.worker, task, loaded)
        self._stats.add(loaded, slot.worker, task)

    def _count_skipped(self, slot: Slot, failures: list[tuple[int, BaseException]]) -> None:
        limit, count = self._crew.job.options.max_skipped, self._cursor.skipped
        for position, error in failures:
            at = self._crew.locate(slot, Phase.FETCH, position)
            count += 1
            if count > limit:
                raise remote_error.annotate(error, at, limit)
            reports.log.warning(reports.skipped(at, error, count, limit))
            self._stats.skipped.append(Skipped(at.sample, error))
        self._cursor.count_skipped(len(failures))
