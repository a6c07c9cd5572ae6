"""One way to read, restore and reseed each library's random generators."""

import contextlib
import ctypes
import functools
import importlib
import io
import json
import pickle
import random
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.model import holdings


def words(seed: int) -> tuple[int, ...]:
    """The low and the high 32 bits."""
    return struct.unpack("<2I", seed.to_bytes(8, "little"))


class Generator(NamedTuple):
    """A handle on a generator, which is changed in place so that every holder sees the change."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    # These two turn a state into what JSON can hold, and back.
    to_plain: Callable[[Any], Any] = lambda state: state
    from_plain: Callable[[Any], Any] = lambda plain: plain
    # Changes a part of a state that no draw reads. Seeding then shows, even with the same seed.
    marked: Callable[[Any], Any] = lambda state: state
    # True only if the operating system has surely seeded it, and not the user.
    is_unseeded: Callable[[], bool] = lambda: False
    # A quicker way from a state to its fingerprint. Workers take one for every batch.
    to_bytes: Callable[[Any], bytes] | None = None

    def fingerprint(self, state: Any = None) -> bytes:
        """Equal for states that will give the same draws. By default, of the present one."""
        state = self.get() if state is None else state
        if self.to_bytes:
            return self.to_bytes(state)
        buffer = io.BytesIO()
        pickler = pickle.Pickler(buffer)
        pickler.fast = True  # or the bytes would show which of the parts are the same object
        pickler.dump(self.to_plain(state))
        return buffer.getvalue()

    def dump(self, state: Any = None) -> str:
        plain = self.to_plain(self.get() if state is None else state)
        return json.dumps(plain, default=np.ndarray.tolist, separators=(",", ":"))

    def load(self, text: str) -> None:
        self.set(self.from_plain(json.loads(text)))


def _python(rng: Any) -> Generator:
    return Generator(
        rng.getstate,
        rng.setstate,
        rng.seed,
        from_plain=lambda plain: (plain[0], tuple(plain[1]), plain[2]),
        # The Mersenne Twister uses only the top bit of its first word.
        marked=lambda state: (state[0], (state[1][0] ^ 1, *state[1][1:]), state[2]),
        is_unseeded=lambda: _has_a_random_key(rng.getstate()[1]),
    )


def is_undrawn(state: tuple[int, ...]) -> bool:
    """Whether a random.Random with these words has made no draw since it was seeded."""
    # Seeding sets the first word to 2**31. Its lowest bit does not count, since `marked` flips it.
    return state[0] & ~1 == 1 << 31 and state[-1] == len(state) - 1


def _has_a_random_key(state: tuple[int, ...]) -> bool:
    """Python keeps no record of a seed, but until the first draw its mixing can be undone.

    The Mersenne Twister is seeded by cycling through a key. The system's key has 624 different
    words, and any seed that a user gives has only a few.
    """
    if not is_undrawn(state):
        return False

    def spread(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor % 2**32

    start = [19650218]
    for i in range(1, 624):
        start.append((spread(start[-1], 1812433253) + i) % 2**32)
    mixed = {i: (state[i] + i) % 2**32 ^ spread(state[i - 1], 1566083941) for i in range(3, 624)}
    key = {(mixed[i] - (start[i] ^ spread(mixed[i - 1], 1664525))) % 2**32 for i in range(4, 624)}
    return len(key) > 600


def _numpy(rng: Any) -> Generator:
    """For a bit generator, which is the state behind a np.random.Generator."""

    def marked(state: Any) -> Any:
        unread = state.get("has_uint32") == 0
        return state | {"uinteger": state["uinteger"] ^ 1} if unread else state

    def is_unseeded() -> bool:
        entropy = getattr(rng._seed_seq, "entropy", None)  # the system gives 128 bits
        return isinstance(entropy, int) and entropy >= 2**64

    put = functools.partial(setattr, rng, "state")
    seed = lambda value: put(type(rng)(value).state)  # noqa: E731
    return Generator(lambda: rng.state, put, seed, marked=marked, is_unseeded=is_unseeded)


def _random_state(rng: Any) -> Generator:
    def seed(value: int) -> None:
        bits = rng._bit_generator
        if not isinstance(bits, np.random.MT19937):
            rng.set_state(type(bits)(value).state)
        elif rng._bit_generator._seed_seq is None:
            rng.seed(words(value))
        else:  # this is slower, but seed() would wipe out the record that is_unseeded reads
            rng.set_state(np.random.RandomState(words(value)).get_state())

    return Generator(
        functools.partial(rng.get_state, legacy=False),
        rng.set_state,
        seed,
        marked=lambda state: state if state["has_gauss"] else state | {"gauss": 1.0},
        is_unseeded=lambda: _numpy(rng._bit_generator).is_unseeded(),
    )


def _torch(rng: Any) -> Generator:
    def marked(state: Any) -> Any:
        state[24] ^= 1  # the lowest byte of the Mersenne Twister's first word
        return state

    return Generator(
        rng.get_state,
        rng.set_state,
        rng.manual_seed,
        to_plain=lambda state: state.numpy().tobytes().hex(),
        from_plain=lambda text: rng.get_state().new_tensor(list(bytes.fromhex(text))),
        marked=marked,
        to_bytes=lambda state: ctypes.string_at(state.data_ptr(), state.numel()),
    )


# The functions of `random` and `np.random` are methods of these two objects.
_GLOBAL_ONES = [function.__self__ for function in (random.random, np.random.rand)]  # type: ignore[attr-defined]
PYTHON_GLOBAL, NUMPY_GLOBAL = _python(_GLOBAL_ONES[0]), _random_state(_GLOBAL_ONES[1])


@contextlib.contextmanager
def watching(watched: Mapping[Any, Generator]) -> Iterator[list[Any]]:
    """Gives a list that afterwards holds the keys of those that were seeded or drawn from."""
    for each in watched.values():
        each.set(each.marked(each.get()))
    before, touched = {key: each.fingerprint() for key, each in watched.items()}, list[Any]()
    yield touched
    touched += [key for key, each in watched.items() if each.fingerprint() != before[key]]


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
        return _numpy(getattr(rng, "bit_generator", rng))
    return _torch(rng)


def held_by(roots: Iterable[Any], avoid: object = None) -> list[Any]:
    """The generators that `roots` hold, apart from the global ones of numpy and `random`."""
    return [
        each
        for each in holdings.held_by(roots, types(), avoid)
        if each not in _GLOBAL_ONES
        and not isinstance(each, random.SystemRandom)
        and str(getattr(each, "device", "cpu")) == "cpu"
    ]


def of_libraries() -> dict[str, Any]:
    """The global generators of torch and imgaug, where those exist, by their package's name."""
    imgaug = getattr(_imported("imgaug.random", "GLOBAL_RNG"), "generator", None)
    found = {"torch": _imported("torch", "default_generator"), "imgaug": imgaug}
    return {name: each for name, each in found.items() if each is not None}


