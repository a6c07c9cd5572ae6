"""The way of fetching that has samples under way on other threads, across batches."""

import functools
import sys
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from feedline.base import Phase, stacks
from feedline.model import Identity, Job
from feedline.model.messages import Fetch, Stuck
from feedline.worker.collator import OnError
from feedline.worker.concurrent.sample import Results, Sample
from feedline.worker.concurrent.threads import Threads
from feedline.worker.fetching import OneByOne

# While it waits for a sample, the worker looks this often for new tasks and for requests to stop.
_LOOK_SECONDS = 0.01
# When it first says which sample it is waiting for, and how often it says so again.
_FIRST_STUCK_SECONDS, _SECONDS_BETWEEN_STUCK = 0.1, 0.5
# How long an ending worker waits for the samples under way. Pools wait no longer for the worker.
_CLOSE_SECONDS = 10.0


class Concurrently(OneByOne):
    """Begins the samples of every task that it can see, and gathers them in the tasks' order."""

    def __init__(
        self, job: Job, identity: Identity, upcoming: Callable[[], Iterable[object]], *parts: Any
    ) -> None:
        super().__init__(*parts)
        size, seed = job.options.fetch_concurrency, job.options.seed
        self._upcoming = upcoming
        self._seed = (identity.base_seed,) if seed is None else (seed, job.shard or 0)
        self.looks_ahead = job.policy.samples_in_flight > 0
        # The samples of each begun task, by id(task). Keeping the task stops that id being reused.
        self._begun: dict[int, tuple[Fetch, list[Sample]]] = {}
        kind: Any = Threads
        if self._reader.is_async:
            from feedline.worker.concurrent.event_loop import EventLoop as kind
        # In a worker process, every thread has the process's identity already.
        is_named = job.options.in_threads and not job.policy.anonymous
        own_identity = identity if is_named else None
        enter = functools.partial(job.framework.enter_thread, own_identity, job.dataset)
        self._runner: Threads = kind(self._reader.samples, size, enter)

    def gather(self, task: Fetch, on_error: OnError) -> None:
        if not len(task.indices):
            return super().gather(task, on_error)
        started = monotonic()
        while True:
            samples = self._begin(task)
            for sample in samples:
                if not self._wait(sample):
                    return self._collator.fetch(None, [], None)
                skippable = on_error and isinstance(sample.error, Exception)
                if sample.error is not None and not skippable:
                    break
            self._drop(task)
            if not self._spoiled():
                break
            self.forget()
        collator = self._collator
        collator.collect(Results(samples), list(task.indices), on_error, monotonic() - started)
        least = collator.fetcher.slow_seconds
        collator.slow = [(each.seconds, each.position) for each in samples if each.seconds > least]
        return None

    def _begin(self, task: Fetch) -> list[Sample]:
        if id(task) not in self._begun:
            seed = *self._seed, task.epoch, task.number
            samples = [Sample(task.number, *each, seed) for each in enumerate(task.indices)]
            self._begun[id(task)] = task, samples
            for sample in samples:
                self._runner.begin(sample)
        return self._begun[id(task)][1]

    def _drop(self, task: Fetch) -> list[Sample]:
        _, samples = self._begun.pop(id(task))
        for sample in samples:
            sample.unwanted = True
        return samples

    def _wait(self, sample: Sample, looks_ahead: bool = True) -> bool:
        """Waits for the sample, and begins later tasks meanwhile. False if told to stop."""
        status, tell_at = self._status, monotonic() + _FIRST_STUCK_SECONDS
        status.phase, status.position = Phase.FETCH_SEVERAL, sample.position
        # A batch's first sample takes the long way, so that each batch looks for new tasks once.
        if sample.position and sample.wait(0):
            return True
        while not status.cancelled:
            for task in self._upcoming() if self.looks_ahead and looks_ahead else ():
                if type(task) is Fetch and id(task) not in self._begun:
                    self._begin(task)
            for activity in self._runner.activities:
                if activity.held:
                    activity.let_in()
            if sample.wait(_LOOK_SECONDS):
                return True
            if status.pause_wanted and self._collator.fetcher.on_pause:
                self._collator.fetcher.on_pause()
            if monotonic() > tell_at:
                tell_at, culprit = monotonic() + _SECONDS_BETWEEN_STUCK, self._runner.blocker()
                culprit = culprit or sample
                self._tell(Stuck(culprit.task, culprit.position, stacks.render(culprit.stack())))
        return False

    def forget(self) -> None:
        """Throws away every sample that has been begun, once none is under way any more."""
        for sample in self._drop_all():
            self._wait(sample, looks_ahead=False)

    def _drop_all(self) -> list[Sample]:
        return [each for task, _ in list(self._begun.values()) for each in self._drop(task)]

    def close(self) -> None:
        self._status.phase = Phase.FETCH_SEVERAL  # a busy worker gets time to finish its samples
        self._drop_all()
        # The loop hears of a sys.exit only after this returns, so a stuck sample must not delay it.
        self._runner.close(0 if isinstance(sys.exc_info()[1], SystemExit) else _CLOSE_SECONDS)
        self._spoiled = bool  # ConcurrentSeeds.spoiled would keep a reference cycle alive
