"""Loads batches of a map-style dataset."""

import contextlib
import numbers
from typing import Any

from feedline.model import FlatBatch, generators
from feedline.model.messages import Fetch
from feedline.worker.batch_seeds import BatchSeeds, FirstDraw
from feedline.worker.divergence import Divergence
from feedline.worker.source import Source

_STAND_IN_TRIES = 100


class MapSource(Source):
    """Fetches each task's indices, and leaves out the samples that `max_skipped` allows."""

    _seeds: BatchSeeds | None = None
    _divergence: Divergence | None = None

    def start(self) -> None:
        job = self._job
        if job.options.seed is not None:
            self._seeds = BatchSeeds(job)
        elif job.policy.reseeds_copies:
            libraries = [
                each for each in generators.of_libraries().values() if each not in job.generators
            ]
            self._divergence = Divergence(job, self._identity, [*job.generators, *libraries])
            self._collator.fetcher.after_sample = self._divergence.after_sample
        watcher = (self._seeds or self._divergence) if self._has_init else None
        with watcher.around_init() if watcher else contextlib.nullcontext():
            self._run_init()

    def load(self, task: Fetch) -> FlatBatch | None:
        if self._seeds:
            return self._load_seeded(task, self._seeds)
        batch = self._load(task)
        if divergence := self._divergence:
            divergence.after_batch(self._collator.count)
            if not divergence.watches_samples:
                self._collator.fetcher.after_sample = None
            if divergence.done:
                self._divergence = None
        return batch

    def _load_seeded(self, task: Fetch, seeds: BatchSeeds) -> FlatBatch | None:
        while True:
            seeds.seed(task)
            self._collator.fetcher.after_sample = seeds.check if seeds.watches_samples else None
            with contextlib.suppress(FirstDraw):
                try:
                    return self._load(task)
                finally:
                    seeds.check()

    def _load(self, task: Fetch) -> FlatBatch | None:
        job, collator, indices, self.skipped = self._job, self._collator, list(task.indices), []
        collator.fetch(job.dataset, indices, self._skip if job.options.max_skipped else None)
        if collator.count or not indices:
            return collator.finish()
        if self.skipped and job.shard is not None:
            return self._stand_in(indices[-1])
        return None

    def _skip(self, position: int, error: Exception) -> None:
        samples = list(self._collator.rules.samples)
        del samples[position - len(self.skipped)]
        self._collator.rules.samples = samples
        self.skipped.append((position, error))

    def _stand_in(self, index: Any) -> FlatBatch:
        """The next sample that loads, since a rank that is short of a batch hangs the rest."""
        dataset, collator = self._job.dataset, self._collator
        for step in range(1, _STAND_IN_TRIES + 1) if isinstance(index, numbers.Integral) else ():
            collator.fetch(dataset, [(index + step) % len(dataset)], lambda *_: None)
            if collator.count:
                return collator.finish()
        raise self.skipped.pop()[1]
