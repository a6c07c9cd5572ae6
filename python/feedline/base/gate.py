"""Stops our own threads between two samples, while another needs the process to itself.

A fork does, because a lock that a thread holds at a fork stays locked in the child for ever. So
does a loader with a seed, for as long as it has the global generators on loan.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from time import monotonic

from feedline import _core
from feedline.base import reports

# A closer waits this long for another closer, and as long again for samples. It cannot wait for
# ever, since a sample may be waiting for the very thread that closes the gate.
PATIENCE_SECONDS = 5.0

_changed = threading.Condition()
_insiders: set[int | None] = set()  # the thread that has closed the gate, and those it has let in
# Not a WeakSet, whose callback is Python code in which a Ctrl-C would be lost.
_activities: set[weakref.ref["Activity"]] = set()


class Activity:
    """The work of one of our threads. It cannot enter `with activity:` through a closed gate."""

    def __init__(self, status: _core.Status | None = None) -> None:
        """A thread that runs user code gives its status, through which it is asked to pause."""
        self.status = status
        self.thread: int | None = None
        self.inside = False  # it is at work, within `with activity:`
        self.held = False  # the gate is closed to it
        self.overdue = False  # it has outlasted a wait, and is not worth another
        _activities.difference_update([each for each in list(_activities) if each() is None])
        _activities.add(weakref.ref(self))

    def __enter__(self) -> None:
        # It says that it is inside before it looks, and the closer does the reverse. So one of
        # them always sees the other, with no lock on this path.
        self.inside = True
        if self.held:
            with _changed:
                self.inside = False
                _changed.notify_all()
                _changed.wait_for(lambda: not self.held)
                self.inside = True

    def __exit__(self, *_: object) -> None:
        self.inside = self.overdue = False
        if self.held:
            with _changed:
                _changed.notify_all()

    def hold(self, held: bool) -> None:
        self.held = held
        if self.status:
            self.status.pause_wanted = held

    def let_in(self) -> None:
        """Lets this work go on if the caller, which is about to wait for it, closed the gate."""
        if threading.get_ident() in _insiders:
            with _changed:
                _insiders.add(self.thread)
                self.hold(False)
                _changed.notify_all()


@contextlib.contextmanager
def closed(for_fork: bool) -> Iterator[None]:
    """Pauses our threads that run user code. For a fork, it pauses all our other threads too."""
    me = threading.get_ident()
    if me in _insiders:
        yield
        return
    with contextlib.ExitStack() as reopen:
        # A dataset may itself use a loader, on one of our threads.
        for own in [each for each in _living() if each.thread == me and each.inside]:
            own.__exit__()
            reopen.callback(own.__enter__)
        with _changed:
            if not _changed.wait_for(lambda: not _insiders, PATIENCE_SECONDS):
                reports.log.warning(reports.beside_a_sample(PATIENCE_SECONDS, for_fork))
            reopen.callback(_open)
            _insiders.add(me)
            deadline, held = monotonic() + PATIENCE_SECONDS, set[Activity]()
            # A thread that we wait for may start others before it stops, so we look again.
            while new := {each for each in _living() if for_fork or each.status} - held:
                held |= new
                for each in new:
                    each.hold(True)
                for each in new:
                    _wait_until_out(each, deadline, for_fork)
        yield


def _wait_until_out(activity: Activity, deadline: float, for_fork: bool) -> None:
    while activity.inside and not activity.overdue and monotonic() < deadline:
        _changed.wait(deadline - monotonic())
    if activity.inside and not activity.overdue:
        activity.overdue = True
        reports.log.warning(reports.beside_a_sample(PATIENCE_SECONDS, for_fork))


def _living() -> list[Activity]:
    return [activity for each in list(_activities) if (activity := each())]


def _open() -> None:
    with _changed:
        _insiders.clear()
        for each in _living():
            each.hold(False)
        _changed.notify_all()


def _forget_threads() -> None:
    global _changed
    _changed = threading.Condition()
    _insiders.clear()
    _activities.clear()


os.register_at_fork(after_in_child=_forget_threads)
