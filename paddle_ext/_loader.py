"""The DataLoader: Paddle's arguments and attributes, read anew at each `iter()`."""

from __future__ import annotations

import abc
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

import paddle
from paddle import io

from feedline import (
    NOT_GIVEN,
    LoaderError,
    Options,
    SharedList,
    SharedMemoryExhausted,
    Skipped,
    WorkerCrashed,
    WorkerTimeout,
    require_integer,
)

from . import _sampling, _watching
from ._dealing import LazyBatchSampler
from ._epochs import begin_epoch, engine_of
from ._iterator import DataLoaderIterator, hide_internals
from ._jobs import job_of
from ._outside import settings
from ._paddle import StockDataLoader, concrete_place
from ._rebuilding import Succession
from ._streams import adapter_for, is_stream

__all__ = ["DataLoader", "StockDataLoader"]


P = ParamSpec("P")
T = TypeVar("T")


def _without_internals(method: Callable[P, T]) -> Callable[P, T]:
    """Leaves our own frames out of the tracebacks of this method's errors."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            hide_internals(error)
            raise error

    return call


class _NoLength(ValueError, TypeError):
    """Stock raises ValueError, but list() and progress bars only put up with TypeError."""


class _StandsForStock(abc.ABCMeta):
    """After install(), older loaders and subclasses still count as `paddle.io.DataLoader`."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        if cls is DataLoader and io.DataLoader is DataLoader:
            return issubclass(subclass, StockDataLoader)
        return type.__subclasscheck__(cls, subclass)

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(instance.__class__)


