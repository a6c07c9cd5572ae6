"""Ends worker processes.

The goals: no process, descriptor or mapping stays; no sample is cut off halfway, with a file half
written or a shared lock held; and no worker delays the caller. So each worker is asked to stop
after its current sample. One that is still busy after a short wait is left to a background thread,
unless the ending is urgent. When its time is up, it is killed with its process group. If this
process is killed instead, each worker notices by itself.
"""

import functools
import threading
import weakref
from time import monotonic

from feedline.base import lifetime
from feedline.pools.process.handle import WorkerHandle
from feedline.pools.protocol import AT_EXIT_SECONDS, RETIREMENT_SECONDS, Ending


def stop(workers: list[WorkerHandle], ending: Ending) -> None:
    """Ends the workers, and takes each out of the list, so that a second call does nothing."""
    since = monotonic()

    def deadline(worker: WorkerHandle) -> float:
        if ending.is_urgent:
            return since + Ending.URGENT.value
        return since + (ending if worker.busy else Ending.ORDERLY).value

    for worker in workers:
        worker.cancel()
    retiring = []
    while workers:  # last first, so that each gets the same lane in the next epoch
        worker = workers.pop()
        exited = worker.wait_for_exit(functools.partial(deadline, worker))
        if exited or not worker.busy or ending.is_urgent:
            worker.release()
        else:
            retiring.append(worker)
    if retiring:
        _retire(retiring)


def _retire(workers: list[WorkerHandle]) -> None:
    """Lets busy workers finish their samples, while a background thread waits to release them."""

    deadline = monotonic() + RETIREMENT_SECONDS

    def wait_and_release() -> None:
        while workers:
            worker = workers.pop()
            worker.wait_for_exit(lambda: deadline)
            worker.release()

    def finish_before_exit() -> None:
        nonlocal deadline
        deadline = min(deadline, monotonic() + AT_EXIT_SECONDS)
        if lifetime.exiting and (running := reference()) and running.is_alive():
            running.join()

    thread = threading.Thread(target=wait_and_release, name="DataLoader shutdown", daemon=True)
    reference = weakref.ref(thread)
    lifetime.on_release(thread, finish_before_exit)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is shutting down, or has no thread to spare
        finish_before_exit()
        wait_and_release()
