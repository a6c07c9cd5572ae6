"""Brings a pickled job to the nodes, in parts that travel again only if they have changed."""

import mmap
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from feedline.model import Array, Job, pickling
from feedline.pools.ray.cluster import Cluster


class Load(NamedTuple):
    """One epoch's job in Ray's object store."""

    modules: list[str]
    labels: list[str]  # a digest of each part
    parts: list[Any]  # references to the pickle, and to the files that it names


class Cargo:
    """Keeps the parts of one loader's newest job."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stored: dict[str, Any] = {}

    def load(self, job: Job) -> Load:
        shipment = pickling.ship(job)
        contents: list[Any] = [
            shipment.data,
            *(mmap.mmap(fd, 0, mmap.MAP_PRIVATE) for fd in shipment.fds),
        ]
        parts = [np.frombuffer(each, np.uint8) for each in contents]
        labels = [_label(part) for part in parts]
        self._stored = {label: self._stored[label] for label in labels if label in self._stored}
        for label, part in zip(labels, parts, strict=True):
            if label not in self._stored:
                self._stored[label] = self._cluster.ray.put(part)
        return Load(sorted(shipment.modules), labels, [self._stored[label] for label in labels])


def _label(part: Array) -> str:
    return xxh3_128(part.data).hexdigest()
