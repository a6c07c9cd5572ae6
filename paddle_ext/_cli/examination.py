"""Decides what to try on a loader, and which of it is worth recommending."""

import contextlib
import os
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any

from feedline import reports
from paddle_ext import _watching
from paddle_ext._cli import caching, profiling, trials
from paddle_ext._cli.cpus import usable_cpus
from paddle_ext._cli.findings import BUSY, WAITING, Findings, Profile, Refusal, Request, Trial
from paddle_ext._jobs import job_of

_WORTHWHILE = 1.1  # a change must beat the best so far by this much, since timings vary
_CONCURRENCIES = (8, 32, 128)
_PATIENCE_SECONDS = 30  # beyond what a batch should take, before a trial is taken to hang

# Times a loader that has these changes. It gives None where they can do nothing.
_Timing = Callable[[Any, dict[str, Any], Request], Trial | None]


def examine(loader: Any, doctor: Connection) -> Findings | Refusal:
    return _Examination(loader, doctor).run()


class _Examination:
    """Starts from the loader as it is, tries one change at a time, and keeps those that help."""

    def __init__(self, loader: Any, doctor: Connection) -> None:
        self._loader, self._doctor = loader, doctor
        self._request: Request = doctor.recv()
        self._job = job_of(loader)
        ranks = os.environ.get("PADDLE_LOCAL_SIZE") or os.environ.get("PADDLE_TRAINERS_NUM", "1")
        self._ranks = int(ranks)
        self._cpus = max(usable_cpus() // self._ranks, 1)
        self._trials: list[Trial] = []
        self._notes: list[str] = []

    def run(self) -> Findings | Refusal:
        name = _watching.describe(self._loader)
        self._best = first = self._as_it_is()
        if not first.rate:
            return Refusal(reports.gives_no_batches(name))
        self._trials.append(first)
        reports.log.addFilter(lambda _: False)  # that trial has logged what the script would
        profile = self._profile()
        waits = profile is not None and profile.waiting >= WAITING
        self._try_parallelism(waits)
        if self._job.batched and not self._job.iterable and self._job.options.image_cache is None:
            self._try_cache()
        if self._best is not first:
            # The first trial may have paid for reading files that the later ones found in memory,
            # so it is made again. That can fail, if trials in this process have left handles in the
            # dataset that its workers cannot use.
            with contextlib.suppress(Exception):
                self._trials[0] = first = max(first, self._as_it_is(), key=lambda trial: trial.rate)
            if self._best.rate < _WORTHWHILE * first.rate:
                self._best = first
        return Findings(
            name, self._cpus, self._ranks, profile, self._trials, self._best, self._notes
        )

    def _as_it_is(self) -> Trial:
        self._doctor.send(reports.trying({}))
        return trials.measure(trials.variant(self._loader, {}), {}, self._request)

    def _variant(self, changes: dict[str, Any]) -> Any:
        """A copy with a timeout, since a dataset may hang under settings that it never had."""
        patience = _PATIENCE_SECONDS + 10 * self._trials[0].first_batch_seconds
        return trials.variant(self._loader, {"timeout": patience} | changes)

    def _profile(self) -> Profile | None:
        self._doctor.send(reports.profiling())
        try:
            return profiling.profile(self._variant({}), self._request.seconds)
        except Exception as error:
            self._notes.append(reports.not_profiled(error))
            return None

    def _try_parallelism(self, waits: bool) -> None:
        cpus, given = self._cpus, self._job.options.num_workers
        counts = sorted({cpus, *(2**power for power in range(cpus.bit_length()))})
        most = 4 * cpus
        one_by_one = not self._job.iterable and self._job.options.fetch_concurrency == 1
        if self._job.iterable and given <= 1 and not profiling.splits_itself(self._variant({})):
            self._notes.append(reports.stream_needs_one_worker())
            most = 1
        if given > cpus:  # they may be in each other's way
            self._try({"num_workers": cpus})
        # One worker does what the loading thread does, so it is tried only where two cannot be.
        least = max(given + 1, min(2, cpus, most))
        self._climb("num_workers", [count for count in counts if least <= count <= most])
        if self._best.busy < BUSY and self._best.outliers and one_by_one:
            self._try({"seed": 0})
        if self._best.busy < BUSY and given:
            self._try({"num_workers": 0})
        # Under a seed, fetch_concurrency fails on any loader whose samples draw random numbers. A
        # flag reaches all of the script's loaders, so more workers are tried in its place.
        seeded = self._job.options.seed is not None or "seed" in self._best.changes
        if waits and (seeded or not self._climb("fetch_concurrency", _CONCURRENCIES)):
            more = (2 * cpus, 4 * cpus)
            self._climb("num_workers", [count for count in more if given < count <= most])

    def _try_cache(self) -> None:
        def timed(loader: Any, changes: dict[str, Any], request: Request) -> Trial | None:
            found = caching.measure(loader, changes, self._best, request)
            if found and found.share < 1:
                self._notes.append(reports.cache_holds_a_part(found.share))
            return found.trial if found else None

        self._try({"image_cache": caching.largest_size()}, timed)

    def _climb(self, name: str, values: Iterable[int]) -> bool:
        """Tries rising values until two in a row do not help. Returns whether any did."""
        before, misses = self._best, 0
        for value in values:
            misses = 0 if self._try({name: value}) else misses + 1
            if misses == 2 or self._trials[-1].failure:
                break
        return self._best is not before

    def _try(self, change: dict[str, Any], timed: _Timing = trials.measure) -> bool:
        """Keeps the change if it helps. One that a flag could not bring about is not tried."""
        changes = self._best.changes | change
        if not trials.applies(self._loader, changes):
            return False
        self._doctor.send(reports.trying(changes))
        loader = self._variant(changes)
        try:
            trial = timed(loader, changes, self._request)
        except Exception as error:
            trial = Trial(changes, job_of(loader).options.num_workers, reports.in_short(error))
        if trial is None:
            return False
        self._trials.append(trial)
        if trial.rate >= _WORTHWHILE * self._best.rate:
            self._best = trial
        return self._best is trial
