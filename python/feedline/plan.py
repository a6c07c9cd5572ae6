"""An epoch's tasks, drawn from its sampler."""

import itertools
import numbers
import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import reports
from .job import Job
from .messages import Drained, Failed
from .phase import Phase
from .progress import Progress
from .schedule import Task
from .seeding import Generators

_MOST_DRAWS_PER_SEEDING = 64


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
    if job.iterable:
        return len(drawn) if job.batched else 1
    if not job.batched:
        return [drawn]
    if isinstance(drawn, np.ndarray):
        return drawn.copy()
    indices = list(drawn)
    # A list of numpy's integers is slow to pickle, and an array gives the same ones back.
    if indices and isinstance(indices[0], np.integer) and len(set(map(type, indices))) == 1:
        return np.array(indices)
    return indices


def _checksum(indices: Any) -> int:
    """Of the plain values alone: any other's text may differ between runs."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple | np.ndarray):
            return [plain(item) for item in value]
        if isinstance(value, numbers.Integral):
            return int(value)
        return str(value) if isinstance(value, str) else None

    return zlib.crc32(ascii(plain(indices)).encode())


def _seeded_draws(job: Job, sampling: Sampling, progress: Progress) -> Iterator[Any]:
    """Draws many at a time, since saving and restoring the generators takes longer than a draw."""
    generators = Generators(job.framework, {"sampler": sampling.sampler}, avoid=job.dataset)
    key = job.options.seed, 0 if sampling.knows_ranks else job.shard or 0, progress.epoch, "sampler"
    source: Iterator[Any] | None = None
    while True:
        size = min(progress.draws + 1, _MOST_DRAWS_PER_SEEDING)
        draws: list[Any] = []
        try:
            with generators.borrowed():
                generators.seed(*key, progress.draws)
                source = iter(sampling.sampler) if source is None else source
                draws.extend(_snapshot(job, drawn) for drawn in itertools.islice(source, size))
        except Exception:
            yield from draws
            raise
        progress.draws += max(len(draws), 1)
        yield from draws
        if len(draws) < size:
            return


def replay_past_epochs(job: Job, sampling: Sampling, progress: Progress, since: int) -> None:
    """Brings a sampler that shuffles a list of its own in place to where it was."""
    counts = itertools.chain.from_iterable(
        [draws] * epochs for draws, epochs in progress.past_draws
    )
    for epoch, draws in itertools.islice(enumerate(counts), since, None):
        if progress.sampler_epoch is not None:
            sampling.set_epoch(max(0, progress.sampler_epoch - (progress.epoch - epoch)))
        for _ in itertools.islice(_seeded_draws(job, sampling, Progress(epoch)), draws):
            pass


class Plan:
    """Leaves out the batches that `progress` says were delivered before."""

    def __init__(self, job: Job, sampling: Sampling, progress: Progress) -> None:
        self._progress = progress
        self._reached, self._missing = progress.reached, frozenset(progress.missing)
        draws: Iterator[Any]
        if job.options.seed is None or job.iterable:
            draws = (_snapshot(job, drawn) for drawn in sampling.sampler)
        else:
            draws = _seeded_draws(job, sampling, progress)
        self._draws = enumerate(draws)
        self._checks_order = not job.iterable

    def draw(self) -> Task:
        """When the sampler fails or ends, the task has that as its outcome."""
        try:
            for number, indices in self._draws:
                if number == 0 and self._checks_order and not self._repeats(indices):
                    return self._ending(reports.order_not_repeatable())
                if number >= self._reached or number in self._missing:
                    return Task(number, indices)
        except BaseException as error:
            if (
                not isinstance(error, Exception)
                and threading.current_thread() is threading.main_thread()
            ):
                raise  # Ctrl-C must not wait behind the batches in flight
            return self._ending(error)
        return Task(-1, None, outcome=Drained())

    def _ending(self, error: BaseException) -> Task:
        self._draws = enumerate(())
        return Task(-1, None, outcome=Failed(error, Phase.SAMPLE, 0))

    def _repeats(self, indices: Any) -> bool:
        before, checksum = self._progress.first_draw, _checksum(indices)
        if self._reached and before != checksum:
            return False
        self._progress.first_draw = checksum
        return True
