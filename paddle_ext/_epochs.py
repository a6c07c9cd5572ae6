"""Begins a loader's epochs, on the engine that it keeps."""

import collections
from typing import Any

from feedline import Engine, Job, LoaderCaches, reports

from . import _sampling
from ._iterator import DataLoaderIterator
from ._jobs import ready_job
from ._options import tell_what_is_passed_over

_image_caches: dict[object, object] = {}  # by their sizes
_first_shuffles = collections.Counter[object]()


def engine_of(loader: Any) -> Engine:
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
    seeded_from_outside = job.options.seed is not None and "seed" not in loader._extra_options
    if seeded_from_outside and sampling.random and not engine.stats.batches:
        _note_first_shuffle(loader)
    return DataLoaderIterator(loader, engine, job, sampling)


def _note_first_shuffle(loader: Any) -> None:
    """A script that rebuilds its loader for each epoch would train on the first one every time."""
    alike = type(loader.dataset).__qualname__
    _first_shuffles[alike] += 1
    if _first_shuffles[alike] == 3:  # twice may be a look at one batch, and then training
        reports.log.warning(reports.rebuilt_under_a_seed())


def _keep_image_cache(job: Job) -> None:
    """One that was asked for from outside outlives its loader, which a suite may rebuild often."""
    if job.options.image_cache not in _image_caches:
        _image_caches[job.options.image_cache] = LoaderCaches().for_epoch(job).images
