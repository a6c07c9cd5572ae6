"""Reads a loader's attributes into a job for the engine."""

import dataclasses
from typing import Any

import paddle

from feedline import Given, Job, reports

from . import _sampling
from ._datasets import as_arrays
from ._framework import PaddleFramework
from ._options import options_of
from ._paddle import default_collate_fn
from ._streams import adapter_for, is_stream
from ._streams.adapter import Adapter


def job_of(loader: Any) -> Job:
    """From the loader's attributes as they are now. Unlike `ready_job`, it has no effects."""
    options = options_of(loader)
    batched = loader.batch_sampler is not None
    distributed = paddle.distributed.get_world_size() > 1
    rank = paddle.distributed.get_rank() if distributed else None
    dataset, collate_fn = loader.dataset, loader.collate_fn
    if batched and collate_fn is default_collate_fn:
        collate_fn = None
    adapter = adapter_for(dataset)
    return Job(
        adapter(dataset) if adapter else dataset,
        PaddleFramework(),
        options,
        iterable=is_stream(dataset),
        batched=batched,
        drop_last=batched and loader.drop_last,
        collate_fn=collate_fn,
        worker_init_fn=loader.worker_init_fn,
        rank=rank,
        shard=_sampling.shard(loader.batch_sampler, rank),
    )


def ready_job(loader: Any, first_epoch: bool) -> Job:
    """The job for an epoch that begins now, with any stand-in for the dataset made ready."""
    job = job_of(loader)
    given, options = Given(loader.dataset, job.worker_init_fn), job.options
    if isinstance(adapter := job.dataset, Adapter):
        init = job.worker_init_fn
        if options.num_workers:
            init = adapter.prepare(options.in_threads, init)
        if options.num_workers > 1 and adapter.unsplit_because and first_epoch:
            reports.log.warning(reports.read_by_one_worker(adapter.unsplit_because))
        return dataclasses.replace(job, worker_init_fn=init, stands_for=given)
    # A collate_fn or worker_init_fn of the user's must see the real Tensors and the real dataset.
    if job.batched and job.collate_fn is None and job.worker_init_fn is None:
        arrays = as_arrays(job.dataset, not options.in_threads)
        if arrays is not job.dataset:
            return dataclasses.replace(job, dataset=arrays, stands_for=given)
    return job
