"""What can be told about a loader's sampler."""

import itertools
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import paddle
from paddle import io

from feedline import Sampling, reports, require_integer

from . import _paddle
from ._dealing import LazyBatchSampler, dealer_of
from ._libraries import is_original
from ._streams import adapter_for, is_stream

_RANDOM = (io.RandomSampler, io.WeightedRandomSampler, io.SubsetRandomSampler)
_BATCHING = (io.BatchSampler, io.DistributedBatchSampler, LazyBatchSampler)
_DETERMINED = (*_BATCHING, io.SequenceSampler, io.RandomSampler, range)
_STATELESS = (*_DETERMINED, *_RANDOM, list, tuple)
_RANK_COUNTS = ("nranks", "num_replicas", "world_size")


def check_arguments(
    dataset: Any, batch_sampler: Any, batch_size: Any, shuffle: Any, drop_last: Any
) -> None:
    iterable = is_stream(dataset)
    if not iterable and not hasattr(type(dataset), "__getitem__"):
        raise reports.not_a_dataset(type(dataset).__name__, hasattr(dataset, "__iter__"))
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
    sampler, dataset = loader.batch_sampler, loader.dataset
    world_size = paddle.distributed.get_world_size()
    if is_stream(dataset):
        adapter = adapter_for(dataset)
        # The last of these is how Hugging Face keeps its part of a distributed stream.
        owners = dataset, getattr(dataset, "_distributed", None)
        return Sampling(
            itertools.repeat(None) if sampler is None else sampler,
            (dataset,),
            ranks=_own_rank_count(owners) or world_size,
            stream_rank=_own_rank(owners),
            needs_epoch=adapter is not None and adapter.needs_epoch,
        )
    if sampler is None:
        return Sampling(range(len(dataset)), stateless=True, determined=True, ranks=world_size)
    layers = _layers(sampler)
    kinds = [None if getattr(each, "generator", None) else type(each) for each in layers]
    return Sampling(
        sampler,
        tuple(layers),
        random=any(kind in _RANDOM for kind in kinds),
        stateless=all(kind in _STATELESS for kind in kinds),
        determined=all(kind in _DETERMINED for kind in kinds),
        knows_ranks=_own_rank(layers) is not None,
        ranks=_own_rank_count(layers) or world_size,
        dealer=dealer_of(sampler),
        iterate=_in_slices if _is_plain_batching(sampler) else iter,
    )


def _is_plain_batching(sampler: Any) -> bool:
    if type(sampler) is not io.BatchSampler or not is_original(io.BatchSampler.__iter__):
        return False
    return type(size := _paddle.indices_per_batch(sampler)) is int and size > 0


def _in_slices(sampler: Any) -> Iterator[list[Any]]:
    """A BatchSampler's batches. Its own loop over each index can be a third of a step's cost."""
    size = _paddle.indices_per_batch(sampler)
    indices = itertools.chain(sampler.sampler)  # its own iterator may lack __iter__
    while len(batch := list(itertools.islice(indices, size))) == size:
        yield batch
    if batch and not sampler.drop_last:
        yield batch


def shard(sampler: Any, rank: int | None) -> int | None:
    """Which part of the data a loader has; None if it is the only loader of it.

    The sampler's word counts first: ranks that split a model, not the data, need equal batches.
    """
    own = _own_rank(_layers(sampler))
    if own is None:
        return rank
    several = (_own_rank_count(_layers(sampler)) or 1) > 1
    return own if several or own or rank is not None else None


def _layers(sampler: Any) -> list[Any]:
    inner = getattr(sampler, "sampler", None)
    return [sampler] if inner is None else [sampler, inner]


def _own_rank(owners: Iterable[Any]) -> int | None:
    for layer, name in itertools.product(owners, ("local_rank", "rank")):
        if isinstance(rank := getattr(layer, name, None), numbers.Integral):
            return int(rank)
    return None


def _own_rank_count(owners: Iterable[Any]) -> int | None:
    for owner, name in itertools.product(owners, _RANK_COUNTS):
        if isinstance(count := getattr(owner, name, None), numbers.Integral):
            return int(count)
    return None
