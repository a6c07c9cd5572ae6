"""One loader's part of a cluster."""

import collections
import functools
import itertools

from feedline.base import lifetime
from feedline.model import Generators, Job
from feedline.pools.process import hygiene
from feedline.pools.ray import cluster
from feedline.pools.ray.actor import Actor
from feedline.pools.ray.cargo import Cargo
from feedline.pools.ray.roster import Roster

_numbers = itertools.count()
_roster = functools.lru_cache(maxsize=1)(Roster)


def _leave(roster: Roster, number: int) -> None:
    roster.release(number)
    cluster.in_background(hygiene.give_back_freed_memory)  # after its actors have been ended


class Tenant:
    """What one loader keeps on a cluster between epochs: its claim on actors, and its cargo."""

    def __init__(self, connection: cluster.Cluster) -> None:
        self.roster, self.number = _roster(connection), next(_numbers)
        self.cargo = Cargo(connection)
        hygiene.keep_freed_memory()  # Ray receives each batch into several new buffers
        self.most_workers = 0  # that have all run at once
        self.has_told_of_crowding = False
        self.actors: set[Actor] = set()  # all that have worked for it
        lifetime.on_release(self, functools.partial(_leave, self.roster, self.number))

    def image_stats(self) -> dict[str, int]:
        """Each actor counts its own hits and misses, and the size of its node's cache."""
        totals = collections.Counter[str]()
        sizes: dict[tuple[str | None, str], int] = {}
        for actor in self.actors:
            for name, count in actor.image_stats.get(self.number, {}).items():
                if name in ("hits", "misses"):
                    totals[name] += count
                elif not actor.lost:
                    sizes[actor.node_id, name] = max(count, sizes.get((actor.node_id, name), 0))
        for (_, name), count in sizes.items():
            totals[name] += count
        return totals

    @classmethod
    def renewed(cls, tenant: "Tenant | None", job: Job) -> "Tenant":
        """The same one, unless its connection has ended."""
        if tenant and tenant.roster.cluster.connected:
            return tenant
        with Generators(job.framework).borrowed():  # Ray draws its ports from `random`
            return cls(cluster.connect((job.options.ray_options or {}).get("runtime_env") or {}))
