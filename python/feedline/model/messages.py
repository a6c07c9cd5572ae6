"""What an epoch and its workers say to each other. A worker answers each task once, in turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.model.fields import FlatBatch


class Anchor(NamedTuple):
    """A point that a stream can be put back to at once, through a state of its own."""

    batches: int
    samples: int
    digest: int
    state: bytes  # pickled
    generators: dict[str, str]  # with a seed, the global ones that the stream has drawn from


class Position(NamedTuple):
    """How far one worker has come through its stream in this epoch."""

    batches: int = 0
    samples: int = 0
    digest: int | None = None  # of all those batches
    ended: bool = False
    anchor: Anchor | None = None  # the latest
    changed: bool = False  # whether this pass or the last was seen to change the dataset
    first_checksums: tuple[int, ...] = ()  # in place of the digest, from a state of format 1


class Pass(NamedTuple):
    """One reading of a worker's stream."""

    epoch: int
    dataset_epoch: int | None  # for the dataset's set_epoch
    first_format: bool  # seeded as under format 1 of the state
    batches: int | None  # how many it read; None for all


class Opening(NamedTuple):
    """How a worker gets to the position from which it is to read."""

    current: Pass
    position: Position
    salts: Mapping[str, int]
    earlier: tuple[Pass, ...]  # to be made first, for the marks that they leave on the dataset
    earlier_anchor: Anchor | None  # a short cut into the first of those


class Fetch(NamedTuple):
    """The task of loading one batch of a map-style dataset."""

    epoch: int
    number: int
    indices: Any  # a list or an array


class Take(NamedTuple):
    """The task of loading the next batch of the worker's stream."""

    number: int
    size: int
    opening: Opening | None = None  # on a worker's first task of an epoch


Task = Fetch | Take


@dataclass(slots=True)
class Loaded:
    """A task's batch, and what it cost."""

    batch: FlatBatch | None  # None if every sample was skipped
    skipped: list[tuple[int, BaseException]]  # with each one's position in the batch
    collate_seconds: float
    fetch_seconds: float
    idle_seconds: float
    started: float
    samples: int
    nbytes: int
    slow: list[tuple[float, int]]  # seconds, position
    stream: Position | None


class Failed(NamedTuple):
    """User code has raised, in this phase and at this sample of the batch or stream."""

    error: BaseException
    phase: int
    position: int = 0


class Drained(NamedTuple):
    """The stream, or the sampler, has nothing more."""

    changed: bool = False  # as in Position


Outcome = Loaded | Failed | Drained


@dataclass(slots=True)
class Deferred:
    """A task whose indices the loading thread draws for itself. It never leaves the process."""

    draw: Callable[[], Task | Failed | Drained]
    drawn: Task | Failed | Drained | None = None


class Alive(NamedTuple):
    """Progress that is not a batch."""


class Notice(NamedTuple):
    """A line for the training process's log."""

    text: str


class Stuck(NamedTuple):
    """Of the samples that are under way at once, the one that has held its worker up for a while.

    It is no progress, and is only kept for a report.
    """

    task: int
    position: int
    stack: str