class DataLoader(StockDataLoader, metaclass=_StandsForStock):
    """A drop-in replacement for `paddle.io.DataLoader`, whose arguments it takes in the same order.

    Args:
        shared_memory_dir: Put batches in unlinked files of this directory, not in anonymous memory.
        uint16: What uint16 arrays hold: integers ("int32") or bfloat16 bits ("bfloat16").
        start_method: How workers start: "fork" (the default), "forkserver", "spawn", "thread", or
            "ray" for actors on a Ray cluster.
        seed: Makes each batch a function of this seed, the rank, the epoch and its number.
        in_order: False delivers whichever batch is ready first.
        max_restarts: How many crashed or timed-out workers may be replaced in an epoch.
        max_skipped: How many samples that raise may be left out of an epoch.
        fetch_concurrency: How many samples each worker has under way at once, for slow storage.
        image_cache: The size, such as "8GB", of a cache of the images that the dataset decodes.
        ray_options: Options of the actors under start_method="ray", such as {"num_cpus": 2}.
    """

    _succession: Succession | None = None  # only under a seed

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Iterable[Any] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        persistent_workers: bool = False,
        *,
        shared_memory_dir: str | os.PathLike[str] | None = NOT_GIVEN,
        uint16: Literal["int32", "bfloat16"] | None = NOT_GIVEN,
        start_method: Literal["fork", "forkserver", "spawn", "thread", "ray"] = NOT_GIVEN,
        seed: int | None = NOT_GIVEN,
        in_order: bool = NOT_GIVEN,
        max_restarts: int = NOT_GIVEN,
        max_skipped: int = NOT_GIVEN,
        fetch_concurrency: int = NOT_GIVEN,
        image_cache: int | str | None = NOT_GIVEN,
        ray_options: Mapping[str, Any] | None = NOT_GIVEN,
    ) -> None:
        arguments = dict(locals())
        # Our keyword-only arguments share one attribute, as a subclass may have its own `seed`.
        self._extra_options: dict[str, Any] = {
            name: arguments[name] for name in _EXTRAS if arguments[name] is not NOT_GIVEN
        }
        # Options from outside are taken now, so that copies and pickles keep them.
        self._outside_options = settings.options
        if io.get_worker_info():  # a loader inside a worker must not multiply the workers
            self._outside_options.pop("num_workers", None)
        self._origin: _watching.Origin | None = None
        positional = {
            name: arguments[name] for name in ("num_workers", "prefetch_factor", "timeout")
        }
        for name, value in (positional | self._extra_options).items():
            Options.checked(name, value)
        require_integer("reader_buffer_size", reader_buffer_size, 1 if use_buffer_reader else 0)
        _sampling.check_arguments(dataset, batch_sampler, batch_size, shuffle, drop_last)
        _check_places(places)
        if not return_list and not paddle.in_dynamic_mode() and feed_list is None:
            raise ValueError("return_list=False needs feed_list in static mode, to name the fields")
        # Stock's constructor only sets attributes, applies auto data parallel, and autotunes by
        # iterating a copy of this object. Not through super(): after install(), a subclass of
        # stock's class can reach this method as paddle.io.DataLoader.__init__.
        self.reader_buffer_size = reader_buffer_size  # for that copy
        StockDataLoader.__init__(
            self,
            io.IterableDataset() if adapter_for(dataset) else dataset,  # the only stream it knows
            feed_list=feed_list,
            places=places,
            return_list=return_list,
            batch_sampler=batch_sampler,
            batch_size=None if batch_size is None else int(batch_size),
            shuffle=bool(shuffle),
            drop_last=bool(drop_last),
            collate_fn=collate_fn,
            num_workers=int(num_workers),
            use_buffer_reader=use_buffer_reader,
            prefetch_factor=int(prefetch_factor),
            use_shared_memory=use_shared_memory,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            persistent_workers=persistent_workers,
        )
        if adapter_for(dataset):
            self.dataset = dataset
        self.reader_buffer_size = reader_buffer_size  # Paddle 3.0 takes no such argument
        job = job_of(self)
        self.num_workers = job.options.num_workers
        self._succession = Succession.of(self, job)
        _watching.note_made(self)

    def __len__(self) -> int:
        if is_stream(self.dataset):
            raise _NoLength("length of IterableDataset not supported")
        return len(self.dataset if self.batch_sampler is None else self.batch_sampler)

    @_without_internals
    def __iter__(self) -> DataLoaderIterator:
        around_step = _watching.note_iterated(self)
        if around_step is None:
            return begin_epoch(self)
        iterator: DataLoaderIterator = around_step(functools.partial(begin_epoch, self))
        iterator._around_step = around_step
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the settings, and its own workers, memory and progress."""
        progress = "_loading_engine", "_succession"
        return {name: value for name, value in vars(self).items() if name not in progress}

    @_without_internals
    def state_dict(self) -> dict[str, Any]:
        """Plain data that says which batches the newest iterator has delivered."""
        if self._succession:
            self._succession.note_state_read()
        return engine_of(self).state(job_of(self), _sampling.describe(self))

    @_without_internals
    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter()` continue where `state` was taken."""
        engine_of(self).restore(state, job_of(self), _sampling.describe(self))
        if self._succession:
            self._succession.note_restored(int(state["epoch"]))

    @_without_internals
    def set_epoch(self, epoch: int) -> None:
        """Numbers the next epoch: for `seed`, and for a sampler or stream with `set_epoch`."""
        require_integer("epoch", epoch, 0)
        engine_of(self).set_epoch(int(epoch), job_of(self), _sampling.describe(self))
        if self._succession:
            self._succession.note_chosen(int(epoch))

    def stats(self) -> dict[str, Any]:
        """Where the time has gone since the loader was made, and the shared memory in use now."""
        return engine_of(self).summary()

    @property
    def skipped(self) -> list[Skipped]:
        """The samples that `max_skipped` has left out of the newest epoch: `.index`, `.error`."""
        return engine_of(self).stats.skipped


_EXTRAS = tuple(DataLoader.__init__.__kwdefaults__ or ())  # the keyword-only arguments' names

# Tracebacks and pickles should show the names that users import.
for _public in (
    DataLoader,
    LazyBatchSampler,
    LoaderError,
    SharedList,
    SharedMemoryExhausted,
    WorkerCrashed,
    WorkerTimeout,
):
    _public.__module__ = "paddle_ext.io"


def _check_places(places: Any) -> None:
    listed = places if isinstance(places, list | tuple) else [places]
    if not listed:
        raise ValueError("places must name at least one place")
    try:
        for place in listed:
            concrete_place(place)
    except ValueError as error:
        raise ValueError(f"places={places!r} is not usable: {error}") from None
