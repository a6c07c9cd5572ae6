"""Lets the command line see the loaders that a script makes: for `--stats`, and for the doctor."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import paddle

from feedline import reports

from ._outside import settings

PACKAGE = os.path.dirname(__file__) + os.sep
_INSTALLED = ("/site-packages/", "/dist-packages/")

Step = Callable[[], Any]


class Origin(NamedTuple):
    """Where a loader was made. Its copies have the same."""

    number: int  # from 1, in this process
    stack: tuple[str, ...]  # "file:line" for each call that led there, the innermost first


class Watcher(Protocol):
    """It is told of the loaders in one process, but not of those inside workers."""

    def made(self, loader: Any) -> None: ...

    def begin(self, loader: Any) -> Callable[[Step], Any]:
        """Called as `iter(loader)` begins. The rest of it, and each step, go through the result."""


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
    """A forked rank starts afresh."""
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
        calls = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
        stack = (f"{file}:{line}" for file, line in calls if not file.startswith(PACKAGE))
        loader._origin = Origin(process.loaders_made, tuple(stack))
        process.watcher.made(loader)


def note_iterated(loader: Any) -> Callable[[Step], Any] | None:
    """The copy that Paddle's autotune iterates inside the constructor has no origin yet."""
    if loader._origin is None or paddle.io.get_worker_info():
        return None
    watcher = _process(os.getpid()).watcher
    return watcher.begin(loader) if watcher else None


def describe(loader: Any) -> str:
    dataset, origin = type(loader.dataset).__name__, loader._origin
    if origin is None:
        return reports.loader_of(dataset)
    return reports.loader_named(origin.number, dataset, shown(origin.stack[0]))


def within_package(file: str) -> str | None:
    """For an installed file, its path from the name of its package on."""
    if file.startswith(PACKAGE):  # wherever it is installed
        return f"paddle_ext/{file.removeprefix(PACKAGE)}"
    return next((file.rpartition(each)[2] for each in _INSTALLED if each in file), None)


def shown(place: str) -> str:
    return within_package(place) or place.removeprefix(os.getcwd() + os.sep)
