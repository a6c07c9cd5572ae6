"""Times copies of a loader, each with some of its options changed."""

import copy
from time import monotonic
from typing import Any

from feedline import Interval, Options
from paddle_ext._cli.findings import Request, Trial
from paddle_ext._loader import begin_epoch, engine_of, job_of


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
    started = monotonic()
    warm_seconds, warm_samples, done = 0.0, 0, False
    while not done:
        trial.epochs += 1
        count = 0
        for count, _ in enumerate(begin_epoch(loader), 1):
            trial.seconds = monotonic() - started
            trial.first_batch_seconds = trial.first_batch_seconds or trial.seconds
            if count == per_round and trial.epochs == 1:
                warm_seconds, warm_samples = trial.seconds, stats.samples
            elif count % per_round == 0 and trial.seconds > max(request.seconds, 2 * warm_seconds):
                break
        else:
            warm_seconds, warm_samples = 0.0, 0  # epochs are so short that their start counts
        done = not count or trial.seconds > request.seconds
    if stats.samples:
        trial.rate = (stats.samples - warm_samples) / (trial.seconds - warm_seconds)
    trial.stats = {name: value for name, value in loader.stats().items() if type(value) is not list}
    by_time = sorted(stats.slowest.items(), key=lambda entry: -entry[1][0])
    trial.slowest = {index: seconds for index, (seconds, _) in by_time}
    return trial
