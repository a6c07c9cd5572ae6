"""With a seed, makes each batch of a map-style dataset a function of that seed and its number."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from feedline import _core
from feedline.model import FlatBatch, Generators, Job, derive, generators
from feedline.model.messages import Fetch

# Looking at a generator takes up to 0.1 ms, so only so many looks are made between samples.
_LOOKS_BETWEEN_SAMPLES = 256


class _FirstDraw(Exception):
    """A generator has been drawn from before it was seeded, so the batch must be loaded again."""


class BatchSeeds:
    """Seeds every generator before each batch, but leaves the user's own alone until first used.

    A dataset may build an order from such a generator on first use, and that order must be equal in
    all workers. So the first draw is from the state that the user gave it, and its sample is
    thrown away. Generators that were equal get equal seeds.
    """

    def __init__(self, job: Job, fetcher: _core.Fetcher) -> None:
        self._job, self._fetcher = job, fetcher
        self._key = job.options.seed, job.shard or 0
        self._generators = Generators(job.framework, job.named_generators)
        self._unused = dict(self._generators.held)  # the user's own, until their first draw
        self._states: dict[str, bytes] = {}  # of the unused ones, as the batch began
        # The name that each held generator's seeds derive from: that of the first one equal to it.
        self._names: dict[str, str] = {}
        self._unseeded: set[str] = set()  # held ones that the user has given no seed
        self._looks_left = _LOOKS_BETWEEN_SAMPLES

    @contextlib.contextmanager
    def around_init(self) -> Iterator[None]:
        """A global generator that worker_init_fn seeds counts as the user's own from then on."""
        with generators.watching(self._generators.all) as touched:
            yield
        # It may also have given the dataset new generators. A copy of the job searches afresh.
        named = dataclasses.replace(self._job).named_generators
        self._generators = Generators(self._job.framework, named)
        seeded = {name: each for name, each in self._generators.globals.items() if name in touched}
        self._unused = self._generators.held | seeded

    def load(self, task: Fetch, load: Callable[[Fetch], FlatBatch | None]) -> FlatBatch | None:
        while True:
            self._seed(task)
            watches_samples = 0 < len(self._unused) <= self._looks_left
            self._fetcher.after_sample = self._check if watches_samples else None
            with contextlib.suppress(_FirstDraw):
                try:
                    return load(task)
                finally:
                    self._fetcher.after_sample = None  # a cycle that the collector could not see
                    self._check()

    def spoiled(self) -> bool:
        """Whether samples that were loaded together must be loaded again. `load` sees to that."""
        return False

    def _seed_of(self, task: Fetch) -> int:
        return derive(*self._key, task.epoch, task.number)

    def _seed(self, task: Fetch) -> None:
        seed, held = self._seed_of(task), self._generators.held
        if held and not self._names:
            first_alike = dict[bytes, str]().setdefault
            self._names = {at: first_alike(each.fingerprint(), at) for at, each in held.items()}
            self._unseeded = {at for at, each in held.items() if each.is_unseeded()}
        self._generators.seed_globals(seed, seed, but=self._unused)
        generators.seed_opencv(seed)
        for path, generator in held.items():
            if path not in self._unused:
                generator.seed(derive(seed, self._names[path]))
            elif path in self._unseeded:
                generator.seed(derive(self._key[0], self._names[path]))
        self._states = {name: each.fingerprint() for name, each in self._unused.items()}

    def _check(self) -> None:
        self._looks_left -= len(self._unused)
        drawn = {n for n, each in self._unused.items() if each.fingerprint() != self._states[n]}
        if drawn:
            self._unused = {n: each for n, each in self._unused.items() if n not in drawn}
            raise _FirstDraw
