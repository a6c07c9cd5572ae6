"""Reports about the shared cache. `what` is "image_cache", or names a decorated function."""

import os

from feedline.base.errors import SharedMemoryExhausted
from feedline.base.reports.summary import SHORT, size, with_type


def cache_needs_a_size() -> TypeError:
    return TypeError('shared_cache needs a size: write @shared_cache("2GB"), not @shared_cache')


def not_cacheable(function: object) -> TypeError:
    return TypeError(
        f"shared_cache needs a function that returns its result, not {SHORT.repr(function)}."
        " In place of a generator, decorate a function that returns a list."
    )


def cache_not_made(what: str, wanted: int, error: OSError) -> SharedMemoryExhausted:
    return SharedMemoryExhausted(
        f"{what} could not be set up for {size(wanted)} ({os.strerror(error.errno or 0)}). Ask"
        " for less, or raise the limits on address space, file size and open files (ulimit -v, -f"
        " and -n)."
    )


def cache_stopped_growing(what: str, used: int, error: OSError | None) -> str:
    cause = (
        f"the system refused it more memory ({os.strerror(error.errno or 0)})"
        if error
        else "more would leave less than a fifth of the machine's or the container's memory free"
    )
    return (
        f"{what} has stopped growing at {size(used)}, short of its size, because {cause}. It keeps"
        " what it has, and the rest is computed each time."
    )


def argument_not_cacheable(what: str, error: Exception) -> str:
    return (
        f"{what} is skipped for calls whose arguments cannot be pickled ({with_type(error)})."
        " Pass plain values, such as a path in place of an open file."
    )


def result_not_cacheable(what: str, error: Exception) -> str:
    return (
        f"{what} is skipped for calls whose result does not survive pickling ({with_type(error)})."
        " Return plain data, such as arrays, texts and lists of them."
    )


def attribute_not_cacheable(what: str, attribute: str) -> str:
    return (
        f"{what} cannot share results between workers or epochs: the call depends on"
        f" {attribute}, which was made in the worker and cannot be pickled. Let the method"
        " make it on first use, or cache a function of plain values."
    )


def state_not_comparable(what: str, name: str, why: str) -> str:
    return (
        f"{what} is skipped for calls that read {name}, which cannot be compared ({why})."
        " Cache a function of plain values."
    )


def state_keeps_changing(what: str, name: str) -> str:
    return (
        f"{what} is skipped for calls that change {name}, which they may also read."
        " Move that change out of the function, or cache a function of plain values."
    )


def image_cache_starts_anew() -> str:
    return (
        "image_cache starts empty again, because the loaders that had filled it are gone. Keep one"
        " loader for all epochs."
    )
