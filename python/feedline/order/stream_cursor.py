"""How far each worker has come through an iterable dataset."""

import dataclasses
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from feedline.base import reports
from feedline.model import Job
from feedline.model.messages import Drained, Failed, Loaded, StreamPosition, Take
from feedline.order.cursor import Cursor
from feedline.order.sampling import Sampling, guarded


class StreamCursor(Cursor):
    """Keeps each stream's position after its last delivered batch."""

    sequential = True

    def __init__(self, epoch: int = 0) -> None:
        super().__init__(epoch)
        self.first_worker = 0
        self._positions: list[StreamPosition] = []
        self._base_seed: int | None = None
        self._first_digests: list[int] | None = []  # None once they have been found equal

    def base_seed(self, fresh: int) -> int:
        return fresh if self._base_seed is None else self._base_seed

    def open(self, job: Job, sampling: Sampling, base_seed: int) -> None:
        if len(self._positions) != job.policy.workers:
            self._positions = [StreamPosition()] * job.policy.workers
        self._base_seed, self.begun = base_seed, True
        self._sizes = (len(each) if job.batched else 1 for each in sampling.sampler)
        # Streams yet to be opened, and whether their dataset has missed the earlier epochs.
        self._unopened = dict.fromkeys(range(job.policy.workers), self.restored)

    def tasks(self) -> Iterator[Take | Failed | Drained]:
        return guarded(Take(self.epoch, *each) for each in enumerate(self._sizes))

    def address(self, worker: int, task: Take) -> Take:
        if worker not in self._unopened:
            return task
        position = self._positions[worker]
        if not self._unopened.pop(worker):
            position = dataclasses.replace(position, earlier_state=None)
        return task._replace(open_at=position)

    def rewind(self, worker: int) -> None:
        self._unopened[worker] = True

    def deliver(self, worker: int, task: Take, loaded: Loaded) -> None:
        assert loaded.stream is not None
        self._positions[worker], workers = loaded.stream, len(self._positions)
        self.first_worker = (worker + 1) % workers
        if (digest := loaded.stream.first_digest) is not None and self._first_digests is not None:
            self._first_digests.append(digest)
            if self._first_digests == [digest] * workers:
                self._first_digests = None
                reports.log.warning(reports.stream_is_not_split(workers))

    def following(self, job: Job, sampling: Sampling) -> "StreamCursor":
        cursor = StreamCursor(self.epoch + 1)
        cursor._first_digests = None if self._first_digests is None else []
        if self.finished and (job.policy.persistent or job.policy.anonymous):
            cursor._positions = [StreamPosition(earlier_state=at.state) for at in self._positions]
        return cursor

    def save(self, sampling: Sampling) -> dict[str, Any]:
        return {
            "streams": list(map(_save_position, self._positions)),
            "next_stream": self.first_worker,
            # As text, because many JSON readers round integers above 2**53.
            "base_seed": None if self._base_seed is None else str(self._base_seed),
        }

    def load(self, state: Any) -> None:
        self._positions = list(map(_load_position, state["streams"]))
        self.first_worker = int(state["next_stream"])
        self._base_seed = None if state["base_seed"] is None else int(state["base_seed"])


def _save_position(stream: StreamPosition) -> dict[str, Any]:
    pickles = {"dataset": stream.state, "earlier_dataset": stream.earlier_state}
    return {
        "batches": stream.batches,
        "samples": stream.samples,
        "ended": stream.ended,
        "first_batch": list(stream.first_batch),
        **{name: pickle.loads(data) for name, data in pickles.items() if data is not None},
    }


def _load_position(state: Mapping[str, Any]) -> StreamPosition:
    def pickled(name: str) -> bytes | None:
        return pickle.dumps(state[name]) if name in state else None

    return StreamPosition(
        int(state["batches"]),
        int(state["samples"]),
        bool(state["ended"]),
        pickled("dataset"),
        pickled("earlier_dataset"),
        tuple(state["first_batch"]),
    )
