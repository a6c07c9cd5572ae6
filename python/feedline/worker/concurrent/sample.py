"""One sample that another thread loads."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from feedline.base.stacks import Frame


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


@dataclass(slots=True, eq=False)
class Sample:
    """Whoever loads it sets `value` or `error`, and then calls `finish`, once."""

    task: int
    position: int
    index: Any
    seed: tuple[object, ...]  # for a generator that belongs to the thread
    value: Any = None
    error: BaseException | None = None
    seconds: float = 0
    unwanted: bool = False  # if it has not begun, it need not be loaded
    stack: Callable[[], list[Frame]] = list  # where it is, while it is under way
    _unfinished: threading.Lock = field(default_factory=_held_lock)

    def finish(self) -> None:
        self.stack = list
        self._unfinished.release()

    def wait(self, seconds: float) -> bool:
        """Whether it is finished. Only one thread may wait."""
        if finished := self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()
        return finished


class Results:
    """Stands for the dataset: gives each sample by its position, or raises what that raised."""

    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples

    def __getitem__(self, position: int) -> Any:
        sample = self._samples[position]
        if sample.error is not None:
            raise sample.error
        value, sample.value = sample.value, None  # it is freed as soon as it has been collated
        return value
