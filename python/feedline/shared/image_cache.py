"""Keeps the images that a loader's workers decode."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray


def pixels(path: str, how: str, decode: Callable[[], NDArray[Any]]) -> NDArray[Any] | None:
    """A read-only view of the file's pixels, which `decode` gives if the cache lacks them.

    `how` names the way of decoding. None if this thread has no cache, or it has no room for them.
    """
    return None
