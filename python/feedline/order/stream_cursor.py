"""How far each worker has come through an iterable dataset."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.base import reports
from feedline.model import Job, seeding
from feedline.model.messages import Anchor, Drained, Failed, Loaded, Opening, Pass, Position, Take
from feedline.order.cursor import Cursor
from feedline.order.sampling import Sampling, guarded


@dataclass
class _Stream:
    """What a new worker needs to take one worker's place."""

    position: Position = field(default_factory=Position)  # after its last delivered batch
    # If one dataset object serves several epochs: the earlier passes that have changed it, which a
    # new worker must repeat, and the dataset's own state during the first of them.
    earlier: tuple[Pass, ...] = ()
    earlier_anchor: Anchor | None = None
    last_in_doubt: bool = False  # the last of those passes may have changed nothing after all
    missed_earlier: bool = False  # the worker's dataset has not been through those passes
    taken: int | None = None  # batches that the worker has been asked for; None until it is opened

    def save(self) -> dict[str, Any]:
        at = self.position
        # If the dataset's own state is of this very position, no earlier pass has to be repeated.
        exact = at.anchor is not None and at.anchor.batches == at.batches
        earlier, anchor = ((), None) if exact else (self.earlier, self.earlier_anchor)
        fields = {name: value for name, value in at._asdict().items() if name != "changed"}
        return fields | {"earlier": earlier, "earlier_anchor": anchor}

    @classmethod
    def load(cls, earlier: tuple[Pass, ...], earlier_anchor: Anchor | None, **at: Any) -> "_Stream":
        return cls(Position(**at), earlier, earlier_anchor, missed_earlier=True)


