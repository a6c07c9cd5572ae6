"""With a seed, makes each batch of a map-style dataset a function of that seed and its number."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator

from feedline import _core
from feedline.base import reports
from feedline.model import FlatBatch, Generators, Job, derive, digests, generators
from feedline.model.messages import Fetch
from feedline.worker.bookmarks import Bookmarks

# Looking at a generator takes up to 0.1 ms, so only so many looks are made between samples.
_LOOKS_BETWEEN_SAMPLES = 256

Load = Callable[[Fetch], FlatBatch | None]


class _FirstDraw(Exception):
    """A generator has been drawn from before it was seeded, so the batch must be loaded again."""


class BatchSeeds:
    """Seeds every generator before each batch, but leaves the user's own alone until first used.

    A dataset may build an order from such a generator on first use, and that order must be equal in
    all workers. So the first draw is from the state that the user gave it, and its sample is
    thrown away. Generators that were equal get equal seeds.

    A dataset that reads on from an iterator would lose the samples that are thrown away, so it is
    refused.

    Generators that the dataset makes during the worker's first batch are treated in the same way.
    """

    def __init__(self, job: Job, fetcher: _core.Fetcher) -> None:
        self._job, self._fetcher = job, fetcher
        self._key = job.options.seed, job.shard or 0
        self._held = job.named_generators
        self._generators = Generators(job.framework, self._held)
        self._unused = dict(self._generators.held)  # the user's own, until their first draw
        self._has_loaded = False
        self._states: dict[str, bytes] = {}  # of the unused ones, as the batch began
        # The name that each held generator's seeds derive from: that of the first one equal to it.
        self._names: dict[str, str] = {}
        self._unseeded: set[str] = set()  # held ones that the user has given no seed
        self._looks_left = _LOOKS_BETWEEN_SAMPLES
        self._watches_samples = False  # whether this attempt looks after each of its samples
        self._checked = 0  # how many it has looked after
        self._first_drawn: list[str] = []  # the generators for which a batch was last begun again

    @contextlib.contextmanager
    def around_init(self) -> Iterator[None]:
        """A global generator that worker_init_fn seeds counts as the user's own from then on."""
        with generators.watching(self._generators.all) as touched:
            yield
        # It may also have given the dataset new generators. A copy of the job searches afresh.
        self._held = dataclasses.replace(self._job).named_generators
        self._generators = Generators(self._job.framework, self._held)
        seeded = {name: each for name, each in self._generators.globals.items() if name in touched}
        self._unused = self._generators.held | seeded

    def load(self, task: Fetch, load: Load) -> FlatBatch | None:
        batch = self._load(task, load)
        is_first, self._has_loaded = not self._has_loaded, True
        return self._load(task, load) if is_first and self._take_in_new_generators() else batch

    def _load(self, task: Fetch, load: Load) -> FlatBatch | None:
        with contextlib.suppress(_FirstDraw):
            return self._attempt(task, load)
        return self._load_again(task, load)

    def _take_in_new_generators(self) -> bool:
        """True if there are any, and so the batch has drawn from one that was not seeded."""
        job, old_names = dataclasses.replace(self._job), {id(g): n for n, g in self._held.items()}
        if all(id(each) in old_names for each in job.generators):
            return False
        if Bookmarks(job.dataset).has_iterator():  # what it has given cannot be loaded again
            return False
        # The names are those that a search at the start would have given, had they all been there.
        self._held = job.named_generators
        renamed = {old_names[id(g)]: n for n, g in self._held.items() if id(g) in old_names}
        used = {new for old, new in renamed.items() if old not in self._unused}
        self._names = {
            renamed[path]: renamed.get(name, name)
            for path, name in self._names.items()
            if path in renamed
        }
        self._unseeded = {renamed[path] for path in self._unseeded if path in renamed}
        unused_globals = self._unused.keys() & self._generators.globals.keys()
        self._generators = Generators(job.framework, self._held)
        unused = (self._held.keys() - used) | unused_globals
        self._unused = {name: each for name, each in self._generators.all.items() if name in unused}
        return True

    def _attempt(
        self, task: Fetch, load: Load, after_sample: Callable[[], None] | None = None
    ) -> FlatBatch | None:
        self._seed(task)
        self._checked = 0
        self._watches_samples = 0 < len(self._unused) <= self._looks_left
        own = self._check_sample if self._watches_samples else None
        self._fetcher.after_sample = after_sample or own
        try:
            return load(task)
        finally:
            self._fetcher.after_sample = None  # a cycle that the collector could not see
            self._check()

    def _load_again(self, task: Fetch, load: Load) -> FlatBatch | None:
        """Loads a batch that was given up, and makes sure that the dataset has not read on.

        An indexed dataset is back at the same places in its files once it has given the same
        samples again. Only one that is not gets the slower test.
        """
        while True:
            with contextlib.suppress(_FirstDraw):
                batch, has_moved = self._retrace(task, load)
                break
        if has_moved:
            self._require_repeat(task, load, batch)
        return batch

    def _retrace(self, task: Fetch, load: Load) -> tuple[FlatBatch | None, bool]:
        """Also says whether the readers had moved, as of the sample that ended the last attempt."""
        bookmarks, given_up_at = Bookmarks(self._job.dataset), self._checked
        samples, moved = itertools.count(1), list[bool]()

        def after_sample() -> None:
            if next(samples) == given_up_at:
                moved.append(bookmarks.have_moved())
            if self._watches_samples:
                self._check_sample()

        batch = self._attempt(task, load, after_sample)
        return batch, moved[0] if moved else bookmarks.have_moved()

    def _require_repeat(self, task: Fetch, load: Load, batch: FlatBatch | None) -> None:
        """Raises if the same indices and seeds make the dataset read on and give another batch."""
        bookmarks, expected = Bookmarks(self._job.dataset), _digest(batch)
        try:
            repeats = _digest(self._attempt(task, load)) == expected
        except Exception as error:  # its reader has run out, for example
            raise reports.dataset_reads_on(self._first_drawn) from error
        if not repeats and bookmarks.have_moved():
            raise reports.dataset_reads_on(self._first_drawn)

    def spoiled(self) -> bool:
        """Whether samples that were loaded together must be loaded again. `load` sees to that."""
        return False

    def _seed_of(self, task: Fetch) -> int:
        return derive(*self._key, task.epoch, task.number)

    def _seed(self, task: Fetch) -> None:
        seed, held = self._seed_of(task), self._generators.held
        if len(held) > len(self._names):
            new = {at: each for at, each in held.items() if at not in self._names}
            first_alike = dict[bytes, str]().setdefault
            self._names |= {at: first_alike(each.fingerprint(), at) for at, each in new.items()}
            self._unseeded |= {at for at, each in new.items() if each.is_unseeded()}
        self._generators.seed_globals(seed, seed, but=self._unused)
        generators.seed_opencv(seed)
        for path, generator in held.items():
            if path not in self._unused:
                generator.seed(derive(seed, self._names[path]))
            elif path in self._unseeded:
                generator.seed(derive(self._key[0], self._names[path]))
        self._states = {name: each.fingerprint() for name, each in self._unused.items()}

    def _check_sample(self) -> None:
        self._checked += 1
        self._check()

    def _check(self) -> None:
        self._looks_left -= len(self._unused)
        drawn = {n for n, each in self._unused.items() if each.fingerprint() != self._states[n]}
        if drawn:
            self._unused = {n: each for n, each in self._unused.items() if n not in drawn}
            self._first_drawn = sorted(drawn)
            raise _FirstDraw


def _digest(batch: FlatBatch | None) -> int | None:
    return None if batch is None else digests.with_batch(0, batch, 0)
