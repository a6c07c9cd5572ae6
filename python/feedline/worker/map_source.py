"""Loads batches of a map-style dataset."""

import numbers
from contextlib import nullcontext
from typing import Any

from feedline.model import FlatBatch
from feedline.model.messages import Fetch
from feedline.worker.batch_seeds import BatchSeeds
from feedline.worker.divergence import Divergence
from feedline.worker.source import Source

_STAND_IN_TRIES = 100


class MapSource(Source):
    """Fetches each task's indices, and leaves out the samples that `max_skipped` allows."""

    _seeds: BatchSeeds | Divergence | None = None

    def start(self) -> None:
        if self._job.options.seed is not None:
            self._seeds = BatchSeeds(self._job, self._collator.fetcher)
        elif self._job.policy.reseeds_copies:
            self._seeds = Divergence(self._job, self._identity, self._collator)
        with self._seeds.around_init() if self._seeds and self._has_init else nullcontext():
            self._run_init()

    def load(self, task: Fetch) -> FlatBatch | None:
        return self._seeds.load(task, self._load) if self._seeds else self._load(task)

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