class StreamCursor(Cursor):
    """Keeps each stream's position after its last delivered batch."""

    sequential = True

    def __init__(self, epoch: int = 0) -> None:
        super().__init__(epoch)
        self.first_worker = 0
        self._streams: list[_Stream] = []
        self._base_seed: int | None = None
        self._dataset_epoch: int | None = None  # for workers to pass to the dataset's set_epoch
        self._dataset_changes = False
        # Of each worker's first batch. If all are equal, we warn once, and this becomes None.
        self._first_digests: list[int | None] | None = []

    def open(self, job: Job, sampling: Sampling) -> None:
        resumes, left_at = self.begun, self._sampler_epoch or 0
        super().open(job, sampling)
        if len(self._streams) != job.policy.workers:
            self._streams = [_Stream() for _ in range(job.policy.workers)]
        if not resumes and (sampling.needs_epoch or (self._pinned and sampling.takes_epoch)):
            set_by_user = not self._pinned and self._sampler_epoch not in (None, left_at)
            self._dataset_epoch = self._sampler_epoch if set_by_user else self.epoch
        self._sizes = map(len if job.batched else lambda _: 1, sampling.sampler)
        self._anonymous = job.policy.anonymous

    def base_seed(self, job: Job) -> int:
        # A stream may shuffle by this seed, so it changes with the epoch. A persistent worker's
        # must be the same whichever epoch it was started in.
        epoch = 0 if job.options.persistent_workers else self.epoch
        fresh = seeding.base_seed(job, epoch, (self._salts or {}).get("numpy"))
        if any(each.missed_earlier for each in self._streams) and self._base_seed is not None:
            return self._base_seed
        if job.policy.persistent and not self._streams[0].missed_earlier:
            self._streams = [_Stream() for _ in self._streams]  # new workers have no past
        return fresh

    def tasks(self, base_seed: int) -> Iterator[Take | Failed | Drained]:
        self._base_seed = base_seed
        return guarded(map(Take, itertools.count(), self._sizes))

    def _pass(self, replayed: bool, batches: int | None = None) -> Pass:
        told = self._dataset_epoch
        if told is None and replayed and self._anonymous:
            told = self._sampler_epoch  # the user has set it on the very dataset that is read
        return Pass(self.epoch, told, self._first_format, batches)

    def address(self, worker: int, task: Take) -> Take:
        stream = self._streams[worker]
        if stream.taken is not None:
            stream.taken += 1
            return task
        replays, stream.missed_earlier = stream.missed_earlier, False
        stream.taken = stream.position.batches + 1
        earlier = (stream.earlier, stream.earlier_anchor) if replays else ((), None)
        opening = Opening(self._pass(replays), stream.position, self._salts or {}, *earlier)
        return task._replace(opening=opening)

    def rewind(self, worker: int) -> None:
        self._streams[worker].taken, self._streams[worker].missed_earlier = None, True

    def deliver(self, worker: int, task: Take, loaded: Loaded) -> None:
        position, workers = loaded.stream, len(self._streams)
        assert position is not None
        stream = self._streams[worker]
        stream.position = position
        if stream.last_in_doubt:
            stream.earlier = stream.earlier if position.changed else stream.earlier[:-1]
            stream.last_in_doubt = False
        self._dataset_changes |= position.changed
        self.first_worker = (worker + 1) % workers
        if position.batches == 1 and workers > 1 and self._first_digests is not None:
            self._first_digests.append(position.digest)
            if self._first_digests == [position.digest] * workers:
                self._first_digests = None
                reports.log.warning(reports.stream_is_not_split(workers))

    def drain(self, worker: int, outcome: Drained) -> None:
        self._dataset_changes |= outcome.changed

    def following(self, job: Job, sampling: Sampling) -> "StreamCursor":
        cursor = StreamCursor(self.epoch + 1)
        cursor._sampler_epoch, cursor._salts = self._sampler_epoch, self._salts
        cursor._first_digests = None if self._first_digests is None else []
        self._anonymous = job.policy.anonymous  # a restored cursor may never have been opened
        if job.policy.persistent:  # so that a resumed loader's workers are the same workers
            cursor._base_seed = self._base_seed
        if job.policy.keeps_dataset:
            leaves_marks = self._dataset_changes or job.stream_state_loader is not None
            cursor._streams = [self._carry(each, leaves_marks) for each in self._streams]
        return cursor

    def _carry(self, stream: _Stream, leaves_marks: bool) -> _Stream:
        """The stream for the next epoch, which lists this pass if it may have changed the data."""
        # After a break, persistent workers finish the batches that were asked for. A thread stops.
        taken = (None if self._anonymous else stream.taken) or stream.position.batches
        this = self._pass(replayed=True, batches=None if self.finished else taken)
        missed = stream.missed_earlier
        if stream.position.anchor:
            return _Stream(Position(), (this,), stream.position.anchor, False, missed)
        in_doubt = not (leaves_marks or self.finished or self._anonymous)
        earlier = (*stream.earlier, this) if leaves_marks or in_doubt else stream.earlier
        return _Stream(Position(), earlier, stream.earlier_anchor, in_doubt, missed)

    def catch_up(self, job: Job, sampling: Sampling, current: "StreamCursor") -> None:
        # With no workers, the one dataset cannot be taken back to how it was made.
        marked = current._dataset_changes or any(each.earlier for each in current._streams)
        unchecked = not any(each.position.batches for each in self._streams)
        if job.policy.anonymous and marked and unchecked and not job.stream_state_loader:
            raise reports.cannot_go_back("dataset")
        sampling.restore_epoch(self._sampler_epoch)

    def save(self, job: Job, sampling: Sampling) -> dict[str, Any]:
        return super().save(job, sampling) | {
            "streams": [each.save() for each in self._streams],
            "next_stream": self.first_worker,
            "base_seed": self._base_seed,
            "dataset_epoch": self._dataset_epoch,
            "dataset_changes": self._dataset_changes,
        }

    def load(self, state: Any) -> None:
        super().load(state)
        self._streams = [_Stream.load(**each) for each in state["streams"]]
        self.first_worker, self._base_seed = state["next_stream"], state["base_seed"]
        self._dataset_epoch = state["dataset_epoch"]
        self._dataset_changes = state["dataset_changes"]
