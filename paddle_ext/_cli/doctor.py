"""Times a user's loader at several worker counts, and says what limits it."""

import copy
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, process_time
from types import ModuleType
from typing import Any

from tqdm import tqdm

from feedline import Interval, reports
from paddle_ext import install
from paddle_ext._cli.cpus import usable_cpus
from paddle_ext._loader import DataLoader, engine_of, job_of

_GOOD_ENOUGH = 0.9  # of the best rate: fewer workers that reach this are preferred
_BUSY = 0.7  # of the workers' time
_OUTLIER = 20  # times the mean sample
_WAITING = 0.5  # workers that use less of a CPU than this are waiting for something


@dataclass(frozen=True)
class Trial:
    """What was measured with one number of workers."""

    workers: int
    seconds: float
    cpu_seconds: float
    first_batch_seconds: float
    epochs: int
    stats: dict[str, Any]
    timeline: list[Interval]

    @property
    def rate(self) -> float:
        return float(self.stats["samples"] / self.seconds)

    def share(self, activity: str) -> float:
        """Of the workers' time."""
        return float(self.stats[f"{activity}_seconds"] / self.seconds / max(self.workers, 1))

    @property
    def busy(self) -> float:
        return self.share("fetch") + self.share("collate")


def examine(target: str, seconds: float, trace_file: str | None) -> None:
    install()
    loader = _find(target)()
    if DataLoader not in type(loader).__mro__:
        sys.exit(f"{target} must return a DataLoader, not a {type(loader).__name__}")
    cpus = usable_cpus()
    counts = sorted({0, cpus, *(2**power for power in range(cpus.bit_length()))})
    trials = []
    with tqdm(total=len(counts), bar_format="{desc} {bar} {percentage:3.0f}%", leave=False) as bar:
        for workers in counts:
            bar.set_description_str(f"{workers} workers")
            if trial := _try(loader, workers, seconds, bar):
                trials.append(trial)
    if not any(trial.stats["samples"] for trial in trials):
        sys.exit(f"The loader from {target} gives no batches.")
    best_rate = max(trial.rate for trial in trials)
    best = next(trial for trial in trials if trial.rate >= _GOOD_ENOUGH * best_rate)
    print(f"{cpus} usable CPUs\n\n{_table(trials, best)}\n")
    print("\n".join(_diagnosis(best, cpus)))
    if trace_file:
        Path(trace_file).write_text(json.dumps(_trace(trials)))
        print(f"Timeline: {trace_file}. Open it at https://ui.perfetto.dev")


def _find(target: str) -> Callable[[], Any]:
    file, _, name = target.rpartition(":")
    if not os.path.isfile(file):
        sys.exit(f"Expected FILE.py:FUNCTION, with a file that exists, not {target!r}")
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    sys.argv = [file]
    # Not as __main__, which would start training. Workers may look its classes up by this name.
    module = ModuleType(Path(file).stem)
    sys.modules.setdefault(module.__name__, module)
    module.__file__ = os.path.abspath(file)
    exec(compile(Path(file).read_bytes(), module.__file__, "exec"), vars(module))
    function: Callable[[], Any] | None = getattr(module, name, None)
    if not callable(function):
        sys.exit(f"{file} has no function named {name!r}")
    return function


def _try(original: DataLoader, workers: int, seconds: float, bar: Any) -> Trial | None:
    """Whole epochs until the time is up. None if the loader's settings rule this count out."""
    loader = copy.copy(original)
    loader.num_workers = workers
    start = bar.n
    try:
        job_of(loader)
    except ValueError:
        bar.update(1)
        return None
    timeline = engine_of(loader).stats.timeline = list[Interval]()
    started, cpu_before, epochs, first_batch = monotonic(), _cpu_seconds(), 0, 0.0
    elapsed = 0.0
    while elapsed < seconds:
        epochs += 1
        for _ in loader:
            elapsed = monotonic() - started
            first_batch = first_batch or elapsed
            bar.update(start + min(elapsed / seconds, 1) - bar.n)
            if elapsed > seconds:
                break
        if not first_batch:
            break
    stats = loader.stats()
    del loader  # persistent workers' CPU time counts once they have ended
    return Trial(
        workers,
        elapsed or seconds,
        _cpu_seconds() - cpu_before,
        first_batch,
        epochs,
        stats,
        timeline,
    )


