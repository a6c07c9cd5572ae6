"""What an epoch needs of whoever knows how far it has come."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

from feedline.model import Job
from feedline.model.messages import Deferred, Drained, Failed, Loaded, Task
from feedline.order.sampling import Sampling


class Cursor(abc.ABC):
    """Says which tasks one epoch still has, and counts the batches that have been delivered.

    Nothing else changes that count, or reads and writes its part of the stored state.
    """

    # Whether a worker's batches depend on its earlier ones, so that its replacement must have its
    # seeds, and must also load again those that were not yet delivered.
    sequential: ClassVar[bool]

    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch
        self.begun = self.finished = self.restored = False
        self.skipped = 0  # samples that max_skipped has left out
        self.first_worker: int | None = None  # None where it does not matter

    @abc.abstractmethod
    def open(self, job: Job, sampling: Sampling, base_seed: int) -> None:
        """Begins the epoch, or what is left of it, on workers that have this base seed."""

    @abc.abstractmethod
    def tasks(self) -> Iterator[Task | Deferred | Failed | Drained]:
        """Draws one task at each step. Failed and Drained come last."""

    @abc.abstractmethod
    def deliver(self, worker: int, task: Any, loaded: Loaded) -> None: ...

    @abc.abstractmethod
    def following(self, job: Job, sampling: Sampling) -> "Cursor":
        """The cursor at the start of the next epoch."""

    @abc.abstractmethod
    def save(self, sampling: Sampling) -> dict[str, Any]:
        """The fields of the stored state that this kind of cursor has."""

    @abc.abstractmethod
    def load(self, state: Any) -> None: ...

    def count_skipped(self, samples: int) -> None:
        self.skipped += samples

    def catch_up(self, job: Job, sampling: Sampling, epochs_run: int) -> None:  # noqa: B027
        """After `load`, brings the user's objects to where they were."""

    def base_seed(self, fresh: int) -> int:
        """The seed for this epoch's new workers, given the one that they would get by default."""
        return fresh

    def address(self, worker: int, task: Any) -> Any:
        """The task as this worker is to get it."""
        return task

    def rewind(self, worker: int) -> None:  # noqa: B027
        """The worker has been replaced by one that has loaded nothing."""
