"""Where in its work a worker is."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple


class Phase(enum.IntEnum):
    """Mirrors Phase in csrc/ipc/status.h."""

    BOOT = 0  # a new interpreter, importing
    LOAD = 1  # unpickling the dataset
    INIT = 2
    IDLE = 3
    SAMPLE = 4  # drawing from the sampler
    OPEN = 5  # iter(dataset), and its state
    FETCH = 6
    COLLATE = 7
    WRITE = 8
    FETCH_BATCH = 9  # in __getitems__
    FETCH_SEVERAL = 10  # waiting for a sample, while others are under way too
    # No worker sets these two. A pool on other machines does.
    UNKNOWN = 11  # the worker's node cannot be asked
    TRAVEL = 12  # the batch is made, and has not arrived


class Location(NamedTuple):
    """What a report says about the place of a failure."""

    phase: Phase
    worker: int | None = None  # None in the training process
    position: int = 0  # in `indices`, or in the worker's stream
    pid: int | None = None
    start_method: str | None = None  # "thread" for the loading thread too; None outside a worker
    cut_connections: bool = False  # whether TCP connections were made to look closed in it
    rank: int | None = None  # None outside distributed jobs
    indices: Sequence[Any] | None = None  # None for an iterable dataset
    task: int | None = None  # its number, if it may not be the worker's oldest
    node: str | None = None  # the name of its machine, in a cluster

    @property
    def sample(self) -> Any:
        return self.position if self.indices is None else self.indices[self.position]
