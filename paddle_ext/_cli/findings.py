"""What the doctor and the process that it examines send each other. It never imports Paddle."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from feedline import Interval

BUSY = 0.7  # workers that load for less than this share of their time are not what limits a loader
WAITING = 0.3  # a worker that is off the CPU for this share of its time waits for something


class Tally:
    """How many loaders the command has made, for explaining why none was examined.

    It is a file beside the doctor's socket, since only a process that offers a loader connects.
    """

    def __init__(self, doctor: str) -> None:
        self._file = Path(doctor).with_name("loaders")

    def note(self, number: int) -> None:
        # The doctor may have gone, and removed the folder.
        with contextlib.suppress(OSError), self._file.open("a") as file:
            file.write(f"{number}\n")

    def most(self) -> int:
        """The most that any one process has made. Each counts its own from 1."""
        return (
            max(map(int, self._file.read_text().split()), default=0) if self._file.exists() else 0
        )


class Request(NamedTuple):
    """What the doctor asks of the first process that reaches a loader."""

    seconds: float  # for each trial
    timeline: bool


class Refusal(NamedTuple):
    """Why there are no findings."""

    text: str


@dataclass
class Trial:
    """What was measured with some options changed."""

    changes: dict[str, Any]
    workers: int
    failure: str | None = None
    rate: float = 0  # samples a second
    seconds: float = 0  # over which `rate` and `stats` were taken
    first_batch_seconds: float = 0
    whole_epochs: int = 0
    stats: dict[str, Any] = field(default_factory=dict)
    slowest: dict[str, float] = field(default_factory=dict)  # seconds, by the index as it is shown
    timeline: list[Interval] = field(default_factory=list)

    def share(self, activity: str) -> float:
        """The share of the workers' time that went on "fetch" or on "collate".

        It is capped at 1, since the times of samples that are fetched at once can add up to more.
        """
        total = self.stats[f"{activity}_seconds"]
        return min(float(total / self.seconds / max(self.workers, 1)), 1)

    @property
    def busy(self) -> float:
        return min(self.share("fetch") + self.share("collate"), 1)

    @property
    def outliers(self) -> dict[str, float]:
        """Samples that take twenty times the mean, and long enough to matter."""
        least = max(20 * self.stats["fetch_seconds"] / self.stats["samples"], 0.02)
        return {index: seconds for index, seconds in self.slowest.items() if seconds > least}

    @property
    def mostly_starts(self) -> bool:
        """Whether epochs are so short that starting the workers is what keeps them idle."""
        starting = self.whole_epochs * self.first_batch_seconds
        return self.workers > 0 and self.busy < BUSY and starting > 0.2 * self.seconds


class HotSpot(NamedTuple):
    """A function in the tree of calls, with what it calls included in its share."""

    depth: int
    share: float
    name: str
    place: str  # "file:line" of its definition; for a library's function, of the call
    source: str  # the line that calls a library's function


@dataclass
class Profile:
    """Where one worker's time goes."""

    hot_spots: list[HotSpot]
    waiting: float  # the share of loading in which it neither used a CPU nor queued for one


@dataclass
class Findings:
    """The whole examination. The first trial is the loader as the script has it."""

    loader: str
    cpus: int  # for each rank
    ranks: int  # on this machine
    profile: Profile | None
    trials: list[Trial]
    best: Trial
    notes: list[str]
