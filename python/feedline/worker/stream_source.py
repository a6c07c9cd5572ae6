"""Loads batches of an iterable dataset."""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

from feedline.base import Phase, reports
from feedline.base.progress import Progress
from feedline.model import FlatBatch, digests, generators, paths
from feedline.model.messages import Alive, Anchor, Drained, Notice, Opening, Pass, Position, Take
from feedline.worker.source import Source
from feedline.worker.stream_seeds import StreamSeeds


class StreamSource(Source):
    """Reads one worker's stream, once an epoch, from the position that its first task gives.

    To reach that position it sets the dataset's own state, if one was stored, and then loads and
    drops the batches that are still missing.
    """

    position: Position
    _stream: Iterator[Any]
    _sketch: object = None  # of the dataset, as this pass began

    def start(self) -> None:
        job = self._job
        self._seeds = StreamSeeds(job, self._identity)
        self._seeded = job.options.seed is not None
        watches = self._has_init and self._seeded
        with self._seeds.around_init() if watches else contextlib.nullcontext():
            self._run_init()
        self._load_state = job.stream_state_loader
        # A dataset that serves the next epoch too, and has no state, is watched for changes.
        self._watched = job.policy.keeps_dataset and not self._load_state
        held = generators.held_by([job.dataset]) if self._watched else []
        self._held = list(map(generators.handle, held))

    def load(self, task: Take) -> FlatBatch | Drained:
        if self._job.policy.pool == "lockstep":
            with self._seeds.swapped_in():
                return self._load(task)
        return self._load(task)

    def _load(self, task: Take) -> FlatBatch | Drained:
        if task.opening is not None:
            self._open(task.opening, task.size)
        return self._next_batch(task.size) or Drained(self._has_changed())

    def _open(self, opening: Opening, size: int) -> None:
        anchor, dataset = opening.position.anchor, self._job.dataset
        if anchor and self._load_state and anchor.batches < opening.position.batches:
            # If the stream's own state turns out not to be enough, we replay it from the start.
            fresh = self._pickled_state()
            if self._reaches_goal(opening, size):
                return
            if fresh is None:
                raise reports.stream_not_repeatable()
            getattr(dataset, self._load_state)(pickle.loads(fresh))
            opening = opening._replace(position=opening.position._replace(anchor=None))
        if not self._reaches_goal(opening, size):
            raise reports.stream_not_repeatable()

    def _reaches_goal(self, opening: Opening, size: int) -> bool:
        """Replays the stream up to the opening's position. False if other samples have come."""
        goal = opening.position
        current = opening.current._replace(batches=None if goal.ended else goal.batches)
        passes = [current] if goal.anchor else [*opening.earlier, current]
        anchor = goal.anchor or opening.earlier_anchor
        for each in passes:
            self._begin(each, anchor, opening)
            left = None if each.batches is None else each.batches - self.position.batches
            what = f"epoch {each.epoch} of worker {self._identity.id}'s stream"
            progress, anchor = Progress(what, left, lambda text: self._tell(Notice(text))), None
            # This collates too, because that may draw from the generators that the stream uses.
            while self.position.batches != each.batches and (batch := self._next_batch(size)):
                if each is current and self.position.batches == 1 and goal.first_checksums:
                    self._compare_first_batch(batch, goal.first_checksums)
                self._tell(Alive())
                progress.advance()
        self._status.phase = Phase.OPEN
        at = self.position
        same = goal.digest in (None, at.digest) and at.samples == goal.samples
        # Nothing is left of a stream that has ended, so its own state is all that matters.
        return same or bool(goal.ended and goal.anchor)

    def _compare_first_batch(self, batch: FlatBatch, stored: tuple[int, ...]) -> None:
        """A state of format 1 has no digest, only checksums of the fields of the first batch."""
        agree = [then == now for then, now in zip(stored, batch.checksums(), strict=False)]
        if not any(agree):
            raise reports.stream_not_repeatable()
        if not all(agree):
            self._tell(Notice(reports.stream_differs()))

    def _begin(self, current: Pass, anchor: Anchor | None, opening: Opening) -> None:
        dataset, self._pass = self._job.dataset, current
        self._status.phase = Phase.OPEN
        # After a break, the last pass may have changed the dataset in batches that nobody took.
        changed = self._sketch is not None and self._has_changed()
        if current.dataset_epoch is not None:
            dataset.set_epoch(current.dataset_epoch)
        if self._seeded or (self._watched and self._job.policy.persistent):
            self._seeds.begin(current, opening.salts, anchor.generators if anchor else {})
        self.position = Position(changed=changed)
        if anchor:
            if self._load_state is None:
                raise reports.state_has_no_taker("dataset")
            getattr(dataset, self._load_state)(pickle.loads(anchor.state))
            self.position = Position(anchor.batches, anchor.samples, anchor.digest, anchor=anchor)
        self._sketch = self._sketch_dataset() if self._watched else None
        self._stream, self._newest = iter(dataset), anchor
        self._trusts_state = self._load_state is not None
        self._state = self._pickled_state() if self._trusts_state else None

    def _next_batch(self, size: int) -> FlatBatch | None:
        collator, (batches, samples, digest, _, anchor, changed, _) = self._collator, self.position
        if self._seeded:
            self._seeds.before_batch(self._pass, batches)
        least = size if self._job.drop_last else 1
        collator.take(self._stream, samples, size, least)
        count = collator.count
        if count < size:
            self._stream = iter(())  # some iterators would start again
        if count < least:
            return None
        state = self._read_state() if self._trusts_state and count == size else None
        batch = collator.finish()
        digest, samples = digests.with_batch(digest or 0, batch, batches), samples + count
        if state is not None:
            drawn = self._seeds.drawn() if self._seeded and not self._pass.first_format else {}
            # A stream that draws from the global generators is resumed one batch early, so that the
            # digest shows whether its state and theirs really repeat that batch.
            earlier, self._newest = self._newest, Anchor(batches + 1, samples, digest, state, drawn)
            anchor = earlier if drawn else self._newest
        elif not self._trusts_state:
            anchor = None
        if not batches & (batches + 1):  # after the 1st, 2nd, 4th... batch, which costs little
            changed = changed or self._has_changed()
        self.position = Position(batches + 1, samples, digest, count < size, anchor, changed)
        return batch

    def _read_state(self) -> bytes | None:
        """The dataset's state. If a whole batch has left it unchanged, it is trusted no longer."""
        self._status.phase = Phase.OPEN
        before, self._state = self._state, self._pickled_state()
        self._status.phase = Phase.COLLATE
        self._trusts_state = self._state not in (None, before)
        return self._state if self._trusts_state else None

    def _pickled_state(self) -> bytes | None:
        # It may have none before its first sample. And a program that never saves must not fail.
        with contextlib.suppress(Exception):
            return pickle.dumps(self._job.dataset.state_dict())
        return None

    def _sketch_dataset(self) -> object:
        return paths.sketch(self._job.dataset), [each.fingerprint() for each in self._held]

    def _has_changed(self) -> bool:
        """Whether this pass has left something that the next one may depend on."""
        return self._watched and (
            self._sketch != self._sketch_dataset() or self._seeds.carried_over()
        )
