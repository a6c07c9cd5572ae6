"""Loads the samples of an `async def __getitem__`. It is imported only for such a dataset.

A process has one event loop for all its loaders and epochs, on a thread of its own, because a
client that a dataset has opened works only on the loop that it was opened on.
"""

import asyncio
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import Any

from feedline import _core
from feedline.base import gate, reports, stacks
from feedline.model import holdings
from feedline.worker.concurrent.sample import Sample
from feedline.worker.concurrent.threads import seed_thread, stack_of

# A sample that runs for this long without an `await` is taken to have blocked the loop.
_BLOCKED_SECONDS = 0.05
# If it has done so for this long and its epoch is over, later epochs get a new loop.
_LOST_SECONDS = 0.5
# The module and the function in which a thread waits for workers that are threads.
_POOL_WAIT = "feedline.pools.threads", "poll"


@dataclass(slots=True)
class _Errand:
    """The sample that an asyncio task works for. The tasks that it starts inherit this."""

    # Both become None when the sample is finished, since such tasks may go on for much longer.
    sample: Sample | None
    enter: Callable[[], None] | None


_errand: ContextVar[_Errand | None] = ContextVar("errand", default=None)


class _Loop(asyncio.SelectorEventLoop):
    """An event loop on a thread of its own, which knows whose code it is running."""

    def __init__(self) -> None:
        super().__init__()
        self.activity = gate.Activity(_core.Status())
        self.running: tuple[Sample, float] | None = None  # whose code runs now, and since when
        self._entered: Callable[[], object] = object  # weakly, the last `enter` that was called
        self.thread = threading.Thread(target=self._run, name="DataLoader event loop", daemon=True)
        self.thread.start()
        self.activity.thread = self.thread.ident

    def _run(self) -> None:
        asyncio.set_event_loop(self)
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task of the dataset's
                self.run_forever()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        """Every step of a task is scheduled through this."""
        return super().call_soon(self.serve, callback, *args, context=context)

    def serve(self, callback: Callable[..., object], *args: Any) -> None:
        """Runs one step of a task, as a part of the worker whose sample that task works for."""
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

    def blocker(self, seconds: float) -> Sample | None:
        """The sample whose code has been running for so long without an `await`, if any."""
        running = self.running
        return running[0] if running and monotonic() > running[1] + seconds else None

    def refuse_deadlock(self, worker: threading.Thread) -> None:
        """For a worker that waits for this loop. Raises if the loop waits for that worker too.

        It does where a coroutine reads the worker's loader, be it through further loaders. Only the
        stacks show that, since keeping a record of who waits would cost time for every batch.
        """
        chain, frames = [self.thread], sys._current_frames()
        for thread in chain:
            frame = frames.get(thread.ident or 0)
            if frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) == _POOL_WAIT:
                awaited = holdings.held_by(frame.f_locals.values(), (threading.Thread,))
                chain += [each for each in awaited if each not in chain]
        if worker in chain:
            raise reports.event_loop_waits_for_itself()


def serve(sample: Sample, enter: Callable[[], None], function: Any, *args: Any) -> Any:
    """Runs a sample's function on an executor's thread. Reports cut stacks at this name."""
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
    loop = _loops.get(pid := os.getpid())
    if loop and (sample := loop.blocker(_LOST_SECONDS)) and sample.unwanted:
        _loops.pop(pid, None)
    return _loops.get(pid) or _loops.setdefault(pid, _Loop())


def wait_for(coroutine: Coroutine[Any, Any, Any], worker: threading.Thread) -> Any:
    """Runs it on the event loop, for one of the fetching threads of `worker`."""
    result = asyncio.run_coroutine_threadsafe(coroutine, loop := _shared_loop())
    try:
        while not futures.wait([result], _LOST_SECONDS).done:
            loop.refuse_deadlock(worker)
        return result.result()
    finally:
        result.cancel()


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

    def blocker(self) -> Sample | None:
        """The sample of ours that holds up all others, if any. Raises if that cannot ever end."""
        self._loop.refuse_deadlock(threading.current_thread())
        sample = self._loop.blocker(_BLOCKED_SECONDS)
        if sample is None or sample not in self._tasks:
            return None
        sample.stack = functools.partial(stack_of, self._loop.thread.ident)
        return sample

    def close(self, seconds: float) -> None:
        """Cancels the samples under way, and gives their `finally` blocks so long to run."""

        async def cancel() -> None:
            for task in (tasks := list(self._tasks.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        futures.wait([asyncio.run_coroutine_threadsafe(cancel(), self._loop)], seconds)


def _awaited_frames(coroutine: Any) -> list[stacks.Frame]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(stacks.Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        coroutine = coroutine.cr_await
    return frames
