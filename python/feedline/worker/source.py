"""What the producer needs of a kind of dataset."""

import abc
from collections.abc import Callable, Iterable
from typing import Any

from feedline import _core
from feedline.base import Phase
from feedline.model import FlatBatch, Identity, Job
from feedline.model.messages import Alive, Drained, Notice, Position, Stuck
from feedline.worker.collator import Collator

Tell = Callable[[Alive | Notice | Stuck], None]


class Source(abc.ABC):
    """Feeds one worker's collator with the samples of each task."""

    def __init__(
        self, job: Job, identity: Identity, status: _core.Status, collator: Collator, tell: Tell
    ) -> None:
        self._job, self._identity, self._status = job, identity, status
        self._collator, self._tell = collator, tell
        self._has_init = job.worker_init_fn is not None and not job.policy.anonymous
        # After each load: the samples that it left out, and where it has left the stream.
        self.skipped: list[tuple[int, BaseException]] = []
        self.position: Position | None = None
        # Gives the tasks that the worker has been sent and has not begun. The producer sets it.
        self.upcoming: Callable[[], Iterable[object]] = tuple
        if job.caches:
            job.caches.enter()

    @abc.abstractmethod
    def start(self) -> None:
        """Readies the dataset, which includes calling `_run_init`."""

    @abc.abstractmethod
    def load(self, task: Any) -> FlatBatch | Drained | None:
        """None if every sample was skipped."""

    def close(self) -> None:  # noqa: B027
        """The worker is about to end."""

    def _run_init(self) -> None:
        self._status.phase = Phase.INIT
        if self._job.worker_init_fn is not None and self._has_init:
            self._job.worker_init_fn(self._identity.id)
