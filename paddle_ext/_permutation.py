"""A random permutation that is computed, not stored. Stored states rely on it never changing."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

_ROUNDS = 8
# A Feistel network over a few bits can give only some of the orders, so short ones are sorted.
_LONGEST_SORTED = 4096


def _scramble(words: Words) -> Words:
    """The output function of the SplitMix64 generator: each bit affects every other."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    scrambled: Words = words ^ words >> np.uint64(31)
    return scrambled


class Permutation:
    """Maps each position below `length` to a different index below `length`, as the key decides."""

    def __init__(self, length: int, key: tuple[int, ...]) -> None:
        self._length = length
        self._keys = np.frombuffer(hashlib.shake_128(repr(key).encode()).digest(8 * _ROUNDS), "<u8")
        self._half_bits = np.uint64(((length - 1).bit_length() + 1) // 2)
        self._sorted = None
        if length <= _LONGEST_SORTED:
            numbers = _scramble(np.arange(length, dtype=np.uint64) + self._keys[0])
            self._sorted = np.argsort(_scramble(numbers + self._keys[1]))

    def at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._sorted is not None:
            return self._sorted[positions]
        # The network permutes a range of up to four times the length. Applying it again to what
        # falls outside leads back inside, and keeps the whole a permutation.
        indices = self._encrypt(positions.astype(np.uint64).ravel())
        outside = np.flatnonzero(indices >= self._length)
        while len(outside):
            indices[outside] = self._encrypt(indices[outside])
            outside = outside[indices[outside] >= self._length]
        return indices.astype(np.int64).reshape(positions.shape)

    def _encrypt(self, words: Words) -> Words:
        mask = (np.uint64(1) << self._half_bits) - np.uint64(1)
        left, right = words >> self._half_bits, words & mask
        for key in self._keys:
            left, right = right, left ^ _scramble(right + key) & mask
        joined: Words = left << self._half_bits | right
        return joined