def create_lazy_globals() -> None:
    """imgaug makes its generator on first use, from a draw of numpy's that this takes back."""
    if (create := _imported("imgaug.random", "get_global_rng")) and "imgaug" not in of_libraries():
        state = NUMPY_GLOBAL.get()
        create()
        NUMPY_GLOBAL.set(state)


def all_globals() -> dict[tuple[str, bool], Any]:
    """Each global generator under (package, False), and its bit generator under (package, True)."""
    whole = {"random": _GLOBAL_ONES[0], "numpy": _GLOBAL_ONES[1]} | of_libraries()
    with_bits = {name: each for name, each in whole.items() if hasattr(each, "_bit_generator")}
    bits = {(name, True): each._bit_generator for name, each in with_bits.items()}
    return {(name, False): each for name, each in whole.items()} | bits


def find_global(package: str, bits: bool = False) -> Any:
    """This process's own entry of `all_globals`, whose package it imports if need be."""
    importlib.import_module(package)
    if package == "imgaug":
        create_lazy_globals()
    return all_globals()[package, bits]


def seed_opencv(seed: int) -> bool:
    """Seeds the calling thread's generator, which cannot be read. False if cv2 is not imported."""
    set_seed = _imported("cv2", "setRNGSeed")
    if set_seed:
        set_seed(seed % (2**31 - 1) + 1)
    return bool(set_seed)
