"""Seeds the global generators for one worker's stream."""

import contextlib
from collections.abc import Iterator
from typing import Any

from feedline.model import Generators, Identity, Job, Salts, derive, generators
from feedline.model.messages import Pass


class StreamSeeds:
    """Seeds once, as a pass begins, so that a seed which the stream then sets for itself stays.

    It never seeds a generator that the dataset holds, or that worker_init_fn has seeded: workers
    may split the data by drawing alike.
    """

    def __init__(self, job: Job, identity: Identity) -> None:
        self._job, self._worker = job, identity.id
        self._generators = Generators(job.framework)
        self._seeded_by_init: list[str] = []
        self._at_start: dict[str, Any] = {}
        self._put_aside: dict[str, Any] = {}

    @contextlib.contextmanager
    def around_init(self) -> Iterator[None]:
        with generators.watching(self._generators.all) as touched:
            yield
        self._seeded_by_init = [*touched, "opencv"]  # OpenCV's cannot be watched

    def begin(self, current: Pass, salts: Salts, stored: dict[str, str]) -> None:
        """Seeds for a pass. `stored` has the states to go on from, if it begins at an anchor."""
        job, seed = self._job, self._job.options.seed
        if seed is not None:
            salt = salts.get("numpy", job.shard or 0)
            # In stock, a worker's `random` follows from numpy's seed in the training process.
            salt_of_python = salts.get("random", job.shard or 0) if job.policy.anonymous else salt
            key = current.epoch, "open", self._worker
            seeds = derive(seed, salt, *key), derive(seed, salt_of_python, *key)
            but = () if current.first_format else self._seeded_by_init
            self._generators.seed_globals(*seeds, but)
        self._at_start = self._generators.get()
        self._generators.load(stored)

    def before_batch(self, current: Pass, number: int) -> None:
        key = current.epoch, "stream", self._worker, number
        seed = derive(self._job.options.seed, self._job.shard or 0, *key)
        if current.first_format:
            self._generators.seed_globals(seed, seed)
        # OpenCV's state cannot be stored for a resume, so it is seeded for each batch.
        if "opencv" not in self._seeded_by_init:
            generators.seed_opencv(seed)

    def drawn(self) -> dict[str, str]:
        """The states of the generators that have changed in this pass, as text."""
        return self._generators.dump_changed(self._generators.get(), since=self._at_start)

    def carried_over(self) -> bool:
        """Whether the next pass depends on what this one has drawn."""
        if not self._job.policy.persistent or self._job.options.in_threads:
            return False
        unseeded = self._job.options.seed is None
        return any(unseeded or name in self._seeded_by_init for name in self.drawn())

    @contextlib.contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Puts the stream's own states into the generators for one batch.

        With a seed and no workers, the stream borrows the training loop's generators for each.
        """
        self._generators.set(self._put_aside)
        yield
        self._put_aside = self._generators.get()
