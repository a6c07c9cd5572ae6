"""Checksums that tell whether a resumed loader repeats what it had delivered.

Each is equal in every run, so it leaves out addresses and the order of sets. Stored states rely on
them never changing.
"""

import array
import contextlib
import numbers
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as extend

from feedline.model.fields import FlatBatch

_MOST_NESTED_OBJECTS = 3  # an object that lies deeper than this counts by its repr


def first_draw(indices: Any) -> int:
    """A checksum of the integers and text in an epoch's first batch of indices."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple | np.ndarray):
            return [item if type(item) is int else plain(item) for item in value]
        if isinstance(value, numbers.Integral):
            return int(value)
        return str(value) if isinstance(value, str) else None

    return zlib.crc32(ascii(plain(indices)).encode())


def with_indices(digest: int, indices: Any) -> int:
    with contextlib.suppress(TypeError, OverflowError):
        return extend(array.array("q", indices), digest)
    return with_value(digest, indices)


def with_batch(digest: int, batch: FlatBatch, number: int) -> int:
    atoms = ascii(batch.atoms).encode() if batch.atoms else b"[]"
    digest = extend(batch.structure + atoms, digest)
    values: Any
    for values in batch.arrays:
        try:
            digest = extend(values, digest)
        except (TypeError, ValueError, BufferError):  # strided, dates, or on a device
            # Downloading each batch would cost more than loading it, so only the 1st, 2nd, 4th...
            if isinstance(values, np.ndarray) or not number & (number + 1):
                on_host = values if isinstance(values, np.ndarray) else values.download()
                digest = extend(on_host.tobytes(), digest)
    if batch.objects:
        # A cycle or a broken __repr__ in them must not fail a program that may never resume.
        with contextlib.suppress(Exception):
            return with_value(digest, batch.objects)
    return digest


def with_value(digest: int, value: Any) -> int:
    """Extends the digest by a value, in a way that a trip through JSON or paddle.save keeps."""
    return extend(ascii(_plain(value, _MOST_NESTED_OBJECTS)).encode(), digest)


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, Mapping):
        # JSON turns keys into text, and spells True and None in its own way.
        keys = (str(key).replace("None", "null").lower() for key in value)
        items = zip(keys, (_plain(each, depth) for each in value.values()), strict=True)
        return sorted(items, key=ascii)
    if isinstance(value, list | tuple):
        return [_plain(each, depth) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((_plain(each, depth) for each in value), key=ascii)
    with contextlib.suppress(Exception):
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            values = np.asarray(value)
            boxed = values.dtype.hasobject
            return _plain(values.tolist(), depth) if boxed else extend(values.tobytes())
    if depth and getattr(value, "__dict__", None) and not callable(value):
        return _plain(vars(value), depth - 1)
    return re.sub(r" at 0x\w+", "", repr(value))
