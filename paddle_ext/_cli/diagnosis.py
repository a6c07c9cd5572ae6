"""Turns the doctor's findings into its report, and into a timeline."""

from collections.abc import Iterator
from typing import Any

from feedline import reports
from paddle_ext._cli.findings import BUSY, WAITING, Findings, Trial


def report(
    findings: Findings, flags: dict[str, Any], command: tuple[list[str], list[str]] | None
) -> str:
    """`command` is what stands before and after the flags of `run`; None for a function."""
    first, best = findings.trials[0], findings.best
    parts = [reports.examined(findings.loader, findings.cpus, findings.ranks)]
    if findings.profile and findings.profile.hot_spots:
        parts.append(reports.hot_spots(findings.profile.hot_spots))
    parts.append(reports.trial_table([_row(trial, trial is best) for trial in findings.trials]))
    parts.append("\n".join([*_causes(findings), *findings.notes]))
    ending = [reports.gain(first.rate, best.rate), *reports.cautions(best.changes)]
    if command is None:
        ending.append(reports.arguments_to_use({"num_workers": best.workers} | best.changes))
    else:
        ending.append(reports.command_to_use(command[0], flags | best.changes, command[1]))
    return "\n\n".join([*parts, "\n".join(ending)])


def _row(trial: Trial, best: bool) -> reports.TrialRow:
    changes = {"num_workers": trial.workers} | trial.changes
    if not trial.rate:
        return reports.TrialRow(changes, trial.failure or "no batches")
    shares = trial.share("fetch"), trial.share("collate"), 1 - trial.busy
    return reports.TrialRow(changes, (trial.rate, trial.first_batch_seconds, *shares), best)


def _causes(findings: Findings) -> Iterator[str]:
    """The lines that say what limits the loader as the script has it."""
    trial, profile = findings.trials[0], findings.profile
    stats, busy = trial.stats, trial.busy >= BUSY
    if not busy:
        cause = "outliers" if trial.outliers else "starting" if trial.mostly_starts else "batches"
        yield reports.bottleneck(cause)
    elif stats["collate_seconds"] > stats["fetch_seconds"]:
        yield reports.bottleneck("collate", stats["collate_seconds"] / stats["batches"])
    else:
        yield reports.bottleneck("fetch", stats["fetch_seconds"] / stats["samples"])
    if profile and (busy or profile.waiting >= WAITING):
        yield reports.cpu_or_waiting(profile.waiting, profile.waiting >= WAITING)
    if trial.outliers:
        yield reports.slowest_samples(dict(list(trial.outliers.items())[:5]))
    if findings.best.mostly_starts:
        yield reports.short_epochs()


def trace(trials: list[Trial]) -> dict[str, Any]:
    """Chrome's trace event format: a process for each trial, and a thread for each worker."""
    events: list[dict[str, Any]] = []
    for process, trial in enumerate(trials, 1):
        name = reports.as_arguments({"num_workers": trial.workers} | trial.changes)
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}})
        threads = ["training loop", *(f"worker {n}" for n in range(max(trial.workers, 1)))]
        events += [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": tid, "args": {"name": name}}
            for tid, name in enumerate(threads)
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
