"""One worker on an actor, as the training process sees it.

Ray has only calls and their results, and each call costs about a millisecond. So one call both
brings the actor tasks and listens: it waits there, and returns the worker's next messages. We keep
enough listeners for the unanswered tasks, up to a limit, so that a batch travels as soon as it is
made. While the worker has enough to do, new tasks are held for the next listener to take along.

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
from typing import Any, cast

from feedline import _core
from feedline.base import LoaderError, Location, Phase, reports
from feedline.model.messages import Alive, Loaded
from feedline.pools.process.wire import CODEC
from feedline.pools.protocol import Ending, Event, Fault
from feedline.pools.ray.actor import LISTENERS_PER_SEAT, Actor
from feedline.pools.ray.pieces import Joiner, Piece
from feedline.pools.ray.wire import SHARED_CALL_BYTES, SHARED_CALL_SECONDS, Briefing, Died

Arrivals = queue.SimpleQueue[tuple[int, float, Future[Any]]]  # the seat's key, and when

_keys = itertools.count()


class Seat:
    """Gives its worker's events in order and with no gap. A Fault is the last."""

    def __init__(
        self,
        actor: Actor,
        briefing: Briefing,
        cargo: list[Any],
        arrivals: Arrivals,
        memory: _core.Memory,
    ) -> None:
        """Calls that have returned go to `arrivals`, and batches are copied into `memory`."""
        self.actor, self.identity, self.key = actor, briefing.identity, next(_keys)
        self.was_kept = not actor.is_pending  # whether the actor was there before this worker
        self.heard = False
        self.failure: BaseException | None = None  # of a call
        self.unanswered: deque[bytes] = deque()  # the held tasks too
        self.held: list[bytes] = []
        self._loader, self._memory, self._joiner = briefing.loader, memory, Joiner(memory)
        self._tasks_sent = self._replies_read = self._most_unanswered = 0
        self._per_call = 1  # how many batches share a call
        self._listeners: dict[Future[Any], int] = {}  # with how many outcomes each hopes for
        self._early: dict[int, tuple[Future[Any], list[Any]]] = {}  # replies, until their turn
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
        self.held.append(task)
        self._most_unanswered = max(self._most_unanswered, len(self.unanswered))
        if len(self.held) >= self._per_call:
            self._add_listeners()

    @property
    def is_idle(self) -> bool:
        """Whether the worker has answered every task that it has been sent."""
        return len(self.held) == len(self.unanswered)

    def send_held(self) -> None:
        if self.held and not self._over:
            self._call()
            self._add_listeners()

    def _unheeded(self) -> int:
        """How many outcomes no listener hopes for."""
        return len(self.unanswered) - sum(self._listeners.values())

    def _may_listen(self) -> bool:
        return sum(not call.done() for call in self._listeners) < LISTENERS_PER_SEAT

    def _add_listeners(self) -> None:
        while not self._over and self._may_listen():
            if self._unheeded() <= len(self.held) < self._per_call:
                return  # every task that was sent has a listener, and too few are held for a call
            self._call()

    def _call(self) -> None:
        tasks, self.held = self.held, []
        hoped = min(self._unheeded(), self._per_call) if self._may_listen() else 0
        call = self.actor.call("exchange", pickle.dumps((self.key, self._tasks_sent, tasks, hoped)))
        self._tasks_sent += len(tasks)
        if hoped:
            self._listeners[call] = hoped
        call.add_done_callback(self._note_arrival)

    def read(self, when: float, call: Future[Any]) -> list[Event]:
        """What follows from a call that has returned."""
        if self._over:
            return []
        if failure := call.exception():
            self.failure, self._over = failure, True
            return [Fault(functools.partial(self.actor.explain, failure))]
        events: list[Event] = []
        if reply := call.result():
            reply = pickle.loads(reply) if type(reply) is bytes else reply
            number, clock, image_stats, messages = reply
            self._early[number] = call, messages
            if number != self._replies_read:
                events.append(Alive())  # an earlier one is still travelling
            if image_stats and number == max(self._early):
                self.actor.image_stats[self._loader] = image_stats
            self._clock_offset = min(self._clock_offset, when - clock)
        while self._replies_read in self._early:
            listener, messages = self._early.pop(self._replies_read)
            del self._listeners[listener]
            events += map(self._open, messages)
            self._replies_read, self.heard = self._replies_read + 1, True
        if events and type(last := events[-1]) is Loaded:
            self._per_call = self._fitting_in_a_call(last)
        self._add_listeners()
        return events

    def _fitting_in_a_call(self, like: Loaded) -> int:
        """At most half of the worker's tasks, so that it has the others to go on with."""
        seconds = like.fetch_seconds + like.collate_seconds
        share = max(seconds / SHARED_CALL_SECONDS, like.nbytes / SHARED_CALL_BYTES)
        return max(int(1 / max(share, 2 / self._most_unanswered)), 1)

    def _open(self, message: Any) -> Event:
        if type(message) is tuple:
            _core.adopt(message[1], self._memory)
        elif type(message) is Piece:
            if (message := self._joiner.add(message)) is None:
                return Alive()
        elif type(message) is Died:
            self._over = True
            return Fault(self._explain_death)
        else:
            return cast(Event, message)
        data, arrays = message
        self.unanswered.popleft()
        event: Event = CODEC.decode(data, lambda _: arrays)
        if type(event) is Loaded:
            event.started += self._clock_offset
        return event

    def _explain_death(self, at: Location) -> LoaderError:
        error: LoaderError | None = self.actor.ask("explain", self.key, at)
        return error or reports.crashed(at, None, "")

    def inspect(self) -> Location:
        read = self._tasks_sent + len(self.held) - len(self.unanswered)
        at: Location | None = None if self.failure else self.actor.ask("inspect", self.key, read)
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
