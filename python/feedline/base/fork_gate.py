"""Keeps our own threads out of user code and libraries while we fork a worker.

A lock that a thread holds at a fork stays locked in the child for ever. numpy's global generator
has one, for example. So the forking thread first waits until each of our threads is between two
samples, and keeps it there.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from time import monotonic

from feedline import _core
from feedline.base import reports

# A sample may be waiting for the very thread that wants to fork.
PATIENCE_SECONDS = 5.0

_door = threading.Lock()  # held by the thread that forks
_activities: weakref.WeakSet["Activity"] = weakref.WeakSet()


class Activity:
    """The work of one of our threads. No worker is forked while it is inside `with activity:`."""

    def __init__(self, status: _core.Status | None = None) -> None:
        self.status = status or _core.Status()
        self.busy = threading.Lock()
        self.thread: int | None = None
        self.overdue = False  # it has outlasted a wait, and is not worth another
        _activities.add(self)

    def __enter__(self) -> None:
        if self.status.pause_wanted:
            with _door:
                pass
        self.busy.acquire()
        self.thread = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self.thread, self.overdue = None, False
        self.busy.release()

    def pause(self) -> None:
        """Lets a waiting fork go ahead."""
        self.__exit__()
        self.__enter__()


@contextlib.contextmanager
def closed() -> Iterator[None]:
    with contextlib.ExitStack() as reopen:
        # A dataset may itself start a loader, on one of our threads.
        for own in [each for each in list(_activities) if each.thread == threading.get_ident()]:
            own.__exit__()
            reopen.callback(own.__enter__)
        reopen.enter_context(_door)
        activities = list(_activities)
        for each in activities:
            reopen.callback(setattr, each.status, "pause_wanted", False)
            each.status.pause_wanted = True
        deadline = monotonic() + PATIENCE_SECONDS
        for each in activities:
            if each.busy.acquire(timeout=0 if each.overdue else max(deadline - monotonic(), 0)):
                reopen.callback(each.busy.release)
            elif not each.overdue:
                each.overdue = True
                reports.log.warning(reports.forked_beside_a_sample(PATIENCE_SECONDS))
        yield


def _forget_threads() -> None:
    global _door
    _door = threading.Lock()
    _activities.clear()


os.register_at_fork(after_in_child=_forget_threads)
