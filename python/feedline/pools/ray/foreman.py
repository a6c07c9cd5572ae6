"""The inside of an actor: it starts and ends shifts, and passes calls on to them."""

import contextlib
import functools
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from feedline import _core
from feedline.base import LoaderError, Location, Phase, reports
from feedline.model import Job, shipping
from feedline.pools.process import hygiene, processes, serve
from feedline.pools.process.arena import Arena
from feedline.pools.process.launch import Start
from feedline.pools.protocol import AT_EXIT_SECONDS, Ending
from feedline.pools.ray.depot import Delivery, Depot
from feedline.pools.ray.shift import Relay, Shift
from feedline.pools.ray.surroundings import NodeSurroundings
from feedline.pools.ray.wire import Briefing, Reply
from feedline.shared.store import ranks

_LEAVING_POLL_SECONDS = 0.01


class Foreman:
    """Ray calls it on many threads and in any order, so a shift exists once any call names it."""

    def __init__(self) -> None:
        hygiene.keep_freed_memory()
        ranks.is_helper = True
        self._surroundings = NodeSurroundings()
        self._arena = Arena(None)
        self._depots: dict[int, Depot] = {}  # by loader
        self._shifts: dict[int, Shift] = {}
        self._ended: set[int] = set()
        self._naming = threading.Lock()
        self._starting = threading.Lock()  # no fork may meet another shift's imports half done

    def _shift(self, key: int) -> Shift | None:
        with self._naming:
            if key not in self._shifts and key not in self._ended:
                self._shifts[key] = Shift()
            return self._shifts.get(key)

    def begin(self, key: int, briefing: Briefing, *cargo: Any) -> None:
        if shift := self._shift(key):
            depot = self._depots.setdefault(briefing.loader, Depot())
            shift.begin(functools.partial(self._start, briefing, depot, [*cargo]), depot)

    def _start(
        self, briefing: Briefing, depot: Depot, cargo: list[Any], bell: _core.Channel
    ) -> Relay:
        with self._starting:
            self._surroundings.adopt(briefing.surroundings)
            shipping.import_all(briefing.modules)
            delivery = depot.take_in(briefing.images, briefing.labels, cargo)
            cargo.clear()  # so that Ray may drop its own copy
            return Relay(briefing, self._arena, _Launcher(delivery), bell)

    def exchange(self, request: bytes) -> Reply | bytes | None:
        """Its arguments come pickled, since Ray passes bytes on several times faster."""
        key, first, tasks, hoped = pickle.loads(request)
        shift = self._shift(key)
        if shift and tasks:
            shift.submit(first, tasks)
        return shift.listen(hoped) if shift and hoped else None

    def inspect(self, key: int, outcomes_read: int) -> Location | None:
        if not ((shift := self._shift(key)) and shift.relay):
            return None
        at = shift.relay.inspect(0)
        return at._replace(phase=Phase.TRAVEL) if shift.outcomes > outcomes_read else at

    def stack(self, key: int) -> list[str | None]:
        """In a list, since None stands for no answer."""
        shift = self._shift(key)
        return [shift.relay.stack(0) if shift and shift.relay else ""]

    def explain(self, key: int, at: Location) -> LoaderError | None:
        shift = self._shift(key)
        return shift.fault.explain(at) if shift and shift.fault else None

    def end(self, key: int, ending: Ending) -> None:
        with self._naming:
            self._ended.add(key)
            shift = self._shifts.pop(key, None)
        if shift:
            shift.end(ending)

    def forget(self, loader: int) -> None:
        """That loader has gone, and others still use this actor."""
        self._depots.pop(loader, None)

    def leave(self) -> None:
        """Returns once no worker is left, or their time is up."""
        deadline = time.monotonic() + AT_EXIT_SECONDS
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                time.sleep(_LEAVING_POLL_SECONDS)


class _Launcher:
    """Forks a worker, which unpickles the job for itself."""

    cut_connections = False  # they are Ray's, and nothing to the user

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery

    @contextlib.contextmanager
    def starting(self, _: Job) -> Iterator[Start]:
        inheritance = hygiene.Inheritance([], several_workers=True)

        def start(setup: serve.Setup, fds: serve.Endpoints, _: socket.socket) -> processes.Process:
            return processes.fork(inheritance, lambda: serve.serve(setup, fds, self._unpack))

        yield start

    def _unpack(self) -> Job:
        # The actor reuses the memory that its replies have passed through. While this process
        # shared those pages, each would be copied at the actor's next write.
        hygiene.give_back_freed_memory()
        ray = sys.modules["ray"]
        for name in ("get", "put", "wait"):
            setattr(ray, name, _refuse_ray)
        return self._delivery.unpack()


def _refuse_ray(*_: object, **__: object) -> NoReturn:
    """A fork lacks Ray's threads, so it would wait for them for ever."""
    raise reports.ray_called_in_worker()
