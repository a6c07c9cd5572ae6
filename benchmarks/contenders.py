"""Each loader, set up for speed as its documentation advises, and iterated once an epoch."""

import ctypes
import functools
import importlib
import multiprocessing
import os
import sys

import numpy as np


class Deferred:
    """Makes its loader as the first epoch starts, so that the making is timed too."""

    def __init__(self, kind, *arguments, **options):
        self.loader = functools.cache(lambda: kind(*arguments, **options))

    def __iter__(self):
        return iter(self.loader())


def ours(dataset, workload, workers, **options):
    from paddle_ext.io import DataLoader

    return _paddle_loader(DataLoader, "paddle_ext.vision", dataset, workload, workers, options)


def stock(dataset, workload, workers, cache=False, **options):
    if cache:
        os.environ.update(FLAGS_use_shm_cache="1")
    from paddle.io import DataLoader

    return _paddle_loader(DataLoader, "paddle.vision", dataset, workload, workers, options)


def _paddle_loader(kind, vision, dataset, workload, workers, options):
    if hasattr(dataset, "through"):
        dataset = dataset.through(importlib.import_module(vision))
    settings = workload.settings(dataset) if workload.settings else _common(workload)
    return Deferred(kind, dataset, num_workers=workers, **settings, **options)


def pytorch(dataset, workload, workers, **options):
    import torch

    def collate(samples):
        return torch.utils.data.default_convert(workload.collate_fn(samples))

    # Only tensors travel through its shared memory, so a custom collate must make some.
    settings = _common(workload) | {"collate_fn": collate if workload.collate_fn else None}
    return Deferred(
        torch.utils.data.DataLoader, dataset, num_workers=workers, **settings, **options
    )


persistent_pytorch = functools.partial(pytorch, persistent_workers=True)


def _common(workload):
    return {
        "batch_size": workload.batch_size,
        "collate_fn": workload.collate_fn,
        "shuffle": workload.shuffle,
    }


def stack(samples):
    """Default collation, for the peers that leave it to the user."""
    first = samples[0]
    if isinstance(first, dict):
        return {key: stack([sample[key] for sample in samples]) for key in first}
    if isinstance(first, tuple):
        return [stack(column) for column in zip(*samples, strict=True)]
    return samples if isinstance(first, str) else np.array(samples)


def grain(dataset, workload, workers, processes):
    import grain
    from absl import flags

    flags.FLAGS(sys.argv[:1])
    batches = grain.MapDataset.source(dataset).batch(
        workload.batch_size, batch_fn=workload.collate_fn or stack
    )
    threads = 0 if processes else workers
    loader = batches.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=2 * threads))
    if processes:
        loader = loader.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=2))
    return loader


class Spdl:
    """One stage that fetches and collates, which is quicker than a stage for each."""

    def __init__(self, dataset, workload, workers):
        from spdl.pipeline import PipelineBuilder

        collate = workload.collate_fn or stack

        def batches():
            order = (np.random.permutation if workload.shuffle else np.arange)(len(dataset))
            return order.reshape(-1, workload.batch_size)

        def load(indices):
            return collate([dataset[index] for index in indices.tolist()])

        self.build = lambda: (
            PipelineBuilder()
            .add_source(batches())
            .pipe(load, concurrency=workers, output_order="input")
            .add_sink(2 * workers)
            .build(num_threads=workers)
        )

    def __iter__(self):
        pipeline = self.build()
        with pipeline.auto_stop():
            yield from pipeline


class SpdlBySample(Spdl):
    """A stage that fetches many samples at once, on threads or as coroutines, and keeps order."""

    def __init__(self, dataset, workload, at_once):
        from spdl.pipeline import PipelineBuilder

        self.build = lambda: (
            PipelineBuilder()
            .add_source(range(len(dataset)))
            .pipe(dataset.__getitem__, concurrency=at_once, output_order="input")
            .aggregate(workload.batch_size)
            .pipe(stack)
            .add_sink(4)
            .build(num_threads=at_once + 1)
        )


class Limit:
    """Running processes that fetch each sample and copy its first array once, into warm memory."""

    def __init__(self, dataset, workload, workers):
        self.links = []
        context = multiprocessing.get_context("fork")
        for number in range(workers):
            near, far = context.Pipe()
            indices = range(number, len(dataset), workers)
            arguments = far, dataset, indices, workload.batch_size
            context.Process(target=self.work, args=arguments, daemon=True).start()
            self.links.append(near)

    @staticmethod
    def work(link, dataset, indices, batch_size):
        for setting in (-1, -3):  # glibc keeps what is freed
            ctypes.CDLL(None).mallopt(setting, 32 << 20)
        field = next(iter(dataset[0])) if isinstance(dataset[0], dict) else 0
        largest = max(dataset[index][field].nbytes for index in range(64))
        slab = memoryview(np.ones(batch_size * largest, np.uint8))
        while link.recv():
            for count, index in enumerate(indices):
                source = memoryview(dataset[index][field]).cast("B")
                start = count % batch_size * largest
                slab[start : start + len(source)] = source
            link.send(np.asarray(indices))

    def __iter__(self):
        for link in self.links:
            link.send(True)
        for link in self.links:
            yield {"label": link.recv()}


# A name's part before the comma is its family, and the rest is one of that family's set-ups.
OURS_AND_STOCK = {"paddle_ext": ours, "Paddle": stock}
EVERY_LOADER = {
    **OURS_AND_STOCK,
    "Paddle, shm cache": functools.partial(stock, cache=True),
    "PyTorch": pytorch,
    "PyTorch, persistent": persistent_pytorch,
    "Grain, threads": functools.partial(grain, processes=False),
    "Grain, processes": functools.partial(grain, processes=True),
    "SPDL": Spdl,
    "Limit": Limit,
}
