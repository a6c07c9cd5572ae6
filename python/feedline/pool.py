"""What an epoch needs of its workers, be they processes or threads."""

import abc
import enum
import threading
from collections import deque
from collections.abc import Callable, Iterable

from . import _core, lifetime
from .errors import LoaderError
from .fields import FlatBatch
from .job import Job
from .messages import Order
from .phase import Location, Phase
from .schedule import Task


class Ending(enum.Enum):
    """Why workers are stopped, which decides how long the caller waits for one that is busy."""

    ORDERLY = 1.0  # the epoch is over, or user code has raised
    ABANDONED = 0.05  # the loop has left early
    URGENT = 0.1  # after a crash or a timeout, on Ctrl-C, and at exit. Busy workers are killed.

    @property
    def seconds(self) -> float:
        return self.value


# A worker that is busy after that may finish its sample in the background, and so close its files
# and let go of its locks, for this long.
RETIREMENT_SECONDS = 10.0


def is_urgent(ending: Ending) -> bool:
    return ending is Ending.URGENT or lifetime.exiting or _core.interrupt_pending()


class Pool(abc.ABC):
    def __init__(self, job: Job, base_seed: int) -> None:
        self.job = job
        self.base_seed = base_seed
        size = job.options.pool_size
        self.queues: list[deque[Task]] = [deque() for _ in range(size)]  # still to be answered
        self.heard_at = [0.0] * size  # when each last showed progress
        self.next_worker = 0  # persistent workers go on taking turns across epochs
        self.epochs = 0  # how many have used it; only the newest may
        self.lock = threading.Lock()
        self.starving = False
        self.cut_connections = False

    def stop_on_release(self, stop: Callable[[Ending], None]) -> None:
        """`stop` must not refer to the pool."""
        lock = self.lock

        def cleanup() -> None:
            # At exit a daemon thread may be loading.
            locked = lock.acquire(timeout=Ending.ORDERLY.seconds)
            stop(Ending.ABANDONED)
            if locked:
                lock.release()

        lifetime.on_release(self, cleanup)

    @property
    @abc.abstractmethod
    def stopped(self) -> bool: ...

    @abc.abstractmethod
    def submit(self, task: Task, order: Order) -> None: ...

    @abc.abstractmethod
    def collect(self, worker: int | None) -> None:
        """Gives their outcome to the tasks that this worker, or any, has answered. Never waits."""

    @abc.abstractmethod
    def wait(self, worker: int | None, seconds: float) -> bool:
        """Waits for something to collect. True if a worker may have died."""

    @abc.abstractmethod
    def find_death(self) -> tuple[int, LoaderError] | None: ...

    @abc.abstractmethod
    def status(self, worker: int) -> _core.Status: ...

    @abc.abstractmethod
    def stack(self, worker: int) -> tuple[str, bool]:
        """A running worker's stack, and whether a signal has stopped it."""

    @abc.abstractmethod
    def dismiss(self) -> None:
        """No more orders will come: the workers may begin to exit."""

    @abc.abstractmethod
    def stop(self, ending: Ending) -> None: ...

    def pid(self, worker: int) -> int | None:
        return None

    def replace(self, worker: int, same_seeds: bool) -> None:
        """Starts a new worker in place of this one, with nothing in its queue."""
        raise NotImplementedError("only processes can be replaced")

    def relieve(self, worker: int, undelivered: Iterable[FlatBatch]) -> int:
        """While `starving`, makes room for the awaited worker. Returns whom that depends on."""
        return worker

    def locate(self, worker: int, task: Task | None, phase: int, position: int) -> Location:
        job = self.job
        named = job.options.num_workers > 0 and worker >= 0
        indices = None if job.iterable or task is None else task.indices
        pid = self.pid(worker) if named else None
        method = job.options.start_method if job.options.num_workers else "thread"
        if worker < 0 or phase == Phase.SAMPLE:
            return Location(
                Phase(phase), job.rank, worker if named else None, pid, indices, position
            )
        where = worker if named else None, pid, indices, position, method, self.cut_connections
        return Location(Phase(phase), job.rank, *where)

    def whereabouts(self, worker: int) -> Location:
        self.collect(worker)
        status, queue = self.status(worker), self.queues[worker]
        phase = status.phase
        if not queue and phase > Phase.IDLE:  # it has answered, and not yet said so
            phase = Phase.IDLE
        return self.locate(worker, queue[0] if queue else None, phase, status.position)
