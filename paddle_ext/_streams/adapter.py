"""What the adapters of other libraries' streams have in common."""

from collections.abc import Callable, Iterator
from typing import Any

from paddle import io


class Adapter(io.IterableDataset):
    """Gives each worker its own part of a stream, so that each sample comes once.

    A stream that cannot be split without changing its samples is read by worker 0 alone.
    """

    needs_epoch = False  # whether its set_epoch is to be called for every epoch

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.unsplit_because: str | None = None  # if worker 0 reads it all, why; for the log

    def prepare(self, in_threads: bool, init: Callable[[int], None] | None) -> Any:
        """For a loader with workers. Returns the worker_init_fn to run in them."""
        return init

    def __iter__(self) -> Iterator[Any]:
        info = io.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if self.unsplit_because:
            return iter(()) if worker else self.part(0, 1)
        return self.part(worker, workers)

    def part(self, worker: int, workers: int) -> Iterator[Any]:
        """This worker's samples. By default the stream is read as it is, and may split itself."""
        samples: Iterator[Any] = iter(self.stream)
        return samples
