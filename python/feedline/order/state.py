"""The frame of a stored state: its version, its seal, and what must be equal for it to fit."""

import contextlib
from collections.abc import Mapping
from typing import Any

from feedline.base import reports
from feedline.model import Job, digests
from feedline.order.cursor import Cursor
from feedline.order.history import History
from feedline.order.map_cursor import MapCursor
from feedline.order.migration import NEW_IN_2, from_format_1
from feedline.order.plain import from_plain, to_plain
from feedline.order.sampling import Sampling
from feedline.order.stream_cursor import StreamCursor

FORMAT_VERSION = 2
# With a sampler that is a Dealer, an epoch can be resumed although these have changed.
_LAYOUT = ("ranks", "rank", "batch_size", "len(loader)")
# Fields that have these values are left out, which keeps the usual state short.
_BLANKS: dict[str, Any] = {
    **dict.fromkeys(["sampler_epoch", "dataset_epoch", "origin"]),
    **dict.fromkeys(["digest", "upcoming", "checkpoint"]),
    **dict.fromkeys(["pinned", "first_format", "dataset_changes"], False),
    **to_plain({"salts": {}, "spans": [], "history": History()}),
}


def new_cursor(job: Job, epoch: int = 0) -> Cursor:
    return StreamCursor(epoch) if job.iterable else MapCursor(epoch)


def save(cursor: Cursor, job: Job, sampling: Sampling) -> dict[str, Any]:
    state = {"version": FORMAT_VERSION, "loader": dict(cursor.layout or _describe(job, sampling))}
    state |= {"in_order": bool(job.options.in_order), **to_plain(cursor.save(job, sampling))}
    state = {k: value for k, value in state.items() if k not in _BLANKS or value != _BLANKS[k]}
    return state | {"seal": _seal(state)}


def _seal(state: Mapping[str, Any]) -> str:
    """A checksum of all the other fields, which shows if the state is edited or cut short."""
    return f"{digests.with_value(0, {k: v for k, v in state.items() if k != 'seal'}):016x}"


def load(state: Any, job: Job, sampling: Sampling) -> Cursor:
    """Refuses a state that has been changed, or that another kind of loader has saved."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise reports.not_a_state(state)
    if state["version"] not in (1, FORMAT_VERSION):
        raise reports.unknown_format(state["version"], FORMAT_VERSION)
    if state["version"] == FORMAT_VERSION and state.get("seal") != _seal(state):
        raise reports.state_was_changed()
    try:
        current = from_format_1(state) if state["version"] == 1 else {**_BLANKS, **state}
        saved = dict(current["loader"])
    except (KeyError, TypeError, ValueError) as error:
        raise reports.not_a_state(state) from error
    sampling.restore_epoch(current["sampler_epoch"])  # the number of batches may depend on it
    here = _describe(job, sampling)
    moved = _check_fit(saved, here, elastic=sampling.dealer is not None)
    cursor = new_cursor(job)
    cursor.load(from_plain(current))
    if isinstance(cursor, MapCursor) and moved:
        cursor.change_layout(saved, here, current["in_order"])
    cursor.layout = here if cursor.begun and sampling.stateless else None
    return cursor


def fix_layout(cursor: Cursor, job: Job, sampling: Sampling) -> None:
    """As an epoch begins or goes on, notes what its count of batches refers to.

    A program may change its sampler's batch size at any time, but Paddle's samplers keep to the one
    that they began with. Other samplers need no such note, since their draws are compared.
    """
    saved, here = cursor.layout, _describe(job, sampling) if sampling.stateless else None
    if saved and here and _check_fit(saved, here, elastic=sampling.dealer is not None):
        assert isinstance(cursor, MapCursor)
        cursor.change_layout(saved, here, job.options.in_order)
    cursor.layout = here


def _check_fit(saved: dict[str, Any], here: dict[str, Any], elastic: bool) -> bool:
    """Returns whether the layouts differ, where that is allowed."""
    if saved["ranks"] is None:  # format 1 did not store these
        saved, elastic = saved | {name: here[name] for name in NEW_IN_2 if name in here}, False
    different = [name for name in here if saved.get(name) != here[name]]
    for name in different:
        if not (elastic and name in _LAYOUT):
            raise reports.state_mismatch(name, saved.get(name), here[name])
    return bool(different)


def _describe(job: Job, sampling: Sampling) -> dict[str, Any]:
    """What must be equal for a state to mean the same batches."""
    sampler = sampling.sampler
    batch_size = getattr(sampler, "batch_size", None)
    return {
        "dataset kind": "iterable" if job.iterable else "map-style",
        "seed": job.options.seed,
        "order": sampling.dealer.order if sampling.dealer else None,
        "ranks": sampling.ranks,
        "rank": job.shard or 0,
        **({"the stream's rank": sampling.stream_rank} if job.iterable else {}),
        "len(dataset)": None if job.iterable else _length((job.stands_for or job).dataset),
        "batch_size": batch_size if isinstance(batch_size, int) else None,
        "shuffle": sampling.random or bool(getattr(sampler, "shuffle", False)),
        "drop_last": job.drop_last or bool(getattr(sampler, "drop_last", False)),
        # A sampler with a state of its own may count only the batches that it has left.
        "len(loader)": None if job.iterable or sampling.stateful else _length(sampler),
        "num_workers": int(job.options.num_workers) if job.iterable else None,
    }


def _length(value: Any) -> int | None:
    # Base classes of datasets and samplers have a __len__ that raises, in many ways.
    with contextlib.suppress(Exception):
        return len(value)
    return None
