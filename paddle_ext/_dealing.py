"""Deals one order out to all ranks, so that an epoch can go on with another number of them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle import io

from feedline import Span, reports, require_integer
from paddle_ext._permutation import Permutation

Indices = NDArray[np.int64]

_INDICES_AT_ONCE = 4096


def _padded(length: int, ranks: int) -> int:
    """Rounds up to a multiple of the ranks."""
    return length + -length % ranks


def _deal(
    sampler: Any, length: int, at: Callable[[Indices], Indices], skip: int = 0
) -> Iterator[list[int]]:
    """This rank's batches of an order of `length`, which `at` looks positions up in.

    As in DistributedBatchSampler, each step takes the next batch for each rank in turn. The order
    is padded from its own start to a multiple of the ranks, and the last step is shared evenly.
    """
    ranks, rank, size = sampler.nranks, sampler.local_rank, sampler.batch_size
    whole_steps, last_size = divmod(_padded(length, ranks) // ranks, size)
    steps_at_once = max(_INDICES_AT_ONCE // size, 1)
    for first in range(skip, whole_steps, steps_at_once):
        steps = np.arange(first, min(first + steps_at_once, whole_steps))
        starts = (steps * ranks + rank) * size
        yield from at((starts[:, None] + np.arange(size)) % length).tolist()
    if last_size and not sampler.drop_last and skip <= whole_steps:
        start = whole_steps * ranks * size + rank * last_size
        yield at((start + np.arange(last_size)) % length).tolist()


class LazyBatchSampler(io.DistributedBatchSampler):
    """A DistributedBatchSampler whose shuffled order is computed, not stored.

    It takes no memory to speak of, and starts or resumes at once, whatever the dataset's length.

    Args:
        seed: With the epoch, it decides the order. It must be equal on all ranks.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
    ) -> None:
        require_integer("batch_size", batch_size, 1)
        require_integer("seed", seed, 0)
        if num_replicas is not None:
            require_integer("num_replicas", num_replicas, 1)
        if rank is not None:
            require_integer("rank", rank, 0)
        replicas, rank = (None if each is None else int(each) for each in (num_replicas, rank))
        super().__init__(dataset, int(batch_size), replicas, rank, bool(shuffle), bool(drop_last))
        if self.local_rank >= self.nranks:
            raise ValueError(
                f"rank must be below num_replicas={self.nranks}, not {self.local_rank}"
            )
        self.seed = int(seed)

    def __iter__(self) -> Iterator[list[int]]:
        yield from _LazyDealer(self).rest((), 0)


@dataclasses.dataclass
class _LazyDealer:
    """The Dealer of a LazyBatchSampler. Earlier steps have used up the start of its order."""

    sampler: Any

    def __post_init__(self) -> None:
        self.order = f"LazyBatchSampler(seed={self.sampler.seed})"

    def rest(self, spans: Sequence[Span], skip: int) -> Iterator[list[int]]:
        sampler, length = self.sampler, len(self.sampler.dataset)
        used = min(sum(span.ranks * span.batch_size * span.steps for span in spans), length)
        if not sampler.shuffle:
            return _deal(sampler, length - used, lambda positions: positions + used, skip)
        order = Permutation(length, (sampler.seed, int(sampler.epoch)))
        sampler.epoch += 1  # as DistributedBatchSampler does
        return _deal(sampler, length - used, lambda positions: order.at(positions + used), skip)


@dataclasses.dataclass
class _StockDealer:
    """The Dealer of a DistributedBatchSampler, whose padding is shuffled into its order."""

    sampler: Any
    order = "DistributedBatchSampler"

    def rest(self, spans: Sequence[Span], skip: int) -> Iterator[list[int]]:
        sampler, epoch = self.sampler, self.sampler.epoch
        batches = iter(sampler)
        first = next(batches, None)  # which also moves its epoch on
        if not spans:
            return itertools.islice(itertools.chain([first] if first else [], batches), skip, None)
        # Paddle's order is rebuilt here, so first check that it begins as the sampler's own does.
        whole = self._order(epoch, sampler.nranks)
        if next(_deal(sampler, len(whole), whole.take), None) != first:
            raise reports.unknown_dealing()
        left, seen = self._order(epoch, spans[0].ranks), np.zeros(len(sampler.dataset), bool)
        for span in spans:
            padded = np.resize(left, _padded(len(left), span.ranks))
            seen[padded[: span.ranks * span.batch_size * span.steps]] = True
            left = left[~seen[left]]
            # Drop the repeats that padding has made, and keep the order.
            left = left[np.sort(np.unique(left, return_index=True)[1])]
        return _deal(sampler, len(left), left.take, skip)

    def _order(self, epoch: int, ranks: int) -> Indices:
        length = len(self.sampler.dataset)
        order = np.resize(np.arange(length), _padded(length, ranks))
        if self.sampler.shuffle:
            np.random.RandomState(epoch).shuffle(order)
        return order


def dealer_of(sampler: Any) -> _LazyDealer | _StockDealer | None:
    """None for any sampler but these two. Even a subclass's order may be anything."""
    if type(sampler) is LazyBatchSampler:
        return _LazyDealer(sampler)
    plain = type(sampler) is io.DistributedBatchSampler and getattr(sampler, "_acc_steps", 1) == 1
    return _StockDealer(sampler) if plain else None
