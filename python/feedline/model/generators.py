"""One way to read, restore and reseed each library's random generators."""

import functools
import pickle
import random
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from feedline.model import holdings


def words(seed: int) -> tuple[int, ...]:
    return struct.unpack("<2I", seed.to_bytes(8, "little"))


class Generator(NamedTuple):
    """A handle on a generator, which is changed in place so that every holder sees the change."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    # Changes a part of a state that no draw reads, so that any later seeding shows.
    marked: Callable[[Any], Any] = lambda state: state
    encode: Callable[[Any], bytes] = pickle.dumps

    def mark(self) -> None:
        self.set(self.marked(self.get()))

    def fingerprint(self) -> bytes:
        """Equal for generators that will give the same draws."""
        return self.encode(self.get())


def _python(rng: Any) -> Generator:
    def marked(state: Any) -> Any:
        version, (first, *rest), gaussian = state
        return version, (first ^ 1, *rest), gaussian  # only the top bit of that word is used

    return Generator(rng.getstate, rng.setstate, rng.seed, marked)


def _random_state(rng: Any) -> Generator:
    def seed(value: int) -> None:
        try:
            rng.seed(words(value))
        except TypeError:  # it was made over another algorithm than the Mersenne Twister
            rng.set_state(getattr(np.random, get()["bit_generator"])(value).state)

    get = functools.partial(rng.get_state, legacy=False)
    return Generator(get, rng.set_state, seed, lambda s: s if s["has_gauss"] else s | {"gauss": 1})


def _bit_generator(bits: Any) -> Generator:
    def marked(state: Any) -> Any:
        return (
            state | {"uinteger": state["uinteger"] ^ 1} if state.get("has_uint32") == 0 else state
        )

    put = functools.partial(setattr, bits, "state")
    return Generator(lambda: bits.state, put, lambda seed: put(type(bits)(seed).state), marked)


PYTHON_GLOBAL, NUMPY_GLOBAL = _python(random), _random_state(np.random)


def _imported(module: str, name: str) -> Any:
    """None unless the program itself has imported the module."""
    return getattr(sys.modules.get(module), name, None)


def types() -> tuple[type, ...]:
    kinds = random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator
    return (*kinds, *filter(None, [_imported("torch", "Generator")]))


def handle(rng: Any) -> Generator:
    if isinstance(rng, random.Random):
        return _python(rng)
    if isinstance(rng, np.random.RandomState):
        return _random_state(rng)
    if isinstance(rng, np.random.Generator | np.random.BitGenerator):
        return _bit_generator(getattr(rng, "bit_generator", rng))
    return Generator(
        rng.get_state, rng.set_state, rng.manual_seed, encode=lambda s: bytes(s.numpy())
    )


def held_by(roots: Iterable[Any], avoid: object = None) -> list[Any]:
    """The generators that `roots` hold, apart from the global ones of numpy and `random`."""
    # Bound functions such as np.random.rand lead to those.
    global_ones = [function.__self__ for function in (np.random.rand, random.random)]  # type: ignore[attr-defined]
    return [
        each
        for each in holdings.held_by(roots, types(), avoid)
        if each not in global_ones
        and not isinstance(each, random.SystemRandom)
        and str(getattr(each, "device", "cpu")) == "cpu"
    ]


def of_libraries() -> list[Any]:
    """The global generators of torch and imgaug."""
    imgaug = _imported("imgaug.random", "get_global_rng")
    torch = _imported("torch", "default_generator")
    return [each for each in (torch, imgaug and imgaug().generator) if each is not None]


def seed_opencv(seed: int) -> bool:
    """Its generator belongs to the calling thread, and cannot be read. False if not imported."""
    set_seed = _imported("cv2", "setRNGSeed")
    if set_seed:
        set_seed(seed % (2**31 - 1) + 1)
    return bool(set_seed)
