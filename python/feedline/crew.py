"""A pool together with the record of what its workers have been asked to do."""

import functools
import threading

from feedline import _core
from feedline.base import Location, Phase, lifetime
from feedline.model import Job
from feedline.model.messages import Failed, Fetch, Stuck
from feedline.order import Cursor, Schedule, Slot
from feedline.pools.protocol import Ending, Fault, Pool


class Crew:
    """Serves one epoch or, if persistent, one after another. Only the newest may use it.

    Its workers end when it is closed, when nothing refers to it any more, and at exit.
    """

    def __init__(self, pool: Pool, job: Job, base_seed: int) -> None:
        self.pool, self.job, self.base_seed = pool, job, base_seed
        self.lock = threading.Lock()  # threads may share an iterator
        lifetime.on_release(self, functools.partial(_abandon, pool, self.lock))
        policy, lockstep = job.policy, job.policy.pool == "lockstep"
        self.schedule = Schedule(policy.workers, job.options.in_order, policy.most_queued, lockstep)
        self.faults: dict[int, Fault] = {}  # of workers that have not been replaced
        self.turn = 0  # the number of the newest epoch
        self._closed = False

    def can_do(self, job: Job) -> bool:
        return not self._closed and self.job.same_as(job)

    def take_turn(self) -> int:
        """Makes every earlier epoch's turn invalid."""
        self.turn += 1
        return self.turn

    def close(self, ending: Ending) -> None:
        self._closed = True
        self.schedule.clear()
        _core.uninterrupted(functools.partial(self.pool.close, ending))

    def submit(self, slot: Slot, cursor: Cursor) -> None:
        assert slot.worker is not None
        try:
            self.pool.submit(slot.worker, cursor.address(slot.worker, slot.request))
            self.schedule.queues[slot.worker].append(slot)
        except Exception as error:  # the sampler has given indices that cannot be pickled
            slot.outcome = Failed(error, Phase.SAMPLE)

    def replace(self, worker: int, cursor: Cursor) -> None:
        """Starts a new worker in place of a dead or stuck one, and gives it the lost tasks."""
        self.faults.pop(worker, None)
        self.pool.restart(worker, same_seeds=cursor.sequential)
        cursor.rewind(worker)
        self.schedule.queues[worker].clear()
        for slot in self.schedule.slots:
            if slot.worker == worker and (cursor.sequential or slot.outcome is None):
                slot.outcome = None
                self.submit(slot, cursor)

    def whereabouts(self, worker: int, stuck: Stuck | None = None) -> Location:
        """`stuck` is what the worker has last said of the samples that it has under way."""
        at = self.pool.inspect(worker)
        queue = self.schedule.queues[worker if at.worker is None else at.worker]
        if not queue and at.phase > Phase.IDLE:  # it has answered, and not yet said so
            at = at._replace(phase=Phase.IDLE)
        numbered = {slot.task.number: slot for slot in reversed(queue) if slot.task}
        if at.phase is Phase.FETCH_SEVERAL and stuck and stuck.task in numbered:
            at = at._replace(phase=Phase.FETCH, task=stuck.task, position=stuck.position)
        oldest = queue[0] if queue else None
        return self._complete(at, oldest if at.task is None else numbered.get(at.task))

    def locate(self, slot: Slot, phase: int, position: int) -> Location:
        """Where a failure that a slot's outcome tells of has happened."""
        at = Location(Phase.SAMPLE) if slot.worker is None else self.pool.inspect(slot.worker)
        at = at._replace(phase=Phase(phase), worker=slot.worker, position=position)
        return self._complete(at, slot)

    def _complete(self, at: Location, slot: Slot | None) -> Location:
        task = slot.task if slot else None
        return at._replace(
            worker=None if self.job.policy.anonymous else at.worker,
            start_method=None if at.phase is Phase.SAMPLE else at.start_method,
            rank=self.job.rank,
            indices=task.indices if isinstance(task, Fetch) else None,
        )


def _abandon(pool: Pool, lock: threading.Lock) -> None:
    locked = lock.acquire(timeout=Ending.ORDERLY.value)  # at exit a daemon thread may be loading
    pool.close(Ending.ABANDONED)
    if locked:
        lock.release()
