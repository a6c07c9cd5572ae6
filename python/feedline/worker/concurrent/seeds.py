"""Keeps the promise of `seed` while samples are under way at once, or refuses."""

from collections.abc import Callable

from feedline.base import reports
from feedline.model import FlatBatch, generators
from feedline.model.messages import Fetch
from feedline.worker.batch_seeds import BatchSeeds
from feedline.worker.concurrent.fetching import Concurrently


class ConcurrentSeeds(BatchSeeds):
    """Samples that are loaded at once repeat only if they draw nothing, so it watches for draws.

    As long as nothing draws, nothing needs seeding. After a draw it loads that batch again, and
    from then on one batch at a time. That shows who draws: collate_fn may, and samples may not.
    """

    def watch(self, fetching: Concurrently) -> None:
        self._fetching, self._before = fetching, self._fingerprints()

    def load(self, task: Fetch, load: Callable[[Fetch], FlatBatch | None]) -> FlatBatch | None:
        if self._fetching.looks_ahead:
            generators.seed_opencv(self._seed_of(task))  # its draws cannot be seen
            batch = load(task)
            if not self._drawn():
                return batch
            self._fetching.looks_ahead = False
            self._fetching.forget()
        return super().load(task, load)

    def spoiled(self) -> bool:
        """Called between a batch's samples and collate_fn, so any draw so far is a sample's."""
        if not self._fetching.looks_ahead and (drawn := self._drawn()):
            raise reports.concurrent_draws(drawn)
        return False

    def _seed(self, task: Fetch) -> None:
        super()._seed(task)
        self._before = self._fingerprints()

    def _fingerprints(self) -> dict[str, bytes]:
        return {name: each.fingerprint() for name, each in self._generators.all.items()}

    def _drawn(self) -> list[str]:
        return [name for name, now in self._fingerprints().items() if now != self._before[name]]
