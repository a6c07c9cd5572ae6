"""Turns a state of an earlier format into one of today's.

Format 1 seeded samplers and streams in another way. A migrated state has `first_format` set, under
which the cursors go on seeding so: for the rest of a stream's epoch, and for all of a sampler's.
"""

from typing import Any

from feedline.order.draws import is_reseeded_at

# Facts about the loader that format 1 did not store.
NEW_IN_2 = ("ranks", "order", "the stream's rank")


def from_format_1(old: Any) -> dict[str, Any]:
    """Raises KeyError, TypeError or ValueError for what cannot have been saved."""
    loader, epoch, begun = old["loader"], _count(old["epoch"]), bool(old["begun"])
    state = {
        "loader": {**loader, **dict.fromkeys(NEW_IN_2)},
        "in_order": False,
        "epoch": epoch,
        "begun": begun,
        "pinned": False,
        "skipped": _count(old["skipped"]),
        "sampler_epoch": old["sampler_epoch"],
        "salts": {},
        "first_format": True,
    }
    reached, missing = _count(old["reached"]), list(map(_count, old["missing"]))
    streams = [_stream(each, epoch) for each in old["streams"]]
    if loader["dataset kind"] == "iterable":
        if begun and not _count(old["next_stream"]) < len(streams) == max(loader["num_workers"], 1):
            raise ValueError("it does not have one stream for each worker")
        told = {"dataset_epoch": None, "dataset_changes": False, "base_seed": old["base_seed"]}
        return state | told | {"streams": streams, "next_stream": _count(old["next_stream"])}
    length = loader["len(loader)"]
    if any(number >= reached for number in missing) or (length is not None and reached > length):
        raise ValueError("it counts batches that the epoch does not have")
    history = {"epochs": _past_epochs(old), "last_digest": None, "near_end": None, "at_start": None}
    unknown = dict.fromkeys(["digest", "upcoming", "origin", "checkpoint"])
    counts = {"reached": reached, "missing": missing, "spans": [], "first_draw": old["first_draw"]}
    return state | counts | unknown | {"history": history}


def _count(value: Any) -> int:
    if int(value) != value or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return int(value)


def _past_epochs(old: Any) -> list[list[Any]]:
    """Rows of PastEpoch, whose count of draws includes the one that found the sampler's end.

    Format 1 did not count that one. It drew ahead from one reseeding to the next, so it had found
    the end unless its count stops just at a reseeding.
    """
    counts = [_count(draws) for draws, epochs in old["past_draws"] for _ in range(_count(epochs))]
    own, now = old["sampler_epoch"], old["epoch"]
    return [
        [epoch, own and max(0, own - (now - epoch)), draws + (not is_reseeded_at(draws)), True]
        for epoch, draws in enumerate(counts)
    ]


def _stream(old: Any, epoch: int) -> dict[str, Any]:
    def anchor(name: str, batches: int, samples: int) -> dict[str, Any] | None:
        counts = {"batches": batches, "samples": samples, "digest": "0", "generators": {}}
        return counts | {"state": old[name]} if name in old else None

    counts = _count(old["batches"]), _count(old["samples"])
    return {
        "batches": counts[0],
        "samples": counts[1],
        "digest": None,
        "ended": bool(old["ended"]),
        "anchor": anchor("dataset", *counts),
        "first_checksums": [] if "dataset" in old else list(old["first_batch"]),
        "earlier": [[epoch - 1, None, True, None]] if "earlier_dataset" in old else [],
        "earlier_anchor": anchor("earlier_dataset", 0, 0),
    }
