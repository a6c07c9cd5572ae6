"""The pool of workers on a Ray cluster, as the training process runs it."""

import contextlib
import dataclasses
import functools
import queue
from concurrent import futures
from time import monotonic
from typing import Any

import cloudpickle

from feedline import _core
from feedline.base import Location, reports
from feedline.model import Identity, Job
from feedline.model.messages import Deferred, Task
from feedline.pools.process.wire import CODEC
from feedline.pools.protocol import BOOT_SECONDS, Ending, Event, Fault, successor
from feedline.pools.ray.actor import Actor
from feedline.pools.ray.seat import Arrivals, Seat
from feedline.pools.ray.surroundings import Surroundings
from feedline.pools.ray.tenant import Tenant
from feedline.pools.ray.wire import Briefing

# How long a new actor is waited for:
_SHORT_SECONDS = 10  # if the cluster is too small, or the worker could share another actor
_BUSY_SECONDS = 30  # if others hold the resources, which they may be about to give back
_SECONDS_PER_ACTOR = 5  # further, if there is room: actors that start together slow each other
_INSTALLING_SECONDS = 600  # further, if Ray has packages to install first
_INSTALLED_FIELDS = {"pip", "uv", "conda", "container", "image_uri"}
_ROLL_CALL_SECONDS = 0.2
_SPARE_BLOCKS = 4


