"""Ends a wait on a death or a timeout, or replaces the worker. With no timeout, it only warns."""

from time import monotonic

from feedline.base import LoaderError, Location, Phase, WorkerCrashed, WorkerTimeout, reports
from feedline.crew import Crew
from feedline.model import Stats
from feedline.model.messages import Stuck
from feedline.order import Cursor
from feedline.pools.protocol import BOOT_SECONDS

STALL_SECONDS = 60.0
# Deaths, and a Ctrl-C that another thread took, are noticed this often.
PATROL_SECONDS = 0.1
# After a death, the other workers get this long for the batches that come before the lost one.
_EARLIER_BATCHES_SECONDS = 0.2


class Watchdog:
    """Keeps one epoch's clocks, and decides whether a worker is still worth waiting for."""

    def __init__(self, crew: Crew, cursor: Cursor, stats: Stats) -> None:
        self._crew, self._cursor, self._stats, self._options = crew, cursor, stats, crew.job.options
        self._restarts = 0
        self._heard_at = [monotonic()] * crew.job.policy.workers
        self._silences: dict[int, tuple[float, float, float]] = {}  # since, last look, length
        self._stall_logged_for: dict[int, float] = {}
        self._dead_worker, self._died_at = 0, 0.0
        self.stuck: dict[int, Stuck] = {}  # the newest from each worker
        self.death: LoaderError | None = None  # the first that could not be healed

    def hear(self, worker: int) -> None:
        self._heard_at[worker] = monotonic()

    def look_at_faults(self) -> None:
        for worker, fault in list(self._crew.faults.items()):
            if self.death is None:
                error = fault.explain(self._crew.whereabouts(worker))
                if not self._heal(worker, error):
                    self._dead_worker, self._died_at = worker, monotonic()
                    self.death = self._final(error)

    def check(self, awaited: int, since: float) -> float:
        """Raises if the wait that began at `since` is in vain, or returns how long to go on."""
        now = monotonic()
        if self.death and (
            awaited == self._dead_worker or now > self._died_at + _EARLIER_BATCHES_SECONDS
        ):
            raise self.death
        if self._options.in_order:
            return self._check_silence(awaited, max(since, self._heard_at[awaited]), now)
        return self.check_all()

    def check_all(self) -> float:
        """Out of order, others go on delivering, so the loop may never wait for a stuck worker."""
        queues = () if self._options.in_order else self._crew.schedule.queues
        busy = [worker for worker, queue in enumerate(queues) if queue]
        waits = [self._check_silence(n, self._heard_at[n], monotonic()) for n in busy]
        return min(waits, default=PATROL_SECONDS)

    def _check_silence(self, worker: int, since: float, now: float) -> float:
        # A long gap between two looks does not count: the whole job may have been suspended.
        began, looked, silence = self._silences.get(worker, (since, since, 0))
        if began != since:
            looked, silence = since, 0
        silence += min(now - looked, 2 * PATROL_SECONDS)
        self._silences[worker] = since, now, silence
        timeout = self._options.timeout
        if silence < (timeout or STALL_SECONDS):
            return min((timeout or STALL_SECONDS) - silence, PATROL_SECONDS)
        at = self._crew.whereabouts(worker)
        worker = worker if at.worker is None else at.worker
        if not timeout:
            if self._stall_logged_for.get(worker) != since:
                self._stall_logged_for[worker] = since
                at, stack = self._examine(worker)
                reports.log.warning(reports.stalled(at, STALL_SECONDS, stack))
            return PATROL_SECONDS
        importing = at.start_method in ("spawn", "ray") and at.phase <= Phase.LOAD
        if importing and silence < timeout + BOOT_SECONDS:
            return PATROL_SECONDS
        at, stack = self._examine(worker)
        error = reports.timed_out(at, timeout, stack)
        if not self._heal(worker, error):
            raise self._final(error)
        self._silences.clear()
        return 0

    def _examine(self, worker: int) -> tuple[Location, str | None]:
        """The stack comes first, since asking for it can show the pool which sample is to blame."""
        stack, stuck = self._crew.pool.stack(worker), self.stuck.pop(worker, None)
        at = self._crew.whereabouts(worker, stuck)
        if stuck and stack is not None and (at.task, at.position) == stuck[:2]:
            return at, stuck.stack
        return at, stack

    def _heal(self, worker: int, error: LoaderError) -> bool:
        limit = self._options.max_restarts
        if self._restarts == limit or not isinstance(error, WorkerCrashed | WorkerTimeout):
            return False
        self._restarts += 1
        reports.log.warning(reports.restarted(error, self._restarts, limit))
        self._crew.replace(worker, self._cursor)
        self._stats.restarts += 1
        self.hear(worker)
        return True

    def _final(self, error: LoaderError) -> LoaderError:
        limit = self._options.max_restarts
        return reports.restarts_spent(error, limit) if 0 < limit == self._restarts else error
