"""Turns a task into its outcome: the one path that every kind of worker takes."""

import operator
from collections.abc import Callable, Iterable
from time import monotonic

from feedline import _core
from feedline.base import Phase
from feedline.model import Identity, Job
from feedline.model.messages import Drained, Failed, Loaded, Outcome, Task
from feedline.worker.collator import Collator
from feedline.worker.map_source import MapSource
from feedline.worker.source import Source, Tell
from feedline.worker.stream_source import StreamSource

_IDLE = int(Phase.IDLE)  # the core takes a plain integer several times faster
_NBYTES = operator.attrgetter("nbytes")


def exit_code(request: SystemExit) -> int:
    return request.code % 256 if isinstance(request.code, int) else int(request.code is not None)


class Producer:
    """Runs one worker's source. Any exception in user code but SystemExit becomes an outcome."""

    def __init__(
        self,
        job: Job,
        identity: Identity,
        status: _core.Status,
        memory: _core.Memory,
        tell: Tell,
        upcoming: Callable[[], Iterable[object]],
        on_pause: Callable[[], None] | None = None,
    ) -> None:
        """Runs worker_init_fn. If that fails, so does every task.

        `upcoming` gives, without waiting, the tasks that have been sent and not yet begun.
        """
        self._status = status
        self._collator = Collator(job, status, memory)
        self._collator.fetcher.on_pause = on_pause
        kind = StreamSource if job.iterable else MapSource
        self._source: Source = kind(job, identity, status, self._collator, tell)
        self._source.upcoming = upcoming
        self._start_failure: Failed | None = None
        status.phase = Phase.INIT
        try:
            self._source.start()
        except BaseException as error:
            self._start_failure = self.failure(error)
        self.rest()

    def rest(self) -> None:
        """The worker has handed its outcome over, and is idle."""
        self._status.phase = _IDLE
        self._idle_since = monotonic()

    def close(self) -> None:
        """Waits for the samples that are under way on other threads."""
        self._source.close()

    def failure(self, error: BaseException) -> Failed:
        if isinstance(error, SystemExit):
            raise error
        return Failed(error, self._status.phase, self._status.position)

    def produce(self, task: Task) -> Outcome:
        if self._start_failure:
            return self._start_failure
        started, source, collator = monotonic(), self._source, self._collator
        try:
            batch = source.load(task)
        except BaseException as error:
            return self.failure(error)
        if isinstance(batch, Drained):
            return batch
        fetch_seconds = collator.fetch_seconds
        return Loaded(
            batch,
            source.skipped,
            monotonic() - started - fetch_seconds,
            fetch_seconds,
            started - self._idle_since,
            started,
            collator.count,
            sum(map(_NBYTES, batch.arrays)) if batch else 0,
            collator.slow_samples() if collator.slow else [],
            source.position,
        )
