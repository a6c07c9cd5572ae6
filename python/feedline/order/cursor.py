"""What an epoch needs of whoever knows how far it has come."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

from feedline.model import Job, seeding
from feedline.model.messages import Deferred, Drained, Failed, Loaded, Task
from feedline.order.sampling import Sampling


class Cursor(abc.ABC):
    """Says which tasks one epoch still has, and counts the batches that have been delivered.

    Nothing else changes that count. A stored state is a saved cursor in a frame.
    """

    # Whether a worker's batches depend on its earlier ones, so that its replacement must have its
    # seeds, and must also load again those that were not yet delivered.
    sequential: ClassVar[bool]

    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch
        self.begun = self.finished = False
        self.first_worker: int | None = None  # None where it does not matter
        self.skipped = 0  # samples that max_skipped has left out
        # What the loader was like when the delivered batches were counted. `state` keeps this.
        self.layout: dict[str, Any] | None = None
        self._pinned = False  # whether set_epoch has chosen `epoch`
        # The sampler's `epoch` when this epoch began; before that, as the previous one left it.
        self._sampler_epoch: int | None = None
        self._salts: seeding.Salts | None = None
        self._first_format = False  # seeding goes on as it was under format 1 of the state

    def pin(self, epoch: int) -> None:
        self.epoch, self._pinned = epoch, True

    def open(self, job: Job, sampling: Sampling) -> None:
        """Begins the epoch, or what is left of it. It comes before the workers start."""
        if self.begun:
            sampling.restore_epoch(self._sampler_epoch)
        else:
            self.epoch, self._sampler_epoch = self._numbers(sampling)
        if self._salts is None:
            splits = job.iterable or not sampling.stateless
            self._salts = seeding.salts(job, sampling.knows_ranks) if splits else {}
        self.begun = True

    def _numbers(self, sampling: Sampling) -> tuple[int, int | None]:
        """The epoch and the sampler's epoch, were the epoch to begin now.

        The epoch follows the sampler's, but moves on by itself if nobody has set that.
        """
        samplers = sampling.get_epoch()
        told = samplers is None and self._pinned and sampling.takes_epoch  # it keeps that to itself
        if samplers is None or samplers < 0 or self._pinned or self._first_format:
            return self.epoch, self.epoch if told else samplers
        rewound = self._sampler_epoch is not None and samplers < self._sampler_epoch
        return samplers if rewound else max(self.epoch, samplers), samplers

    def save(self, job: Job, sampling: Sampling) -> dict[str, Any]:
        """Its fields by their stored names. `plain` knows the form that each is stored in."""
        epoch, samplers = (
            (self.epoch, self._sampler_epoch) if self.begun else self._numbers(sampling)
        )
        return {
            "epoch": epoch,
            "begun": self.begun,
            "pinned": self._pinned,
            "skipped": self.skipped,
            "sampler_epoch": samplers,
            "salts": self._salts,
            "first_format": self._first_format,
        }

    def load(self, state: Any) -> None:
        self.epoch, self.begun, self._pinned = state["epoch"], state["begun"], state["pinned"]
        self.skipped, self._sampler_epoch = state["skipped"], state["sampler_epoch"]
        self._salts, self._first_format = state["salts"], state["first_format"]

    def starts_over(self, earlier: "Cursor", sampling: Sampling) -> bool:
        """Whether this begun epoch is one that `earlier` has left unfinished."""
        deals_by_epoch = sampling.dealer is not None and getattr(sampling.sampler, "shuffle", False)
        same_order = deals_by_epoch and self._sampler_epoch == earlier._sampler_epoch
        return not earlier.finished and (self.epoch == earlier.epoch or same_order)

    def count_skipped(self, samples: int) -> None:
        self.skipped += samples

    @abc.abstractmethod
    def tasks(self, base_seed: int) -> Iterator[Task | Deferred | Failed | Drained]:
        """Draws one task at each step, for workers with this seed. Failed and Drained come last."""

    @abc.abstractmethod
    def deliver(self, worker: int, task: Any, loaded: Loaded) -> None: ...

    @abc.abstractmethod
    def following(self, job: Job, sampling: Sampling) -> "Cursor":
        """The cursor at the start of the next epoch."""

    @abc.abstractmethod
    def catch_up(self, job: Job, sampling: Sampling, current: Any) -> None:
        """After `load`, brings the user's objects from where `current` has left them to here."""

    def base_seed(self, job: Job) -> int:
        """The seed for this epoch's new workers."""
        return seeding.base_seed(job)

    def address(self, worker: int, task: Any) -> Any:
        """The task as this worker is to get it."""
        return task

    def drain(self, worker: int, outcome: Drained) -> None:  # noqa: B027
        """The worker has nothing more in this epoch."""

    def rewind(self, worker: int) -> None:  # noqa: B027
        """The worker has been replaced by one that has loaded nothing."""
