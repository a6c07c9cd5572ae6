"""What one loader keeps between epochs: its arena, its persistent workers and its progress."""

import contextlib
import dataclasses
import os
from collections.abc import Sized
from typing import Any

from . import reports, seeding
from .arena import Arena
from .epoch import LOOKAHEAD_BYTES, Epoch, Record
from .job import Job
from .launch import Launcher
from .messages import StreamPosition
from .plan import Plan, Sampling, replay_past_epochs
from .pool import Ending, Pool
from .process_pool import ProcessPool
from .progress import Progress
from .thread_pool import ThreadPool


class Engine:
    def __init__(self) -> None:
        self.record = Record()
        self._progress = Progress()
        self._iterated = False  # whether an iterator has had this progress
        self._forget_processes()

    def _forget_processes(self) -> None:
        self._pid = os.getpid()
        self._arena: Arena | None = None
        self._launcher = Launcher()
        self._persistent: Pool | None = None

    def begin(self, job: Job, sampling: Sampling, depth: int) -> Epoch:
        """Starts the next epoch, with `depth` batches in flight."""
        try:
            return self._begin(job, sampling, depth)
        except Exception as error:
            reports.log.error(reports.epoch_failed(error))
            raise

    def _begin(self, job: Job, sampling: Sampling, depth: int) -> Epoch:
        if self._pid != os.getpid():
            self._forget_processes()
        progress = self._following(job, sampling) if self._iterated else self._progress
        if progress.begun:
            sampling.set_epoch(progress.sampler_epoch)
        progress.sampler_epoch = sampling.get_epoch()
        plan = Plan(job, sampling, progress)
        pool = self._pool(job, plan, progress)
        if job.iterable:
            if len(progress.streams) != job.options.pool_size:
                progress.streams = [StreamPosition()] * job.options.pool_size
            progress.base_seed = pool.base_seed
        self._progress, self._iterated, progress.begun = progress, True, True
        return Epoch(pool, plan, progress, self.record, depth)

    def _following(self, job: Job, sampling: Sampling) -> Progress:
        options = job.options
        return self._progress.following(
            remember_draws=options.seed is not None and not (job.iterable or sampling.stateless),
            dataset_lives_on=options.persistent_workers or not options.num_workers,
        )

    def _pool(self, job: Job, plan: Plan, progress: Progress) -> Pool:
        options, kept = job.options, self._persistent
        if kept and not kept.stopped and kept.job.same_as(job):
            return kept
        self._stop_persistent()
        if options.seed is not None:
            # Streams shuffle by it. Otherwise a batch must not show when its worker was started.
            epoch = progress.epoch if job.iterable and not options.persistent_workers else 0
            base_seed = seeding.derive(options.seed, job.shard or 0, epoch, "workers")
        elif options.num_workers:
            base_seed = seeding.draw_base_seed()
        else:
            return ThreadPool(job, 0, plan.draw)
        if progress.base_seed is not None:
            base_seed = progress.base_seed
        pool: Pool
        if options.in_processes:
            if self._arena is None or self._arena.directory != options.shared_memory_dir:
                self._arena = Arena(options.shared_memory_dir)
            lookahead_bytes = LOOKAHEAD_BYTES if job.balanced else 0
            pool = ProcessPool(job, base_seed, self._arena, self._launcher, lookahead_bytes)
        else:
            pool = ThreadPool(job, base_seed)
        if options.persistent_workers and options.num_workers:
            self._persistent = pool
        return pool

    def _stop_persistent(self) -> None:
        pool, self._persistent = self._persistent, None
        if pool and self._pid == os.getpid():
            with pool.lock:
                pool.epochs += 1
                pool.stop(Ending.ABANDONED)

    def stats(self) -> dict[str, Any]:
        return self.record.stats.summary(self._arena.reserved_bytes if self._arena else 0)

    def state(self, job: Job, sampling: Sampling) -> dict[str, Any]:
        if sampling.random and job.options.seed is None:
            raise reports.order_not_repeatable()
        progress = self._following(job, sampling) if self._progress.finished else self._progress
        if not progress.begun:
            progress = dataclasses.replace(progress, sampler_epoch=sampling.get_epoch())
        return progress.to_state(_describe(job, sampling))

    def restore(self, state: Any, job: Job, sampling: Sampling) -> None:
        progress = Progress.from_state(state, _describe(job, sampling))
        self._stop_persistent()
        replay_past_epochs(job, sampling, progress, since=self._progress.epoch + self._iterated)
        sampling.set_epoch(progress.sampler_epoch)
        self._progress, self._iterated = progress, False


def _describe(job: Job, sampling: Sampling) -> dict[str, Any]:
    """What must be equal for a state to mean the same batches."""
    sampler = sampling.sampler
    batch_size = getattr(sampler, "batch_size", None)
    return {
        "dataset kind": "iterable" if job.iterable else "map-style",
        "seed": job.options.seed,
        "rank": job.shard or 0,
        "len(dataset)": None if job.iterable else _length(job.dataset),
        "batch_size": batch_size if isinstance(batch_size, int) else None,
        "shuffle": sampling.random or bool(getattr(sampler, "shuffle", False)),
        "drop_last": job.drop_last or bool(getattr(sampler, "drop_last", False)),
        "len(loader)": None if job.iterable else _length(sampler),
        "num_workers": int(job.options.num_workers) if job.iterable else None,
    }


def _length(value: object) -> int | None:
    # Base classes of datasets and samplers have a __len__ that raises.
    with contextlib.suppress(TypeError, RuntimeError):
        return len(value) if isinstance(value, Sized) else None
    return None
