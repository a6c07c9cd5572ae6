"""Brings the caches to a loader's workers."""

import collections
import contextlib
import functools
import os
import secrets
import socket
import weakref
from dataclasses import dataclass
from multiprocessing import context
from types import FunctionType
from typing import Any

from feedline import _cache
from feedline.base import lifetime, reports
from feedline.model import Job, holdings, pickling, shipping
from feedline.shared import image_cache, memo
from feedline.shared.calls import keys, owners
from feedline.shared.decoders import imports, opencv, pillow
from feedline.shared.store import ranks
from feedline.shared.store.cache import Cache
from feedline.shared.store.circle import Circle

_MOST_KEPT_STORES = 64
_NO_STATS = {"hits": 0, "misses": 0, "entries": 0, "bytes": 0}

# The loaders of a program share one image cache for each size, for as long as any of them lives.
_image_stores = weakref.WeakValueDictionary[int, _cache.Store]()
_image_store_names: dict[int, str] = {}
_image_stores_opened = collections.Counter[int]()


@dataclass(frozen=True)
class WorkerCaches:
    """The part of a job that connects a worker to the caches."""

    images: Cache | None
    home: memo.Home | None  # None for threads, which have the program's own
    tokens: tuple[tuple[Any, bytes], ...] = ()

    def enter(self) -> None:
        """On the worker's loading thread, before it runs any of the dataset's code."""
        if self.home:
            memo.settle(self.home)
            owners.forget_contents()
        for value, token in self.tokens:
            owners.give_token(value, token)
        image_cache.use(self.images, whole_process=self.home is not None)
        if self.images:
            imports.when_imported("cv2", opencv.hook)
            imports.when_imported("PIL.ImageFile", pillow.hook)
            imports.when_imported("PIL._webp", pillow.hook_webp)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is not forked also needs what a fork would have inherited."""
        assert self.home
        circle, keeper = self.home.circle, self.home.keeper
        if context.get_spawning_popen() is None:  # it is bound for another machine
            circle, keeper = Circle(circle.name()), None
        imported = {key: each.open() for each in memo.living() if (key := each.import_key)}
        tokens = tuple(pair for pair in owners.tokens() if shipping.is_shipped(pair[0]))
        return WorkerCaches, (self.images, memo.Home(circle, imported, keeper), tokens)


class LoaderCaches:
    """Keeps a loader's caches alive between epochs, while there is no worker to do so."""

    def __init__(self) -> None:
        self._images: Cache | None = None
        self._job = secrets.token_hex()
        self._kept: dict[int, int] = {}  # descriptors of the stores that workers made, by inode
        self._link: tuple[socket.socket, socket.socket] | None = None
        self._pid = os.getpid()

    def for_epoch(self, job: Job) -> WorkerCaches:
        if self._images is None and job.options.image_cache is not None:
            self._images = _open_images(int(job.options.image_cache))
        owners.forget_contents()
        if job.options.in_threads:
            return WorkerCaches(self._images, None)
        _name_unpicklable_attributes(job)
        circle = ranks.circle() or Circle(self._job, os.getpid())
        return WorkerCaches(self._images, memo.Home(circle, {}, self._collect_stores()))

    def stats(self) -> dict[str, int]:
        counts = self._images.stats() if self._images else _NO_STATS
        return {f"image_cache_{name}": value for name, value in counts.items()}

    def _collect_stores(self) -> socket.socket:
        """Keeps the stores that workers have sent, and returns the socket for them to send more to.

        A descriptor that waits in that socket keeps its store alive after the worker has ended.
        """
        if self._link is None or self._pid != os.getpid():
            self._link, self._pid = socket.socketpair(type=socket.SOCK_DGRAM), os.getpid()
            self._kept = {}
            lifetime.on_release(self, functools.partial(_close, self._link, self._kept))
            for end in self._link:
                end.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                for fd in socket.recv_fds(self._link[0], 1, 1)[1]:
                    os.set_inheritable(fd, False)
                    inode = os.fstat(fd).st_ino
                    if inode in self._kept or len(self._kept) == _MOST_KEPT_STORES:
                        os.close(fd)
                    else:
                        self._kept[inode] = fd
        return self._link[1]


def _close(link: tuple[socket.socket, socket.socket], kept: dict[int, int]) -> None:
    for end in link:
        end.close()
    for fd in kept.values():
        os.close(fd)


def _open_images(size: int) -> Cache:
    if store := _image_stores.get(size):
        return Cache("image_cache", _image_store_names[size], store)
    _image_stores_opened[size] += 1
    if _image_stores_opened[size] == 3:  # twice may be training, and then evaluation
        reports.log.info(reports.image_cache_starts_anew())
    cache = Cache.open("image_cache", size, ranks.circle(), "images")
    _image_stores[size], _image_store_names[size] = cache.store, cache.name
    return cache


def _name_unpicklable_attributes(job: Job) -> None:
    """Gives a token to each unpicklable object that a cached method reads, such as an open file.

    Workers can agree on a key for such an object only if it has its token before they start.
    """
    methods = {each.function: each.method for each in memo.living() if each.method}
    if not methods:
        return
    modules = {function.__module__ for function in methods}
    owned = {
        kind: found
        for kind in pickling.all_classes()
        if str(getattr(kind, "__module__", None)) in modules
        if (found := _cached_methods(kind, methods))
    }
    for owner in holdings.held_by(job.user_code.values(), tuple(owned)) if owned else ():
        for kind in type(owner).__mro__:
            for method in owned.get(kind, ()):
                method.digests(owner)


def _cached_methods(kind: type, methods: dict[Any, owners.Method]) -> list[owners.Method]:
    members = [each for each in list(vars(kind).values()) if type(each) is FunctionType]
    functions = [vars(member).get(keys.UNCACHED) for member in members]
    return [methods[each] for each in functions if type(each) is FunctionType and each in methods]
