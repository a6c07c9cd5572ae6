"""Every option of a loader, with its default and its checks. This is their only declaration."""

import enum
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedline import _core
from feedline.base import reports
from feedline.model.sizes import size_in_bytes

CHOICES = {
    "start_method": ("fork", "forkserver", "spawn", "thread", "ray"),
    "uint16": (None, "int32", "bfloat16"),
    "in_order": (True, False),
}
_RAY_OPTIONS = (
    "num_cpus", "memory", "resources", "runtime_env", "label_selector", "scheduling_strategy",
)  # fmt: skip
_LEAST = {
    "num_workers": 0,
    "prefetch_factor": 1,
    "seed": 0,
    "max_restarts": 0,
    "max_skipped": 0,
    "fetch_concurrency": 1,
}


# An argument's default in a signature, where the real default is the one in Options.
NOT_GIVEN: Any = enum.Enum("Argument", "NOT_GIVEN").NOT_GIVEN  # type: ignore[attr-defined]


def require_integer(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | numbers.Integral):  # the first is much quicker to check
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")


def _outside(default: Any, takes: str, meaning: str) -> Any:
    """An option that can also be set from outside the program. Its flag is made from these."""
    return field(default=default, hash=False, metadata={"takes": takes, "meaning": meaning})


@dataclass(frozen=True)
class Options:
    """What the user has asked for. An instance is valid, and its options go together."""

    num_workers: int = _outside(0, "N", "how many workers load; with 0, one thread does")
    prefetch_factor: int = 2  # batches in flight for each worker
    timeout: float = _outside(0, "SECONDS", "how long to wait for a batch; 0 for no limit")
    persistent_workers: bool = False  # keep the workers from one epoch to the next
    shared_memory_dir: str | os.PathLike[str] | None = _outside(  # noqa: RUF009 (a field)
        None, "DIR", "put batches in unlinked files there, not in anonymous memory"
    )
    uint16: str | None = _outside(None, "CHOICE", "what uint16 arrays hold; else they are an error")
    start_method: str = _outside("fork", "CHOICE", "how workers start")
    seed: int | None = _outside(None, "N", "give the same batches on any number of workers")
    in_order: bool = _outside(True, "YES_OR_NO", "keep the sampler's order of batches")
    max_restarts: int = _outside(0, "N", "replace up to N crashed or timed-out workers an epoch")
    max_skipped: int = _outside(0, "N", "leave out up to N samples an epoch that raise")
    fetch_concurrency: int = _outside(1, "N", "samples that each worker has under way at once")
    image_cache: int | str | None = _outside(None, "SIZE", "keep decoded images, up to 8GB, say")
    ray_options: Mapping[str, Any] | None = _outside(None, "JSON", "options of the actors on Ray")

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            object.__setattr__(self, name, self.checked(name, value))
        self._check_combination()

    @staticmethod
    def checked(name: str, value: Any) -> Any:
        """One option's value in its plain form. Raises if no loader could take that value."""
        if value is None and getattr(Options, name) is None:
            return None
        if name in _LEAST:
            require_integer(name, value, _LEAST[name])
            if name == "fetch_concurrency" and value > _core.MOST_CLAIMS:
                raise reports.too_concurrent(value, _core.MOST_CLAIMS)
            return int(value)
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {CHOICES[name]}, not {value!r}")
        if name == "image_cache":
            return size_in_bytes(name, value)
        if name == "timeout":
            if not isinstance(value, int | numbers.Real):
                raise TypeError(f"timeout must be a number of seconds, not {value!r}")
            if not float(value) >= 0:
                raise ValueError(f"timeout must be at least 0, not {value!r}")
        if name == "shared_memory_dir":
            if not isinstance(value, str | os.PathLike):
                raise TypeError(f"shared_memory_dir must be a path, not {value!r}")
            if not (os.path.isdir(value) and os.access(value, os.W_OK)):
                raise ValueError(f"shared_memory_dir must be a writable directory, not {value!r}")
        if name == "ray_options":
            if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
                raise TypeError(f"ray_options must be a dict of Ray's actor options, not {value!r}")
            if refused := value.keys() - _RAY_OPTIONS:
                raise reports.ray_options_refused(refused, _RAY_OPTIONS)
            return dict(value)
        return value

    def _check_combination(self) -> None:
        method = self.start_method
        if self.shared_memory_dir is not None and method in ("thread", "ray"):
            raise ValueError(f"shared_memory_dir has no use with start_method={method!r}")
        if self.ray_options is not None and method != "ray":
            raise ValueError(f"ray_options needs start_method='ray', not {method!r}")
        if self.seed is not None and self.num_workers and method == "thread":
            raise ValueError(
                "seed cannot be used with start_method='thread': threads share the global random"
                " generators with each other and with the training loop"
            )
        if self.max_restarts and self.in_threads:
            raise ValueError(
                "max_restarts needs worker processes, because a thread cannot be killed and"
                " replaced: set num_workers above 0, and a start_method other than 'thread'"
            )

    @property
    def in_threads(self) -> bool:
        """Whether loading happens inside the training process."""
        return not self.num_workers or self.start_method == "thread"

    @property
    def in_processes(self) -> bool:
        """Whether the workers are processes that this one starts, on this machine."""
        return not self.in_threads and self.start_method != "ray"