def _cpu_seconds() -> float:
    times = os.times()
    return process_time() + times.children_user + times.children_system


def _table(trials: list[Trial], best: Trial) -> str:
    lines = ["workers  samples/s  first batch  fetch  collate  idle"]
    for trial in trials:
        lines.append(
            f"{trial.workers:7}  {trial.rate:9,.0f}  {trial.first_batch_seconds:9.3f} s"
            f"  {trial.share('fetch'):5.0%}  {trial.share('collate'):7.0%}"
            f"  {max(0, 1 - trial.busy):4.0%}{'  <- use this' if trial is best else ''}"
        )
    return "\n".join(lines)


def _diagnosis(best: Trial, cpus: int) -> list[str]:
    stats = best.stats
    settings = [f"num_workers={best.workers}"]
    mean = stats["fetch_seconds"] / stats["samples"]
    slow = [
        each for each in stats["slowest_samples"] if each["seconds"] > max(_OUTLIER * mean, 0.02)
    ]
    starting = (
        best.workers > 0
        and best.epochs * best.first_batch_seconds > 0.2 * best.seconds
        and best.epochs > 1
    )
    if best.busy < _BUSY and slow:
        bottleneck = "a few slow samples, which hold up the batches behind them"
        settings.append("seed=0")
    elif best.busy < _BUSY and starting:
        bottleneck = "starting the workers, because an epoch is short"
    elif best.busy < _BUSY:
        bottleneck = "the cost per batch (sampler and hand-over). Larger batches would lower it"
    elif best.share("collate") > best.share("fetch"):
        each = stats["collate_seconds"] / stats["batches"]
        bottleneck = f"collate (collate_fn and copying), {each * 1e3:.3g} ms a batch"
    else:
        bottleneck = f"fetch (the dataset's own code), {mean * 1e3:.3g} ms a sample"
    lines = [f"Bottleneck: {bottleneck}."]
    if best.busy >= _BUSY and best.cpu_seconds < _WAITING * best.seconds * max(best.workers, 1):
        lines.append(f"The workers mostly wait (disk or network), so more than {cpus} may help.")
    if slow:
        shown = (f"{reports.index(each['index'])} ({each['seconds']:.2f} s)" for each in slow[:5])
        lines.append(f"Slowest samples: {', '.join(shown)}")
    if starting:
        settings.append("persistent_workers=True")
    return [*lines, f"Use: {', '.join(settings)}"]


def _trace(trials: list[Trial]) -> dict[str, Any]:
    """Chrome's trace event format: a process for each trial, and a thread for each worker."""
    events: list[dict[str, Any]] = []
    for process, trial in enumerate(trials, 1):
        threads = {0: "training loop"} | {
            n + 1: f"worker {n}" for n in range(max(trial.workers, 1))
        }
        events.append(
            {
                "ph": "M",
                "name": "process_name",
                "pid": process,
                "args": {"name": f"num_workers={trial.workers}"},
            }
        )
        events += [
            {
                "ph": "M",
                "name": "thread_name",
                "pid": process,
                "tid": thread,
                "args": {"name": name},
            }
            for thread, name in threads.items()
        ]
        events += [
            {
                "ph": "X",
                "name": span.name,
                "pid": process,
                "tid": 0 if span.worker is None else span.worker + 1,
                "ts": span.start * 1e6,
                "dur": span.seconds * 1e6,
                "args": {"batch": span.batch},
            }
            for span in trial.timeline
        ]
    return {"traceEvents": events}
