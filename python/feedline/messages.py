"""What a pool and its workers say to each other. A worker answers each Order once, in turn."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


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


@dataclass
class Order:
    epoch: int
    number: int
    indices: Any  # for an iterable dataset, how many samples to take
    open_at: StreamPosition | None = None  # on the first order for a stream


@dataclass
class Retry:
    """Try again to place the batch in shared memory."""


@dataclass
class Trim:
    """Give back all the shared memory that is not in use."""


@dataclass
class Loaded:
    batch: Any  # a FlatBatch, packed while in transit; None if every sample was skipped
    samples: int
    nbytes: int
    started: float
    idle_seconds: float
    fetch_seconds: float
    collate_seconds: float
    slow: list[tuple[float, int]]  # seconds, position
    skipped: list[tuple[int, Any]]  # position, exception
    stream: StreamPosition | None


@dataclass
class Failed:
    error: Any  # an exception, packed while in transit
    phase: int
    position: int


@dataclass
class Drained:
    """The stream, or the sampler, has nothing more."""


@dataclass
class Starved:
    """The batch is ready, but shared memory has no room for it."""

    needed_bytes: int
    errno: int


@dataclass
class Trimmed:
    pass


@dataclass
class Alive:
    """Progress that is not a batch."""


@dataclass
class Notice:
    """A line for the training process's log."""

    text: str


@dataclass
class Spilled:
    """A long message, placed in shared memory so that its worker need not wait for a reader."""

    manifest: bytes


Outcome = Loaded | Failed | Drained

_TYPES = (
    Order,
    Retry,
    Trim,
    Loaded,
    Failed,
    Drained,
    Starved,
    Trimmed,
    Alive,
    Notice,
    Spilled,
)
_NUMBERS = {kind: number for number, kind in enumerate(_TYPES)}


def encode(message: object, dumps: Callable[[Any, int], bytes] = pickle.dumps) -> bytes:
    # A tuple pickles several times faster than an instance.
    return dumps((_NUMBERS[type(message)], *vars(message).values()), pickle.HIGHEST_PROTOCOL)


def decode(data: Any) -> Any:
    number, *values = pickle.loads(data)
    return _TYPES[number](*values)
