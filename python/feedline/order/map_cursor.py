"""How far an epoch has come through the batches of a map-style dataset."""

import itertools
from collections.abc import Iterator
from typing import Any

from feedline.base import reports
from feedline.model import Job
from feedline.model.messages import Deferred, Drained, Failed, Fetch, Loaded
from feedline.order.cursor import Cursor
from feedline.order.sampling import Draws, Sampling, checksum, guarded


class MapCursor(Cursor):
    """Knows which of the sampler's batches were delivered, and leaves those out of the tasks."""

    sequential = False

    def __init__(self, epoch: int = 0) -> None:
        super().__init__(epoch)
        # Every batch numbered below `_reached` has been delivered, but for those in `_missing`.
        self._reached = 0
        self._missing: set[int] = set()
        self._sampler_epoch: int | None = None  # the sampler's own count, as this epoch began
        self._first_draw: int | None = None  # a checksum, to tell whether the sampler repeats
        self._draws: Draws | None = None
        self._past_draws: list[list[int]] = []  # [draws, for so many epochs]

    def open(self, job: Job, sampling: Sampling, base_seed: int) -> None:
        if self.begun:
            sampling.set_epoch(self._sampler_epoch)
        self._sampler_epoch, self.begun = sampling.get_epoch(), True
        self._draws, self._policy = Draws(job, sampling, self.epoch), job.policy

    def tasks(self) -> Iterator[Fetch | Deferred | Failed | Drained]:
        tasks = guarded(self._undelivered(self._reached, frozenset(self._missing)))
        if not self._policy.anonymous:
            return tasks
        first = next(tasks)  # now, before the caller can change the sampler
        later = map(Deferred, itertools.repeat(tasks.__next__))
        return itertools.chain([first], later if self._policy.defers_draws else tasks)

    def _undelivered(self, reached: int, missing: frozenset[int]) -> Iterator[Fetch]:
        for number, indices in enumerate(self._draws or ()):
            if number == 0:
                if reached and self._first_draw != checksum(indices):
                    raise reports.order_not_repeatable()
                self._first_draw = checksum(indices)
            if number >= reached or number in missing:
                yield Fetch(self.epoch, number, indices)

    def deliver(self, worker: int, task: Fetch, loaded: Loaded) -> None:
        if task.number < self._reached:
            self._missing.discard(task.number)
            return
        if task.number > self._reached:
            self._missing.update(range(self._reached, task.number))
        self._reached = task.number + 1

    def following(self, job: Job, sampling: Sampling) -> "MapCursor":
        cursor, draws = MapCursor(self.epoch + 1), self._draws.count if self._draws else 0
        past = cursor._past_draws = [list(run) for run in self._past_draws]
        if past and past[-1][0] == draws:
            past[-1][1] += 1
        elif job.options.seed is not None and not sampling.stateless:
            past.append([draws, 1])
        return cursor

    def save(self, sampling: Sampling) -> dict[str, Any]:
        return {
            "reached": self._reached,
            "missing": sorted(self._missing),
            "sampler_epoch": self._sampler_epoch if self.begun else sampling.get_epoch(),
            "first_draw": self._first_draw,
            "past_draws": [list(run) for run in self._past_draws],
        }

    def load(self, state: Any) -> None:
        self._reached, self._missing = int(state["reached"]), set(state["missing"])
        self._sampler_epoch, self._first_draw = state["sampler_epoch"], state["first_draw"]
        self._past_draws = [list(run) for run in state["past_draws"]]

    def catch_up(self, job: Job, sampling: Sampling, epochs_run: int) -> None:
        """Draws the missed epochs again, in case the sampler shuffles a list in place."""
        counts = (draws for draws, epochs in self._past_draws for _ in range(epochs))
        for epoch, draws in itertools.islice(enumerate(counts), epochs_run, None):
            if self._sampler_epoch is not None:
                sampling.set_epoch(max(0, self._sampler_epoch - (self.epoch - epoch)))
            for _ in itertools.islice(Draws(job, sampling, epoch), draws):
                pass
        sampling.set_epoch(self._sampler_epoch)
