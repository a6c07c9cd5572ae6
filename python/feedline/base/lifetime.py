"""Cleanup that runs when an object goes or the program ends, and never in a forked child."""

import atexit
import functools
import os
import threading
import weakref
from collections.abc import Callable

from feedline import _core

_cleanups: dict[object, tuple[weakref.ref[object], Callable[[], None]]] = {}
exiting = False
process = object()  # stands for this process, and is quicker to compare than its pid


def on_release(owner: object, cleanup: Callable[[], None]) -> None:
    """Calls `cleanup` once `owner` is collected, or at exit. It must not refer to `owner`.

    Python drops an exception from a finalizer, a KeyboardInterrupt too. This callback holds Ctrl-C
    back until no Python code is left in it, so that the interrupt reaches the user's own code.
    """
    key = object()
    callback = functools.partial(_core.uninterrupted, functools.partial(_run, key, os.getpid()))
    _cleanups[key] = weakref.ref(owner, callback), cleanup


def leave_if_exiting() -> None:
    """Ends a daemon thread quietly, before its workers are stopped under it."""
    if exiting and threading.current_thread().daemon:
        raise SystemExit


def _run(key: object, pid: int) -> None:
    # In a forked child, the garbage collector can run before the handler below has disowned them.
    if pid == os.getpid() and (entry := _cleanups.pop(key, None)):
        entry[1]()


@atexit.register
def _run_all() -> None:
    global exiting
    exiting = True
    for key in reversed(list(_cleanups)):
        _core.uninterrupted(functools.partial(_run, key, os.getpid()))


_inherited: list[object] = []


def _disown_all() -> None:
    global process
    process = object()
    _inherited.append(_cleanups.copy())  # dropping them would finalize the parent's objects
    _cleanups.clear()


os.register_at_fork(after_in_child=_disown_all)
