"""One pass over the data: the only iterator, whatever the workers are.

The sampler is drawn from at fixed points of the caller's own calls, never when a worker happens to
finish, so the caller's use of the global generators interleaves with it the same way in every run.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Any, NamedTuple

from . import lifetime, remote_error, reports
from .errors import WorkerCrashed, WorkerTimeout
from .fields import FlatBatch
from .messages import Drained, Failed, Loaded, Order, StreamPosition
from .phase import Phase
from .plan import Plan
from .pool import Ending, Pool
from .progress import Progress
from .schedule import Schedule, Task
from .seeding import Generators
from .stats import Span, Stats
from .watchdog import Watchdog

# Where any worker may take any batch, loading runs ahead of a slow one by up to this much.
LOOKAHEAD_BYTES = 256 << 20
_LOOKAHEAD_BATCHES_PER_WORKER = 32


class Skipped(NamedTuple):
    index: Any
    error: BaseException


@dataclasses.dataclass
class Record:
    """What epochs leave behind for their loader."""

    stats: Stats = dataclasses.field(default_factory=Stats)
    skipped: list[Skipped] = dataclasses.field(default_factory=list)
    warned_of_unsplit_stream: bool = False


class Epoch:
    def __init__(
        self, pool: Pool, plan: Plan, progress: Progress, record: Record, depth: int
    ) -> None:
        """`depth` tasks are kept in flight between calls."""
        job, options = pool.job, pool.job.options
        self._pool, self._plan, self._progress, self._record = pool, plan, progress, record
        self._stats = record.stats
        self._depth = self._least_depth = depth
        self._balanced = job.balanced
        self._iterable = job.iterable
        self._to_free_worker = self._balanced or (options.num_workers > 1 and not options.in_order)
        self._persistent = options.persistent_workers and options.num_workers > 0
        # With no workers, stock's thread draws each batch's indices just before it loads them.
        self._worker_draws = options.num_workers == 0 and options.seed is None
        # With no workers, seeding takes over the generators that the training loop uses too.
        self._lockstep = options.num_workers == 0 and options.seed is not None
        # The caller lends them, not the loading thread, so that it has them back after a timeout.
        self._loan = contextlib.ExitStack()
        if self._lockstep:
            self._lent = Generators(job.framework, {} if job.iterable else job.user_code)
        self._schedule = Schedule(
            options.pool_size,
            progress.next_stream if job.iterable else pool.next_worker,
            options.in_order,
            options.prefetch_factor if self._to_free_worker else None,
        )
        self._watchdog = Watchdog(pool)
        # Streams yet to be opened, and whether their dataset has missed the earlier epochs.
        self._unopened = dict.fromkeys(range(len(progress.streams)), progress.restored)
        self._drawing = True
        self._largest_bytes = 1.0
        self._pid = os.getpid()
        self._ended = False
        self._cut_short_by: str | None = None
        self._given_up_by: str | None = None  # an exception in another thread that shares this
        self._first_digests: list[int] = []
        record.skipped = self._skipped = list[Skipped]()
        with pool.lock:
            pool.epochs += 1
            self._turn = pool.epochs
            try:
                if options.num_workers == 0:
                    self._add(plan.draw())  # before the caller can change the sampler
                if not self._lockstep:
                    self._fill(depth)
            except BaseException:
                pool.stop(Ending.URGENT)
                raise

    def next(self, prepare: Callable[[FlatBatch], None] | None = None) -> FlatBatch:
        """Any exception ends the epoch and its workers.

        `prepare` runs under the lock, and the batch counts as delivered only if it returns.
        """
        if os.getpid() != self._pid:
            raise reports.inherited()
        pool = self._pool
        with pool.lock:
            lifetime.leave_if_exiting()
            if self._ended:
                kind, self._cut_short_by = self._cut_short_by, None
                raise StopIteration if kind is None else reports.cut_short(kind)
            if pool.epochs != self._turn:
                raise reports.superseded()
            try:
                self._leave_if_given_up()
                batch = self._next(prepare)
            except BaseException as error:
                self._abort(error)
                raise
            finally:
                if self._lockstep:
                    self._loan.close()
            if batch is None:
                self._finish()
                raise StopIteration
            return batch

    def upcoming(self, count: int) -> list[FlatBatch]:
        """For `prepare`: of the next `count` batches, those that are ready."""
        self._pool.collect(None)
        return list(itertools.islice(_batches(self._schedule.ready()), count))

    def abort(self, cause: BaseException) -> None:
        """For an exception outside next(). A thread that is inside ends the epoch itself."""
        if os.getpid() != self._pid:
            return
        if not self._pool.lock.acquire(blocking=False):
            self._given_up_by = type(cause).__name__
            return
        try:
            self._abort(cause)
        finally:
            self._pool.lock.release()

    def _leave_if_given_up(self) -> None:
        if self._given_up_by:
            raise reports.cut_short(self._given_up_by)

    def _abort(self, cause: BaseException) -> None:
        if self._ended or self._pool.epochs != self._turn:
            return
        self._ended, self._cut_short_by = True, type(cause).__name__
        self._watchdog.death = None
        urgent = isinstance(cause, WorkerCrashed | WorkerTimeout | KeyboardInterrupt)
        try:
            if isinstance(cause, Exception):  # some training loops swallow it
                reports.log.error(reports.epoch_failed(cause))
            self._pool.stop(Ending.URGENT if urgent else Ending.ORDERLY)
        finally:
            self._schedule.tasks.clear()

    def _finish(self) -> None:
        self._ended = self._progress.finished = True
        if not self._persistent:
            self._pool.stop(Ending.ORDERLY)

    def _next(self, prepare: Callable[[FlatBatch], None] | None) -> FlatBatch | None:
        pool, schedule, watchdog = self._pool, self._schedule, self._watchdog
        started = monotonic()
        if started > watchdog.next_patrol:
            watchdog.patrol(self._redo)
        while True:
            if self._to_free_worker:
                pool.collect(None)
            if self._lockstep:
                self._loan.enter_context(self._lent.borrowed())
            self._fill(self._depth + 1)
            task = schedule.take() or self._wait()
            if task is None:
                return None
            outcome = task.outcome
            if type(outcome) is Failed:
                at = pool.locate(task.worker, task, outcome.phase, outcome.position)
                raise remote_error.annotate(outcome.error, at)
            if type(outcome) is not Loaded:
                self._drawing = self._drawing and not schedule.all_drained
                continue
            while self._lockstep and pool.queues[0]:
                self._wait_once(0, None, started)
                pool.collect(None)
            if self._lockstep:
                self._loan.close()
            batch: FlatBatch | None = outcome.batch
            if prepare and batch is not None:
                prepare(batch)
            self._account(task, outcome)
            if batch is not None:
                break
        if (
            not self._drawing
            and not self._persistent
            and all(each.outcome for each in schedule.tasks)
        ):
            pool.dismiss()  # they exit while the last batches are in use
        waited = monotonic() - started
        self._stats.wait_seconds += waited
        if self._stats.timeline is not None:
            self._stats.timeline.append(Span(None, "wait", task.number, started, waited))
        return batch

    def _fill(self, depth: int) -> None:
        schedule = self._schedule
        if self._watchdog.death:
            return
        while self._drawing and len(schedule.tasks) < depth:
            self._add(Task(-1, None) if self._worker_draws else self._plan.draw())
        self._dispatch()

    def _add(self, task: Task) -> None:
        if task.outcome is not None:
            self._drawing = False
        if type(task.outcome) is not Drained:
            self._schedule.add(task)

    def _dispatch(self) -> None:
        pool, schedule = self._pool, self._schedule
        while task := schedule.assign(pool.queues):
            self._submit(task)
        pool.next_worker = schedule.next_worker

    def _submit(self, task: Task) -> None:
        order = Order(self._progress.epoch, task.number, task.indices)
        if task.worker in self._unopened:
            order.open_at = self._progress.streams[task.worker]
            if not self._unopened.pop(task.worker):
                order.open_at = dataclasses.replace(order.open_at, earlier_state=None)
        if not self._pool.queues[task.worker]:
            self._pool.heard_at[task.worker] = monotonic()
        self._pool.submit(task, order)

    def _redo(self, worker: int) -> None:
        """Gives a replacement the old tasks. A stream resumes at its last delivered batch."""
        self._stats.restarts += 1
        if self._iterable:
            self._unopened[worker] = True
        for task in self._schedule.tasks:
            if task.worker == worker and (self._iterable or task.outcome is None):
                task.outcome = None
                self._submit(task)

    def _wait(self) -> Task | None:
        """The next task to deliver; None at the end."""
        pool, schedule = self._pool, self._schedule
        since = monotonic()
        while schedule.tasks:
            worker = schedule.tasks[0].worker
            reading = None if self._to_free_worker else worker
            pool.collect(reading)
            # New orders would take the room that is being made for the awaited one.
            if self._to_free_worker and (not pool.starving or schedule.tasks[0].worker < 0):
                self._dispatch()
            if task := schedule.take():
                return task
            # A task with no worker yet waits behind what an earlier epoch left in their queues.
            self._wait_once(max(schedule.tasks[0].worker, 0), reading, since)
        if self._watchdog.death and self._drawing:
            raise self._watchdog.death
        return None

    def _wait_once(self, worker: int, reading: int | None, since: float) -> None:
        pool, watchdog = self._pool, self._watchdog
        lifetime.leave_if_exiting()
        self._leave_if_given_up()
        if pool.starving:
            worker = pool.relieve(worker, _batches(self._schedule.tasks))
        seconds = watchdog.check(worker, since, self._redo)
        if pool.wait(reading, seconds) or monotonic() > watchdog.next_patrol:
            watchdog.patrol(self._redo)

    def _account(self, task: Task, loaded: Loaded) -> None:
        progress = self._progress
        if loaded.skipped:
            self._skip(task, loaded.skipped)
        stream: StreamPosition | None = loaded.stream
        if stream is None:
            progress.deliver(task.number)
        else:
            progress.streams[task.worker] = stream
            if stream.first_digest is not None:
                self._compare_first_batches(stream.first_digest)
            progress.next_stream = (task.worker + 1) % len(progress.streams)
        self._stats.add(loaded, task.worker, task.number, task.indices)
        if self._balanced:
            self._largest_bytes = max(loaded.nbytes, self._largest_bytes * 0.99, 1)
            most = _LOOKAHEAD_BATCHES_PER_WORKER * len(self._pool.queues)
            fitting = int(LOOKAHEAD_BYTES / self._largest_bytes)
            self._depth = max(self._least_depth, min(most, fitting))

    def _compare_first_batches(self, digest: int) -> None:
        self._first_digests.append(digest)
        workers = len(self._progress.streams)
        if self._first_digests == [digest] * workers and not self._record.warned_of_unsplit_stream:
            self._record.warned_of_unsplit_stream = True
            reports.log.warning(reports.stream_is_not_split(workers))

    def _skip(self, task: Task, failures: list[tuple[int, BaseException]]) -> None:
        limit, count = self._pool.job.options.max_skipped, self._progress.skipped
        for position, error in failures:
            at = self._pool.locate(task.worker, task, Phase.FETCH, position)
            count += 1
            if count > limit:
                raise remote_error.annotate(error, at, limit)
            reports.log.warning(reports.skipped(at, error, count, limit))
            self._skipped.append(Skipped(task.indices[position], error))
        self._progress.skipped = count


def _batches(tasks: Iterable[Task]) -> Iterator[FlatBatch]:
    for task in tasks:
        if type(task.outcome) is Loaded and task.outcome.batch is not None:
            yield task.outcome.batch
