"""Where a loader's time goes, summed over its life."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.base import reports
from feedline.model.messages import Fetch, Loaded, Task

SLOWEST_KEPT = 10


class Interval(NamedTuple):
    """A stretch of the timeline, on the monotonic clock that all processes share."""

    worker: int | None  # None for the consuming loop
    name: str
    batch: int
    start: float
    seconds: float


class Skipped(NamedTuple):
    """A sample that `max_skipped` has left out."""

    index: Any
    error: BaseException


@dataclass
class Stats:
    """What a loader's epochs leave behind. It counts only batches that were delivered."""

    batches: int = 0
    samples: int = 0
    wait_seconds: float = 0
    fetch_seconds: float = 0
    collate_seconds: float = 0
    idle_seconds: float = 0
    restarts: int = 0
    slowest: dict[str, tuple[float, Any]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)  # in the newest epoch
    timeline: list[Interval] | None = None  # recorded only when someone has put a list here

    def add(self, loaded: Loaded, worker: int, task: Task) -> None:
        self.batches += loaded.batch is not None
        self.samples += loaded.samples
        self.fetch_seconds += loaded.fetch_seconds
        self.collate_seconds += loaded.collate_seconds
        self.idle_seconds += loaded.idle_seconds
        for seconds, position in loaded.slow:
            self._add_slow(seconds, task.indices[position] if type(task) is Fetch else position)
        if self.timeline is not None:
            fetched = loaded.started + loaded.fetch_seconds
            self.timeline += [
                Interval(worker, "fetch", task.number, loaded.started, loaded.fetch_seconds),
                Interval(worker, "collate", task.number, fetched, loaded.collate_seconds),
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
            **{name: value for name, value in vars(self).items() if isinstance(value, int | float)},
            "shared_memory_bytes": shared_memory_bytes,
            "slowest_samples": [{"index": index, "seconds": time} for time, index in slowest],
        }
