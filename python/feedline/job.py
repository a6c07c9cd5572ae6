"""What a loader is asked to do: validated settings, user code, and the framework's hooks."""

import numbers
import operator
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

START_METHODS = ("fork", "forkserver", "spawn", "thread")


@dataclass(frozen=True)
class Identity:
    """Who a worker is, as `get_worker_info` tells it."""

    id: int
    num_workers: int
    base_seed: int
    generation: int = 0  # how many workers have had this id before


class Framework(Protocol):
    """What the engine needs of a tensor library. It must pickle."""

    reducers: ClassVar[dict[type, Any]]  # for pickling each of its tensor types as part of a job

    def to_array(self, value: object) -> NDArray[Any] | None:
        """A tensor's values, which may alias it; None for anything else."""

    def to_dlpack(self, value: object) -> object | None:
        """A DLPack capsule of a dense tensor; None for anything else."""

    def is_dense(self, tensor: Any, /) -> bool: ...

    def copy_on_device(self, value: object) -> Any:
        """A DeviceArray with a copy of a tensor that can stay on its device; else None."""

    def enter_process(self) -> None:
        """Keeps this process off every device. It runs before the dataset is unpickled."""

    def identify_process(self, identity: Identity, dataset: object) -> None: ...

    def enter_thread(self, identity: Identity | None, dataset: object) -> None:
        """Makes this thread a worker, or (None) the one that loads when there are no workers."""

    def seed(self, seed: int) -> None: ...

    def borrow_generator(self) -> AbstractContextManager[None]:
        """Within this, draws come from the generator that `seed` sets. It is restored after."""


def require_integer(name: str, value: object, least: int) -> None:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")


@dataclass(frozen=True)
class Options:
    num_workers: int = 0
    prefetch_factor: int = 2
    timeout: float = 0
    persistent_workers: bool = False
    shared_memory_dir: str | os.PathLike[str] | None = None
    uint16: str | None = None
    start_method: str = "fork"
    seed: int | None = None
    in_order: bool = True
    max_restarts: int = 0
    max_skipped: int = 0

    def __post_init__(self) -> None:
        require_integer("num_workers", self.num_workers, 0)
        require_integer("prefetch_factor", self.prefetch_factor, 1)
        require_integer("max_restarts", self.max_restarts, 0)
        require_integer("max_skipped", self.max_skipped, 0)
        if self.seed is not None:
            require_integer("seed", self.seed, 0)
            object.__setattr__(self, "seed", int(self.seed))
        if not isinstance(self.timeout, numbers.Real):
            raise TypeError(f"timeout must be a number of seconds, not {self.timeout!r}")
        if not float(self.timeout) >= 0:
            raise ValueError(f"timeout must be at least 0, not {self.timeout!r}")
        for name, choices in [
            ("start_method", START_METHODS),
            ("uint16", (None, "int32", "bfloat16")),
            ("in_order", (True, False)),
        ]:
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        self._check_directory()
        self._check_promises()

    def _check_directory(self) -> None:
        directory = self.shared_memory_dir
        if directory is None:
            return
        if not isinstance(directory, str | os.PathLike):
            raise TypeError(f"shared_memory_dir must be a path, not {directory!r}")
        if not (os.path.isdir(directory) and os.access(directory, os.W_OK)):
            raise ValueError(f"shared_memory_dir must be a writable directory, not {directory!r}")
        if self.start_method == "thread":
            raise ValueError("shared_memory_dir has no use with start_method='thread'")

    def _check_promises(self) -> None:
        if self.seed is not None and self.num_workers and self.start_method == "thread":
            raise ValueError(
                "seed cannot be used with start_method='thread': threads share the global random"
                " generators with each other and with the training loop"
            )
        if self.max_restarts and not self.in_processes:
            raise ValueError(
                "max_restarts needs worker processes, because a thread cannot be killed and"
                " replaced: set num_workers above 0, and a start_method other than 'thread'"
            )

    @property
    def in_processes(self) -> bool:
        return self.num_workers > 0 and self.start_method != "thread"

    @property
    def pool_size(self) -> int:
        """With no workers, one thread loads."""
        return max(self.num_workers, 1)


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    dataset: Any
    framework: Framework
    options: Options
    iterable: bool = False
    batched: bool = True  # False: each sample is a batch
    drop_last: bool = False
    collate_fn: Callable[[Any], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None
    rank: int | None = None  # of this process, in a distributed job
    shard: int | None = None  # which part of the data this loader has, if it is one of several
    stands_for: Any = None  # the user's dataset, where `dataset` is a quicker stand-in for it

    def __post_init__(self) -> None:
        for name in ("collate_fn", "worker_init_fn"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise TypeError(f"{name} must be callable or None, not {function!r}")
        if not self.iterable:
            return
        options = self.options
        if options.max_skipped:
            raise ValueError(
                "max_skipped needs a map-style dataset: an iterator that has raised is finished,"
                " so the rest of its samples would be lost"
            )
        replays = options.max_restarts and not self.stream_has_state
        if replays and options.persistent_workers and options.seed is None:
            raise ValueError(
                "max_restarts with persistent_workers and an iterable dataset needs seed=, or"
                " state_dict and set_state_dict on the dataset: a new worker could not otherwise"
                " repeat the stream of the one that it replaces"
            )

    def same_as(self, other: "Job") -> bool:
        """Whether workers that were started for `other` can do this job."""

        def original(job: Job) -> Any:
            return job.dataset if job.stands_for is None else job.stands_for

        settings = operator.attrgetter(
            "options", "batched", "drop_last", "collate_fn", "worker_init_fn", "shard"
        )
        return original(self) is original(other) and bool(settings(self) == settings(other))

    @property
    def stream_has_state(self) -> bool:
        return self.iterable and all(
            callable(getattr(self.dataset, name, None)) for name in ("state_dict", "set_state_dict")
        )

    @property
    def balanced(self) -> bool:
        """Whether a batch may go to whichever worker is free."""
        free = self.options.seed is not None or not self.options.in_order
        return free and self.options.num_workers > 1 and not self.iterable

    @property
    def draws_would_repeat(self) -> bool:
        """Whether the generators that user code holds are copied more than once, and unseeded."""
        options = self.options
        copies = options.num_workers > 1 or not options.persistent_workers
        return options.in_processes and copies and options.seed is None and not self.iterable

    @property
    def user_code(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "collate_fn": self.collate_fn}
