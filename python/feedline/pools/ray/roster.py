"""Decides which actor a worker runs on. Ray decides where that actor runs.

A worker gets an idle actor, or else a new one. The loaders of a process share their actors, as
forked workers would share the cores, so a loader never waits for CPUs that its own process holds.
"""

import threading
from time import monotonic
from typing import Any

from feedline.base import reports
from feedline.model import Job
from feedline.pools.ray.actor import MOST_SEATS, Actor, Kind
from feedline.pools.ray.cluster import Cluster

# Ray takes up to about this long to see that a node has gone, and offers its CPUs until then.
_SUSPICION_SECONDS = 60


def _recent(losses: dict[str, float]) -> list[str]:
    return [node for node, when in losses.items() if when > monotonic() - _SUSPICION_SECONDS]


class Roster:
    """This process's actors on one cluster. Each ends with the last loader that has used it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.lock = threading.RLock()  # loaders on several threads choose one after another
        self._actors: list[Actor] = []
        self._kinds: list[Kind] = []
        self._losses: dict[str, float] = {}  # when each node last lost an actor
        self._suspects: dict[str, float] = {}  # likewise, where the node itself may have gone
        self._free: dict[str, float] = {}  # resources, when no actor of ours was starting
        self._newcomers: list[dict[str, float]] = []  # the needs of those asked for since

    def kind_for(self, job: Job) -> Kind:
        given = dict(job.options.ray_options or {})
        for kind in self._kinds:
            if kind.given == given:
                return kind
        face = type(job.framework).__module__.partition(".")[0]
        self._kinds.append(Kind(self.cluster, given, ["feedline", face]))
        return self._kinds[-1]

    def choose(self, kind: Kind, loader: int, taken: list[Actor], may_crowd: bool) -> Actor:
        """For a worker whose pool has `taken` those. With `may_crowd` it can get one of them."""
        others = [each for each in self._usable(kind) if each not in taken]
        # An older iterator of the same loader is seldom read any further.
        free = [each for each in others if set(each.seats.values()) <= {loader}]
        if free:
            return min(free, key=lambda each: (len(each.seats), loader not in each.loaders))
        # Best is a node that has lost no actor lately, and next one that is known to be there.
        choices = _recent(self._losses), _recent(self._suspects)
        avoided = next((nodes for nodes in choices if self._room(kind, nodes) >= 1), None)
        has_room = avoided is not None
        if not has_room and (shared := self.to_share(kind, taken, may_crowd)):
            return shared
        if not has_room:
            idle = [each for each in self._actors if not each.seats]
            has_room = bool(idle)
            for each in idle:  # they are of other kinds, and are started again when needed
                self._end(each)
        self._actors.append(actor := Actor(kind, has_room, avoided or []))
        self._newcomers.append(kind.needs)
        return actor

    def to_share(self, kind: Kind, taken: list[Actor], may_crowd: bool) -> Actor | None:
        """The least busy of the actors that are running, for a worker that cannot have its own."""
        running = [each for each in self._usable(kind) if not each.is_pending]
        fit = [each for each in running if may_crowd or each not in taken]
        suspects = _recent(self._suspects)
        return min(fit, key=lambda each: (each.node_id in suspects, len(each.seats)), default=None)

    def _usable(self, kind: Kind) -> list[Actor]:
        return [each for each in self._actors if each.kind is kind and len(each.seats) < MOST_SEATS]

    def _room(self, kind: Kind, avoided: list[str]) -> float:
        """For how many more actors there are surely resources, outside those nodes."""
        ray = self.cluster.ray
        alive = [node for node in ray.nodes() if node["Alive"]] if avoided else []
        if avoided and all(node["NodeID"] in avoided for node in alive):
            return 0
        if not kind.needs:
            return 1
        # What Ray reports may or may not allow for actors that are starting, so we count those.
        if not any(each.is_pending for each in self._actors):
            self._free, self._newcomers = ray.available_resources(), []
        claims: list[Any] = [node["Resources"] for node in alive if node["NodeID"] in avoided]
        claims += self._newcomers
        fitting = [
            (self._free.get(name, 0) - sum(claim.get(name, 0) for claim in claims)) / amount
            for name, amount in kind.needs.items()
        ]
        return float(min(fitting))

    def is_too_small(self, kind: Kind, workers: int) -> bool:
        """Whether the cluster would not do even if nobody else used it."""
        total = self.cluster.ray.cluster_resources()
        return any(workers * amount > total.get(name, 0) for name, amount in kind.needs.items())

    def shortage(self, kind: Kind, workers: int, placed: int, seconds: float) -> reports.Shortage:
        ray = self.cluster.ray
        offered = ray.available_resources(), ray.cluster_resources()
        return reports.Shortage(workers, placed, seconds, kind.needs, *offered)

    def lose(self, actor: Actor, failure: BaseException | None) -> None:
        """Ray calls an actor dead only if its node has said so, or is itself known to have gone."""
        if node := actor.node_id:
            self._losses[node] = monotonic()
            if not isinstance(failure, self.cluster.ray.exceptions.ActorDiedError):
                self._suspects[node] = monotonic()
        actor.lost = True
        self._end(actor)

    def vacate(self, actor: Actor, seat: int) -> None:
        """An actor that has not got its resources would take them from whoever needs them next."""
        actor.seats.pop(seat, None)
        if actor.is_pending and not actor.seats and not actor.has_room:
            self._end(actor)

    def release(self, loader: int) -> None:
        """It may be called by a finalizer, so it takes no lock."""
        for actor in self._actors[:]:
            if loader in actor.loaders:
                actor.loaders.discard(loader)
                if actor.loaders:
                    actor.call("forget", loader)
                else:
                    self._end(actor)

    def _end(self, actor: Actor) -> None:
        try:
            self._actors.remove(actor)
        except ValueError:  # it has been ended already
            return
        actor.end()
