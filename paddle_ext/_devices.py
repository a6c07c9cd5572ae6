"""Puts batches on their place, copying the next ones while the training step runs."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import paddle

from feedline.epoch import Epoch
from feedline.fields import FlatBatch

from . import _paddle
from ._tensors import to_tensors


def is_cpu(place: Any) -> bool:
    return isinstance(place, paddle.CPUPlace)


class Delivery:
    """Takes batches from an epoch, and gives each with its tensors. The places take turns."""

    def __init__(self, epoch: Epoch, places: list[Any], pin_memory: bool, ahead: int) -> None:
        self._epoch = epoch
        self._places = places
        self._pin_memory = pin_memory
        self._on_cpu = all(map(is_cpu, places))
        self._ahead = ahead
        self._delivered = 0
        self._copier: ThreadPoolExecutor | None = None
        self._selected_card: int | None = None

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
            self._copier = self._selected_card = None
            raise

    def _stage_upcoming(self) -> None:
        for offset, batch in enumerate(self._epoch.upcoming(self._ahead)):
            self._stage(batch, self._delivered + offset)

    def _stage(self, batch: FlatBatch, turn: int) -> Future[list[Any]]:
        """The copy holds the tensors, so their shared memory is not reused until it is complete."""
        if batch.staged is None:
            if self._copier is None:
                self._copier = ThreadPoolExecutor(1, "DataLoader copier", _paddle.thread_adopter())
            place = self._places[turn % len(self._places)]
            if self._pin_memory and isinstance(place, paddle.CUDAPlace):
                self._select_card(self._copier, place)
                place = paddle.CUDAPinnedPlace()
            batch.staged = self._copier.submit(_copy, to_tensors(batch.arrays), place)
            batch.arrays = []
        staged: Future[list[Any]] = batch.staged
        return staged

    def _select_card(self, copier: ThreadPoolExecutor, place: Any) -> None:
        """Pinning uses the thread's current card, which is 0 until it has copied to another."""
        if self._selected_card != place.get_device_id():
            self._selected_card = place.get_device_id()
            copier.submit(_copy, [_paddle.one_byte()], place).result()


def _copy(values: list[Any], place: Any) -> list[Any]:
    return [
        each if isinstance(each, np.ndarray) else _paddle.copy_to(each, place) for each in values
    ]
