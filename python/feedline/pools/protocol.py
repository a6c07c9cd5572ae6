"""What an epoch needs of its workers, wherever they run."""

import dataclasses
import enum
from collections.abc import Callable
from typing import NamedTuple, Protocol

from feedline import _core
from feedline.base import LoaderError, Location, lifetime
from feedline.model import Identity, Job
from feedline.model.messages import Alive, Deferred, Notice, Outcome, Stuck, Task


class Ending(enum.Enum):
    """Why workers are stopped. Its value is how many seconds the caller waits for a busy one."""

    ORDERLY = 1.0  # the epoch is over, or user code has raised
    ABANDONED = 0.05  # the loop has left early
    URGENT = 0.1  # after a crash or a timeout, on Ctrl-C, and at exit. Busy workers are killed.

    @property
    def is_urgent(self) -> bool:
        return self is Ending.URGENT or lifetime.exiting or _core.interrupt_pending()


# Unless the ending is urgent, a worker that is still busy may finish its sample in the background,
# and so close its files and let go of its locks, for this long.
RETIREMENT_SECONDS = 10.0
AT_EXIT_SECONDS = 2.0  # what is left of that once the program has ended
# A new interpreter's imports get this long before `timeout` begins to count.
BOOT_SECONDS = 60


class Fault(NamedTuple):
    """A worker can do no more. The pool knows why, and the epoch knows which batch it was on."""

    explain: Callable[[Location], LoaderError]


Event = Outcome | Alive | Notice | Stuck | Fault


def identities(job: Job, base_seed: int) -> list[Identity]:
    size = job.policy.workers
    return [Identity(number, size, base_seed) for number in range(size)]


def successor(identity: Identity, same_seeds: bool) -> Identity:
    """Of the worker that takes this one's place."""
    return dataclasses.replace(identity, generation=identity.generation + (not same_seeds))


class Pool(Protocol):
    """Workers numbered from 0. Each answers its tasks in turn, with one outcome each."""

    def submit(self, worker: int, task: Task | Deferred) -> None:
        """Never waits. Raises if the task cannot be sent."""

    def poll(self, awaited: int | None, seconds: float) -> list[tuple[int, Event]]:
        """What workers have said, after waiting up to `seconds` for the `awaited` one to speak.

        Other workers' events may be left for later, unless `awaited` is None.
        """

    def inspect(self, worker: int) -> Location:
        """What the worker is doing, without its indices. If it waits for another: that one."""

    def stack(self, worker: int) -> str | None:
        """A running worker's Python stack; None if a signal has stopped it."""

    def restart(self, worker: int, same_seeds: bool) -> None:
        """Puts a new worker, with no tasks, in this one's place."""

    def dismiss(self) -> None:
        """No more tasks will come, so the workers may begin to exit."""

    def close(self, ending: Ending) -> None:
        """Ends the workers. It may be called again."""
