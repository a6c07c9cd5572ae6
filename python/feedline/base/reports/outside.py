"""What is said about options from outside the program, and by `paddle-ext run`."""

import shlex
from collections.abc import Mapping
from typing import Any

from feedline.base.reports.advice import flag, option


def as_flags(options: Mapping[str, Any]) -> list[str]:
    return [word for name, value in options.items() for word in flag(name, value)]


def _signed(rank: int | None) -> str:
    return "paddle_ext:" if rank is None else f"[rank {rank}] paddle_ext:"


def switched_on(options: Mapping[str, Any], rank: int | None = None) -> str:
    given = shlex.join(as_flags(options)) or "no options"
    return f"{_signed(rank)} the switch is on for paddle.io.DataLoader, with {given}"


def passed_over(name: str, value: Any, objection: Exception) -> str:
    return f"{option(name, value)} is passed over for a loader that it does not fit: {objection}."


def stream_would_repeat() -> ValueError:
    return ValueError("its stream never calls get_worker_info(), so each worker would repeat it")


def rebuilt_under_a_seed() -> str:
    return (
        "A shuffling loader has been built several times, and has started at epoch 0 each time."
        f" With {option('seed')}, that repeats one order and the same random draws. If these are"
        " the epochs of one training, keep one loader, or call set_epoch on it or its sampler."
    )


def bound_before_install(modules: list[str]) -> str:
    return (
        f"paddle_ext.install() comes too late for {', '.join(modules)}, which had already imported"
        " DataLoader from Paddle and will go on using stock's. Call install() before that import."
    )


def not_an_outside_option(name: str, known: list[str]) -> TypeError:
    return TypeError(f"install() has no option {name!r}. It takes {', '.join(known)}.")


def not_plain_data(name: str, error: Exception) -> TypeError:
    return TypeError(
        f"From outside a loader, {name} must be JSON, so that it can reach other ranks ({error})."
    )


def nothing_to_run(word: str) -> str:
    return f"{word!r} is neither a file nor a program on the PATH"


def cannot_start(program: str, error: OSError) -> str:
    return f"paddle-ext cannot start {program}: {error.strerror}. For a script, check its #! line."


def loader_of(dataset: str) -> str:
    return f"the loader of {dataset}"


def loader_named(number: int, dataset: str, place: str) -> str:
    return f"loader {number} ({dataset}, made at {place})"


def librarys_loader_named(
    number: int, dataset: str, variable: str | None, function: str, place: str
) -> str:
    """For one that a library's `function` has made, on a call from the user's line at `place`."""
    which = f"{variable} in" if variable else "made in"
    return f"loader {number} ({dataset}, {which} {function}(), from {place})"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def slowest_samples(seconds_by_index: Mapping[str, float]) -> str:
    shown = (f"{index} ({duration(seconds)})" for index, seconds in seconds_by_index.items())
    return f"Slowest samples: {', '.join(shown)}"


def loader_stats(
    rank: int | None,
    name: str,
    loaders: int,
    batches: int,
    waited: float,
    stepped: float,
    slowest: Mapping[str, float],
) -> str:
    rebuilt = f", built {loaders} times" if loaders > 1 else ""
    share = waited / (waited + stepped)
    lines = [
        f"{_signed(rank)} {name}{rebuilt}: the loop waited {share:.0%} of its time"
        f" ({duration(waited)} of {duration(waited + stepped)}), for {batches:,} batches."
    ]
    return "\n  ".join([*lines, slowest_samples(slowest)] if slowest else lines)
