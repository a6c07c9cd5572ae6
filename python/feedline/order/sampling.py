"""A sampler, and what is known about it."""

import contextlib
import functools
import itertools
import numbers
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from feedline.base import Phase
from feedline.model.job import state_loader_of
from feedline.model.messages import Drained, Failed

T = TypeVar("T")


class Span(NamedTuple):
    """So many steps of an epoch, which were taken on so many ranks with this batch size."""

    ranks: int
    batch_size: int
    steps: int


class Dealer(Protocol):
    """A sampler that deals one order out to all ranks, and so can go on with other ranks."""

    order: str  # names the order, which depends on nothing else but the epoch and the length

    def rest(self, spans: Sequence[Span], skip: int) -> Iterator[list[int]]:
        """In place of iterating: this rank's batches of what the spans left, but the first few."""


@dataclass(frozen=True)
class Sampling:
    """A sampler with the framework's knowledge of it. For a stream, it gives batch sizes."""

    sampler: Iterable[Any]  # gives a batch of indices at a time or, unbatched, one index
    # The objects that may count epochs or have a state, outermost first: the sampler and the one
    # that it wraps, or the stream.
    layers: tuple[Any, ...] = ()
    random: bool = False  # known to draw from the global generators
    # Known to draw only before its first batch, and to carry nothing but `epoch` to the next epoch.
    stateless: bool = False
    determined: bool = False  # its first batch identifies the whole order, so no digest is kept
    knows_ranks: bool = False  # picks its own rank's part, so all ranks must draw alike
    ranks: int = 1
    stream_rank: int | None = None  # which part a stream says that it has
    dealer: Dealer | None = None
    needs_epoch: bool = False  # a stream that must be told each epoch, and not just by set_epoch
    iterate: Callable[[Any], Iterator[Any]] = iter  # or a quicker way to the same draws

    def _counter(self) -> Any:
        for layer in self.layers:
            if isinstance(getattr(layer, "epoch", None), numbers.Integral):
                # A stream's `epoch` may be anything, unless it is one that can be set.
                return layer if self.layers[0] is self.sampler or self.takes_epoch else None
        return None

    @property
    def takes_epoch(self) -> bool:
        return any(callable(getattr(layer, "set_epoch", None)) for layer in self.layers)

    def get_epoch(self) -> int | None:
        counter = self._counter()
        return None if counter is None else int(counter.epoch)

    def tell_epoch(self, epoch: int) -> None:
        """Calls set_epoch on the outermost layer that has one, as the user would."""
        for layer in self.layers:
            if callable(getattr(layer, "set_epoch", None)):
                layer.set_epoch(epoch)
                return

    def restore_epoch(self, epoch: int | None) -> None:
        """Makes get_epoch() give this again."""
        if epoch is None:
            return
        self.tell_epoch(epoch)
        if self.get_epoch() not in (None, epoch):  # it stores an offset, or has no set_epoch
            with contextlib.suppress(AttributeError):
                self._counter().epoch = epoch

    @functools.cached_property
    def stateful(self) -> Any:
        """The layer that has a state of its own, if any."""
        return next((layer for layer in self.layers if state_loader_of(layer)), None)


def guarded(tasks: Iterator[T]) -> Iterator[T | Failed | Drained]:
    """Never raises or ends: a sampler's exception comes as a Failed, and its end as Drained."""
    try:
        yield from tasks
    except GeneratorExit:
        raise
    except BaseException as error:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and not isinstance(error, Exception):
            raise  # Ctrl-C must not wait behind the batches in flight
        yield Failed(error, Phase.SAMPLE)
    yield from itertools.repeat(Drained())
