"""One worker process on an actor, and the thread that carries its tasks and messages."""

import contextlib
import functools
import os
import pickle
import queue
import socket
import threading
import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

from feedline import _core
from feedline.base import reports
from feedline.model import Job
from feedline.model.codec import Parcel
from feedline.pools.process.arena import Arena
from feedline.pools.process.pool import ProcessPool
from feedline.pools.process.wire import CODEC
from feedline.pools.protocol import Ending, Fault
from feedline.pools.ray import pieces
from feedline.pools.ray.depot import Depot
from feedline.pools.ray.wire import SHARED_CALL_BYTES, SHARED_CALL_SECONDS, Briefing, Died, Reply

_LOOK_SECONDS = 0.1
_SMALL_BYTES = 256 << 10  # a larger outcome travels as pieces


class Relay(ProcessPool):
    """A pool of one worker that leaves tasks and outcomes encoded. A bell can end its wait."""

    codec = CODEC.for_relaying()

    def __init__(self, briefing: Briefing, arena: Arena, launcher: Any, bell: _core.Channel):
        nothing: Any = None  # the dataset and the framework are only the worker's concern
        super().__init__(
            Job(nothing, nothing, briefing.options), [briefing.identity], arena, launcher
        )
        self._channels.append(bell)
        self._reads_all = True
        self.pid = self._workers[0].pid


def _bell() -> tuple[_core.Channel, _core.Channel]:
    """The end to ring, and the end to hear."""
    with contextlib.ExitStack() as cleanup:
        near, far = map(cleanup.enter_context, socket.socketpair())
        cleanup.callback(os.close, memory := _core.memory_file("paddle_ext-bell"))
        return _core.Channel(True, memory, near.fileno()), _core.Channel(
            False, memory, far.fileno()
        )


class Shift:
    """Only its own thread sends to the worker and reads from it. Others go through queues."""

    def __init__(self) -> None:
        self.relay: Relay | None = None
        self.fault: Fault | None = None
        self._tasks: dict[int, Any] = {}  # still encoded, by number
        self._messages = queue.SimpleQueue[tuple[int, Any] | None]()  # each with its size
        self.outcomes = 0  # how many the worker has given
        self._replies = 0
        self._depot = Depot()  # an empty one, until it begins
        self._listening = threading.Lock()
        self._ring, self._bell = _bell()
        self._ending: Ending | None = None
        self._thread: threading.Thread | None = None

    def begin(self, start: Callable[[_core.Channel], Relay], depot: Depot) -> None:
        self._depot = depot
        self._thread = threading.Thread(target=self._run, args=(start,), daemon=True)
        self._thread.start()

    def submit(self, first: int, tasks: list[bytes]) -> None:
        self._tasks.update(enumerate(tasks, first))
        self._ring.send(b"")

    def listen(self, hoped: int) -> Reply | bytes | None:
        """Waits for one message, and briefly for up to `hoped`. None once the shift has ended."""
        with self._listening:
            messages, total, entry = list[Any](), 0, self._messages.get()
            deadline = monotonic() + SHARED_CALL_SECONDS
            with contextlib.suppress(queue.Empty):
                while entry is not None:
                    total += entry[0]
                    messages.append(entry[1])
                    if len(messages) == hoped or total >= SHARED_CALL_BYTES:
                        break
                    entry = self._messages.get(timeout=max(deadline - monotonic(), 0))
            if entry is None:
                self._messages.put(None)  # for the next listener
                return None
            self._replies += 1
            reply = self._replies - 1, monotonic(), self._depot.image_stats(), messages
        # Ray's own pickling copies less, but takes longer over each array.
        return reply if type(messages[-1]) is pieces.Piece else pickle.dumps(reply, -1)

    def end(self, ending: Ending) -> None:
        self._ending = ending
        self._ring.send(b"")
        self._messages.put(None)
        if (thread := self._thread) and thread.is_alive():
            thread.join(2 * Ending.ORDERLY.value)

    def _run(self, start: Callable[[_core.Channel], Relay]) -> None:
        try:
            self.relay = start(self._bell)
            self._carry(self.relay)
        except BaseException:
            self._fail(Fault(functools.partial(reports.actor_failed, traceback.format_exc())))
        finally:
            if self.relay:
                self._depot.keep_caches_of(self.relay.pid)
                self.relay.close(self._ending or Ending.URGENT)

    def _carry(self, relay: Relay) -> None:
        sent = 0
        while True:
            while self._bell.receive() is not None:
                pass
            if self._ending:
                return
            while sent in self._tasks:
                relay.submit(0, self._tasks.pop(sent))
                sent += 1
            self._pass_on([event for _, event in relay.poll(0, _LOOK_SECONDS)])

    def _pass_on(self, events: list[Any]) -> None:
        for event in events:
            self.outcomes += type(event) is Parcel
            if type(event) is Fault:
                self._fail(event)
            elif type(event) is not Parcel:
                self._messages.put((0, event))
            elif (size := len(event.data) + sum(a.nbytes for a in event.arrays)) < _SMALL_BYTES:
                self._messages.put((size, tuple(event)))
            else:
                for entry in pieces.cut(event):
                    self._messages.put(entry)

    def _fail(self, fault: Fault) -> None:
        if self.fault is None:
            self.fault = fault
            self._messages.put((0, Died()))
