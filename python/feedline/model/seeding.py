"""Derives seeds, and seeds and lends generators. Sources and `order.draws` decide when."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.base import gate
from feedline.model import generators
from feedline.model.generators import NUMPY_GLOBAL, PYTHON_GLOBAL, words
from feedline.model.job import Framework, Identity, Job

# What stands for the rank in the seed of each global generator. See `salts`.
Salts = Mapping[str, int]


def derive(*key: object) -> int:
    """A 63-bit seed that depends on the key alone. Stored states rely on this never changing."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "big") >> 1


def base_seed(job: Job, epoch: int = 0, salt: int | None = None) -> int:
    """What new workers derive their seeds from. With no workers, stock draws none."""
    if job.options.seed is None:
        return 0 if job.policy.anonymous else int(np.random.randint(0, sys.maxsize))
    return derive(job.options.seed, (job.shard or 0) if salt is None else salt, epoch, "workers")


def seed_worker(identity: Identity, framework: Framework) -> None:
    """Seeds a worker as stock Paddle does. One that replaces a dead worker gets other seeds."""
    base = identity.base_seed
    number = identity.id + identity.generation * identity.num_workers
    random.seed(base + number)
    framework.generator().seed(base + number)
    np.random.seed(np.random.SeedSequence([number, *words(base), 0]).generate_state(4))


def salts(job: Job, knows_ranks: bool) -> Salts:
    """What to mix into the seeds of numpy and `random` in place of the rank's number.

    A sampler or a stream may split the data between ranks by drawing alike on each. So where the
    program has seeded a global generator, we use a hash of its state: generators that it made equal
    on all ranks then stay equal, and those that it made different stay different.
    """
    if job.rank is None or job.options.seed is None:
        return {}
    found = {} if NUMPY_GLOBAL.is_unseeded() else {"numpy": derive(NUMPY_GLOBAL.dump())}
    # Once `random` has been drawn from, nothing shows whether it was seeded. It then counts as
    # seeded, unless the sampler names its rank and the program has not seeded numpy either.
    may_be_seeded = generators.is_undrawn(random.getstate()[1]) or found or not knows_ranks
    if may_be_seeded and not PYTHON_GLOBAL.is_unseeded():
        found["random"] = derive(PYTHON_GLOBAL.dump())
    return found


class Generators:
    """The global generators and some held ones, each under a name that is equal in every run."""

    def __init__(self, framework: Framework, held: Mapping[str, Any] | None = None) -> None:
        self._framework, held = framework, held or {}
        self.held = {path: generators.handle(each) for path, each in held.items()}
        self.globals = {
            "random": PYTHON_GLOBAL,
            "numpy": NUMPY_GLOBAL,
            "framework": framework.generator(),
        } | {
            name: generators.handle(each)
            for name, each in generators.of_libraries().items()
            if not any(each is other for other in held.values())
        }
        self.all = self.globals | self.held

    def seed_globals(self, seed: int, python_seed: int, but: Any = ()) -> None:
        for name, generator in self.globals.items():
            if name in but:
                continue
            if name == "random":
                # numpy and `random` share an algorithm, and one seed would give them one stream.
                generator.seed(python_seed + 1)
            else:
                generator.seed(seed if name in ("numpy", "framework") else derive(seed, name))

    def get(self) -> dict[str, Any]:
        return {name: each.get() for name, each in self.all.items()}

    def set(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            self.all[name].set(state)

    def dump_changed(self, states: Mapping[str, Any], since: Mapping[str, Any]) -> dict[str, str]:
        """As text, those of `states` that differ from `since`."""
        return {
            name: self.all[name].dump(state)
            for name, state in states.items()
            if self.all[name].fingerprint(state) != self.all[name].fingerprint(since[name])
        }

    def load(self, dumps: Mapping[str, str]) -> None:
        for name in dumps.keys() & self.all.keys():
            self.all[name].load(dumps[name])

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Leaves every generator as it was found. No other thread of ours draws meanwhile."""
        with gate.closed(for_fork=False), self._framework.on_cpu():
            saved = self.get()
            try:
                yield
            finally:
                self.set(saved)
