"""Every way in which the loader seeds and saves random generators."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.model import generators, paths
from feedline.model.generators import NUMPY_GLOBAL, PYTHON_GLOBAL, words
from feedline.model.job import Framework, Identity, Job


def base_seed(job: Job, epoch: int) -> int:
    """What new workers derive their seeds from. With no workers, stock draws none."""
    if job.options.seed is None:
        return 0 if job.policy.anonymous else int(np.random.randint(0, sys.maxsize))
    # A stream may shuffle by this seed, so it changes with the epoch. A map-style batch must be the
    # same whichever epoch its worker was started in, and so must a persistent worker's stream.
    epoch = epoch if job.iterable and not job.options.persistent_workers else 0
    return derive(job.options.seed, job.shard or 0, epoch, "workers")


def derive(*key: object) -> int:
    """A 63-bit seed that depends on the key alone. Stored states rely on this never changing."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "big") >> 1


def seed_worker(identity: Identity, framework: Framework) -> None:
    """As stock Paddle does. A replacement gets streams of its own, not its forerunner's again."""
    base = identity.base_seed
    number = identity.id + identity.generation * identity.num_workers
    random.seed(base + number)
    framework.seed(base + number)
    np.random.seed(np.random.SeedSequence([number, *words(base), 0]).generate_state(4))


class Generators:
    """Seeds and lends the global generators and those that `roots` hold, all together."""

    def __init__(
        self, framework: Framework, roots: Mapping[str, Any], avoid: object = None
    ) -> None:
        self._framework = framework
        found = generators.held_by(roots.values(), avoid)
        named = paths.name_all(roots, found, generators.types(), avoid)
        self._held = {path: generators.handle(each) for path, each in named.items()}

    def seed(self, *key: object) -> None:
        seed = derive(*key)
        # numpy and `random` share an algorithm, and one seed would give them one stream.
        PYTHON_GLOBAL.seed(seed + 1)
        NUMPY_GLOBAL.seed(seed)
        self._framework.seed(seed)
        for path, generator in self._held.items():
            generator.seed(derive(seed, path))

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Leaves every generator as it was found."""
        saved = [(each, each.get()) for each in (PYTHON_GLOBAL, NUMPY_GLOBAL, *self._held.values())]
        try:
            with self._framework.borrow_generator():
                yield
        finally:
            for generator, state in saved:
                generator.set(state)
