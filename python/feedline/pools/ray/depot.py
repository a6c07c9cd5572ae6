"""What a node keeps for a loader's workers: one copy of its large data, and its caches.

Each is a memory file that all the node's actors find by name, and that lasts while any holds it.
Ray's own copy of the data would not do, because it is read-only. Workers map ours privately, so
each may write to the dataset's arrays without another seeing it, as after a fork.
"""

import contextlib
import dataclasses
import fcntl
import functools
import mmap
import os
import pickle
from typing import Any

import numpy as np

from feedline import _core
from feedline.base import lifetime
from feedline.model import Array, Job, shipping
from feedline.shared.caches import WorkerCaches
from feedline.shared.store import circle
from feedline.shared.store.cache import Cache

_ALIGNMENT_BYTES = 64

_arrays: Any = None  # in a worker, the mapping of its job's large arrays


def padded(size: int) -> int:
    return size + -size % _ALIGNMENT_BYTES


def array_at(offset: int, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Array:
    array: Array = np.ndarray(shape, dtype, _arrays, offset, strides)
    array.flags.writeable = writeable
    return array


class _File:
    """Owns a descriptor."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        lifetime.on_release(self, functools.partial(os.close, fd))


def _node_copy(label: str, chunks: list[Array]) -> _File:
    """Whoever finds the file short fills it, so an actor that dies halfway leaves no harm."""
    size = sum(padded(len(chunk)) for chunk in chunks)
    copy = _File(circle.Circle("").open_file(f"paddle_ext-cargo-{label}"))
    fcntl.flock(copy.fd, fcntl.LOCK_EX)
    try:
        if os.fstat(copy.fd).st_size < size:
            with open(copy.fd, "wb", closefd=False) as file:
                for chunk in chunks:
                    file.writelines([chunk.data, bytes(padded(len(chunk)) - len(chunk))])
            _core.seal(copy.fd)
    finally:
        fcntl.flock(copy.fd, fcntl.LOCK_UN)
    return copy


class Depot:
    """One actor's hold on those files for one loader, from one epoch to the next."""

    def __init__(self) -> None:
        self._copies: dict[str, _File] = {}
        self._stores: dict[int, _File] = {}  # by inode
        self._images: Cache | None = None

    def take_in(self, images: bytes, labels: list[str], parts: list[list[Array]]) -> "Delivery":
        self._images = self._images or pickle.loads(images)
        self._copies = {label: each for label, each in self._copies.items() if label in labels}
        for label, part in zip(labels[1:], parts[1:], strict=True):
            if part and label not in self._copies:
                self._copies[label] = _node_copy(label, part)
        arrays, *lists = [self._copies.get(label) for label in labels[1:]]
        return Delivery(parts[0][0], arrays, [each for each in lists if each], self._images)

    def keep_caches_of(self, pid: int) -> None:
        """A cached function's store is opened by the workers, and would end with them."""
        for path in circle.memory_files_of(pid, circle.STORE_PREFIX):
            with contextlib.suppress(OSError):
                store = _File(os.open(path, os.O_RDWR))
                self._stores.setdefault(os.fstat(store.fd).st_ino, store)

    def image_stats(self) -> dict[str, int] | None:
        return self._images.stats() if self._images else None


@dataclasses.dataclass
class Delivery:
    """One epoch's job on a node."""

    data: Any
    arrays: _File | None
    lists: list[_File]
    images: Cache | None

    def unpack(self) -> Job:
        """In the worker."""
        global _arrays
        _arrays = self.arrays and mmap.mmap(self.arrays.fd, 0, mmap.MAP_PRIVATE)
        job = shipping.receive(self.data, [each.fd for each in self.lists])
        assert isinstance(job.caches, WorkerCaches)
        return dataclasses.replace(job, caches=dataclasses.replace(job.caches, images=self.images))
