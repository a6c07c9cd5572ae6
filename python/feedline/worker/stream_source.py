"""Loads batches of an iterable dataset."""

import pickle
from collections import deque
from collections.abc import Iterator
from operator import eq
from typing import Any

from feedline.base import Phase, reports
from feedline.model import FlatBatch
from feedline.model.messages import Alive, Drained, Notice, StreamPosition, Take
from feedline.model.seeding import Generators
from feedline.worker.source import Source


class StreamSource(Source):
    """Reads one worker's stream, once an epoch, from the position that its first task gives."""

    position: StreamPosition
    _stream: Iterator[Any]
    _generators: Generators | None = None

    def start(self) -> None:
        self._run_init()
        self._has_state = self._job.stream_has_state
        if self._job.options.seed is not None:
            # The dataset's own generators are left alone: splitting may rely on equal draws.
            self._generators = Generators(self._job.framework, {})

    def load(self, task: Take) -> FlatBatch | Drained:
        if task.open_at is not None:
            self._open(task, task.open_at)
        return self._next_batch(task) or Drained()

    def _seed(self, *key: object) -> None:
        if self._generators:
            self._generators.seed(self._job.options.seed, self._job.shard or 0, *key)

    def _open(self, task: Take, position: StreamPosition) -> None:
        dataset = self._job.dataset
        self._status.phase = Phase.OPEN
        if (near_end := position.state if position.ended else position.earlier_state) is not None:
            # Finishing that stream once more leaves the dataset as it was left then.
            dataset.set_state_dict(pickle.loads(near_end))
            deque(iter(dataset), maxlen=0)
        self._seed(task.epoch, "open", self._identity.id)
        if position.ended:
            self._stream, self.position = iter(()), position
        elif position.state is not None:
            dataset.set_state_dict(pickle.loads(position.state))
            self._stream, self.position = iter(dataset), position
        else:
            self._stream, self.position = iter(dataset), StreamPosition()
            self._replay(task, position)

    def _replay(self, task: Take, goal: StreamPosition) -> None:
        """Collates too, because that may draw from the generators that the stream draws from."""
        while self.position.batches < goal.batches and self._next_batch(task):
            self._tell(Alive())
        self._status.phase = Phase.OPEN
        then, now = goal.first_batch, self.position.first_batch
        if self.position.samples != goal.samples or (then and not any(map(eq, then, now))):
            raise reports.stream_not_repeatable()
        if then != now:
            self._tell(Notice(reports.stream_differs()))

    def _next_batch(self, task: Take) -> FlatBatch | None:
        job, at, size = self._job, self.position, task.size
        self._seed(task.epoch, "stream", self._identity.id, at.batches)
        least = size if job.drop_last else 1
        count, state = self._collator.take(self._stream, at.samples, size, least), at.state
        if count < size:
            self._stream = iter(())  # some iterators would start again
        if count < least:
            return None
        if self._has_state and count == size:
            self._status.phase = Phase.OPEN
            state = pickle.dumps(job.dataset.state_dict())
            self._status.phase = Phase.COLLATE
        batch = self._collator.finish()
        first_batch = at.first_batch if at.batches else batch.checksums()
        compared = not at.batches and job.policy.workers > 1 and (batch.arrays or batch.atoms)
        digest = batch.digest() if compared else None
        self.position = StreamPosition(
            at.batches + 1, at.samples + count, count < size, state, None, first_batch, digest
        )
        return batch
