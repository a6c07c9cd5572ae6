"""Starts the kind of pool that a policy names."""

from feedline.model import Job
from feedline.pools.process.arena import Arena
from feedline.pools.process.launch import Launcher
from feedline.pools.process.pool import ProcessPool
from feedline.pools.protocol import Pool, identities
from feedline.pools.ray.pool import RayPool
from feedline.pools.ray.tenant import Tenant
from feedline.pools.threads import LockstepPool, ThreadPool


class PoolFactory:
    """Belongs to one loader, and keeps what its pools reuse: arena, fork server and actors."""

    def __init__(self) -> None:
        self._arena = Arena(None)
        self._launcher = Launcher()
        self._tenant: Tenant | None = None

    @property
    def shared_memory_bytes(self) -> int:
        return self._arena.reserved_bytes

    def remote_stats(self) -> dict[str, int]:
        """Of the image caches on other machines."""
        counts = self._tenant.image_stats() if self._tenant else {}
        return {f"image_cache_{name}": count for name, count in counts.items()}

    def start(self, job: Job, base_seed: int) -> Pool:
        if job.policy.pool == "ray":
            self._tenant = Tenant.renewed(self._tenant, job)
            return RayPool(job, identities(job, base_seed), self._tenant)
        if job.policy.pool != "processes":
            return (ThreadPool if job.policy.pool == "threads" else LockstepPool)(job, base_seed)
        if self._arena.directory != job.options.shared_memory_dir:
            self._arena = Arena(job.options.shared_memory_dir)
        return ProcessPool(job, identities(job, base_seed), self._arena, self._launcher)
