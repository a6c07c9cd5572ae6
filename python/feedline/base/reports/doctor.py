"""What the doctor says."""

import shlex
import signal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from feedline.base.reports.advice import as_argument
from feedline.base.reports.outside import as_flags, counted, duration
from feedline.base.reports.summary import with_type

_BOTTLENECKS = {
    "fetch": "fetch (the dataset's own code), {} a sample",
    "collate": "collate (collate_fn and copying), {} a batch",
    "outliers": "a few slow samples, which hold up the batches behind them",
    "starting": "starting the workers, because an epoch is short",
    "batches": "the cost per batch (sampler and hand-over). Larger batches would lower it",
}
_CAUTIONS = {
    "num_workers": "With another number of workers, random transforms draw other numbers.",
    "fetch_concurrency": "With fetch_concurrency, the dataset must be safe to call from threads.",
    "image_cache": "The cache fills in the first epoch, so its gain begins with the second.",
    "seed": "With a seed, free workers go on past a slow sample. It gives other random draws.",
}
_LONGEST_SOURCE = 60


class TrialRow(NamedTuple):
    """A line of the doctor's table."""

    options: Mapping[str, Any]
    result: str | tuple[float, ...]  # what went wrong, or a value for each column
    best: bool = False


def as_arguments(options: Mapping[str, Any]) -> str:
    return ", ".join(as_argument(name, value) for name, value in options.items())


def trying(changes: Mapping[str, Any]) -> str:
    return f"Timing the loader {f'with {as_arguments(changes)}' if changes else 'as it is'}"


def profiling() -> str:
    return "Profiling a worker"


def in_short(error: Exception) -> str:
    return with_type(error).partition("\n")[0][:160]


def examined(loader: str, cpus: int, ranks: int) -> str:
    each = f" for each of {ranks} ranks" if ranks > 1 else ""
    return f"Examined {loader}, with {counted(cpus, 'usable CPU')}{each}."


def hot_spots(rows: Sequence[tuple[int, float, str, str, str]]) -> str:
    """Each row has the depth in the tree, the share of time, the name, the place and the source."""
    names = ["  " * depth + name for depth, _, name, _, _ in rows]
    width = max(map(len, names))
    lines = ["Where a worker's time goes:"]
    for name, (_, share, _, place, source) in zip(names, rows, strict=True):
        cut = source if len(source) <= _LONGEST_SOURCE else f"{source[: _LONGEST_SOURCE - 3]}..."
        lines.append(f"{share:5.0%}  {name:{width}}  {place}  {cut}".rstrip())
    return "\n".join(lines)


def trial_table(rows: Sequence[TrialRow]) -> str:
    """The first row is the loader as it is."""
    names = [as_arguments(row.options) for row in rows]
    names[0] += " (as it is)"
    width = max(map(len, names))
    lines = [f"{'':{width}}  samples/s  first batch  fetch  collate  idle"]
    for name, row in zip(names, rows, strict=True):
        if isinstance(row.result, str):
            figures = f"failed: {row.result}"
        else:
            figures = "{:9,.0f}  {:9.3f} s  {:5.0%}  {:7.0%}  {:4.0%}".format(*row.result)
        lines.append(f"{name:{width}}  {figures}{'  <- use this' if row.best else ''}")
    return "\n".join(lines)


def bottleneck(cause: str, seconds: float = 0) -> str:
    return f"Bottleneck: {_BOTTLENECKS[cause].format(duration(seconds))}."


def cpu_or_waiting(waiting: float, matters: bool) -> str:
    if matters:
        return f"The work is bound by waiting (disk, network or a lock): {waiting:.0%} of loading."
    return f"The work is bound by the CPU: {1 - waiting:.0%} of loading is computing."


def short_epochs() -> str:
    return "Epochs are short, so persistent_workers=True in the script would save starting workers."


def stream_needs_one_worker() -> str:
    return (
        "More workers were not tried: this stream never calls paddle.io.get_worker_info(), so each"
        " would give every sample. Split it by that in __iter__."
    )


def cache_holds_a_part(share: float) -> str:
    return (
        f"The cache was timed with {100 * share:.2g}% of the images in it, which is what half the"
        " free memory holds."
    )


def not_profiled(error: Exception) -> str:
    return f"The loader could not be profiled in a single worker ({in_short(error)})."


def gain(before: float, after: float) -> str:
    if after == before:
        return f"No option made it measurably faster than its {before:,.0f} samples/s."
    return f"Measured gain: {after / before:.1f}x, from {before:,.0f} to {after:,.0f} samples/s."


def cautions(changes: Mapping[str, Any]) -> list[str]:
    return [_CAUTIONS[name] for name in changes]


def arguments_to_use(options: Mapping[str, Any]) -> str:
    return f"Use: {as_arguments(options)}"


def command_to_use(before: list[str], options: Mapping[str, Any], after: list[str]) -> str:
    return f"Run:\n  {shlex.join([*before, *as_flags(options), *after])}"


def timeline_written(file: str) -> str:
    return f"Timeline: {file}. Open it at https://ui.perfetto.dev"


def gives_no_batches(loader: str) -> str:
    return f"The doctor has nothing to time: {loader} gives no batches."


def no_loader_reached(chosen: int | None, made: int) -> str:
    """For a command that has ended well, after making so many loaders."""
    if not made:
        return (
            "The command ended without making a paddle.io.DataLoader. If a shell script starts"
            " Python, check that it adds to PYTHONPATH and does not replace it, and that it does"
            " not put Python in the background."
        )
    loaders = counted(made, "loader")
    if chosen is not None and chosen > made:
        return f"There is no loader {chosen}: the command made {loaders}, and then ended."
    which = "any" if chosen is None else f"loader {chosen}"
    return f"The command made {loaders}, but ended without iterating {which}."


def command_failed(code: int) -> str:
    """`code` is as `subprocess` gives it: a signal's number comes negated."""
    how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
    meaning = "" if code > 0 else f" ({signal.strsignal(-code)})"
    return f"The command {how}{meaning} before the doctor had a loader to examine."


def no_such_function(file: str, name: str) -> str:
    return f"{file} has no function named {name!r}"


def not_a_loader(target: str, returned: object) -> str:
    return f"{target} must return a DataLoader, not a {type(returned).__name__}"


def loader_out_of_reach(chosen: int | None, made: int, file: str | None) -> str:
    act = "went on training" if file is None else f"was about to change {file}"
    return (
        f"The script {act} before it made loader {chosen}, so it was stopped. It had made"
        f" {counted(made, 'loader')}. If it makes more later, give the doctor a command that makes"
        " that loader first, such as the script for evaluation."
    )


def examination_died() -> str:
    return (
        "The process with the loader died while it was being timed. With no workers, a crash in the"
        " dataset does that: pass --num-workers 1 to see where."
    )
