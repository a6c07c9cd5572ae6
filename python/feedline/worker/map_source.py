"""Loads batches of a map-style dataset."""

import numbers
from contextlib import nullcontext

from feedline.base import Phase
from feedline.model import FlatBatch
from feedline.model.messages import Fetch
from feedline.worker.batch_seeds import BatchSeeds
from feedline.worker.concurrent.fetching import Concurrently
from feedline.worker.concurrent.seeds import ConcurrentSeeds
from feedline.worker.divergence import Divergence
from feedline.worker.fetching import Batched, OneByOne
from feedline.worker.source import Source

_STAND_IN_TRIES = 100


class MapSource(Source):
    """Fetches each task's indices, and leaves out the samples that `max_skipped` allows."""

    _seeds: BatchSeeds | Divergence | None = None
    _fetching: OneByOne | None = None

    def start(self) -> None:
        job, collator = self._job, self._collator
        concurrent = job.options.fetch_concurrency > 1
        if job.options.seed is not None:
            self._seeds = (ConcurrentSeeds if concurrent else BatchSeeds)(job, collator.fetcher)
        elif job.policy.reseeds_copies:
            self._seeds = Divergence(job, self._identity, collator)
        with self._seeds.around_init() if self._seeds and self._has_init else nullcontext():
            self._run_init()
        self._status.phase = Phase.BOOT  # what fails from here on is not worker_init_fn's doing
        reader = job.framework.reader(job.dataset)
        spoiled = self._seeds.spoiled if self._seeds else bool
        parts = reader, collator, self._status, self._tell, spoiled
        if concurrent or reader.is_async:
            self._fetching = fetching = Concurrently(job, self._identity, self.upcoming, *parts)
            if isinstance(self._seeds, ConcurrentSeeds):
                self._seeds.watch(fetching)
        elif reader.many and job.batched:
            self._fetching = Batched(job, *parts)
        else:
            self._fetching = OneByOne(*parts)

    def load(self, task: Fetch) -> FlatBatch | None:
        return self._seeds.load(task, self._load) if self._seeds else self._load(task)

    def close(self) -> None:
        if self._fetching:
            self._fetching.close()

    def _load(self, task: Fetch) -> FlatBatch | None:
        job, collator, fetching, self.skipped = self._job, self._collator, self._fetching, []
        assert fetching is not None
        fetching.gather(task, self._skip if job.options.max_skipped else None)
        if collator.count or not len(task.indices):
            return collator.finish()
        if self.skipped and job.shard is not None:
            return self._stand_in(task, fetching)
        return None

    def _skip(self, position: int, error: Exception) -> None:
        samples = list(self._collator.rules.samples)
        del samples[position - len(self.skipped)]
        self._collator.rules.samples = samples
        self.skipped.append((position, error))

    def _stand_in(self, task: Fetch, fetching: OneByOne) -> FlatBatch:
        """The next sample that loads, since a rank that is short of a batch hangs the rest."""
        last, collator = task.indices[-1], self._collator
        for step in range(1, _STAND_IN_TRIES + 1) if isinstance(last, numbers.Integral) else ():
            index = (last + step) % len(self._job.dataset)
            fetching.gather(task._replace(indices=[index]), lambda *_: None)
            if collator.count:
                return collator.finish()
        raise self.skipped.pop()[1]
