"""How far a loader has come, counted in delivered batches, and the state that stores it."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import reports
from .messages import StreamPosition

FORMAT_VERSION = 1


@dataclass
class Progress:
    epoch: int = 0
    restored: bool = False
    begun: bool = False
    finished: bool = False
    # Every batch numbered below `reached` has been delivered, but for those in `missing`.
    reached: int = 0
    missing: set[int] = field(default_factory=set)
    skipped: int = 0

    sampler_epoch: int | None = None  # the sampler's own count, as this epoch began
    first_draw: int | None = None  # a checksum, to tell whether the sampler repeats itself
    draws: int = 0  # from the sampler, in this epoch
    past_draws: list[list[int]] = field(default_factory=list)  # [draws, for so many epochs]

    # For an iterable dataset
    streams: list[StreamPosition] = field(default_factory=list)
    next_stream: int = 0
    base_seed: int | None = None

    def deliver(self, number: int) -> None:
        if number < self.reached:
            self.missing.discard(number)
            return
        if number > self.reached:
            self.missing.update(range(self.reached, number))
        self.reached = number + 1

    def following(self, remember_draws: bool, dataset_lives_on: bool) -> "Progress":
        """At the start of the next epoch."""
        past = [list(run) for run in self.past_draws]
        if past and past[-1][0] == self.draws:
            past[-1][1] += 1
        elif remember_draws:
            past.append([self.draws, 1])
        carried = self.streams if dataset_lives_on and self.finished else []
        streams = [StreamPosition(earlier_state=stream.state) for stream in carried]
        return Progress(self.epoch + 1, past_draws=past, streams=streams)

    def to_state(self, loader: dict[str, Any]) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "loader": loader,
            "epoch": self.epoch,
            "begun": self.begun,
            "reached": self.reached,
            "missing": sorted(self.missing),
            "skipped": self.skipped,
            "sampler_epoch": self.sampler_epoch,
            "first_draw": self.first_draw,
            "past_draws": [list(run) for run in self.past_draws],
            "streams": [_stream_to_state(stream) for stream in self.streams],
            "next_stream": self.next_stream,
            # As text, because many JSON readers round integers above 2**53.
            "base_seed": None if self.base_seed is None else str(self.base_seed),
        }

    @classmethod
    def from_state(cls, state: Any, loader: dict[str, Any]) -> "Progress":
        """Refuses a state that a loader unlike `loader` has saved."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise reports.not_a_state(state)
        if state["version"] != FORMAT_VERSION:
            raise reports.unknown_format(state["version"], FORMAT_VERSION)
        try:
            saved = {name: state["loader"][name] for name in loader}
            progress = cls(
                epoch=int(state["epoch"]),
                restored=True,
                begun=bool(state["begun"]),
                reached=int(state["reached"]),
                missing=set(state["missing"]),
                skipped=int(state["skipped"]),
                sampler_epoch=state["sampler_epoch"],
                first_draw=state["first_draw"],
                past_draws=[list(run) for run in state["past_draws"]],
                streams=[_stream_from_state(stream) for stream in state["streams"]],
                next_stream=int(state["next_stream"]),
                base_seed=None if state["base_seed"] is None else int(state["base_seed"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise reports.not_a_state(state) from error
        for name, current in loader.items():
            if saved[name] != current:
                raise reports.state_mismatch(name, saved[name], current)
        return progress


def _stream_to_state(stream: StreamPosition) -> dict[str, Any]:
    pickles = {"dataset": stream.state, "earlier_dataset": stream.earlier_state}
    return {
        "batches": stream.batches,
        "samples": stream.samples,
        "ended": stream.ended,
        "first_batch": list(stream.first_batch),
        **{name: pickle.loads(data) for name, data in pickles.items() if data is not None},
    }


def _stream_from_state(state: Mapping[str, Any]) -> StreamPosition:
    def pickled(name: str) -> bytes | None:
        return pickle.dumps(state[name]) if name in state else None

    return StreamPosition(
        int(state["batches"]),
        int(state["samples"]),
        bool(state["ended"]),
        pickled("dataset"),
        pickled("earlier_dataset"),
        tuple(state["first_batch"]),
    )
