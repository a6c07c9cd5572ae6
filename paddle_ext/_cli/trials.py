"""Times copies of a loader, each with some of its options changed."""

import copy
from time import monotonic
from typing import Any

from feedline import Interval, Options
from paddle_ext._cli.findings import Request, Trial
from paddle_ext._epochs import begin_epoch, engine_of
from paddle_ext._jobs import job_of

_SUMS = ("batches", "samples", "fetch_seconds", "collate_seconds")


def variant(loader: Any, changes: dict[str, Any]) -> Any:
    """A copy, as it would be if the changes were flags."""
    changed = copy.copy(loader)
    changed._outside_options = loader._outside_options | changes
    return changed


def applies(loader: Any, changes: dict[str, Any]) -> bool:
    """Whether such flags would take effect, and leave those that are in effect already."""
    before, after = (vars(job_of(each).options) for each in (loader, variant(loader, changes)))
    wanted = {name: Options.checked(name, value) for name, value in changes.items()}
    return bool(after == before | wanted)


def measure(loader: Any, changes: dict[str, Any], request: Request) -> Trial:
    """Iterates until the time is up, over several epochs if they are short."""
    stats = engine_of(loader).stats
    trial = Trial(changes, job_of(loader).options.num_workers)
    if request.timeline:
        trial.timeline = stats.timeline = list[Interval]()
    # Workers deliver in rounds of a batch each, so only whole rounds give the true rate.
    per_round = max(trial.workers, 1)
    started, elapsed = monotonic(), 0.0
    # In a long epoch, starting does not matter, so what the first round took is left out.
    left_out_seconds, left_out = 0.0, dict.fromkeys(_SUMS, 0.0)
    while elapsed <= request.seconds:
        count = 0
        for count, _ in enumerate(begin_epoch(loader), 1):
            elapsed = monotonic() - started
            trial.first_batch_seconds = trial.first_batch_seconds or elapsed
            if count == per_round and not trial.whole_epochs:
                left_out_seconds, left_out = elapsed, {name: vars(stats)[name] for name in _SUMS}
            elif count % per_round == 0 and elapsed - left_out_seconds > request.seconds:
                break
        else:
            trial.whole_epochs += 1
            # Epochs are short, so starting does matter, and nothing is left out.
            left_out_seconds, left_out = 0.0, dict.fromkeys(_SUMS, 0.0)
        if not count:
            break
    trial.seconds = elapsed - left_out_seconds
    trial.stats = {name: vars(stats)[name] - left_out[name] for name in _SUMS}
    trial.rate = trial.stats["samples"] / trial.seconds if trial.seconds else 0
    by_time = sorted(stats.slowest.items(), key=lambda entry: -entry[1][0])
    trial.slowest = {index: seconds for index, (seconds, _) in by_time}
    return trial
