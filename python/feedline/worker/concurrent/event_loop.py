"""Loads the samples of an `async def __getitem__`. It is imported only for such a dataset.

A process has one event loop for all its loaders and epochs, on a thread of its own, because a
client that a dataset has opened works only on the loop that it was opened on.
"""

import asyncio
import contextlib
import functools
import os
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from time import monotonic
from typing import Any

from feedline import _core
from feedline.base import gate, stacks
from feedline.worker.concurrent.sample import Sample
from feedline.worker.concurrent.threads import seed_thread, stack_of

# A sample that has not given way for this long is taken to have blocked the loop.
_BLOCKED_SECONDS = 0.05
# One that is still doing so when its epoch ends, after this long, keeps that loop to itself.
_LOST_SECONDS = 0.5


class _Loop(threading.Thread):
    """Runs an event loop, and knows whose code is running on it."""

    def __init__(self) -> None:
        super().__init__(name="DataLoader event loop", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.activity = gate.Activity(_core.Status())
        self.owner: object = None  # the worker that this thread last acted for
        self.running: tuple[Sample, float] | None = None  # and since when
        self.start()
        self.activity.thread = self.ident

    def run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while True:
            with contextlib.suppress(SystemExit):  # from a task that the dataset has started
                self.loop.run_forever()


# By process id: a forked child must neither use its parent's loop nor close it.
_loops: dict[int, _Loop] = {}


def _shared_loop() -> _Loop:
    return _loops.get(os.getpid()) or _loops.setdefault(os.getpid(), _Loop())


def wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    return asyncio.run_coroutine_threadsafe(coroutine, _shared_loop().loop).result()


class EventLoop:
    """Begins samples in the order in which they come, with up to `size` under way."""

    def __init__(self, dataset: Any, size: int, enter: Callable[[], None]) -> None:
        """`enter` makes the calling thread a part of the worker."""
        self._dataset, self._enter = dataset, enter
        self._thread = _shared_loop()
        self._turns = asyncio.Semaphore(size)
        self._tasks: dict[Sample, asyncio.Task[None]] = {}  # changed on the loop's thread only
        self.activities = [self._thread.activity]

    def begin(self, sample: Sample) -> None:
        self._thread.loop.call_soon_threadsafe(self._create_task, sample)

    def _create_task(self, sample: Sample) -> None:
        task = self._tasks[sample] = asyncio.create_task(self._load(sample))
        task.add_done_callback(lambda _: self._tasks.pop(sample))
        task.add_done_callback(lambda _: sample.finish())

    async def _load(self, sample: Sample) -> None:
        async with self._turns:
            started = monotonic()
            try:
                if not sample.unwanted:
                    sample.value = await self.serve(sample, self._get(sample))
            except BaseException as error:
                sample.error = error
            sample.seconds = monotonic() - started

    async def _get(self, sample: Sample) -> Any:
        seed_thread(sample)
        value = self._dataset[sample.index]
        return await value if isinstance(value, Coroutine) else value

    @types.coroutine
    def serve(self, sample: Sample, coroutine: Any) -> Generator[Any, Any, Any]:
        """Awaits the coroutine, and claims the thread for its sample whenever it runs."""
        thread, resume, sent = self._thread, coroutine.send, None
        sample.stack = functools.partial(_awaited_frames, coroutine)
        while True:
            with thread.activity:
                if thread.owner is not self._turns:
                    thread.owner = self._turns
                    self._enter()
                thread.running = sample, monotonic()
                claim = _core.claim(sample.task, sample.position)
                try:
                    awaited = resume(sent)
                except StopIteration as end:
                    return end.value
                finally:
                    _core.release_claim(claim)
                    thread.running = None
            try:
                resume, sent = coroutine.send, (yield awaited)
            except BaseException as error:
                resume, sent = coroutine.throw, error

    def blocker(self, seconds: float = _BLOCKED_SECONDS) -> Sample | None:
        """The sample that holds up all others, since it does not give way."""
        running = self._thread.running
        if running is None or running[0] not in self._tasks or monotonic() < running[1] + seconds:
            return None
        running[0].stack = functools.partial(stack_of, self._thread.ident)
        return running[0]

    def close(self) -> None:
        """Cancels the samples under way, and waits until their `finally` blocks have run."""

        async def cancel() -> None:
            for task in (tasks := list(self._tasks.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        done = threading.Event()
        cancelling = asyncio.run_coroutine_threadsafe(cancel(), self._thread.loop)
        cancelling.add_done_callback(lambda _: done.set())
        while not done.is_set():
            if self.blocker(_LOST_SECONDS) and _loops.get(os.getpid()) is self._thread:
                del _loops[os.getpid()]
            done.wait(_BLOCKED_SECONDS)


def _awaited_frames(coroutine: Any) -> list[stacks.Frame]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(stacks.Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        coroutine = coroutine.cr_await
    return frames
