"""Loads the samples of an `async def __getitem__`. It is imported only for such a dataset.

A process has one event loop for all its loaders and epochs, on a thread of its own, because a
client that a dataset has opened works only on the loop that it was opened on.
"""

import asyncio
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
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


@dataclass(slots=True)
class _Errand:
    """What a task is for. The tasks that it starts, as with `gather`, inherit it."""

    sample: Sample | None  # None once it is finished, since those may go on for much longer
    enter: Callable[[], None] | None


_errand: ContextVar[_Errand | None] = ContextVar("errand", default=None)


class _Loop(asyncio.SelectorEventLoop):
    """An event loop on a thread of its own, which knows whose code it is running."""

    def __init__(self) -> None:
        super().__init__()
        self.activity = gate.Activity(_core.Status())
        self.running: tuple[Sample, float] | None = None  # and since when
        self._entered: Callable[[], object] = object  # weakly, the last `enter` that was called
        self.thread = threading.Thread(target=self._run, name="DataLoader event loop", daemon=True)
        self.thread.start()
        self.activity.thread = self.thread.ident

    def _run(self) -> None:
        asyncio.set_event_loop(self)
        while True:
            with contextlib.suppress(SystemExit):  # from a task that the dataset has started
                self.run_forever()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        """Every step of a task is scheduled through this."""
        return super().call_soon(self.serve, callback, *args, context=context)

    def serve(self, callback: Callable[..., object], *args: Any) -> None:
        errand = _errand.get()
        if errand is None or (sample := errand.sample) is None or errand.enter is None:
            callback(*args)
            return
        with self.activity:
            if self._entered() is not errand.enter:
                self._entered = weakref.ref(errand.enter)
                errand.enter()
            self.running = sample, monotonic()
            try:
                _claiming(sample, callback, *args)
            finally:
                self.running = None

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """`asyncio.to_thread` comes here."""
        errand = _errand.get()
        if executor is None and errand and errand.sample and errand.enter:
            return super().run_in_executor(None, serve, errand.sample, errand.enter, func, *args)
        return super().run_in_executor(executor, func, *args)


def serve(sample: Sample, enter: Callable[[], None], function: Any, *args: Any) -> Any:
    enter()
    return _claiming(sample, function, *args)


def _claiming(sample: Sample, function: Any, *args: Any) -> Any:
    claim = _core.claim(sample.task, sample.position)
    try:
        return function(*args)
    finally:
        _core.release_claim(claim)


# By process id: a forked child must neither use its parent's loop nor close it.
_loops: dict[int, _Loop] = {}


def _shared_loop() -> _Loop:
    return _loops.get(os.getpid()) or _loops.setdefault(os.getpid(), _Loop())


def wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    return asyncio.run_coroutine_threadsafe(coroutine, _shared_loop()).result()


class EventLoop:
    """Begins samples in the order in which they come, with up to `size` under way."""

    def __init__(self, dataset: Any, size: int, enter: Callable[[], None]) -> None:
        """`enter` makes the calling thread a part of the worker."""
        self._dataset, self._enter = dataset, enter
        self._loop = _shared_loop()
        self._turns = asyncio.Semaphore(size)
        self._tasks: dict[Sample, asyncio.Task[None]] = {}  # changed on the loop's thread only
        self.activities = [self._loop.activity]

    def begin(self, sample: Sample) -> None:
        self._loop.call_soon_threadsafe(self._create_task, sample)

    def _create_task(self, sample: Sample) -> None:
        def finish(_: object) -> None:
            errand.sample = errand.enter = None
            del self._tasks[sample]
            sample.finish()

        _errand.set(errand := _Errand(sample, self._enter))
        task = self._tasks[sample] = asyncio.create_task(self._load(sample))
        sample.stack = functools.partial(_awaited_frames, task.get_coro())
        task.add_done_callback(finish)

    async def _load(self, sample: Sample) -> None:
        async with self._turns:
            started = monotonic()
            try:
                if not sample.unwanted:
                    seed_thread(sample)
                    value = self._dataset[sample.index]
                    sample.value = await value if isinstance(value, Coroutine) else value
            except BaseException as error:
                sample.error = error
            sample.seconds = monotonic() - started

    def blocker(self, seconds: float = _BLOCKED_SECONDS) -> Sample | None:
        """The sample that holds up all others, since it does not give way."""
        running = self._loop.running
        if running is None or running[0] not in self._tasks or monotonic() < running[1] + seconds:
            return None
        running[0].stack = functools.partial(stack_of, self._loop.thread.ident)
        return running[0]

    def close(self) -> None:
        """Cancels the samples under way, and waits until their `finally` blocks have run."""

        async def cancel() -> None:
            for task in (tasks := list(self._tasks.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        done = threading.Event()
        cancelling = asyncio.run_coroutine_threadsafe(cancel(), self._loop)
        cancelling.add_done_callback(lambda _: done.set())
        while not done.is_set():
            if self.blocker(_LOST_SECONDS) and _loops.get(os.getpid()) is self._loop:
                del _loops[os.getpid()]
            done.wait(_BLOCKED_SECONDS)


def _awaited_frames(coroutine: Any) -> list[stacks.Frame]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(stacks.Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        coroutine = coroutine.cr_await
    return frames
