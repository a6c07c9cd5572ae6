"""Gives each worker and epoch its own draws from the generators that all workers copy.

A generator is reseeded after the sample that first draws from it, not before, so that an order
which the dataset builds lazily comes out the same in every worker. If that sample has also changed
the dataset, it may have built only part of an order. Then we wait until a sample draws without
changing anything, or until two samples in a row draw.
"""

import contextlib
from collections.abc import Callable, Iterator

from feedline.model import FlatBatch, Identity, Job, derive, generators, paths
from feedline.model.messages import Fetch
from feedline.worker.collator import Collator

# Looking at a generator takes up to 0.1 ms. So we look after each of the first samples, and then
# only now and then. The gap between two looks also widens with the number of generators.
_CLOSELY_WATCHED_SAMPLES = 256
_SAMPLES_BETWEEN_LOOKS = 32
_GENERATORS_PER_LOOK = 64


class Divergence:
    """Reseeds each copied generator once. Two that were in step stay in step."""

    def __init__(self, job: Job, identity: Identity, collator: Collator) -> None:
        libraries = generators.of_libraries().values()
        held = [*job.generators, *(each for each in libraries if each not in job.generators)]
        self._collator, collator.fetcher.after_sample = collator, self._after_sample
        self._key = identity.base_seed, identity.id, identity.generation
        self._dataset = job.dataset
        self._watched = {each: each.fingerprint() for each in map(generators.handle, held)}
        self._drawn_before: set[generators.Generator] = set()  # at the last look
        self._sketch = paths.sketch(job.dataset) if held else None
        self._opencv_seeded = False
        self._samples = self._next_look = 0

    @contextlib.contextmanager
    def around_init(self) -> Iterator[None]:
        """Leaves alone the generators that worker_init_fn seeds."""
        # OpenCV's state cannot be read. We seed it first, so that worker_init_fn can override that.
        self._seed_opencv()
        with generators.watching({each: each for each in self._watched}) as touched:
            yield
        self._watched = {each: each.fingerprint() for each in self._watched if each not in touched}
        self._sketch = paths.sketch(self._dataset) if self._watched else None

    def load(self, task: Fetch, load: Callable[[Fetch], FlatBatch | None]) -> FlatBatch | None:
        batch, fetcher = load(task), self._collator.fetcher
        if self._watched or not self._samples:
            closely = self._samples < _CLOSELY_WATCHED_SAMPLES
            self._samples += 0 if closely else self._collator.count
            if self._samples >= self._next_look - closely:
                self._look()  # collate_fn may have drawn
        if self._samples >= _CLOSELY_WATCHED_SAMPLES or (self._samples and not self._watched):
            fetcher.after_sample = None
        return batch

    def spoiled(self) -> bool:
        """Whether samples that were loaded together drew what other workers draw too."""
        return bool(self._watched) and self._samples < _CLOSELY_WATCHED_SAMPLES and self._look()

    def _after_sample(self) -> None:
        self._samples += 1
        if self._samples >= self._next_look:
            self._look()

    def _look(self) -> bool:
        """Reseeds the generators that are due, and stops watching them. True if any has drawn."""
        self._seed_opencv()
        states = {each: each.fingerprint() for each in self._watched}
        drawn = {each for each, state in states.items() if state != self._watched[each]}
        if drawn:
            before, self._sketch = self._sketch, paths.sketch(self._dataset)
            for each in drawn if before == self._sketch else drawn & self._drawn_before:
                each.seed(derive(*self._key, states.pop(each)))
        if drawn or self._samples >= self._next_look:
            self._drawn_before = drawn
        self._watched = states
        spacing = 1 if self._samples < _CLOSELY_WATCHED_SAMPLES else _SAMPLES_BETWEEN_LOOKS
        self._next_look = self._samples + spacing * (1 + len(states) // _GENERATORS_PER_LOOK)
        return bool(drawn)

    def _seed_opencv(self) -> None:
        if not self._opencv_seeded:
            self._opencv_seeded = generators.seed_opencv(derive(*self._key, "opencv"))
