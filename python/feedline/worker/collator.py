"""Makes a flattened batch of the samples that a source gives, and times them."""

import heapq
from collections.abc import Callable, Iterator
from typing import Any

from feedline import _core
from feedline.base import Phase
from feedline.model import SLOWEST_KEPT, FlatBatch, Job, Rules

# Gets a sample's position and exception, and returns for that sample to be left out.
OnError = Callable[[int, Exception], None] | None


class Collator:
    """Gathers one batch at a time, with `fetch`, `collect` or `take`; `finish` gives it up."""

    def __init__(self, job: Job, status: _core.Status, memory: _core.Memory) -> None:
        self._job, self._status, self._memory = job, status, memory
        self.rules = Rules(job.framework, job.options.uint16, not job.options.in_threads)
        stacks = job.batched and job.collate_fn is None
        self.fetcher = _core.Fetcher(status, memory, self.rules, stacks)
        self._gathered: Any = None
        # Of the last batch: its samples, their time in the dataset, and the slow ones among them.
        self.count, self.fetch_seconds, self.slow = 0, 0.0, list[tuple[float, int]]()
        self._slowest = [0.0] * SLOWEST_KEPT

    def fetch(self, dataset: Any, indices: list[Any], on_error: OnError) -> None:
        """Gathers `dataset[index]` for each index."""
        self.rules.samples = indices
        nothing: Any = [], 0, 0.0, []
        gathered = self.fetcher.fetch(dataset, indices, on_error) if indices else nothing
        self._gathered, self.count, self.fetch_seconds, self.slow = gathered

    def collect(self, samples: Any, indices: list[Any], on_error: OnError, seconds: float) -> None:
        """Gathers `samples[position]`, which took so long to load, for each index's position."""
        self.rules.samples, self.fetch_seconds, self.slow = indices, seconds, []
        positions = list(range(len(indices)))
        self._gathered, self.count, _, _ = self.fetcher.fetch(samples, positions, on_error)

    def take(self, stream: Iterator[Any], start: int, size: int, least: int) -> None:
        """Gathers up to `size` samples of a stream that has given `start` so far."""
        self.rules.samples = range(start, start + size)
        gathered = self.fetcher.take(stream, start, size, least)
        self._gathered, self.count, self.fetch_seconds, self.slow = gathered

    def finish(self) -> FlatBatch:
        # An array that anything else still refers to would have to be copied, so we let go of it.
        job, batch, self._gathered = self._job, self._gathered, None
        if not job.batched:
            batch = batch.pop()
        if job.collate_fn is not None:
            self._status.phase = Phase.COLLATE
            previous = self._memory.activate()
            try:
                batch = job.collate_fn(batch)
            finally:
                self._memory.restore(previous)
        return FlatBatch(*_core.flatten(batch, self.rules))

    def slow_samples(self) -> list[tuple[float, int]]:
        """Those of the last batch that are among the slowest so far."""
        slow = heapq.nlargest(SLOWEST_KEPT, self.slow)
        for seconds, _ in slow:
            heapq.heappushpop(self._slowest, seconds)
        self.fetcher.slow_seconds = self._slowest[0]
        return slow
