"""Remembers a pure function's results across workers and epochs."""

from typing import Any


def shared_cache(max_bytes: int | str) -> Any:
    raise NotImplementedError
