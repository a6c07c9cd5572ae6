"""One worker on an actor, as the training process sees it.

Ray has only calls and their results. A call brings the actor a task, if there is one, and may then
listen: it waits there, and returns the worker's next messages. We keep a listener for each task
that is unanswered, up to a limit, so that a batch usually costs one call and travels as soon as it
is made. Calls run on several threads and can overtake each other, so tasks and replies have
numbers.
"""

import functools
import itertools
import math
import pickle
import queue
from collections import deque
from concurrent.futures import Future
from time import monotonic
from typing import Any

from feedline import _core
from feedline.base import LoaderError, Location, Phase, reports
from feedline.model.messages import Alive, Loaded
from feedline.pools.process.wire import CODEC
from feedline.pools.protocol import Ending, Event, Fault
from feedline.pools.ray.actor import LISTENERS_PER_SEAT, Actor
from feedline.pools.ray.wire import Briefing, Died, Piece, Reply

Arrivals = queue.SimpleQueue[tuple[int, float, Future[Reply | None]]]  # the seat's key, and when

_keys = itertools.count()


class Seat:
    """Gives its worker's events in order and with no gap. A Fault is the last."""

    def __init__(
        self, actor: Actor, briefing: Briefing, cargo: list[Any], arrivals: Arrivals
    ) -> None:
        self.actor, self.identity, self.key = actor, briefing.identity, next(_keys)
        self.was_kept = not actor.is_pending  # whether the actor was there before this worker
        self.heard = False
        self._loader = briefing.loader
        self.failure: BaseException | None = None  # of a call
        self.unanswered: deque[bytes] = deque()
        self._tasks_sent = self._replies_read = self._listeners = 0
        self._early: dict[int, list[Any]] = {}
        self._pieces: list[Any] = []
        self._pid: int | None = None
        self._clock_offset = math.inf
        self._over = False
        self._ending: Future[None] | None = None
        key = self.key  # so that a call which never returns does not keep this object
        self._note_arrival = lambda call: arrivals.put((key, monotonic(), call))
        actor.seats[key] = briefing.loader
        actor.loaders.add(briefing.loader)
        actor.call("begin", key, briefing, *cargo).add_done_callback(self._note_arrival)

    def submit(self, task: bytes) -> None:
        self.unanswered.append(task)
        self._tasks_sent += 1
        if not self._over:
            self._call(self._tasks_sent - 1, task)

    def _lacks_listeners(self) -> bool:
        return self._listeners < min(len(self.unanswered), LISTENERS_PER_SEAT) and not self._over

    def _call(self, number: int, task: bytes | None) -> None:
        listens = self._lacks_listeners()
        self._listeners += listens
        call = self.actor.call("exchange", self.key, number, task, listens)
        call.add_done_callback(self._note_arrival)

    def read(self, when: float, call: Future[Reply | None], memory: _core.Memory) -> list[Event]:
        """What follows from a call that has returned. Batches are copied into `memory`."""
        if self._over:
            return []
        if failure := call.exception():
            self.failure, self._over = failure, True
            return [Fault(functools.partial(self.actor.explain, failure))]
        events: list[Event] = []
        if reply := call.result():
            number, clock, image_stats, self._early[number] = reply
            if image_stats and number == max(self._early):
                self.actor.image_stats[self._loader] = image_stats
            self._clock_offset = min(self._clock_offset, when - clock)
            self._listeners -= 1
        while self._replies_read in self._early:
            events += [self._open(each, memory) for each in self._early.pop(self._replies_read)]
            self._replies_read, self.heard = self._replies_read + 1, True
        while self._lacks_listeners():
            self._call(0, None)
        return events

    def _open(self, message: Any, memory: _core.Memory) -> Event:
        if type(message) is Piece:
            self._pieces.append(message.data)
            if not message.is_last:
                return Alive()
            message, self._pieces = pickle.loads(b"".join(self._pieces)), []
        if type(message) is Died:
            self._over = True
            return Fault(self._explain_death)
        if type(message) is not tuple:
            event: Event = message
            return event
        data, arrays = message
        self.unanswered.popleft()
        _core.adopt(arrays, memory)  # Ray's are read-only
        event = CODEC.decode(data, lambda _: arrays)
        if type(event) is Loaded:
            event.started += self._clock_offset
        return event

    def _explain_death(self, at: Location) -> LoaderError:
        error: LoaderError | None = self.actor.ask("explain", self.key, at)
        return error or reports.crashed(at, None, "")

    def inspect(self) -> Location:
        at: Location | None = None if self.failure else self.actor.ask("inspect", self.key)
        if at is None:
            at = Location(Phase.UNKNOWN if self.heard else Phase.BOOT, pid=self._pid)
        self._pid = at.pid
        return at._replace(worker=self.identity.id, start_method="ray", node=self.actor.node)

    def stack(self) -> str | None:
        stack: str | None = (self.actor.ask("stack", self.key) or [""])[0]
        return stack

    def end(self, ending: Ending) -> Future[None] | None:
        """Asks the actor to end the worker. The result comes when it has."""
        if self._ending is None and not self.actor.lost:
            self._ending = self.actor.call("end", self.key, ending)
        self._over = True
        return self._ending
