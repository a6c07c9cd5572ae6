"""One worker on an actor, as the training process sees it.

Ray has only calls and their results. A call brings the actor some tasks, and may then listen: it
waits there, and returns the worker's next messages. We keep enough listeners for the unanswered
tasks, up to a limit, so that a batch costs at most one call and travels as soon as it is made.
Calls run on several threads and can overtake each other, so tasks and replies have numbers.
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
from feedline.pools.ray.wire import QUICK_SECONDS, SMALL_BYTES, Briefing, Died, Piece

Arrivals = queue.SimpleQueue[tuple[int, float, Future[Any]]]  # the seat's key, and when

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
        self._tasks_sent = self._replies_read = 0
        self.unsent: list[bytes] = []
        self.is_quick = False  # whether its last batch cost much less than a call does
        self._listeners: dict[Future[Any], int] = {}  # with how many outcomes each hopes for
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
        self.unsent.append(task)

    def flush(self) -> None:
        tasks, self.unsent = self.unsent, []
        if tasks and not self._over:
            self._tasks_sent += len(tasks)
            self._call(tasks)
            self._add_listeners()

    def _unheeded(self) -> int:
        """How many outcomes another listener could hope for."""
        if self._over or len(self._listeners) == LISTENERS_PER_SEAT:
            return 0
        return max(len(self.unanswered) - len(self.unsent) - sum(self._listeners.values()), 0)

    def _add_listeners(self) -> None:
        while self._unheeded():
            self._call([])

    def _call(self, tasks: list[bytes]) -> None:
        hoped = self._unheeded() if self.is_quick else min(self._unheeded(), 1)
        call = self.actor.call("exchange", self.key, self._tasks_sent - len(tasks), tasks, hoped)
        if hoped:
            self._listeners[call] = hoped
        call.add_done_callback(self._note_arrival)

    def read(self, when: float, call: Future[Any], memory: _core.Memory) -> list[Event]:
        """What follows from a call that has returned. Batches are copied into `memory`."""
        if self._over:
            return []
        if failure := call.exception():
            self.failure, self._over = failure, True
            return [Fault(functools.partial(self.actor.explain, failure))]
        events: list[Event] = []
        if reply := call.result():
            reply = pickle.loads(reply) if type(reply) is bytes else reply
            number, clock, image_stats, self._early[number] = reply
            if image_stats and number == max(self._early):
                self.actor.image_stats[self._loader] = image_stats
            self._clock_offset = min(self._clock_offset, when - clock)
            del self._listeners[call]
        while self._replies_read in self._early:
            events += [self._open(each, memory) for each in self._early.pop(self._replies_read)]
            self._replies_read, self.heard = self._replies_read + 1, True
        self._add_listeners()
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
            seconds = event.fetch_seconds + event.collate_seconds
            self.is_quick = seconds < QUICK_SECONDS and event.nbytes < SMALL_BYTES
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
