"""Every option of a loader, with its default and its checks. This is their only declaration."""

import enum
import numbers
import os
from dataclasses import dataclass
from typing import Any

from feedline.model.sizes import size_in_bytes

CHOICES = {
    "start_method": ("fork", "forkserver", "spawn", "thread"),
    "uint16": (None, "int32", "bfloat16"),
    "in_order": (True, False),
}


# An argument's default in a signature, where the real default is the one in Options.
NOT_GIVEN: Any = enum.Enum("Argument", "NOT_GIVEN").NOT_GIVEN  # type: ignore[attr-defined]


def require_integer(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | numbers.Integral):  # the first is much quicker to check
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """What the user has asked for. An instance is valid, and its options go together."""

    num_workers: int = 0  # with 0, one thread loads
    prefetch_factor: int = 2  # batches in flight for each worker
    timeout: float = 0  # seconds to wait for a batch; 0 for no limit
    persistent_workers: bool = False  # keep the workers from one epoch to the next
    shared_memory_dir: str | os.PathLike[str] | None = None  # None for anonymous memory
    uint16: str | None = None  # what uint16 arrays hold; None makes them an error
    start_method: str = "fork"
    seed: int | None = None  # makes batches a function of it, the rank and the epoch
    in_order: bool = True  # False delivers whichever batch is ready first
    max_restarts: int = 0  # crashed or timed-out workers that an epoch may replace
    max_skipped: int = 0  # samples that raise and that an epoch may leave out
    fetch_concurrency: int = 1  # samples that each worker has under way at once
    image_cache: int | str | None = None  # the most bytes of decoded images to keep

    def __post_init__(self) -> None:
        for name in ("num_workers", "prefetch_factor", "max_restarts", "max_skipped"):
            require_integer(name, getattr(self, name), int(name == "prefetch_factor"))
        require_integer("fetch_concurrency", self.fetch_concurrency, 1)
        if self.image_cache is not None:
            object.__setattr__(self, "image_cache", size_in_bytes("image_cache", self.image_cache))
        if self.seed is not None:
            require_integer("seed", self.seed, 0)
            object.__setattr__(self, "seed", int(self.seed))
        if not isinstance(self.timeout, int | numbers.Real):
            raise TypeError(f"timeout must be a number of seconds, not {self.timeout!r}")
        if not float(self.timeout) >= 0:
            raise ValueError(f"timeout must be at least 0, not {self.timeout!r}")
        for name, choices in CHOICES.items():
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
