"""Lets the command line see the loaders that a script makes: for `--stats`, and for the doctor."""

import functools
import linecache
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import paddle

from feedline import reports

from ._calls import Call, callers, is_users, shown
from ._outside import settings

# The work of one call of `iter(loader)` or of `next()`, which a watcher may time or hold back.
Step = Callable[[], Any]


class Origin(NamedTuple):
    """Where a loader was made. Its copies have the same."""

    number: int  # from 1, in this process
    stack: tuple[Call, ...]  # the calls that led there, the innermost first


class Watcher(Protocol):
    """What `--stats` or the doctor puts in a script. It sees no loader that a worker makes."""

    def made(self, loader: Any) -> None: ...

    def begin(self, loader: Any) -> Callable[[Step], Any]:
        """Called as `iter(loader)` begins. Returns a function that is to run the epoch's steps.

        The first step is the rest of `iter(loader)`, and each later one is a `next()`.
        """


class _Process:
    """What one process under the command line knows of its loaders."""

    def __init__(self) -> None:
        self.loaders_made = 0
        self.watcher: Watcher | None = None
        if settings.doctor:
            from ._cli.interception import Interception

            self.watcher = Interception(settings.doctor, settings.chosen_loader)
        elif settings.stats:
            from ._cli.stats import Ledger

            self.watcher = Ledger()
        if rank() is not None and settings.announced_in not in (None, os.getpid()):
            say(reports.switched_on(settings.flags, rank()))  # each rank has a log of its own


@functools.cache
def _process(_pid: int) -> _Process:
    """Cached by the process id, so that a forked rank counts its own loaders from 1."""
    return _Process()


def rank() -> int | None:
    return paddle.distributed.get_rank() if paddle.distributed.get_world_size() > 1 else None


def say(text: str) -> None:
    """Not through the logger: the user has asked for it, and suites silence or redirect theirs."""
    print(f"{text}\n", end="", file=sys.__stderr__, flush=True)  # one write, as ranks may share it


def note_made(loader: Any) -> None:
    if not (settings.announced_in or settings.doctor) or paddle.io.get_worker_info():
        return
    process = _process(os.getpid())
    if process.watcher:
        process.loaders_made += 1
        loader._origin = Origin(process.loaders_made, callers())
        process.watcher.made(loader)


def note_iterated(loader: Any) -> Callable[[Step], Any] | None:
    """The copy that Paddle's autotune iterates inside the constructor has no origin yet."""
    if loader._origin is None or paddle.io.get_worker_info():
        return None
    watcher = _process(os.getpid()).watcher
    return watcher.begin(loader) if watcher else None


def describe(loader: Any) -> str:
    """Names a loader by the user's line that led to it, also where a library has made it."""
    dataset, origin = type(loader.dataset).__name__, loader._origin
    if origin is None:
        return reports.loader_of(dataset)
    maker = origin.stack[0]
    users = next((call for call in origin.stack if is_users(call.file)), maker)
    place = shown(users.file, users.line)
    if users is maker:
        return reports.loader_named(origin.number, dataset, place)
    # One call, such as Model.fit, may make several loaders. The library's variables tell which.
    assigned = re.match(r"\s*(?:self\.)?(\w+) *=[^=]", linecache.getline(maker.file, maker.line))
    variable = assigned[1] if assigned else None
    return reports.librarys_loader_named(origin.number, dataset, variable, maker.function, place)
