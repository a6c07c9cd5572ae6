"""Hugging Face's IterableDataset."""

from collections.abc import Iterator
from typing import Any

from paddle_ext._streams.adapter import Adapter

# Applied to each worker's shards, these steps would pick other samples than applied to the whole.
_UNSPLITTABLE = {
    "SkipExamplesIterable": "skip()",
    "TakeExamplesIterable": "take()",
    "CyclingMultiSourcesExamplesIterable": "interleave_datasets()",
    "RandomlyCyclingMultiSourcesExamplesIterable": "interleave_datasets()",
}


def _steps(step: Any) -> Iterator[Any]:
    """The library has no public view of a pipeline, whose steps each hold those before it."""
    yield step
    for inner in [getattr(step, "ex_iterable", None), *getattr(step, "ex_iterables", ())]:
        if inner is not None:
            yield from _steps(inner)


class HuggingFaceStream(Adapter):
    """Reads each epoch from a new object that `shard()` gives, and leaves the user's unchanged.

    A state is loaded into that object, so it applies to one pass only. Loaded into the user's
    stream, the library would apply it to every later pass too.
    """

    needs_epoch = True

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._epoch = stream.epoch
        self._part: Any = None
        self._next_state = stream._starting_state_dict  # set by the user's load_state_dict
        steps = list(_steps(stream._ex_iterable))
        for step in steps:
            if name := _UNSPLITTABLE.get(type(step).__name__):
                self.unsplit_because = f"it uses {name}"
            elif getattr(step, "with_indices", False) or getattr(step, "drop_last_batch", False):
                self.unsplit_because = "it maps with_indices or drop_last_batch"
        if self._next_state:
            self.unsplit_because = "it has been given a state of its own"
        # Its state leaves out the samples in a shuffle buffer, so such a stream is replayed.
        if not any(type(step).__name__ == "BufferShuffledExamplesIterable" for step in steps):
            self.state_dict, self.set_state_dict = self._state, self._set_state

    def __copy__(self) -> "HuggingFaceStream":
        return HuggingFaceStream(self.stream)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def _state(self) -> Any:
        return self._part and self._part.state_dict()

    def _set_state(self, state: Any) -> None:
        self._next_state = state

    def part(self, worker: int, workers: int) -> Iterator[Any]:
        readers = min(workers, self.stream.num_shards)
        if worker >= readers:
            return iter(())
        self._part = self.stream.shard(readers, worker, contiguous=True)
        self._part.set_epoch(self._epoch)
        state, self._next_state = self._next_state, None
        if state:
            self._part.load_state_dict(state)
        samples: Iterator[Any] = iter(self._part)
        return samples
