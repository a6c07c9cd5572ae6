"""What a loader is asked to do: options, user code, and the framework's hooks."""

import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from feedline.base import reports
from feedline.model import generators, paths
from feedline.model.generators import Generator
from feedline.model.options import Options
from feedline.model.policy import Demand, Policy


@dataclass(frozen=True)
class Identity:
    """Who a worker is, as `get_worker_info` tells it."""

    id: int
    num_workers: int
    base_seed: int
    generation: int = 0  # raised for each replacement that is to get new seeds


class Reader(NamedTuple):
    """The quickest ways to get just what `dataset[index]` gives."""

    samples: Any  # to be indexed in its place
    many: Callable[[list[Any]], Any] | None = None  # gives a list of samples for a list of indices
    is_async: bool = False


class Framework(Protocol):
    """What the engine needs of a tensor library. It must pickle."""

    reducers: ClassVar[dict[type, Any]]  # for pickling each of its tensor types as part of a job

    def to_array(self, value: object) -> NDArray[Any] | None:
        """A tensor's values, which may alias it; None for anything else."""

    def to_dlpack(self, value: object) -> object | None:
        """A DLPack capsule of a dense tensor; None for anything else."""

    def is_dense(self, tensor: Any, /) -> bool: ...

    def copy_on_device(self, value: object) -> Any:
        """A DeviceArray with a copy of a tensor that can stay on its device; else None."""

    def reader(self, dataset: Any) -> Reader:
        """For a map-style dataset. It is asked in the worker, after worker_init_fn."""

    def enter_process(self) -> None:
        """Keeps this process off every device. It runs before the dataset is unpickled."""

    def identify_process(self, identity: Identity, dataset: object) -> None: ...

    def enter_thread(self, identity: Identity | None, dataset: object) -> None:
        """Makes this thread a worker, or (None) the one that loads when there are no workers."""

    def generator(self) -> Generator:
        """Its global generator for the CPU."""

    def on_cpu(self) -> AbstractContextManager[None]:
        """Within this, the framework draws from that generator."""


class Caches(Protocol):
    """What connects a worker to the caches in shared memory. It must pickle."""

    def enter(self) -> None:
        """On the worker's loading thread, before it runs any of the dataset's code."""


class Given:
    """The user's own dataset and worker_init_fn, which only the training process needs."""

    def __init__(self, dataset: Any = None, worker_init_fn: Any = None) -> None:
        self.dataset, self.worker_init_fn = dataset, worker_init_fn

    def __reduce__(self) -> tuple[Any, ...]:
        return Given, ()


def state_loader_of(owner: Any) -> str | None:
    """For a sampler or a stream with a state of its own, the name of the method that sets it."""
    has_state = callable(getattr(owner, "state_dict", None))
    names = ("set_state_dict", "load_state_dict") if has_state else ()
    return next((name for name in names if callable(getattr(owner, name, None))), None)


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It is read anew from the loader for each epoch."""

    dataset: Any
    framework: Framework
    options: Options
    iterable: bool = False
    batched: bool = True  # False: each sample is a batch
    drop_last: bool = False
    collate_fn: Callable[[Any], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None
    rank: int | None = None  # of this process, in a distributed job
    shard: int | None = None  # which part of the data this loader has, if it is one of several
    stands_for: Given | None = None  # where `dataset` and `worker_init_fn` are stand-ins
    demand: Demand = Demand()  # noqa: RUF009 (it is a tuple)
    caches: Caches | None = None  # last, since its pickle depends on what was pickled before

    def __post_init__(self) -> None:
        for name in ("collate_fn", "worker_init_fn"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise TypeError(f"{name} must be callable or None, not {function!r}")
        if self.options.seed is not None:
            generators.create_lazy_globals()  # one that a sample created would escape the seed
        if not self.iterable:
            return
        options = self.options
        if options.fetch_concurrency > 1:
            raise reports.concurrent_stream()
        if options.max_skipped:
            raise ValueError(
                "max_skipped needs a map-style dataset: an iterator that has raised is finished,"
                " so the rest of its samples would be lost"
            )
        replays = options.max_restarts and not self.stream_state_loader
        if replays and options.persistent_workers and options.seed is None:
            raise ValueError(
                "max_restarts with persistent_workers and an iterable dataset needs seed=, or"
                " state_dict and set_state_dict on the dataset: a new worker could not otherwise"
                " repeat the stream of the one that it replaces"
            )

    def same_as(self, other: "Job") -> bool:
        """Whether workers that were started for `other` can do this job."""
        mine, theirs = self.stands_for or self, other.stands_for or other
        settings = operator.attrgetter("options", "batched", "drop_last", "collate_fn", "shard")
        same_code = mine.dataset is theirs.dataset and mine.worker_init_fn == theirs.worker_init_fn
        return same_code and bool(settings(self) == settings(other))

    @property
    def stream_state_loader(self) -> str | None:
        return state_loader_of(self.dataset)

    @functools.cached_property
    def generators(self) -> list[Any]:
        """The ones that user code holds. The search takes time in proportion to the data held."""
        return generators.held_by(self.user_code.values())

    @property
    def named_generators(self) -> dict[str, Any]:
        return paths.name_all(self.user_code, self.generators, generators.types())

    @functools.cached_property
    def policy(self) -> Policy:
        return Policy.resolve(self.options, self.iterable, self.demand)

    @property
    def user_code(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "collate_fn": self.collate_fn}
