"""Reads a size as users write it."""

import numbers
import re

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def size_in_bytes(name: str, size: object) -> int:
    """Takes a number of bytes, or text such as "8GB". Units are powers of 1024, as in Docker."""
    advice = f'{name} must be a number of bytes above 0, or a size such as "8GB", not {size!r}'
    if isinstance(size, bool) or not isinstance(size, str | numbers.Real):
        raise TypeError(advice)
    if isinstance(size, str):
        parts = _SIZE.fullmatch(size)
        size = float(parts[1]) * 1024 ** " kmgt".index((parts[2] or " ").lower()) if parts else 0
    if not 1 <= float(size) < 1 << 63:
        raise ValueError(advice)
    return int(float(size))
