"""Watches a loader's code from inside one real worker, with pyinstrument.

The probes take the place of `collate_fn`. That runs on the thread that loads, and what it returns
comes back as the batch.
"""

import contextlib
import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, process_time
from typing import Any

from paddle import io
from pyinstrument import Profiler

from paddle_ext._cli.findings import Profile
from paddle_ext._cli.hot_spots import Stack, hot_spots, idle_seconds
from paddle_ext._epochs import begin_epoch
from paddle_ext._jobs import job_of
from paddle_ext._streams import adapter_for

_LAPS = 5  # the profile comes back in about this many parts


@dataclass
class _Lap:
    """A few batches' worth of the profile."""

    stacks: Counter[Stack]  # the seconds seen in each
    seconds: float
    running_seconds: float


def _running_seconds() -> float:
    """The time on a CPU or queueing for one, lest a busy machine look like slow storage."""
    with contextlib.suppress(OSError):  # a sandbox's kernel may keep no such record
        return (
            process_time() + int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
        )
    return process_time()


class _Profiling:
    """Runs the loader's own collate_fn, and gives a lap in the place of a batch now and then.

    It starts after the first batch, so lazy imports and the opening of files are left out.
    """

    def __init__(self, collate_fn: Callable[[Any], Any] | None, lap_seconds: float) -> None:
        self._collate_fn, self._lap_seconds = collate_fn, lap_seconds
        self._profiler: Profiler | None = None
        self._since = self._running_before = 0.0

    def __call__(self, samples: Any) -> _Lap | None:
        if self._collate_fn:
            self._collate_fn(samples)
        lap = None
        if self._profiler:
            if (seconds := monotonic() - self._since) < self._lap_seconds:
                return None
            lap = _Lap(Counter(), seconds, _running_seconds() - self._running_before)
            for stack, seen in self._profiler.stop().frame_records:
                lap.stacks[tuple(stack)] += seen  # type: ignore[assignment]
        self._profiler = Profiler(async_mode="disabled")
        self._profiler.start()
        self._since, self._running_before = monotonic(), _running_seconds()
        return lap


def _with_one_worker(loader: Any) -> Any:
    """A copy whose one worker stays from epoch to epoch, and fetches one sample at a time."""
    options = job_of(loader).options
    probed = copy.copy(loader)
    probed.num_workers, probed._persistent_workers, probed.timeout = 1, True, options.timeout
    probed.worker_init_fn = loader.worker_init_fn if options.num_workers else None
    probed.return_list = True
    if isinstance(loader.places, list | tuple):
        probed.places = loader.places[:1]
    probed._outside_options = {}
    # A thread suits a dataset that is not known to survive a fork. Pickling it would lose the files
    # of the script's own functions. Other libraries' streams may refuse threads.
    forks = (options.num_workers and options.start_method == "fork") or adapter_for(loader.dataset)
    probed._extra_options = {
        "start_method": "fork" if forks else "thread",
        "max_skipped": options.max_skipped,
        "image_cache": options.image_cache,
    }
    return probed


def _batches(loader: Any) -> Iterator[Any]:
    """Epoch after epoch, until one is empty."""
    while True:
        is_empty = True
        for batch in begin_epoch(loader):
            is_empty = False
            yield batch
        if is_empty:
            return


def profile(loader: Any, seconds: float) -> Profile | None:
    probed = _with_one_worker(loader)
    probed.collate_fn = _Profiling(job_of(loader).collate_fn, seconds / _LAPS)
    total = _Lap(Counter(), 0, 0)
    for lap in _batches(probed):
        if type(lap) is _Lap:
            total.stacks.update(lap.stacks)
            total.seconds += lap.seconds
            total.running_seconds += lap.running_seconds
            if total.seconds >= seconds:
                break
    if not total.seconds:
        return None
    loading = total.seconds - idle_seconds(total.stacks)
    waiting = 1 - total.running_seconds / loading if loading > total.running_seconds else 0
    return Profile(hot_spots(total.stacks), waiting)


class _Listening:
    """Notes whether the worker's code asks which worker it is."""

    def __init__(self, worker_init_fn: Callable[[int], None] | None) -> None:
        self._worker_init_fn = worker_init_fn
        self._asked = False

    def start(self, worker: int) -> None:
        sys.setprofile(self._hear)
        if self._worker_init_fn:
            self._worker_init_fn(worker)

    def _hear(self, frame: Any, event: str, _: object) -> None:
        self._asked |= frame.f_code is io.get_worker_info.__code__

    def answer(self, _samples: Any) -> list[str]:
        return ["asked"] if self._asked else []


def splits_itself(loader: Any) -> bool:
    """Whether a stream may have several workers. It must call get_worker_info() for that."""
    if adapter_for(loader.dataset):
        return True
    probed, listening = _with_one_worker(loader), _Listening(loader.worker_init_fn)
    probed.worker_init_fn, probed.collate_fn = listening.start, listening.answer
    return bool(next(begin_epoch(probed), None))
