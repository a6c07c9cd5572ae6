"""webdataset's pipelines."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from paddle_ext._streams.adapter import Adapter

_SHARD_LISTS = ("SimpleShardList", "list", "ResampledShards", "ResampledShardList")
_NODE_SPLITTERS = ("split_by_node", "single_node_only")


def _name(stage: Any) -> str:
    """A function's name; for any other object, that of its class."""
    return str(getattr(stage, "__name__", type(stage).__name__))


def _share(worker: int, workers: int, shards: Iterator[Any]) -> Iterator[Any]:
    return itertools.islice(shards, worker, None, workers)


class WebDatasetStream(Adapter):
    """Runs a copy of the pipeline in which the shards are split before anything shuffles them.

    The library's own split asks torch who the worker is, and may come after a shuffle that differs
    from worker to worker.
    """

    needs_epoch = True

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._epoch = 0
        source = _name(stream.pipeline[0])
        if source not in _SHARD_LISTS:
            self.unsplit_because = "it does not begin with a list of shards"
        elif any(getattr(stage, "f", None) is itertools.islice for stage in stream.pipeline):
            self.unsplit_because = "it uses slice()"
        elif stream.nsamples > 0 and not source.startswith("Resampled"):
            self.unsplit_because = "it uses with_epoch() without resampled=True"

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def part(self, worker: int, workers: int) -> Iterator[Any]:
        part = copy.copy(self.stream)
        # check_empty raises on finding no shard, but workers beyond their number rightly get none.
        left_out = ("split_by_worker", "check_empty") if worker else ("split_by_worker",)
        stages = [self._at_epoch(each) for each in part.pipeline if _name(each) not in left_out]
        # Our split follows the list of shards, and the split between ranks if that comes next.
        at = 2 if stages[1:] and _name(stages[1]) in _NODE_SPLITTERS else 1
        part.pipeline = [*stages[:at], functools.partial(_share, worker, workers), *stages[at:]]
        if part.nsamples > 0:
            part.nsamples = len(range(worker, part.nsamples, workers))
            if not part.nsamples:
                return iter(())
        samples: Iterator[Any] = iter(part)
        return samples

    def _at_epoch(self, stage: Any) -> Any:
        """A stage such as detshuffle counts its own passes, which a new worker has not made."""
        if type(stage).__module__.startswith("webdataset") and hasattr(stage, "epoch"):
            stage = copy.copy(stage)
            stage.epoch += self._epoch
        return stage


class WebDatasetMix(Adapter):
    """A RoundRobin or RandomMix, which ends with its shortest part and so cannot be split."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self.unsplit_because = "it mixes several pipelines"
