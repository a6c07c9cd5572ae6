"""The frame of a stored state: its version, and what must be equal for it to fit a loader."""

import contextlib
from collections.abc import Mapping, Sized
from typing import Any

from feedline.base import reports
from feedline.model import Job
from feedline.order.cursor import Cursor
from feedline.order.map_cursor import MapCursor
from feedline.order.sampling import Sampling
from feedline.order.stream_cursor import StreamCursor

FORMAT_VERSION = 1


def new_cursor(job: Job, epoch: int = 0) -> Cursor:
    return StreamCursor(epoch) if job.iterable else MapCursor(epoch)


def save(cursor: Cursor, job: Job, sampling: Sampling) -> dict[str, Any]:
    if sampling.random and job.options.seed is None:
        raise reports.order_not_repeatable()
    frame = {"version": FORMAT_VERSION, "loader": _describe(job, sampling)}
    counts = {"epoch": cursor.epoch, "begun": cursor.begun, "skipped": cursor.skipped}
    blanks = MapCursor().save(Sampling(())) | StreamCursor().save(sampling)
    return frame | counts | blanks | cursor.save(sampling)


def load(state: Any, job: Job, sampling: Sampling) -> Cursor:
    """Refuses a state that another kind of loader has saved."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise reports.not_a_state(state)
    if state["version"] != FORMAT_VERSION:
        raise reports.unknown_format(state["version"], FORMAT_VERSION)
    loader = _describe(job, sampling)
    try:
        saved = {name: state["loader"][name] for name in loader}
        cursor = new_cursor(job, int(state["epoch"]))
        cursor.begun, cursor.skipped = bool(state["begun"]), int(state["skipped"])
        cursor.load(state)
    except (KeyError, TypeError, ValueError) as error:
        raise reports.not_a_state(state) from error
    for name, current in loader.items():
        if saved[name] != current:
            raise reports.state_mismatch(name, saved[name], current)
    cursor.restored = True
    return cursor


def _describe(job: Job, sampling: Sampling) -> dict[str, Any]:
    """What must be equal for a state to mean the same batches."""
    sampler = sampling.sampler
    batch_size = getattr(sampler, "batch_size", None)
    return {
        "dataset kind": "iterable" if job.iterable else "map-style",
        "seed": job.options.seed,
        "rank": job.shard or 0,
        "len(dataset)": None if job.iterable else _length(job.dataset),
        "batch_size": batch_size if isinstance(batch_size, int) else None,
        "shuffle": sampling.random or bool(getattr(sampler, "shuffle", False)),
        "drop_last": job.drop_last or bool(getattr(sampler, "drop_last", False)),
        "len(loader)": None if job.iterable else _length(sampler),
        "num_workers": int(job.options.num_workers) if job.iterable else None,
    }


def _length(value: object) -> int | None:
    # Base classes of datasets and samplers have a __len__ that raises.
    with contextlib.suppress(TypeError, RuntimeError):
        return len(value) if isinstance(value, Sized) else None
    return None
