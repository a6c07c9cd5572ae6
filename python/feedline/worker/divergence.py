"""Gives each worker and epoch its own draws from the generators that all workers copy.

A generator is reseeded after the sample that first draws from it, not before, so that an order
which the dataset builds lazily comes out the same in every worker.
"""

import contextlib
from collections.abc import Iterator

from feedline.model import Identity, Job, generators
from feedline.model.seeding import derive

# Looking at a generator takes microseconds. So after the first samples we look less often, and of
# very many generators we reseed all after the first sample.
_CLOSELY_WATCHED_SAMPLES = 256
_SAMPLES_BETWEEN_LOOKS = 32
_MOST_WATCHED = 64


class Divergence:
    """Reseeds each copied generator once. Two that were in step stay in step."""

    def __init__(self, job: Job, identity: Identity) -> None:
        self._key = identity.base_seed, identity.id, identity.generation
        found = generators.held_by([*job.user_code.values(), *generators.of_libraries()])
        self._generators = list(map(generators.handle, found))
        self._unused: dict[generators.Generator, bytes] = {}
        self._opencv_seeded = False
        self._samples = self._next_look = 0
        self._note_states()

    def _note_states(self) -> None:
        self._unused = {each: each.fingerprint() for each in self._generators}

    @contextlib.contextmanager
    def around_init(self) -> Iterator[None]:
        """Leaves alone the generators that worker_init_fn seeds."""
        for each in self._generators:
            each.mark()
        self._note_states()
        # There is no telling afterwards whether it has seeded this one, so it gets the last word.
        self._seed_opencv()
        yield
        self._unused = {
            each: was for each, was in self._unused.items() if each.fingerprint() == was
        }

    def after_sample(self) -> None:
        self._samples += 1
        self._look()

    def after_batch(self, samples: int) -> None:
        if not self.watches_samples:
            self._samples += samples
            if self._samples < self._next_look:
                return
        self._look()

    @property
    def watches_samples(self) -> bool:
        return self._samples < _CLOSELY_WATCHED_SAMPLES and not self.done

    @property
    def done(self) -> bool:
        return self._samples > 0 and not self._unused

    def _look(self) -> None:
        self._next_look = self._samples + _SAMPLES_BETWEEN_LOOKS
        self._seed_opencv()
        everything = len(self._unused) > _MOST_WATCHED
        for each, was in list(self._unused.items()):
            if (state := each.fingerprint()) != was or everything:
                each.seed(derive(*self._key, state))
                del self._unused[each]

    def _seed_opencv(self) -> None:
        if not self._opencv_seeded:
            self._opencv_seeded = generators.seed_opencv(derive(*self._key, "opencv"))
