"""Remembers a pure function's results across workers and epochs."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Protocol, TypeVar

from feedline.base import reports
from feedline.model.sizes import size_in_bytes
from feedline.shared.calls import keys
from feedline.shared.memo import Memo

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Cached(Protocol[T_co]):
    """A function that `shared_cache` has decorated."""

    def __call__(self, *args: Any, **kwargs: Any) -> T_co: ...

    def stats(self) -> dict[str, int]:
        """`hits` and `misses`, with those of the workers, and the `entries` and `bytes` held."""


def shared_cache(max_bytes: int | str) -> Callable[[Callable[..., T]], Cached[T]]:
    """Decorates a function whose result depends only on its arguments.

    Results are kept in memory that all workers, epochs and local ranks share, until they fill
    `max_bytes`: a number, or a size such as "2GB". Each call gets a value of its own.
    """
    if callable(max_bytes):
        raise reports.cache_needs_a_size()
    return functools.partial(_decorate, size_in_bytes("max_bytes", max_bytes))


def _decorate(size: int, function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(size, function.__func__))
    if isinstance(function, MethodType):
        return MethodType(_decorate(size, function.__func__), function.__self__)
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if yields or not callable(function):
        raise reports.not_cacheable(function)
    memo = Memo(function, size)

    # These may be pickled by value, with a copy of each global that they name. So they name none.
    def call(*args: Any, **kwargs: Any) -> Any:
        value, miss = memo.look_up(args, kwargs)
        if miss is None:
            return value
        with miss:
            value = function(*args, **kwargs)
            return memo.keep(miss, value)

    async def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        value, miss = memo.look_up(args, kwargs)
        if miss is None:
            return value
        with miss:
            value = await function(*args, **kwargs)
            return memo.keep(miss, value)

    waits = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    cached = call_and_wait if waits else call
    # A callable object's attributes are its own business, and may be large.
    functools.update_wrapper(
        cached, function, updated=["__dict__"] if inspect.isfunction(function) else []
    )
    vars(cached).update({"stats": memo.stats, keys.UNCACHED: function})
    return cached
