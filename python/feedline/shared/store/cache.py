"""A handle on a store, with hit counts of its own, and the form in which arrays are stored."""

import enum
import functools
import os
import secrets
import struct
from multiprocessing import context, reduction
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _cache
from feedline.base import lifetime, reports
from feedline.shared.store import circle, headroom
from feedline.shared.store.circle import Circle

_MACHINE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_GROWTH_BYTES = 32 << 20  # how far a store may grow before free memory is checked again
_SHORTAGE_SECONDS = 1  # after memory has run short, nothing is stored for this long

# An array's entry begins with its dtype, its number of dimensions and up to six of them.
_ARRAY = struct.Struct("=8sQ6Q")
_MOST_DIMENSIONS = 6


class Topic(enum.IntEnum):
    """What a store's processes log only once between them."""

    MEMORY, ARGUMENT, RESULT, ATTRIBUTE = range(4)


class Cache:
    """Reads and fills a store, without taking memory that the program may need, and counts hits.

    A copy in a worker has the same store and the same counts. A pickle that cannot carry a
    descriptor finds the store by its name, or makes it: there is then one for each machine.
    """

    def __init__(self, what: str, name: str, store: _cache.Store, account: int | None = None):
        """`what` names the cache for log lines."""
        self.what, self.name, self.store = what, name, store
        self._memory = memoryview(store)
        self._short_until = 0.0
        self._account = store.open_account() if account is None else account
        if account is None:
            lifetime.on_release(self, functools.partial(store.close_account, self._account))

    @classmethod
    def open(cls, what: str, size: int, among: Circle | None, *purpose: object) -> "Cache":
        """The circle's cache for this purpose; or with no circle, a new one."""
        name = among.name(size, *purpose) if among else circle.store_name(secrets.token_hex())
        return _open(what, name, size, among)

    def find(self, key: bytes) -> memoryview | None:
        """A read-only view, which stays valid."""
        place = self.store.find(key)
        return None if place is None else self._memory[place]

    def count(self, hit: bool) -> None:
        self.store.count(self._account, hit)

    def put(self, key: bytes, *parts: Any) -> bool:
        """Stores the buffers, joined. False if there is no room."""
        size = sum([memoryview(part).nbytes for part in parts])
        try:
            return self.make_room(size) and self.store.insert(key, parts)
        except OSError as error:
            return self._note_shortage(error)

    def link(self, key: bytes, existing: bytes) -> bool:
        try:
            return self.make_room(0) and self.store.link(key, existing)
        except OSError as error:
            return self._note_shortage(error)

    def make_room(self, size: int) -> bool:
        """Whether a value of this size can be stored now."""
        store = self.store
        used, cost = store.used, store.cost(size)
        if used + cost > store.capacity or monotonic() < self._short_until:
            return False
        if used + cost > store.allowance:
            spare = headroom.spare_bytes()
            if spare < cost:
                return self._note_shortage(None)
            store.allow(used + min(spare, cost + _GROWTH_BYTES))
        return True

    def _note_shortage(self, error: OSError | None) -> bool:
        self._short_until = monotonic() + _SHORTAGE_SECONDS
        self.tell(Topic.MEMORY, reports.cache_stopped_growing(self.what, self.store.used, error))
        return False

    def tell(self, topic: Topic, line: str) -> None:
        if self.store.is_first_to_tell(topic):
            reports.log.warning(line)

    def stats(self) -> dict[str, int]:
        hits, misses = self.store.counts(self._account)
        store = self.store
        return {"hits": hits, "misses": misses, "entries": store.entries, "bytes": store.used}

    def __reduce__(self) -> tuple[Any, ...]:
        store = self.store
        if context.get_spawning_popen() is None:
            return _open, (self.what, self.name, store.capacity, Circle(""))
        fd = reduction.DupFd(store.fd)
        return _attach, (self.what, self.name, fd, store.capacity, self._account)


def _open(what: str, name: str, size: int, among: Circle | None) -> Cache:
    capacity = min(size, _MACHINE_BYTES)
    try:
        store = among.open(name, capacity) if among else circle.create(name, capacity)
    except OSError as error:
        raise reports.cache_not_made(what, size, error) from None
    return Cache(what, name, store)


def _attach(what: str, name: str, shipped_fd: Any, capacity: int, account: int) -> Cache:
    fd = shipped_fd.detach()
    try:
        return Cache(what, name, _cache.Store(fd, capacity), account)
    finally:
        os.close(fd)


def array_parts(array: NDArray[Any]) -> tuple[bytes, NDArray[Any]] | None:
    """What to `put` for an array of plain numbers; None for any other."""
    if array.dtype.kind not in "biufc" or array.ndim > _MOST_DIMENSIONS:
        return None
    padding = (0,) * (_MOST_DIMENSIONS - array.ndim)
    head = _ARRAY.pack(array.dtype.str.encode().ljust(8), array.ndim, *array.shape, *padding)
    return head, np.ascontiguousarray(array)


def array_in(entry: memoryview) -> NDArray[Any]:
    """A read-only view of what `array_parts` gave."""
    code, dimensions, *shape = _ARRAY.unpack_from(entry)
    return np.ndarray(shape[:dimensions], _dtype(code), entry, _ARRAY.size)


@functools.cache
def _dtype(code: bytes) -> np.dtype[Any]:
    return np.dtype(code.decode().strip())
