"""What one loader keeps between epochs."""

import dataclasses
import os
from typing import Any

from feedline.base import reports
from feedline.crew import Crew
from feedline.epoch import Epoch
from feedline.model import Job
from feedline.model.stats import Stats
from feedline.order import state
from feedline.order.cursor import Cursor
from feedline.order.sampling import Sampling
from feedline.order.stream_cursor import StreamCursor
from feedline.pools.factory import PoolFactory
from feedline.pools.protocol import Ending
from feedline.shared.caches import LoaderCaches


class Engine:
    """Starts a loader's epochs, and keeps its cursor, persistent workers, caches and stats."""

    def __init__(self) -> None:
        self.stats = Stats()
        self._caches = LoaderCaches()
        self._cursor: Cursor | None = None
        self._cursor_is_used = False  # whether an epoch has been started from it
        self._resumed: Cursor | None = None  # from a state within an epoch, until the next epoch
        self._forget_workers()

    def _forget_workers(self) -> None:
        self._pid = os.getpid()
        self._pools = PoolFactory()
        self._persistent: Crew | None = None

    def summary(self) -> dict[str, Any]:
        caches = self._caches.stats() | self._pools.remote_stats()
        return self.stats.summary(self._pools.shared_memory_bytes) | caches

    def begin(self, job: Job, sampling: Sampling) -> Epoch:
        """Starts the next epoch."""
        try:
            job = dataclasses.replace(job, caches=self._caches.for_epoch(job))
            cursor = self._cursor_for(job, sampling, moves_on=self._cursor_is_used)
            state.fix_layout(cursor, job, sampling)
            cursor.open(job, sampling)
            crew = self._crew_for(job, cursor)
        except Exception as error:
            reports.log.error(reports.epoch_failed(error))
            raise
        if self._resumed and self._resumed is not cursor:
            if cursor.starts_over(self._resumed, sampling):
                reports.log.warning(reports.resume_was_spent(self._resumed.epoch))
            self._resumed = None
        self._cursor, self._cursor_is_used = cursor, True
        return Epoch(crew, cursor, job.policy, self.stats)

    def set_epoch(self, epoch: int, job: Job, sampling: Sampling) -> None:
        """Makes `epoch` the next one. If a restored state lies within it, that still holds."""
        cursor = self._cursor_for(job, sampling, moves_on=self._cursor_is_used)
        if not cursor.begun or cursor.epoch != epoch:
            cursor = cursor.following(job, sampling) if cursor.begun else cursor
            cursor.pin(epoch)
            sampling.tell_epoch(epoch)
        if not self._cursor_is_used and cursor is not self._cursor:
            self._resumed = None  # the program has chosen another epoch over the restored one
        self._cursor, self._cursor_is_used = cursor, False

    def state(self, job: Job, sampling: Sampling) -> dict[str, Any]:
        finished = self._cursor is not None and self._cursor.finished
        return state.save(self._cursor_for(job, sampling, moves_on=finished), job, sampling)

    def restore(self, stored: Any, job: Job, sampling: Sampling) -> None:
        epoch_before = sampling.get_epoch()
        try:
            cursor = state.load(stored, job, sampling)
            cursor.catch_up(job, sampling, self._cursor_for(job, sampling, moves_on=False))
        except ValueError:
            if sampling.get_epoch() != epoch_before:
                sampling.restore_epoch(epoch_before)
            raise
        self._stop_persistent()
        self._cursor, self._cursor_is_used = cursor, False
        self._resumed = cursor if cursor.begun else None

    def _cursor_for(self, job: Job, sampling: Sampling, moves_on: bool) -> Cursor:
        cursor = self._cursor or state.new_cursor(job)
        if isinstance(cursor, StreamCursor) != job.iterable:  # it has another kind of dataset now
            return state.new_cursor(job, cursor.epoch + 1 if moves_on else cursor.epoch)
        return cursor.following(job, sampling) if moves_on else cursor

    def _crew_for(self, job: Job, cursor: Cursor) -> Crew:
        if self._pid != os.getpid():  # a forked child's copy of a loader starts its own workers
            self._forget_workers()
        if self._persistent and self._persistent.can_do(job):
            return self._persistent
        self._stop_persistent()
        base_seed = cursor.base_seed(job)
        crew = Crew(self._pools.start(job, base_seed), job, base_seed)
        self._persistent = crew if job.policy.persistent else None
        return crew

    def _stop_persistent(self) -> None:
        crew, self._persistent = self._persistent, None
        if crew and self._pid == os.getpid():
            with crew.lock:
                crew.take_turn()
                crew.close(Ending.ABANDONED)
