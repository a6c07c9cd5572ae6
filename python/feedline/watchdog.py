"""Ends every wait: on a death, on the timeout, or by replacing the worker."""

from collections.abc import Callable
from time import monotonic

from . import reports
from .errors import LoaderError, WorkerCrashed, WorkerTimeout
from .launch import BOOT_SECONDS
from .phase import Phase
from .pool import Pool

STALL_SECONDS = 60.0
# Deaths that no socket reveals, and a Ctrl-C that another thread took, are noticed this often.
PATROL_SECONDS = 0.1
# After a death, the other workers get this long for the batches that come before the lost one.
_EARLIER_BATCHES_SECONDS = 0.2


class Watchdog:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._options = pool.job.options
        self._restarts = 0
        self._dead_worker = -1
        self._died_at = 0.0
        self._stall_logged_for: dict[int, float] = {}
        self._silences: dict[int, tuple[float, float, float]] = {}  # since, last look, length
        self.death: LoaderError | None = None
        self.next_patrol = monotonic() + PATROL_SECONDS

    def patrol(self, redo: Callable[[int], None]) -> None:
        """Heals the deaths that it may, and notes the first that it may not."""
        self.next_patrol = monotonic() + PATROL_SECONDS
        while self.death is None and (found := self._pool.find_death()):
            worker, error = found
            if not self._heal(worker, error, redo):
                self._dead_worker, self._died_at = worker, monotonic()
                self.death = self._final(error)
        pool = self._pool
        if not (self._options.in_order or self.death or pool.starving):
            # While the others deliver, nobody waits for a stuck worker.
            pool.collect(None)
            for worker, queue in enumerate(pool.queues):
                if queue:
                    self.check(worker, 0, redo)

    def check(self, worker: int, waiting_since: float, redo: Callable[[int], None]) -> float:
        """Raises if `worker` is not worth waiting for. Else returns how long to wait for now."""
        now = monotonic()
        if self.death and (
            worker == self._dead_worker or now > self._died_at + _EARLIER_BATCHES_SECONDS
        ):
            raise self.death
        pool, timeout = self._pool, self._options.timeout
        since = max(waiting_since if self._options.in_order else 0, pool.heard_at[worker])
        silence = self._silence(worker, since, now)
        if not timeout:
            if silence > STALL_SECONDS and self._stall_logged_for.get(worker) != since:
                self._stall_logged_for[worker] = since
                at = pool.whereabouts(worker)
                reports.log.warning(reports.stalled(at, STALL_SECONDS, *pool.stack(worker)))
            return PATROL_SECONDS
        left = timeout - silence
        if left > 0:
            return min(left, PATROL_SECONDS)
        importing = (
            self._options.start_method == "spawn" and pool.status(worker).phase <= Phase.LOAD
        )
        if importing and left > -BOOT_SECONDS:
            return PATROL_SECONDS
        at = pool.whereabouts(worker)
        if pool.heard_at[worker] <= since:
            error = reports.timed_out(at, timeout, *pool.stack(worker))
            if not self._heal(worker, error, redo):
                raise self._final(error)
        return 0

    def _silence(self, worker: int, since: float, now: float) -> float:
        """How long we have watched the worker say nothing.

        A long gap between two looks does not count, because the whole job may have been suspended.
        """
        began, looked, length = self._silences.get(worker, (since, since, 0))
        if began != since:
            looked, length = since, 0
        length += min(now - looked, 2 * PATROL_SECONDS)
        self._silences[worker] = since, now, length
        return length

    def _heal(self, worker: int, error: LoaderError, redo: Callable[[int], None]) -> bool:
        limit = self._options.max_restarts
        if self._restarts == limit or not isinstance(error, WorkerCrashed | WorkerTimeout):
            return False
        self._restarts += 1
        reports.log.warning(reports.restarted(error, self._restarts, limit))
        # A stream is resumed by replaying it, which takes the seeds that it had.
        self._pool.replace(worker, same_seeds=self._pool.job.iterable)
        self._pool.heard_at[worker] = monotonic()
        redo(worker)
        return True

    def _final(self, error: LoaderError) -> LoaderError:
        limit = self._options.max_restarts
        return reports.restarts_spent(error, limit) if 0 < limit == self._restarts else error
