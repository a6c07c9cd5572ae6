"""Drawing from a sampler."""

import itertools
import numbers
import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from feedline.base import Phase
from feedline.model import Job
from feedline.model.messages import Drained, Failed
from feedline.model.seeding import Generators

_MOST_DRAWS_PER_SEEDING = 64

T = TypeVar("T")


@dataclass(frozen=True)
class Sampling:
    """A sampler, and what the framework knows about it."""

    sampler: Iterable[Any]  # gives a batch of indices at a time or, unbatched, one index
    random: bool = False  # known to draw from the global generators
    stateless: bool = False  # known to carry nothing but `epoch` from one epoch to the next
    knows_ranks: bool = False  # picks its own rank's part, so all ranks must draw alike

    def _counter(self) -> Any:
        for sampler in (self.sampler, getattr(self.sampler, "sampler", None)):
            if isinstance(getattr(sampler, "epoch", None), numbers.Integral):
                return sampler
        return None

    def get_epoch(self) -> int | None:
        counter = self._counter()
        return None if counter is None else int(counter.epoch)

    def set_epoch(self, epoch: int | None) -> None:
        counter = self._counter()
        if counter is None or epoch is None:
            return
        if hasattr(counter, "set_epoch"):
            counter.set_epoch(epoch)
        counter.epoch = epoch  # some samplers store an offset from what they are told


def _snapshot(job: Job, drawn: Any) -> Any:
    """The form in which indices travel. A sampler may reuse the list that it yields."""
    if not job.batched:
        return [drawn]
    if isinstance(drawn, np.ndarray):
        return drawn.copy()
    indices = list(drawn)
    # A list of numpy's integers is slow to pickle, and an array gives the same ones back.
    if indices and isinstance(indices[0], np.integer) and len(set(map(type, indices))) == 1:
        return np.array(indices)
    return indices


def checksum(indices: Any) -> int:
    """Of the plain values alone: any other's text may differ between runs."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple | np.ndarray):
            return [plain(item) for item in value]
        if isinstance(value, numbers.Integral):
            return int(value)
        return str(value) if isinstance(value, str) else None

    return zlib.crc32(ascii(plain(indices)).encode())


class Draws:
    """One epoch's batches of indices. With a seed, they leave the global generators alone."""

    def __init__(self, job: Job, sampling: Sampling, epoch: int) -> None:
        self._job, self._sampling, self._epoch = job, sampling, epoch
        self.count = 0  # of seeded draws so far

    def __iter__(self) -> Iterator[Any]:
        if self._job.options.seed is not None:
            return self._seeded()
        return (_snapshot(self._job, drawn) for drawn in self._sampling.sampler)

    def _seeded(self) -> Iterator[Any]:
        """Draws many at a time, since saving and restoring the generators is slower than a draw."""
        job, sampler = self._job, self._sampling.sampler
        generators = Generators(job.framework, {"sampler": sampler}, avoid=job.dataset)
        shard = 0 if self._sampling.knows_ranks else job.shard or 0
        source: Iterator[Any] | None = None
        while True:
            size = min(self.count + 1, _MOST_DRAWS_PER_SEEDING)
            draws: list[Any] = []
            try:
                with generators.borrowed():
                    generators.seed(job.options.seed, shard, self._epoch, "sampler", self.count)
                    source = iter(sampler) if source is None else source
                    draws.extend(_snapshot(job, drawn) for drawn in itertools.islice(source, size))
            except Exception:
                yield from draws
                raise
            self.count += max(len(draws), 1)
            yield from draws
            if len(draws) < size:
                return


def guarded(tasks: Iterator[T]) -> Iterator[T | Failed | Drained]:
    """Never raises or ends: a sampler's exception comes as a Failed, and its end as Drained."""
    try:
        yield from tasks
    except GeneratorExit:
        raise
    except BaseException as error:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and not isinstance(error, Exception):
            raise  # Ctrl-C must not wait behind the batches in flight
        yield Failed(error, Phase.SAMPLE)
    yield from itertools.repeat(Drained())
