"""Loads samples on threads of one worker."""

import contextvars
import functools
import inspect
import queue
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from feedline import _core
from feedline.base import gate, stacks
from feedline.model import derive, generators
from feedline.worker.concurrent.sample import Sample


class Threads:
    """Begins samples in the order in which they come, on up to `size` threads."""

    def __init__(self, dataset: Any, size: int, enter: Callable[[], None]) -> None:
        """`enter` makes the calling thread a part of the worker."""
        self._dataset, self._size, self._enter = dataset, size, enter
        self._worker = threading.current_thread()
        self._waiting: queue.SimpleQueue[Sample | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.activities: list[gate.Activity] = []

    def begin(self, sample: Sample) -> None:
        if len(self._threads) < self._size:
            activity = gate.Activity(_core.Status())
            serve = functools.partial(contextvars.copy_context().run, self.serve, activity)
            thread = threading.Thread(target=serve, name="DataLoader fetching", daemon=True)
            thread.start()
            activity.thread = thread.ident
            self._threads.append(thread)
            self.activities.append(activity)
        self._waiting.put(sample)

    def serve(self, activity: gate.Activity) -> None:
        self._enter()
        stack = functools.partial(stack_of, threading.get_ident())
        while sample := self._waiting.get():
            with activity:
                if not sample.unwanted:
                    sample.stack = stack
                    self._load(sample)
            sample.finish()
            del sample  # or an idle thread would keep its value alive

    def _load(self, sample: Sample) -> None:
        started, claim = monotonic(), _core.claim(sample.task, sample.position)
        try:
            seed_thread(sample)
            sample.value = self._dataset[sample.index]
            if inspect.iscoroutine(sample.value):  # a wrapper has hidden an `async def`
                from feedline.worker.concurrent.event_loop import wait_for

                sample.value = wait_for(sample.value, self._worker)
        except BaseException as error:
            sample.error = error
        _core.release_claim(claim)
        sample.seconds = monotonic() - started

    def blocker(self) -> Sample | None:
        """Always None: a thread holds up the others only with the GIL, which stops this one too."""
        return None

    def close(self, seconds: float) -> None:
        """Waits so long for the samples under way. A thread that takes longer ends by itself."""
        deadline = monotonic() + seconds
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))


def stack_of(thread: int | None) -> list[stacks.Frame]:
    return stacks.frames_of(sys._current_frames().get(thread or 0))


def seed_thread(sample: Sample) -> None:
    """OpenCV has a generator for each thread, and all of them start alike."""
    if "cv2" in sys.modules:
        generators.seed_opencv(derive(*sample.seed, sample.position))
