"""Every way in which the loader seeds, saves and watches random generators."""

import contextlib
import hashlib
import pickle
import random
import struct
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import holdings
from .job import Framework, Identity

_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
_MOST_OBJECTS_FOR_SEEDING = 50_000
_MOST_OBJECTS_FOR_WARNING = 500


def draw_base_seed() -> int:
    return int(np.random.randint(0, sys.maxsize))


def derive(*key: object) -> int:
    """A 63-bit seed that depends on the key alone. Stored states rely on this never changing."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "big") >> 1


def seed_worker(identity: Identity, framework: Framework) -> None:
    """As stock Paddle does. A replacement gets streams of its own, not its forerunner's again."""
    base = identity.base_seed
    number = identity.id + identity.generation * identity.num_workers
    random.seed(base + number)
    framework.seed(base + number)
    np.random.seed(np.random.SeedSequence([number, *_words(base), 0]).generate_state(4))


def _words(seed: int) -> tuple[int, ...]:
    return struct.unpack("<2I", seed.to_bytes(8, "little"))


def _held(roots: Mapping[str, Any], most_objects: int, avoid: object = None) -> dict[str, Any]:
    # Bound functions such as np.random.rand lead to the global generators, which are seeded anyway.
    global_ones = [function.__self__ for function in (np.random.rand, random.random)]  # type: ignore[attr-defined]
    held: dict[str, Any] = {}
    for path, generator in holdings.find(roots, _GENERATOR_TYPES, most_objects, avoid):
        if generator not in global_ones and not isinstance(generator, random.SystemRandom):
            while path in held:
                path += "'"
            held[path] = generator
    return held


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.seed(_words(seed))


class Generators:
    """The global generators, and those that `roots` hold."""

    def __init__(
        self, framework: Framework, roots: Mapping[str, Any], avoid: object = None
    ) -> None:
        self._framework = framework
        self._held = _held(roots, _MOST_OBJECTS_FOR_SEEDING, avoid)

    def seed(self, *key: object) -> None:
        seed = derive(*key)
        # numpy and `random` share an algorithm, and one seed would give them one stream.
        random.seed(seed + 1)
        np.random.seed(_words(seed))
        self._framework.seed(seed)
        for path, generator in self._held.items():
            _reseed(generator, derive(seed, path))

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Leaves every generator as it was found."""
        saved = [(each, _get_state(each)) for each in (random, np.random, *self._held.values())]
        try:
            with self._framework.borrow_generator():
                yield
        finally:
            for generator, state in saved:
                _set_state(generator, state)


class SharedDraws:
    """Notices draws from generators of which every worker has the same copy."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._watched = _held(roots, _MOST_OBJECTS_FOR_WARNING)
        self._states = {path: self._state(path) for path in self._watched}

    def _state(self, path: str) -> bytes:
        return pickle.dumps(_get_state(self._watched[path]))

    def changed(self) -> list[str]:
        """The paths of the generators that have changed. Each is given once."""
        paths = [path for path, state in self._states.items() if self._state(path) != state]
        for path in paths:
            del self._states[path]
        return paths
