"""What an epoch and its workers say to each other. A worker answers each task once, in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.model.fields import FlatBatch


@dataclass(frozen=True)
class StreamPosition:
    """How far one worker has come through an iterable dataset."""

    batches: int = 0
    samples: int = 0
    ended: bool = False
    state: bytes | None = None  # the dataset's own, pickled, after its last full batch
    earlier_state: bytes | None = None  # the same from the epoch before, until there is a batch
    first_batch: tuple[int, ...] = ()  # checksums of its fields, to tell whether a replay agrees
    first_digest: int | None = None  # of the whole first batch, to compare with other workers'


class Fetch(NamedTuple):
    """The task of loading one batch of a map-style dataset."""

    epoch: int
    number: int
    indices: Any  # a list or an array


class Take(NamedTuple):
    """The task of loading the next batch of the worker's stream."""

    epoch: int
    number: int
    size: int
    open_at: StreamPosition | None = None  # on a worker's first task of an epoch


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
    stream: StreamPosition | None


class Failed(NamedTuple):
    """User code has raised, in this phase and at this sample of the batch or stream."""

    error: BaseException
    phase: int
    position: int = 0


class Drained(NamedTuple):
    """The stream, or the sampler, has nothing more."""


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
