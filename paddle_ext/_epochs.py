"""Begins a loader's epochs, on the engine that it keeps."""

from typing import Any

from feedline import Engine, Job, LoaderCaches

from . import _sampling
from ._iterator import DataLoaderIterator
from ._jobs import ready_job
from ._options import tell_what_is_passed_over

_image_caches: dict[object, object] = {}  # by their sizes


def engine_of(loader: Any) -> Engine:
    """Made on first use, because a copy of a loader comes without one."""
    if "_loading_engine" not in vars(loader):
        loader._loading_engine = Engine()
    engine: Engine = loader._loading_engine
    return engine


def begin_epoch(loader: Any) -> DataLoaderIterator:
    engine = engine_of(loader)
    tell_what_is_passed_over(loader)
    job = ready_job(loader, first_epoch=not engine.stats.batches)
    if job.options.image_cache and "image_cache" not in loader._extra_options:
        _keep_image_cache(job)
    sampling = _sampling.describe(loader)
    if loader._succession:
        loader._succession.begin(engine, job, sampling)
    return DataLoaderIterator(loader, engine, job, sampling)


def _keep_image_cache(job: Job) -> None:
    """A cache that was asked for from outside outlives its loader, which a suite may rebuild."""
    if job.options.image_cache not in _image_caches:
        _image_caches[job.options.image_cache] = LoaderCaches().for_epoch(job).images
