"""The loader's iterator: Paddle's forms of a batch, and its profiler."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import paddle

from feedline import Demand, Engine, Job, Sampling, reports, user_traceback

from . import _paddle
from ._calls import PACKAGE
from ._devices import Delivery, is_cpu
from ._watching import Step


def hide_internals(error: BaseException) -> None:
    error.with_traceback(user_traceback(error.__traceback__, PACKAGE))


class DataLoaderIterator(_paddle.IteratorBase):
    """One epoch, in the form that Paddle's mode asks for. Any error in a step ends the epoch."""

    _around_step: Callable[[Step], Any] | None = None  # set where the command line watches

    def __init__(self, loader: Any, engine: Engine, job: Job, sampling: Sampling) -> None:
        # Paddle's profiler and the suites read these.
        self._dataset = loader.dataset
        self._batch_sampler = loader.batch_sampler
        self._num_workers = job.options.num_workers

        self._engine = engine  # the loader itself may be a temporary
        self._sampling = sampling
        self._iterable = job.iterable
        self._static = not paddle.in_dynamic_mode()
        self._feed_names = (
            None if loader.return_list or not self._static else [v.name for v in loader.feed_list]
        )
        given = loader.places if isinstance(loader.places, list | tuple) else [loader.places]
        places = [_paddle.concrete_place(place) for place in given]
        used = places if self._static else places[:1]
        self._batches_per_step = len(used)
        ahead = loader.reader_buffer_size * len(used) if loader.use_buffer_reader else 0
        copies_ahead = ahead > 0 and not all(map(is_cpu, used))
        demand = Demand(len(places), ahead, copies_ahead, sampling.stateless)
        self._epoch = engine.begin(dataclasses.replace(job, demand=demand), sampling)
        self._delivery = Delivery(self._epoch, used, loader.pin_memory, ahead, job.options.timeout)
        self._step_lock = threading.RLock()

    def __len__(self) -> int:
        if self._iterable:
            raise TypeError("an iterator over an IterableDataset has no length")
        return len(self._sampling.sampler)  # type: ignore[arg-type]

    def __next__(self) -> Any:
        try:
            if _paddle.reader_timer.current_event is not None or _paddle.in_profiler_mode():
                step = self._profiled_step
            else:
                step = self._step
            return step() if self._around_step is None else self._around_step(step)
        except StopIteration:
            raise
        except BaseException as error:
            self._epoch.abort(error)
            hide_internals(error)
            raise error

    def _profiled_step(self) -> Any:
        timer = _paddle.reader_timer
        name = (
            "_DataLoaderIterMultiProcess" if self._num_workers else "_DataLoaderIterSingleProcess"
        )
        with paddle.profiler.RecordEvent(name, paddle.profiler.TracerEventType.Dataloader):
            timer.check_if_need_record(self)
            timer.before_reader()
            batch = self._step()
            timer.after_reader()
            return batch

    def _step(self) -> Any:
        if not self._static:
            batch, tensors = self._delivery.next()
            return batch.restore(tensors)
        per_place: list[Any] = []
        try:
            with self._step_lock:  # or threads that share the iterator would mix up the places
                while len(per_place) < self._batches_per_step:
                    per_place.append(self._static_batch())
        except StopIteration:
            if per_place:
                reports.log.warning(reports.incomplete_step(len(per_place), self._batches_per_step))
            raise
        return per_place[0] if self._feed_names is None and len(per_place) == 1 else per_place

    def _static_batch(self) -> Any:
        batch, dense = self._delivery.next()
        if self._feed_names is None:
            return batch.restore(dense)
        if len(dense) != len(self._feed_names):
            raise reports.feed_mismatch(self._feed_names, len(dense))
        return dict(zip(self._feed_names, dense, strict=True))
