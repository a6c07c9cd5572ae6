"""Packs a job for other machines, in parts that travel again only if they have changed.

The first part is the pickle. Its large arrays are the second, and each SharedList is a further one.
A node keeps one copy of those for all its workers: see `depot`.
"""

import dataclasses
import mmap
import pickle
from multiprocessing import context
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from feedline.model import Array, Job, shipping
from feedline.pools.ray import depot
from feedline.pools.ray.cluster import Cluster
from feedline.shared.caches import WorkerCaches
from feedline.shared.shared_list import SharedList

_LARGE_ARRAY_BYTES = 64 << 10


class Load(NamedTuple):
    """One epoch's job."""

    modules: list[str]
    images: bytes  # the pickled image cache, which an actor opens for its workers
    labels: list[str]  # a digest of each part
    parts: list[Any]  # references to lists of byte arrays, in Ray's object store


class Cargo:
    """Keeps the parts of one loader's newest job in the object store, and no others."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stored: dict[str, Any] = {}

    def load(self, job: Job) -> Load:
        caches = job.caches
        assert isinstance(caches, WorkerCaches)
        job = dataclasses.replace(job, caches=dataclasses.replace(caches, images=None))
        bulk = _Bulk()
        reducers = {np.ndarray: bulk.array, SharedList: bulk.shared_list}
        shipment = shipping.ship(job, reducers)
        parts = [[np.frombuffer(shipment.data, np.uint8)], bulk.arrays, *bulk.files()]
        labels = [_label(part) for part in parts]
        self._stored = {label: self._stored[label] for label in labels if label in self._stored}
        for label, part in zip(labels, parts, strict=True):
            if label not in self._stored:
                self._stored[label] = self._cluster.ray.put(part)
        references = [self._stored[label] for label in labels]
        return Load(sorted(shipment.modules), pickle.dumps(caches.images), labels, references)


class _Bulk:
    """Takes large things out of a pickle as it is written, and leaves a note of their place."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._end = 0
        self._lists = shipping.Shipment()

    def array(self, array: Array) -> Any:
        if array.nbytes < _LARGE_ARRAY_BYTES or array.dtype.hasobject or not array.flags.forc:
            return NotImplemented
        self.arrays.append(array.reshape(-1, order="A").view(np.uint8))
        offset, self._end = self._end, self._end + depot.padded(array.nbytes)
        return depot.array_at, (
            offset,
            array.shape,
            array.dtype,
            array.strides,
            array.flags.writeable,
        )

    def shared_list(self, records: SharedList[Any]) -> Any:
        """It names its file in place of its records only for what it takes for a new process."""
        context.set_spawning_popen(self._lists)  # type: ignore[arg-type]
        try:
            return records.__reduce__()
        finally:
            context.set_spawning_popen(None)

    def files(self) -> list[list[Array]]:
        mappings = [mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ) for fd in self._lists.fds]
        return [[np.frombuffer(mapping, np.uint8)] for mapping in mappings]


def _label(part: list[Array]) -> str:
    digest = xxh3_128(repr([len(chunk) for chunk in part]).encode())
    for chunk in part:
        digest.update(chunk.data)
    return digest.hexdigest()
