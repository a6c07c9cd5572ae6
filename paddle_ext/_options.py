"""Reads a loader's attributes into its options, with those from outside that apply to it."""

from typing import Any

from paddle import io

from feedline import Job, Options, holdings, reports

from ._framework import PaddleFramework
from ._streams import adapter_for, is_stream

# Whether other options apply depends on these, so they are settled first.
_FIRST = ("num_workers", "start_method", "seed")

_told: set[str] = set()


def options_of(loader: Any) -> Options:
    return _resolve(loader)[0]


def tell_what_is_passed_over(loader: Any) -> None:
    """Once in a process for each reason, since loaders are rebuilt and epochs repeat."""
    for line in _resolve(loader)[1] if loader._outside_options else ():
        if line not in _told:
            _told.add(line)
            reports.log.warning(line)


def _resolve(loader: Any) -> tuple[Options, list[str]]:
    """The options, and a line for each one from outside that does not fit this loader."""
    chosen = {
        "num_workers": loader.num_workers,
        "prefetch_factor": loader.prefetch_factor,
        "timeout": loader.timeout,
        "persistent_workers": bool(loader._persistent_workers),
        **loader._extra_options,
    }
    offered = {
        name: value
        for name, value in loader._outside_options.items()
        # Suites spell out stock's default of 0, so that does not count as a timeout of their own.
        if name not in loader._extra_options and not (name == "timeout" and loader.timeout)
    }
    if not offered or _objection(loader, chosen | offered) is None:
        return Options(**chosen | offered), []
    passed_over = []
    for name in sorted(offered, key=[*_FIRST, *offered].index):
        if objection := _objection(loader, chosen | {name: offered[name]}):
            passed_over.append(reports.passed_over(name, offered[name], objection))
        else:
            chosen[name] = offered[name]
    return Options(**chosen), passed_over


def _objection(loader: Any, values: dict[str, Any]) -> ValueError | None:
    """Why these options do not fit this loader, or None if they do."""
    dataset, adapter = loader.dataset, adapter_for(loader.dataset)
    several_from_outside = values["num_workers"] not in (0, 1, loader.num_workers)
    if several_from_outside and is_stream(dataset) and not (adapter or _may_split_itself(loader)):
        return reports.stream_would_repeat()
    try:
        Job(  # made only for its checks
            adapter(dataset) if adapter else dataset,
            PaddleFramework(),
            Options(**values),
            iterable=is_stream(dataset),
            batched=loader.batch_sampler is not None,
        )
    except ValueError as error:
        return error.with_traceback(None)  # its frames would keep the loader alive
    return None


def _may_split_itself(loader: Any) -> bool:
    """Whether a stream has any way to learn which worker reads it."""
    return loader.worker_init_fn is not None or any(
        name == "get_worker_info" or function.__globals__.get(name) is io.get_worker_info
        for function in holdings.functions_of([loader.dataset])
        for name in holdings.names_in(function.__code__)
    )
