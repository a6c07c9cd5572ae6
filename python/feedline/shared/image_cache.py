"""Keeps the images that a loader's workers decode.

An image is filed under the way of decoding and the stamp of its file, which costs one system call
to get. A file that was written a moment ago could be written again and keep its stamp, so it is
filed under its content instead, and gains its stamp as a second key once that has settled.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_digest

from feedline import _cache
from feedline.shared.store.cache import Cache, array_in, array_parts

_READ_BYTES = 1 << 20
_MOST_PASSES = 256


class Images:
    """A cache of images, as one worker uses it."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._refusals = 0  # images in a row that found no room
        self._passes = 0  # images to leave alone before the next try

    def is_worth_trying(self) -> bool:
        """Whether to offer the next image. Offers cost time, so a full cache gets ever fewer."""
        self._passes -= 1
        return self._passes < 0

    def put(self, key: bytes, array: NDArray[Any]) -> None:
        parts = array_parts(array)
        self.note_room(parts is not None and self.cache.put(key, *parts))

    def note_room(self, found: bool) -> None:
        self._refusals = 0 if found else self._refusals + 1
        self._passes = min(self._refusals**2 // 16, _MOST_PASSES)


# A loading thread sets this, and the threads and tasks that fetch for it inherit it.
_of_context: ContextVar[Images | None] = ContextVar("image_cache")
# In a worker process, also for threads that the dataset starts.
_of_process: Images | None = None


def use(cache: Cache | None, whole_process: bool) -> None:
    global _of_process
    images = Images(cache) if cache else None
    if whole_process:
        _of_process = images
    _of_context.set(images)


def current() -> Images | None:
    return _of_context.get(_of_process)


class Request:
    """One look-up of an image. If `found` is None, the caller decodes it and calls `keep`."""

    __slots__ = ("_file", "_how", "_images", "_key", "_stamp", "found")

    def __init__(self, images: Images, how: str) -> None:
        self._images, self._how = images, how.encode()
        self._file: int | str | None = None
        self._stamp: bytes | None = None  # present if the key is made from it
        self._key: bytes | None = None
        self.found: NDArray[Any] | None = None

    def for_content(self, content: Any) -> "Request":
        return self._conclude(self._look(xxh3_128_digest(content)))

    def for_file(self, file: int | str) -> "Request":
        """Takes a path or a descriptor. What is not a regular file is never found or kept."""
        try:
            return self._conclude(self._look_for_file(file))
        except (OSError, ValueError):  # the decoder will meet the same, and answer in its own way
            self._key = None
            return self._conclude(None)

    def _look_for_file(self, file: int | str) -> memoryview | None:
        if (facts := _cache.stamp(file)) is None:
            return None
        cache, self._file, (stamp, settled) = self._images.cache, file, facts
        if not settled:
            cache.put(xxh3_128_digest(stamp))  # says that this file may be filed under its content
            return self._look(_content_of(file))
        self._stamp = stamp
        entry = self._look(stamp)
        if entry is None and cache.find(xxh3_128_digest(stamp)) is not None:
            by_content = self._key_of(_content_of(file))
            entry = cache.find(by_content)
            if entry is not None and self._is_unchanged():
                cache.link(self._key_of(stamp), by_content)
        return entry

    def _key_of(self, source: bytes) -> bytes:
        return xxh3_128_digest(b"%d %b%b" % (len(source), source, self._how))

    def _look(self, source: bytes) -> memoryview | None:
        self._key = self._key_of(source)
        return self._images.cache.find(self._key)

    def _conclude(self, entry: memoryview | None) -> "Request":
        self._images.cache.count(entry is not None)
        if entry is not None:
            self.found = array_in(entry)
        return self

    @property
    def can_be_kept(self) -> bool:
        return self._key is not None

    def keep(self, array: NDArray[Any]) -> None:
        """Stores a copy if there is room, unless the file has changed while it was decoded."""
        if self._key is None:
            return
        if not self._images.cache.make_room(array.nbytes):
            self._images.note_room(False)
        elif self._is_unchanged():
            self._images.put(self._key, array)

    def _is_unchanged(self) -> bool:
        if self._file is None:
            return True
        if self._stamp is not None:
            return _cache.stamp(self._file) == (self._stamp, True)
        try:
            return self._key_of(_content_of(self._file)) == self._key
        except OSError:
            return False


def _content_of(file: int | str) -> bytes:
    fd = file if isinstance(file, int) else os.open(file, os.O_RDONLY)
    try:
        content, offset = xxh3_128(), 0
        while block := os.pread(fd, _READ_BYTES, offset):
            content.update(block)
            offset += len(block)
        return content.digest()
    finally:
        if fd is not file:
            os.close(fd)


def pixels(path: str, how: str, decode: Callable[[], NDArray[Any]]) -> NDArray[Any] | None:
    """A read-only view of the file's pixels, which `decode` gives if the cache lacks them.

    `how` names the way of decoding. None, with no call of `decode`, if this thread has no cache or
    that has no room.
    """
    if (images := current()) is None:
        return None
    request = Request(images, how).for_file(path)
    if request.found is not None or not request.can_be_kept or not images.is_worth_trying():
        return request.found
    outside = _of_context.set(None)  # or the library that `decode` calls would store it too
    try:
        array = decode()
    finally:
        _of_context.reset(outside)
    request.keep(array)
    view = array.view()
    view.flags.writeable = False
    return view