class RayPool:
    """A Pool whose workers run on actors. Only `inspect`, `stack` and `close` wait for those."""

    def __init__(self, job: Job, identities: list[Identity], tenant: Tenant) -> None:
        self._job, self._tenant, self._roster = job, tenant, tenant.roster
        self._seats: dict[int, Seat] = {}  # by worker
        self._workers: dict[int, int] = {}  # by the key of their seat
        self._arrivals = Arrivals()
        self._memory = _core.Memory(spare_blocks=_SPARE_BLOCKS)
        self._next_roll_call = self._placed_at = monotonic()
        self._placed = 0
        self._lost_at_start: set[int] = set()  # workers whose new actor has died
        with self._roster.lock:
            kind = self._kind = self._roster.kind_for(job)
        self._surroundings = Surroundings.here(
            "working_dir" in kind.runtime_env, kind.variables_given
        )
        self._cargo = tenant.cargo.load(job)
        try:
            for identity in identities:
                self._seat(identity)
        except BaseException:
            self.close(Ending.URGENT)
            raise

    def _taken(self) -> list[Actor]:
        return [seat.actor for seat in self._seats.values()]

    @property
    def _may_crowd(self) -> bool:
        """Whether the cluster has shrunk. Too many workers from the start are the user's to fix."""
        return self._tenant.most_workers >= self._job.policy.workers

    def _seat(self, identity: Identity, actor: Actor | None = None) -> Seat:
        tenant, cargo, taken = self._tenant, self._cargo, self._taken()
        options = dataclasses.replace(self._job.options, ray_options=None)
        facts = cargo.modules, self._surroundings, cargo.images, cargo.labels
        briefing = Briefing(tenant.number, identity, options, *facts)
        with self._roster.lock:
            actor = actor or self._roster.choose(self._kind, tenant.number, taken, self._may_crowd)
            seat = Seat(actor, briefing, cargo.parts, self._arrivals, self._memory)
            self._seats[identity.id] = seat
        self._workers[seat.key] = identity.id
        tenant.actors.add(actor)
        if actor in taken and not tenant.has_told_of_crowding:
            tenant.has_told_of_crowding = True
            reports.log.warning(reports.workers_crowded(self._job.policy.workers))
        return seat

    def _unseat(self, worker: int, ending: Ending) -> futures.Future[None] | None:
        seat = self._seats.pop(worker)
        del self._workers[seat.key]
        if seat.failure or seat.actor.is_silent:
            self._roster.lose(seat.actor, seat.failure)
        self._roster.vacate(seat.actor, seat.key)
        return seat.end(ending)

    def _move(self, worker: int, actor: Actor | None = None) -> None:
        """For a worker that has not begun, so that nothing is lost or repeated."""
        old = self._seats[worker]
        self._unseat(worker, Ending.URGENT)
        seat = self._seat(old.identity, actor)
        for task in old.unanswered:
            seat.submit(task)
        seat.send_held()

    def submit(self, worker: int, task: Task | Deferred) -> None:
        seat = self._seats[worker]
        seat.submit(CODEC.encode(task, cloudpickle.dumps))
        if self._job.policy.samples_in_flight:  # the worker begins each task as soon as it has it
            seat.send_held()

    def poll(self, awaited: int | None, seconds: float) -> list[tuple[int, Event]]:
        events: list[tuple[int, Event]] = []
        for seat in self._seats.values() if seconds else ():
            if seat.held and seat.is_idle:
                seat.send_held()
        # Reading a reply asks for the next. Reading on until none is left could therefore keep the
        # loop from a batch that it has long had.
        with contextlib.suppress(queue.Empty):
            for _ in range(max(self._arrivals.qsize(), bool(seconds))):
                events += self._read(*self._arrivals.get(timeout=seconds))
        if monotonic() > self._next_roll_call and self._seats:
            self._next_roll_call = monotonic() + _ROLL_CALL_SECONDS
            events += self._call_roll()
        return events

    def _read(self, key: int, when: float, call: futures.Future[Any]) -> list[tuple[int, Event]]:
        if (worker := self._workers.get(key)) is None:
            return []
        seat = self._seats[worker]
        news = seat.read(when, call)
        if news and self._was_lost_before_it_began(worker, seat):
            self._move(worker)
            return []
        return [(worker, event) for event in news]

    def _was_lost_before_it_began(self, worker: int, seat: Seat) -> bool:
        """Its actor has died between epochs, or was placed on a node that had just died."""
        if not seat.failure or seat.heard or not self._kind.cluster.connected:
            return False
        if not isinstance(seat.failure, self._kind.cluster.ray.exceptions.RayActorError):
            return False
        if seat.was_kept:
            return True
        # A new actor may also die of its own imports, as each successor would. So we try only once.
        is_first = worker not in self._lost_at_start
        self._lost_at_start.add(worker)
        return is_first and seat.actor.node is None

    def _call_roll(self) -> list[tuple[int, Event]]:
        """Sees to what no call's result tells: an ended connection, and actors with no place."""
        if not self._kind.cluster.connected:
            return [(worker, Fault(lambda _: reports.ray_shut_down())) for worker in self._seats]
        waiting = [n for n, seat in self._seats.items() if seat.actor.is_pending and not seat.heard]
        size, placed, now = self._job.policy.workers, len(self._seats) - len(waiting), monotonic()
        if placed > self._placed:
            self._placed_at = now
        self._placed = placed
        if not waiting:
            self._tenant.most_workers = max(self._tenant.most_workers, size)
        for worker in waiting:
            actor = self._seats[worker].actor
            waited = now - max(self._placed_at, actor.asked_at)
            if waited < _SHORT_SECONDS:
                continue
            if shared := self._roster.to_share(self._kind, self._taken(), self._may_crowd):
                actor.has_room = False
                self._move(worker, shared)
            elif waited > (patience := self._patience(actor)):
                actor.has_room = False
                shortage = self._roster.shortage(self._kind, size, placed, patience)
                return [(worker, Fault(functools.partial(reports.not_placed, shortage)))]
        return []

    def _patience(self, actor: Actor) -> float:
        if not actor.has_room:  # a longer timeout gives an autoscaler its time
            hopeless = self._roster.is_too_small(self._kind, self._job.policy.workers)
            return max(_SHORT_SECONDS if hopeless else _BUSY_SECONDS, self._job.options.timeout)
        installs = _INSTALLED_FIELDS & self._kind.runtime_env.keys()
        starting = BOOT_SECONDS + _SECONDS_PER_ACTOR * self._job.policy.workers
        return starting + _INSTALLING_SECONDS * bool(installs)

    def inspect(self, worker: int) -> Location:
        return self._seats[worker].inspect()

    def stack(self, worker: int) -> str | None:
        return self._seats[worker].stack()

    def restart(self, worker: int, same_seeds: bool) -> None:
        if not self._kind.cluster.connected:
            raise reports.ray_shut_down()
        old = self._seats[worker]
        self._tenant.most_workers = max(self._tenant.most_workers, len(self._seats))
        if not old.heard:  # the actor itself may be stuck, in an import
            self._roster.lose(old.actor, old.failure)
        self._unseat(worker, Ending.URGENT)
        self._seat(successor(old.identity, same_seeds))

    def dismiss(self) -> None:
        for seat in self._seats.values():
            seat.end(Ending.ORDERLY)

    def close(self, ending: Ending) -> None:
        if self._seats and not any(seat.actor.is_pending for seat in self._seats.values()):
            self._tenant.most_workers = max(self._tenant.most_workers, len(self._seats))
        ending = Ending.URGENT if ending.is_urgent else ending
        ends = [self._unseat(worker, ending) for worker in list(self._seats)]
        self._arrivals = Arrivals()  # drops the batches that nobody will take
        self._memory.stop_keeping()
        futures.wait([end for end in ends if end], ending.value)
