"""Turns an Order into a flattened batch: the one fetch, collate and error path of every mode."""

import contextlib
import heapq
import numbers
import pickle
from collections import deque
from collections.abc import Callable, Iterator
from operator import eq
from time import monotonic
from typing import Any

from . import _core, reports
from .divergence import Divergence
from .fields import FlatBatch, Rules
from .job import Identity, Job
from .messages import Alive, Drained, Failed, Loaded, Notice, Order, Outcome, StreamPosition
from .phase import Phase
from .seeding import Generators
from .stats import SLOWEST_KEPT

_STAND_IN_TRIES = 100


def exit_code(request: SystemExit) -> int:
    return request.code % 256 if isinstance(request.code, int) else int(request.code is not None)


class Producer:
    def __init__(
        self,
        job: Job,
        identity: Identity,
        status: _core.Status,
        memory: _core.Memory,
        tell: Callable[[Alive | Notice], None],
        on_pause: Callable[[], None] | None = None,
    ) -> None:
        self._job = job
        self._identity = identity
        self._status = status
        self._memory = memory
        self._tell = tell
        self._rules = Rules(job.framework, job.options.uint16, job.options.in_processes)
        self._collates = job.batched and job.collate_fn is None
        self._fetcher = _core.Fetcher(status, memory, self._rules, self._collates)
        self._fetcher.on_pause = on_pause
        self._generators: Generators | None = None
        self._divergence: Divergence | None = None
        self._start_failure: Failed | None = None
        self._stream: Iterator[Any] = iter(())
        self._position = StreamPosition()
        self._stream_has_state = job.stream_has_state
        self._skipped: list[tuple[int, Any]] = []
        self._slowest = [0.0] * SLOWEST_KEPT
        self.idle_since = monotonic()

    def start(self) -> None:
        """Runs worker_init_fn. If that fails, so does every order."""
        job = self._job
        self._status.phase = Phase.INIT
        try:
            if job.draws_would_repeat:
                self._divergence = Divergence(job, self._identity)
                self._fetcher.after_sample = self._divergence.after_sample
            if job.worker_init_fn is not None and job.options.num_workers:
                divergence = self._divergence
                with divergence.around_init() if divergence else contextlib.nullcontext():
                    job.worker_init_fn(self._identity.id)
            if job.options.seed is not None:
                # An iterable dataset's own generators may have to agree between workers.
                self._generators = Generators(job.framework, {} if job.iterable else job.user_code)
        except SystemExit:
            raise
        except BaseException as error:
            self._start_failure = self.failure(error)
        self._status.phase = Phase.IDLE
        self.idle_since = monotonic()

    def produce(self, order: Order) -> Outcome:
        if self._start_failure:
            return self._start_failure
        try:
            return self._produce(order)
        except SystemExit:
            raise
        except BaseException as error:
            return self.failure(error)

    def failure(self, error: BaseException) -> Failed:
        return Failed(error, self._status.phase, self._status.position)

    def _produce(self, order: Order) -> Outcome:
        started = monotonic()
        job, fetcher, self._skipped = self._job, self._fetcher, []
        batch = self._from_stream(order) if job.iterable else self._from_indices(order)
        if batch is None and job.iterable:
            return Drained()
        if divergence := self._divergence:
            divergence.after_batch(fetcher.count)
            if not divergence.watches_samples:
                fetcher.after_sample = None
            if divergence.done:
                self._divergence = None
        slow = self._take_slow() if fetcher.slow else []
        return Loaded(
            batch,
            fetcher.count,
            sum([array.nbytes for array in batch.arrays]) if batch else 0,
            started,
            started - self.idle_since,
            fetcher.fetch_seconds,
            monotonic() - started - fetcher.fetch_seconds,
            slow,
            self._skipped,
            self._position if job.iterable else None,
        )

    def _seed(self, *key: object) -> None:
        if self._generators:
            self._generators.seed(self._job.options.seed, self._job.shard or 0, *key)

    def _from_indices(self, order: Order) -> FlatBatch | None:
        job = self._job
        self._seed(order.epoch, order.number)
        indices = self._rules.samples = list(order.indices)
        on_error = self._skip if job.options.max_skipped else None
        fetched = [self._fetcher.fetch(job.dataset, indices, on_error)]
        if not indices:
            return self._finish([[]])
        if self._skipped and not self._fetcher.count and job.shard is not None:
            fetched = [self._stand_in(indices[-1])]
        return self._finish(fetched) if self._fetcher.count else None

    def _skip(self, position: int, error: Exception) -> None:
        samples = list(self._rules.samples)
        del samples[position - len(self._skipped)]
        self._rules.samples = samples
        self._skipped.append((position, error))

    def _stand_in(self, index: Any) -> Any:
        """Fetches the next sample that loads, since a rank short of a batch hangs the rest."""
        dataset = self._job.dataset
        for step in range(1, _STAND_IN_TRIES + 1) if isinstance(index, numbers.Integral) else ():
            indices = self._rules.samples = [(index + step) % len(dataset)]
            fetched = self._fetcher.fetch(dataset, indices, lambda *_: None)
            if self._fetcher.count:
                return fetched
        raise self._skipped.pop()[1]

    def _from_stream(self, order: Order) -> FlatBatch | None:
        if order.open_at is not None:
            self._open(order, order.open_at)
        return self._next_from_stream(order)

    def _open(self, order: Order, position: StreamPosition) -> None:
        dataset = self._job.dataset
        self._status.phase = Phase.OPEN
        if (near_end := position.state if position.ended else position.earlier_state) is not None:
            # Finishing that stream once more leaves the dataset as it was left then.
            dataset.set_state_dict(pickle.loads(near_end))
            deque(iter(dataset), maxlen=0)
        self._seed(order.epoch, "open", self._identity.id)
        if position.ended:
            self._stream, self._position = iter(()), position
        elif position.state is not None:
            dataset.set_state_dict(pickle.loads(position.state))
            self._stream, self._position = iter(dataset), position
        else:
            self._stream, self._position = iter(dataset), StreamPosition()
            self._replay(order, position)

    def _replay(self, order: Order, goal: StreamPosition) -> None:
        """Collates too, because that may draw from the generators that the stream draws from."""
        while self._position.batches < goal.batches and self._next_from_stream(order):
            self._tell(Alive())
        self._status.phase = Phase.OPEN
        then, now = goal.first_batch, self._position.first_batch
        if self._position.samples != goal.samples or (then and not any(map(eq, then, now))):
            raise reports.stream_not_repeatable()
        if then != now:
            self._tell(Notice(reports.stream_differs()))

    def _next_from_stream(self, order: Order) -> FlatBatch | None:
        job, at, size = self._job, self._position, order.indices
        self._seed(order.epoch, "stream", self._identity.id, at.batches)
        self._rules.samples = range(at.samples, at.samples + size)
        least = size if job.drop_last else 1
        fetched = [self._fetcher.take(self._stream, at.samples, size, least)]
        count, state = self._fetcher.count, at.state
        if count < size:
            self._stream = iter(())  # some iterators would start again
        if count < least:
            return None
        if self._stream_has_state and count == size:
            self._status.phase = Phase.OPEN
            state = pickle.dumps(job.dataset.state_dict())
            self._status.phase = Phase.COLLATE
        batch = self._finish(fetched)
        first_batch = at.first_batch if at.batches else batch.checksums()
        compared = not at.batches and job.options.num_workers > 1 and (batch.arrays or batch.atoms)
        digest = batch.digest() if compared else None
        self._position = StreamPosition(
            at.batches + 1, at.samples + count, count < size, state, None, first_batch, digest
        )
        return batch

    def _finish(self, fetched: list[Any]) -> FlatBatch:
        """Takes the list's one item out, because an array that we still refer to must be copied."""
        job = self._job
        batch = fetched.pop() if job.batched else fetched.pop()[0]
        if job.collate_fn is not None:
            self._status.phase = Phase.COLLATE
            previous = self._memory.activate()
            try:
                batch = job.collate_fn(batch)
            finally:
                self._memory.restore(previous)
        return FlatBatch(*_core.flatten(batch, self._rules))

    def _take_slow(self) -> list[tuple[float, int]]:
        """This batch's samples that are among the slowest so far."""
        slow = heapq.nlargest(SLOWEST_KEPT, self._fetcher.slow)
        for seconds, _ in slow:
            heapq.heappushpop(self._slowest, seconds)
        self._fetcher.slow_seconds = self._slowest[0]
        return slow
