"""One way to read, restore and reseed each library's random generators."""

import pickle
import random
import struct
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import holdings


def words(seed: int) -> tuple[int, ...]:
    return struct.unpack("<2I", seed.to_bytes(8, "little"))


class Generator:
    """A handle on a generator, which is changed in place so that every holder sees the change."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, state: Any) -> None:
        raise NotImplementedError

    def seed(self, seed: int) -> None:
        raise NotImplementedError

    def mark(self) -> None:
        """Changes a part of the state that no draw reads, so that any later seeding shows."""

    def fingerprint(self) -> bytes:
        """Equal for generators that will give the same draws."""
        return pickle.dumps(self.get())


class _Python(Generator):
    """A `random.Random`, or the module itself."""

    def get(self) -> Any:
        return self.wrapped.getstate()

    def set(self, state: Any) -> None:
        self.wrapped.setstate(state)

    def seed(self, seed: int) -> None:
        self.wrapped.seed(seed)

    def mark(self) -> None:
        # The Mersenne Twister uses only the top bit of its first word.
        version, (first, *rest), gaussian = random.Random.getstate(self.wrapped)
        random.Random.setstate(self.wrapped, (version, (first ^ 1, *rest), gaussian))


class _RandomState(Generator):
    """numpy's older kind, or the module `np.random` itself."""

    def get(self) -> Any:
        return self.wrapped.get_state(legacy=False)

    def set(self, state: Any) -> None:
        self.wrapped.set_state(state)

    def seed(self, seed: int) -> None:
        try:
            self.wrapped.seed(words(seed))
        except TypeError:  # it was made over another algorithm than the Mersenne Twister
            self.set(getattr(np.random, self.get()["bit_generator"])(seed).state)

    def mark(self) -> None:
        if not (state := self.get())["has_gauss"]:
            self.set(state | {"gauss": 1.0})


class _BitGenerator(Generator):
    """The state behind a `np.random.Generator`."""

    def get(self) -> Any:
        return self.wrapped.state

    def set(self, state: Any) -> None:
        self.wrapped.state = state

    def seed(self, seed: int) -> None:
        self.set(type(self.wrapped)(seed).state)

    def mark(self) -> None:
        if (state := self.get()).get("has_uint32") == 0:
            self.set(state | {"uinteger": state["uinteger"] ^ 1})


class _Torch(Generator):
    """A `torch.Generator`."""

    def get(self) -> Any:
        return self.wrapped.get_state()

    def set(self, state: Any) -> None:
        self.wrapped.set_state(state)

    def seed(self, seed: int) -> None:
        self.wrapped.manual_seed(seed)

    def fingerprint(self) -> bytes:
        return bytes(self.get().numpy().tobytes())


PYTHON_GLOBAL, NUMPY_GLOBAL = _Python(random), _RandomState(np.random)


def _imported(module: str, name: str) -> Any:
    """None unless the program itself has imported the module."""
    return getattr(sys.modules.get(module), name, None)


def types() -> tuple[type, ...]:
    kinds = random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator
    return (*kinds, *filter(None, [_imported("torch", "Generator")]))


def handle(wrapped: Any) -> Generator:
    if isinstance(wrapped, random.Random):
        return _Python(wrapped)
    if isinstance(wrapped, np.random.RandomState):
        return _RandomState(wrapped)
    if isinstance(wrapped, np.random.Generator):
        return _BitGenerator(wrapped.bit_generator)
    return (_BitGenerator if isinstance(wrapped, np.random.BitGenerator) else _Torch)(wrapped)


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
