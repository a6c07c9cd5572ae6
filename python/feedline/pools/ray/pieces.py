"""Cuts a large outcome into pieces that Ray carries well, and joins them in our own memory."""

from collections import deque
from collections.abc import Iterator
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np

from feedline import _core
from feedline.model import Array
from feedline.model.codec import Parcel

# Ray starts several threads to copy each buffer of 1 MiB or more, which costs more than it saves.
SLICE_BYTES = 1_000_000
# No reply is much larger than this, since Ray holds several copies of one while it travels.
PIECE_BYTES = 64 << 20


class Piece(NamedTuple):
    """The next bytes of an outcome's arrays. The first array is the encoded outcome itself."""

    forms: list[tuple[tuple[int, ...], Any]]  # the arrays' shapes and dtypes; in the first piece
    slices: list[Any]  # buffers, none of which spans two arrays


def _slices(arrays: list[Array]) -> Iterator[Array]:
    for array in arrays:
        if array.nbytes:
            flat = array.reshape(-1).view(np.uint8)
            yield from (flat[at : at + SLICE_BYTES] for at in range(0, len(flat), SLICE_BYTES))


def cut(parcel: Parcel) -> Iterator[tuple[int, Piece]]:
    """Each piece with its size. They share the parcel's memory."""
    arrays = [np.frombuffer(parcel.data, np.uint8), *parcel.arrays]
    size, piece = 0, Piece([(array.shape, array.dtype) for array in arrays], [])
    for each in _slices(arrays):
        if size >= PIECE_BYTES:
            yield size, piece
            size, piece = 0, Piece([], [])
        piece.slices.append(PickleBuffer(each.data))
        size += len(each)
    yield size, piece


class Joiner:
    """Takes one worker's pieces in order, and copies each at once to its final place."""

    def __init__(self, memory: _core.Memory) -> None:
        self._memory = memory
        self._arrays: list[Array] = []
        self._unfilled: deque[Array] = deque()

    def add(self, piece: Piece) -> Parcel | None:
        """The outcome, once it is whole."""
        if piece.forms:
            previous = self._memory.activate()
            try:
                self._arrays = [np.empty(*form) for form in piece.forms]
            finally:
                self._memory.restore(previous)
            self._unfilled = deque(_slices(self._arrays))
        for each in piece.slices:
            self._unfilled.popleft()[:] = np.frombuffer(each, np.uint8)
        if self._unfilled:
            return None
        (data, *arrays), self._arrays = self._arrays, []
        return Parcel(data.tobytes(), arrays)
