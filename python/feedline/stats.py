"""Where a loader's time goes, summed over its life."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import reports
from .messages import Loaded

SLOWEST_KEPT = 10


class Span(NamedTuple):
    """A stretch of the timeline, on the monotonic clock that all processes share."""

    worker: int | None  # None for the consuming loop
    name: str
    batch: int
    start: float
    seconds: float


@dataclass
class Stats:
    batches: int = 0
    samples: int = 0
    wait_seconds: float = 0
    fetch_seconds: float = 0
    collate_seconds: float = 0
    idle_seconds: float = 0
    restarts: int = 0
    slowest: dict[str, tuple[float, Any]] = field(default_factory=dict)
    timeline: list[Span] | None = None  # recorded only when someone has put a list here

    def add(self, loaded: Loaded, worker: int, number: int, indices: Any) -> None:
        self.batches += loaded.batch is not None
        self.samples += loaded.samples
        self.fetch_seconds += loaded.fetch_seconds
        self.collate_seconds += loaded.collate_seconds
        self.idle_seconds += loaded.idle_seconds
        for seconds, position in loaded.slow:
            self._add_slow(seconds, position if loaded.stream else indices[position])
        if self.timeline is not None:
            fetched = loaded.started + loaded.fetch_seconds
            self.timeline += [
                Span(worker, "fetch", number, loaded.started, loaded.fetch_seconds),
                Span(worker, "collate", number, fetched, loaded.collate_seconds),
            ]

    def _add_slow(self, seconds: float, index: Any) -> None:
        slowest = self.slowest
        if len(slowest) == SLOWEST_KEPT and seconds <= min(time for time, _ in slowest.values()):
            return
        name = reports.index(index)  # an index need not be hashable
        if name not in slowest or seconds > slowest[name][0]:
            slowest[name] = seconds, index.item() if getattr(index, "shape", None) == () else index
        if len(slowest) > SLOWEST_KEPT:
            del slowest[min(slowest, key=lambda key: slowest[key][0])]

    def summary(self, shared_memory_bytes: int) -> dict[str, Any]:
        slowest = sorted(self.slowest.values(), key=lambda entry: -entry[0])
        return {
            "batches": self.batches,
            "samples": self.samples,
            "wait_seconds": self.wait_seconds,
            "fetch_seconds": self.fetch_seconds,
            "collate_seconds": self.collate_seconds,
            "idle_seconds": self.idle_seconds,
            "shared_memory_bytes": shared_memory_bytes,
            "restarts": self.restarts,
            "slowest_samples": [{"index": index, "seconds": time} for time, index in slowest],
        }
