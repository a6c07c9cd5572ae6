"""Times `image_cache` as it would be after the first epoch, without loading a whole epoch."""

import itertools
import math
from typing import Any, NamedTuple

import psutil

from paddle_ext._cli import trials
from paddle_ext._cli.findings import Request, Trial
from paddle_ext._epochs import begin_epoch

_SLACK = 1.25  # for images that are larger than those seen
_REPEATS = 100  # of the few cached batches, to make a long epoch of them


class Cached(NamedTuple):
    """A trial whose changes name the size that the whole dataset needs, or the most that fits."""

    trial: Trial
    share: float  # of the dataset's images, that this size holds


def largest_size() -> str:
    return _as_text(_largest_bytes())


def _largest_bytes() -> float:
    return float(psutil.virtual_memory().available / 2)


def measure(loader: Any, changes: dict[str, Any], before: Trial, request: Request) -> Cached | None:
    """Fills the cache from a few batches and times those. None if the dataset decodes no image."""
    # As many batches as the earlier trial loaded, or half of them if it never finished an epoch.
    count = int(before.stats["batches"]) // (1 if before.whole_epochs else 2) + 1
    batches = list(itertools.islice(loader.batch_sampler, count))
    filled = _filled(loader, batches, {})
    stats = filled.stats()
    if not stats["image_cache_entries"]:
        return None
    seen = {repr(index) for batch in batches for index in batch}
    needed = stats["image_cache_bytes"] / len(seen) * max(_length(loader), len(seen))
    largest = _largest_bytes()
    if (share := min(largest / needed, 1)) < 1:  # then cache only that share of these images too
        filled = _filled(
            loader, batches, {"image_cache": int(stats["image_cache_bytes"] * share) + 1}
        )
    replay = trials.variant(filled, {})  # it shares the cache while `filled` lives
    # Where the script's epochs are long, this one must be too, or starting workers would count.
    replay.batch_sampler = batches * (1 if before.whole_epochs else _REPEATS)
    size = _as_text(min(needed * _SLACK, largest))
    return Cached(trials.measure(replay, changes | {"image_cache": size}, request), share)


def _filled(loader: Any, batches: list[Any], changes: dict[str, Any]) -> Any:
    """A copy of the loader that has loaded these batches, or only one if that cached nothing."""
    filling = trials.variant(loader, changes)
    filling.batch_sampler = batches
    for _ in begin_epoch(filling):
        if not filling.stats()["image_cache_entries"]:
            break
    return filling


def _length(loader: Any) -> int:
    """The ranks of a machine share one cache, and each sees every sample sooner or later."""
    return len(loader.dataset) if hasattr(loader.dataset, "__len__") else 0


def _as_text(size: float) -> str:
    unit, scale = ("GB", 1 << 30) if size > 4 << 30 else ("MB", 1 << 20)
    return f"{math.ceil(size / scale)}{unit}"
