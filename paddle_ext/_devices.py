"""Puts batches on their place, copying the next ones while the training step runs."""

import contextlib
import queue
import threading
import weakref
from concurrent import futures
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import paddle

from feedline import STALL_SECONDS, Epoch, fields, gate, lifetime, reports

from . import _paddle
from ._tensors import OnCard, for_this_mode, to_dense, to_tensors

_WAIT_SLICE_SECONDS = 0.05
# A copy that returns while Python finalizes aborts the program, so exit waits for the one in
# progress. A copy that has run for longer than this is taken to be hung, and is left behind.
_LONGEST_COPY_AT_EXIT_SECONDS = 1.0


def is_cpu(place: Any) -> bool:
    return isinstance(place, paddle.CPUPlace)


class _Copy(NamedTuple):
    """A batch's fields on their way to `place`."""

    place: Any
    future: futures.Future[list[Any]]


class _Copier:
    """A thread that copies batches to their places, one after another.

    A copy holds its source, so that shared memory is not reused until the copy is complete. The
    thread is a daemon of our own because Python joins an executor's threads without a time limit,
    and refuses an executor new work once the main thread has ended.
    """

    def __init__(self, pin_memory: bool) -> None:
        self._pin_memory = pin_memory
        self._work: queue.SimpleQueue[tuple[_Copy, list[Any]] | None] = queue.SimpleQueue()
        self._closed = False
        self._activity = gate.Activity()
        self._copying_since: float | None = None
        thread = threading.Thread(target=self._serve, name="DataLoader copier", daemon=True)
        self._thread = weakref.ref(thread)
        thread.start()
        lifetime.on_release(thread, self.join)

    def submit(self, values: list[Any], place: Any) -> _Copy:
        copy = _Copy(place, futures.Future())
        self._work.put((copy, values))
        if self._closed:  # by another thread that shares the iterator
            copy.future.cancel()
        return copy

    def close(self) -> None:
        """Cancels the copies that have not begun. It never waits."""
        self._closed = True
        self._work.put(None)

    def join(self) -> None:
        """At the end of the epoch, when no copy is left, and at exit."""
        self.close()
        thread, since = self._thread(), self._copying_since or monotonic()
        if thread is not None and thread is not threading.current_thread():
            thread.join(max(since + _LONGEST_COPY_AT_EXIT_SECONDS - monotonic(), 0))
            if lifetime.exiting and self._copying_since is not None:
                _paddle.keep_devices_at_exit()

    def _serve(self) -> None:
        while work := self._work.get():
            with self._activity:
                self._run(*work)
            del work

    def _run(self, copy: _Copy, values: list[Any]) -> None:
        if self._closed:
            copy.future.cancel()
        if not copy.future.set_running_or_notify_cancel():
            return
        self._copying_since = monotonic()
        try:
            copy.future.set_result(_copy_fields(values, copy.place, self._pin_memory))
        except BaseException as error:
            copy.future.set_exception(error)
        self._copying_since = None


def _copy_fields(values: list[Any], place: Any, pin_memory: bool) -> list[Any]:
    """All that the copier's thread does in Paddle. It gives DenseTensors, and leaves arrays."""
    _paddle.confine_thread_to(place)
    pinned = pin_memory and isinstance(place, paddle.CUDAPlace)
    target = paddle.CUDAPinnedPlace() if pinned else place

    def copied(value: Any) -> Any:
        if type(value) is OnCard:
            return value.dense if value.is_on(place) else _paddle.copy_to(value.dense, place)
        return value if isinstance(value, np.ndarray) else _paddle.copy_to(value, target)

    return list(map(copied, values))


class Delivery:
    """Takes batches from an epoch, and gives each with its tensors. The places take turns.

    A copy to a device is awaited inside `Epoch.next`, under the epoch's lock. So threads can share
    a delivery, and a batch counts as delivered only when it is on its place.
    """

    def __init__(
        self, epoch: Epoch, places: list[Any], pin_memory: bool, ahead: int, timeout: float
    ) -> None:
        self._epoch = epoch
        self._places = places
        self._ahead = ahead
        self._timeout = timeout
        self._delivered = 0
        self._on_cpu = all(map(is_cpu, places))
        if not self._on_cpu:
            self._copier = _Copier(pin_memory)
            lifetime.on_release(self, self._copier.close)

    def next(self) -> tuple[fields.FlatBatch, list[Any]]:
        if self._on_cpu:
            batch = self._epoch.next()
            return batch, to_tensors(batch.arrays)
        try:
            batch = self._epoch.next(self._put_on_place)
        except StopIteration:
            self._copier.join()
            raise
        except BaseException:
            self._copier.close()
            raise
        return batch, for_this_mode(batch.staged.future.result())

    def _put_on_place(self, batch: fields.FlatBatch) -> None:
        place = self._place(0)
        self._stage(batch, place)
        self._stage_upcoming()
        if batch.staged.place is not place:  # with in_order=False, another batch took its turn
            batch.staged = self._copier.submit(self._wait(batch.staged), place)
        under_way = not batch.staged.future.done()
        self._wait(batch.staged)
        if under_way:
            self._stage_upcoming()  # more may have become ready meanwhile
        self._delivered += 1

    def _place(self, turns_ahead: int) -> Any:
        return self._places[(self._delivered + turns_ahead) % len(self._places)]

    def _stage_upcoming(self) -> None:
        for turns_ahead, batch in enumerate(self._epoch.upcoming(self._ahead), 1):
            self._stage(batch, self._place(turns_ahead))

    def _stage(self, batch: fields.FlatBatch, place: Any) -> None:
        if batch.staged is None:
            values = [each if isinstance(each, OnCard) else to_dense(each) for each in batch.arrays]
            batch.staged, batch.arrays = self._copier.submit(values, place), []

    def _wait(self, copy: _Copy) -> list[Any]:
        """Counts slices and not the clock, so that a suspended job loses one slice at most."""
        step = min(_WAIT_SLICE_SECONDS, self._timeout / 4 or _WAIT_SLICE_SECONDS)
        waited = 0.0
        while not copy.future.done():
            lifetime.leave_if_exiting()
            if 0 < self._timeout <= waited:
                raise reports.copy_timed_out(str(copy.place), self._timeout)
            if not self._timeout and waited - step < STALL_SECONDS <= waited:
                reports.log.warning(reports.copy_stalled(str(copy.place), STALL_SECONDS))
            with contextlib.suppress(futures.TimeoutError, futures.CancelledError):
                copy.future.exception(step)
            waited += step
        if copy.future.cancelled():
            lifetime.leave_if_exiting()
            raise reports.cut_short("error in another thread")
        return copy.future.result()
