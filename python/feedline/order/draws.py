"""One pass over a sampler, made so that it can be repeated."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.model import Generators, Job, Salts, derive, digests, generators, paths
from feedline.order.sampler_state import Checkpoint, SamplerState
from feedline.order.sampling import Sampling

END: Any = object()
UNKNOWN_ORIGIN: dict[str, Any] = {"held": [{}], "global": []}
_MOST_DRAWS_PER_SEEDING = 64


def _as_indices(drawn: Any) -> Any:
    """The form in which indices travel. A sampler may reuse the list that it yields."""
    if isinstance(drawn, np.ndarray):
        return drawn.copy()
    indices = list(drawn)
    # A list of numpy's integers is slow to pickle, and an array gives the same ones back.
    if indices and isinstance(indices[0], np.integer) and len(set(map(type, indices))) == 1:
        return np.array(indices)
    return indices


def _held_generators(job: Job, sampling: Sampling) -> dict[str, Any]:
    if sampling.stateless:
        return {}
    dataset = (job.stands_for or job).dataset
    found = generators.held_by([sampling.sampler], avoid=dataset)
    return paths.name_all({"sampler": sampling.sampler}, found, generators.types(), dataset)


def put_back_held_generators(job: Job, sampling: Sampling, states: dict[str, str]) -> None:
    held = _held_generators(job, sampling) if states else {}
    for path in states.keys() & held.keys():
        generators.handle(held[path]).load(states[path])


class Draws:
    """Takes batches of indices from the sampler, and knows which random states they came from.

    With a seed, and when a pass is repeated, the sampler draws from private generators: the
    global ones are borrowed for each draw, and given the states that its last draw left. Otherwise
    it draws from the program's own, as in stock, and we only note where it began.

    A generator that the sampler holds is the user's if the user has seeded it. Ranks may split the
    data by drawing alike from it, so we never seed that one.
    """

    def __init__(
        self,
        job: Job,
        sampling: Sampling,
        epoch: int,
        salts: Salts,
        first_format: bool,
        origin: dict[str, Any] | None = None,
    ) -> None:
        """Given an earlier pass's `origin`, the global generators are as they were for it."""
        self._job, self._sampling, self._epoch, self._salts = job, sampling, epoch, salts
        self._seeded = job.options.seed is not None
        self._reseeds = self._seeded and first_format
        self.count = 0  # of draws, with the one that found the end
        self.first_draw: int | None = None  # its checksum
        self.epoch_after_first: int | None = None  # some samplers move their own epoch on
        # For each draw that is not yet delivered: the digest so far, and the sampler's own state.
        self.notes: dict[int, tuple[int, Checkpoint | None]] = {}
        self._own = SamplerState(sampling.stateful)
        self.is_lazy = False  # draws from generators after its first batch; known under format 1
        held = _held_generators(job, sampling)
        self._ours = ours = {
            path: each
            for path, each in held.items()
            if self._reseeds or (self._seeded and generators.handle(each).is_unseeded())
        }
        self._the_users = {at: generators.handle(held[at]) for at in held if at not in ours}
        self._origin, self._private = origin, self._seeded or origin is not None
        self._states: dict[str, Any] = {}
        self._lent = False
        self._observed: list[tuple[dict[str, Any], dict[str, Any]]] = []  # before and after
        self._held_states = [{at: each.get() for at, each in self._the_users.items()}]

    @functools.cached_property
    def _generators(self) -> Generators:
        return Generators(self._job.framework, self._ours)

    @property
    def origin(self) -> dict[str, Any] | None:
        """Where its random draws began: the user's generators before and after the first draw, and
        the global ones before each opening step. None if it uses none of those."""
        held = [
            {at: self._the_users[at].dump(state) for at, state in states.items()}
            for states in self._held_states
        ]
        steps = [self._generators.dump_changed(before, after) for before, after in self._observed]
        return self._origin or ({"held": held, "global": steps} if held[0] or any(steps) else None)

    def open(self, first: int = 0, digest: int = 0) -> None:
        """The sampler's own state may have put it after so many draws, with that digest."""
        self.number, self.digest = first, digest
        with self._opening_step(0):
            if self._seeded:
                self._seed()
            self._source: Iterator[Any] = self._sampling.iterate(self._sampling.sampler)

    def next(self, noted: bool = True) -> Any:
        """A batch of indices, or END."""
        if self.count and (self._sampling.stateless or not self._private):
            drawn = next(self._source, END)
        else:
            with self.lent() if self.count else self._opening_step(1):
                if self._reseeds and self.count:
                    self._reseed_as_format_1_did()
                drawn = next(self._source, END)
        if not self.count:
            self.epoch_after_first = self._sampling.get_epoch()
            self._held_states.append({at: each.get() for at, each in self._the_users.items()})
        self.count += 1
        if drawn is END:
            self._source = iter(())  # some iterators would start again
            if not self._sampling.determined:
                self.notes[self.number] = self.digest, None
            return END
        if not self._job.batched:
            indices = [drawn]
        elif type(drawn) is list and drawn and type(drawn[0]) is int:  # the usual kind
            indices = drawn.copy()
        else:
            indices = _as_indices(drawn)
        if not self.number:
            self.first_draw = digests.first_draw(indices)
        self.number += 1
        if not self._sampling.determined:
            self.digest = digests.with_indices(self.digest, indices)
            if noted:
                self.notes[self.number - 1] = self.digest, self._own.read(self.number, self.digest)
        return indices

    @contextlib.contextmanager
    def _opening_step(self, step: int) -> Iterator[None]:
        """Calling iter() and the first draw are two steps, since the base seed is drawn between."""
        if self._sampling.stateless and not self._sampling.random:
            yield
        elif self._private:
            with self.lent():
                if self._origin and step < len(self._origin["global"]):
                    self._generators.load(self._origin["global"][step])
                yield
        else:
            before = self._generators.get()
            yield
            self._observed.append((before, self._generators.get()))

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Borrowing takes far longer than a draw, so a replay does it once around many."""
        if self._lent or not self._private:
            yield
            return
        with self._generators.borrowed():
            self._generators.set(self._states)
            self._lent = True
            try:
                yield
            finally:
                self._lent, self._states = False, self._generators.get()

    def _seed(self) -> None:
        shard = 0 if self._sampling.knows_ranks else self._job.shard or 0
        salts = shard, self._salts.get("numpy", shard), self._salts.get("random", shard)
        key = self._epoch, "sampler", self.count
        plain, numpy, python = (derive(self._job.options.seed, salt, *key) for salt in salts)
        self._generators.seed_globals(numpy, python)
        for path, generator in self._generators.held.items():
            generator.seed(derive(plain, path))

    def _reseed_as_format_1_did(self) -> None:
        if is_reseeded_at(self.count):
            if self.count > 1:
                now = self._generators.get()
                self.is_lazy |= bool(self._generators.dump_changed(now, self._after_seeding))
            self._seed()
            self._after_seeding: dict[str, Any] = self._generators.get()


def is_reseeded_at(count: int) -> bool:
    """Under format 1: before the draws numbered 0, 1, 3, 7... 63, and every 64th from there."""
    return not count & (count + 1) or not (count + 1) % _MOST_DRAWS_PER_SEEDING
