"""Puts batches on their place, copying the next ones while the training step runs."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import paddle

from feedline.epoch import Epoch
from feedline.fields import Array, FlatBatch

from . import _paddle
from ._tensors import Tensor, to_tensors


class Delivery:
    """Takes batches from an epoch and gives each with its tensors. Places take turns."""

    def __init__(self, epoch: Epoch, places: list[Any], pin_memory: bool, ahead: int) -> None:
        self._epoch = epoch
        self._places = places
        self._pin_memory = pin_memory
        self._on_cpu = all(map(is_cpu, places))
        self._ahead = ahead
        self._delivered = 0
        self._copier: ThreadPoolExecutor | None = None

    def next(self) -> tuple[FlatBatch, list[Any]]:
        if self._on_cpu:
            batch = self._epoch.next()
            return batch, to_tensors(batch.arrays)
        try:
            batch = self._epoch.next()
            copy = self._stage(batch, self._delivered)
            self._delivered += 1
            self._stage_upcoming()
            if not copy.done():
                copy.result()
                self._stage_upcoming()  # more may have become ready meanwhile
            return batch, copy.result()
        except BaseException as error:
            if self._copier:
                self._copier.shutdown(wait=isinstance(error, StopIteration), cancel_futures=True)
                self._copier = None
            raise

    def _stage_upcoming(self) -> None:
        for offset, batch in enumerate(self._epoch.upcoming(self._ahead)):
            self._stage(batch, self._delivered + offset)

    def _stage(self, batch: FlatBatch, turn: int) -> Future[list[Any]]:
        """The copy holds the arrays, so their shared memory is not reused until it is complete."""
        if batch.staged is None:
            self._copier = self._copier or ThreadPoolExecutor(1, "DataLoader copier")
            place = self._places[turn % len(self._places)]
            batch.staged = self._copier.submit(_copy, batch.arrays, place, self._pin_memory)
            batch.arrays = []
        staged: Future[list[Any]] = batch.staged
        return staged


def is_cpu(place: Any) -> bool:
    return isinstance(place, paddle.CPUPlace)


def _copy(arrays: list[Array], place: Any, pin_memory: bool) -> list[Any]:
    _paddle.set_thread_place(place)
    if pin_memory and isinstance(place, paddle.CUDAPlace):
        # Pinning uses this thread's current card: 0, until the thread has copied to another.
        _select_card(place)
        place = paddle.CUDAPinnedPlace()
    return [
        _paddle.copy_to(value, place) if isinstance(value, Tensor) else value
        for value in to_tensors(arrays)
    ]


_this_thread = threading.local()


def _select_card(place: Any) -> None:
    if getattr(_this_thread, "card", None) != place.get_device_id():
        _paddle.copy_to(to_tensors([np.zeros(1, np.uint8)])[0], place)
        _this_thread.card = place.get_device_id()
