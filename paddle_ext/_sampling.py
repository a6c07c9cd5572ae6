"""What can be told about a loader's sampler."""

import itertools
import numbers
from typing import Any

from paddle import io

from feedline import Sampling, reports, require_integer

_RANDOM = (io.RandomSampler, io.WeightedRandomSampler, io.SubsetRandomSampler)
_STATELESS = (
    io.BatchSampler,
    io.DistributedBatchSampler,
    io.SequenceSampler,
    *_RANDOM,
    list,
    range,
    tuple,
)


def check_arguments(
    dataset: Any, batch_sampler: Any, batch_size: Any, shuffle: Any, drop_last: Any
) -> None:
    iterable = isinstance(dataset, io.IterableDataset)
    if not iterable and not hasattr(type(dataset), "__getitem__"):
        raise TypeError(
            "dataset must have __getitem__ or be a paddle.io.IterableDataset, but it is a"
            f" {type(dataset).__name__}"
        )
    for name, flag in (("shuffle", shuffle), ("drop_last", drop_last)):
        if flag not in (True, False, None):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    if batch_size is not None:
        require_integer("batch_size", batch_size, 1)
    if iterable and (shuffle or batch_sampler is not None):
        name = "shuffle" if shuffle else "batch_sampler"
        raise ValueError(f"{name} cannot be used with an IterableDataset, which has no indices")
    if batch_sampler is None:
        if batch_size is None and shuffle:
            reports.log.warning(reports.unshuffled())
    elif not hasattr(batch_sampler, "__iter__") and not hasattr(batch_sampler, "__getitem__"):
        raise TypeError(f"batch_sampler must be iterable, not {batch_sampler!r}")
    elif batch_size != 1 or shuffle or drop_last:
        raise ValueError("batch_size, shuffle and drop_last cannot be set along with batch_sampler")


def describe(loader: Any) -> Sampling:
    sampler = loader.batch_sampler
    if sampler is None:
        iterable = isinstance(loader.dataset, io.IterableDataset)
        return Sampling(
            itertools.repeat(None) if iterable else range(len(loader.dataset)), stateless=True
        )
    layers = _layers(sampler)
    return Sampling(
        sampler,
        random=any(
            type(layer) in _RANDOM and not getattr(layer, "generator", None) for layer in layers
        ),
        stateless=all(
            type(layer) in _STATELESS and not getattr(layer, "generator", None) for layer in layers
        ),
        knows_ranks=_own_rank(sampler) is not None,
    )


def shard(sampler: Any, rank: int | None) -> int | None:
    """Which part of the data a loader has; None if it is the only loader of it.

    The sampler's word counts first: ranks that split a model, not the data, need equal batches.
    """
    own = _own_rank(sampler)
    if own is None:
        return rank
    several = any(
        getattr(layer, name, 1) != 1
        for layer in _layers(sampler)
        for name in ("nranks", "num_replicas", "world_size")
    )
    return own if several or own or rank is not None else None


def _layers(sampler: Any) -> list[Any]:
    inner = getattr(sampler, "sampler", None)
    return [sampler] if inner is None else [sampler, inner]


def _own_rank(sampler: Any) -> int | None:
    for layer, name in itertools.product(_layers(sampler), ("local_rank", "rank")):
        if isinstance(rank := getattr(layer, name, None), numbers.Integral):
            return int(rank)
    return None
