"""Loads batches of a map-style dataset."""

import contextlib
import numbers
from typing import Any

from feedline.model import FlatBatch
from feedline.model.messages import Fetch
from feedline.model.seeding import Generators
from feedline.worker.divergence import Divergence
from feedline.worker.source import Source

_STAND_IN_TRIES = 100


class MapSource(Source):
    """Fetches each task's indices, and leaves out the samples that `max_skipped` allows."""

    _generators: Generators | None = None
    _divergence: Divergence | None = None

    def start(self) -> None:
        job = self._job
        if job.policy.reseeds_copies:
            self._divergence = Divergence(job, self._identity)
            self._collator.fetcher.after_sample = self._divergence.after_sample
        watching = job.worker_init_fn and self._divergence
        with watching.around_init() if watching else contextlib.nullcontext():
            self._run_init()
        if job.options.seed is not None:
            self._generators = Generators(job.framework, job.user_code)

    def load(self, task: Fetch) -> FlatBatch | None:
        job, indices, self.skipped = self._job, list(task.indices), []
        if self._generators:
            self._generators.seed(job.options.seed, job.shard or 0, task.epoch, task.number)
        on_error = self._skip if job.options.max_skipped else None
        count = self._collator.fetch(job.dataset, indices, on_error)
        if self.skipped and not count and job.shard is not None:
            count = self._fetch_stand_in(indices[-1])
        batch = self._collator.finish() if count or not indices else None
        if divergence := self._divergence:
            divergence.after_batch(count)
            if not divergence.watches_samples:
                self._collator.fetcher.after_sample = None
            if divergence.done:
                self._divergence = None
        return batch

    def _skip(self, position: int, error: Exception) -> None:
        samples = list(self._collator.rules.samples)
        del samples[position - len(self.skipped)]
        self._collator.rules.samples = samples
        self.skipped.append((position, error))

    def _fetch_stand_in(self, index: Any) -> int:
        """Fetches the next sample that loads, since a rank short of a batch hangs the rest."""
        dataset = self._job.dataset
        for step in range(1, _STAND_IN_TRIES + 1) if isinstance(index, numbers.Integral) else ():
            if self._collator.fetch(dataset, [(index + step) % len(dataset)], lambda *_: None):
                return 1
        raise self.skipped.pop()[1]
