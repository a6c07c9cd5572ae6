"""With a seed, makes each batch of a map-style dataset a function of that seed and its number."""

import contextlib
import dataclasses
from collections.abc import Iterator

from feedline.model import Job, generators
from feedline.model.messages import Fetch
from feedline.model.seeding import Generators, derive

# Looking at a generator takes up to 0.1 ms, so only so many looks are made between samples.
_LOOKS_BETWEEN_SAMPLES = 256


class FirstDraw(Exception):
    """A generator has been drawn from before it was seeded, so the batch must be loaded again."""


class BatchSeeds:
    """Seeds every generator before each batch, but leaves the user's own alone until first used.

    A dataset may build an order from such a generator on first use, and that order must be equal in
    all workers. So the first draw is from the state that the user gave it, and its sample is
    thrown away. Generators that were equal get equal seeds.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._key = job.options.seed, job.shard or 0
        self._generators = Generators(job.framework, job.named_generators)
        self._unused = dict(self._generators.held)
        self._states: dict[str, bytes] = {}
        self._names: dict[str, str] = {}
        self._unseeded: set[str] = set()
        self._looks_left = _LOOKS_BETWEEN_SAMPLES

    @contextlib.contextmanager
    def around_init(self) -> Iterator[None]:
        with self._generators.watching() as touched:
            yield
        # It may also have given the dataset new generators, so we look for them again.
        named = dataclasses.replace(self._job).named_generators
        self._generators = Generators(self._job.framework, named)
        seeded = {name: each for name, each in self._generators.globals.items() if name in touched}
        self._unused = self._generators.held | seeded

    def seed(self, task: Fetch) -> None:
        seed, held = derive(*self._key, task.epoch, task.number), self._generators.held
        if held and not self._names:
            first: dict[bytes, str] = {}
            self._names = {
                at: first.setdefault(each.fingerprint(), at) for at, each in held.items()
            }
            self._unseeded = {at for at, each in held.items() if each.is_unseeded()}
        self._generators.seed_globals(seed, seed, but=self._unused)
        generators.seed_opencv(seed)
        for path, generator in held.items():
            if path not in self._unused:
                generator.seed(derive(seed, self._names[path]))
            elif path in self._unseeded:
                generator.seed(derive(self._key[0], self._names[path]))
        self._states = {name: each.fingerprint() for name, each in self._unused.items()}

    @property
    def watches_samples(self) -> bool:
        return 0 < len(self._unused) <= self._looks_left

    def check(self) -> None:
        self._looks_left -= len(self._unused)
        unused = {
            n: each for n, each in self._unused.items() if each.fingerprint() == self._states[n]
        }
        if len(unused) < len(self._unused):
            self._unused = unused
            raise FirstDraw
