"""How far an epoch has come through the batches of a map-style dataset."""

import dataclasses
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from feedline.base import reports
from feedline.model import Job
from feedline.model.messages import Deferred, Drained, Failed, Fetch, Loaded
from feedline.order.cursor import Cursor
from feedline.order.delivered import Delivered
from feedline.order.draws import END, UNKNOWN_ORIGIN, Draws, put_back_held_generators
from feedline.order.history import History, PastEpoch, run_again
from feedline.order.sampler_state import SamplerState
from feedline.order.sampling import Sampling, Span, guarded


class MapCursor(Cursor):
    """Knows which of the sampler's batches were delivered, and leaves those out of the tasks.

    On a resume it gives no task until the sampler has repeated all that was delivered.
    """

    sequential = False

    def __init__(self, epoch: int = 0) -> None:
        super().__init__(epoch)
        self._delivered = Delivered()
        self._history = History()
        self._origin: dict[str, Any] | None = None  # of the draws, in a restored state
        self._draws: Draws | None = None
        # Saving may have to draw a task early, while the loading thread draws too.
        self._early: deque[Any] = deque()
        self._lock = threading.RLock()

    def open(self, job: Job, sampling: Sampling) -> None:
        resumes = self.begun
        super().open(job, sampling)
        self._has_own_state = sampling.stateful is not None
        self._draws_at_once = job.policy.anonymous
        # Repeated draws borrow the global generators, which only the loop's own thread may do.
        self._defers = job.policy.defers_draws and not resumes
        if not resumes:
            self._history, self._origin = self._history.starting_now(sampling), None
            self._tasks = guarded(self._drawn(self._open_draws(job, sampling)))
        elif sampling.dealer and not (self._first_format and not self._delivered.spans):
            self._tasks = guarded(self._dealt(sampling))
        else:
            self._tasks = guarded(self._resumed(job, sampling))

    def _open_draws(self, job: Job, sampling: Sampling, first: int = 0, digest: int = 0) -> Draws:
        salts = self._salts or {}
        self._draws = Draws(job, sampling, self.epoch, salts, self._first_format, self._origin)
        self._draws.open(first, digest)
        return self._draws

    def tasks(self, base_seed: int) -> Iterator[Fetch | Deferred | Failed | Drained]:
        tasks = iter(self._next_task, None) if self._has_own_state else self._tasks
        if not self._draws_at_once:
            return tasks
        first = next(tasks)  # now, before the caller can change the sampler
        later = map(Deferred, itertools.repeat(tasks.__next__))
        return itertools.chain([first], later if self._defers else tasks)

    def _next_task(self) -> Any:
        with self._lock:
            return self._early.popleft() if self._early else next(self._tasks)

    def _drawn(self, draws: Draws) -> Iterator[Fetch]:
        while (indices := draws.next()) is not END:
            yield tuple.__new__(Fetch, (self.epoch, draws.number - 1, indices))  # twice as quick

    def _dealt(self, sampling: Sampling) -> Iterator[Fetch]:
        assert sampling.dealer is not None
        done = self._delivered
        reached, missing = done.reached, frozenset(done.missing)
        first = min(missing, default=reached)
        rest = sampling.dealer.rest(done.spans, first - sum(span.steps for span in done.spans))
        for number, indices in enumerate(rest, first):
            if number >= reached or number in missing:
                yield Fetch(self.epoch, number, indices)

    def _resumed(self, job: Job, sampling: Sampling) -> Iterator[Fetch]:
        draws, undelivered = self._repeat_delivered(job, sampling)
        yield from (Fetch(self.epoch, *each) for each in undelivered)
        yield from self._drawn(draws)

    def _repeat_delivered(self, job: Job, sampling: Sampling) -> tuple[Draws, list[Any]]:
        held = (self._origin or UNKNOWN_ORIGIN)["held"]
        if checkpoint := self._delivered.checkpoint:
            # The sampler's state may leave out the generators that it holds. One sampler needs
            # them as they were after its first draw; another shuffles again in __iter__, and needs
            # them as they were before. We try both, unless it holds none.
            for states in reversed(held if held[0] else held[:1]):
                put_back_held_generators(job, sampling, states)
                SamplerState(sampling.stateful).set(checkpoint)
                draws = self._open_draws(job, sampling, checkpoint.draws, checkpoint.digest)
                if (undelivered := self._delivered.repeat(draws)) is not None:
                    return draws, undelivered
            # That state does not hold the sampler's position, so we replay the epoch.
        if self._history.at_start:
            sampling.restore_epoch(self._sampler_epoch)
            self._history.set_own_state(job, sampling)
        put_back_held_generators(job, sampling, held[0])
        draws = self._open_draws(job, sampling)
        if (undelivered := self._delivered.repeat(draws)) is None:
            raise reports.order_not_repeatable(seeded=job.options.seed is not None)
        return draws, undelivered

    def deliver(self, worker: int, task: Fetch, loaded: Loaded) -> None:
        self._delivered.add(task.number, self._draws)

    def following(self, job: Job, sampling: Sampling) -> "MapCursor":
        if self._draws is None and not sampling.stateless:  # restored, and left before any draw
            epoch_now = sampling.get_epoch()
            sampling.restore_epoch(self._sampler_epoch)
            self._repeat_delivered(job, sampling)
            sampling.restore_epoch(epoch_now)
        cursor, draws = MapCursor(self.epoch + 1), self._draws
        left_at = draws.epoch_after_first if draws else None
        cursor._sampler_epoch = self._sampler_epoch if left_at is None else left_at
        cursor._salts, cursor._first_format = self._salts, self._first_format
        if draws is None or sampling.stateless:
            return cursor
        one_of_several = job.shard is not None
        if self._first_format and one_of_several and (draws.is_lazy or not sampling.knows_ranks):
            cursor._salts, cursor._first_format = None, False  # format 1 made such ranks overlap
        if self._history.at_start:
            near_end = self._delivered.checkpoint if self.finished else None
            cursor._history = History(near_end=near_end)
            return cursor
        past = PastEpoch(self.epoch, self._sampler_epoch, draws.count, self._first_format)
        # An order that the program's own generators gave, or an epoch that we cannot read, is not
        # expected to come again.
        by_chance = job.options.seed is None and draws.origin is not None
        unknown = sampling.takes_epoch and self._sampler_epoch is None
        digest = None if by_chance or unknown else draws.digest
        cursor._history = History((*self._history.epochs, past), digest)
        return cursor

    def catch_up(self, job: Job, sampling: Sampling, current: "MapCursor") -> None:
        if self._history.at_start and not self.begun:
            self._history.set_own_state(job, sampling)
        elif not self._history.at_start and not sampling.stateless:
            self._run_missed_epochs(job, sampling, current)
        if self._origin and not self.begun:
            put_back_held_generators(job, sampling, self._origin["held"][0])
        sampling.restore_epoch(self._sampler_epoch)

    def _run_missed_epochs(self, job: Job, sampling: Sampling, current: "MapCursor") -> None:
        history, salts, draws = self._history, self._salts or {}, current._draws
        done = current.following(job, sampling)._history if draws else current._history
        # Once a batch has been delivered, repeating the delivered ones is check enough.
        checks = not self._delivered.reached
        if missed := history.epochs[len(done.epochs) :]:
            digest = run_again(missed, job, sampling, salts)
            if checks and history.last_digest not in (None, digest):
                raise reports.order_not_repeatable(seeded=job.options.seed is not None)
        elif checks and done.epochs and done != history:
            # The sampler is past this point, which does no harm if its last epoch repeats as it is.
            origin, last = (draws.origin, draws.digest) if draws else (None, done.last_digest)
            if run_again(done.epochs[-1:], job, sampling, salts, origin) != last:
                raise reports.cannot_go_back("sampler")

    def change_layout(self, old: dict[str, Any], new: dict[str, Any], in_order: bool) -> None:
        """Records the ranks and the batch size of the steps so far, if those are now others."""
        done = self._delivered
        if done.missing or (done.reached and not in_order):
            raise reports.not_elastic_out_of_order()
        steps = done.reached - sum(span.steps for span in done.spans)
        if steps and (old["ranks"], old["batch_size"]) != (new["ranks"], new["batch_size"]):
            done.spans.append(Span(old["ranks"], old["batch_size"], steps))

    def save(self, job: Job, sampling: Sampling) -> dict[str, Any]:
        history, origin, delivered = self._history, self._origin, self._delivered
        if not self.begun:
            history = history.starting_now(sampling)
            origin = Draws(job, sampling, self.epoch, {}, self._first_format).origin
        elif self._draws:
            origin = self._draws.origin
            if sampling.random and job.options.seed is None and origin is None:
                raise reports.order_not_repeatable(seeded=False)  # it has drawn on a device
            if history.at_start or delivered.reached:
                delivered = dataclasses.replace(delivered, upcoming=self._look_ahead(self._draws))
        own = {"origin": origin, "history": history}
        return super().save(job, sampling) | vars(delivered) | own

    def _look_ahead(self, draws: Draws) -> tuple[int, int] | None:
        """The newest draw's number and digest, so that those in flight are checked too.

        A sampler's own state needs at least one, to show that it leads to the next batch.
        """
        with self._lock:
            if self._has_own_state and self._delivered.reached not in draws.notes:
                self._early.append(next(self._tasks))
            notes = draws.notes.copy()
        newest = max(notes, default=-1)
        return (newest, notes[newest][0]) if newest >= self._delivered.reached else None

    def load(self, state: Any) -> None:
        super().load(state)
        self._delivered = Delivered(**{name: state[name] for name in vars(self._delivered)})
        self._origin, self._history = state["origin"], state["history"]
