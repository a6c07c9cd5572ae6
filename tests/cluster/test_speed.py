"""Prints the figures of docs/performance.md. It asserts only that all the samples have come."""

import statistics
import time

import numpy as np
import psutil
import pytest
import ray

from paddle_ext.io import DataLoader
from support.leftovers import wait_until

TURNS = 5
WORKERS = 2


class Images:
    batch_size = 32

    def __init__(self, dtype, length):
        self.dtype, self.length = dtype, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return {"image": np.full((3, 224, 224), index % 251, self.dtype), "label": index}


class Tokens:
    batch_size = 32

    def __len__(self):
        return 192_000

    def __getitem__(self, index):
        ids = np.full(128, index, np.int64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "label": index}


class Load:
    """The same work as a stage of Ray Data."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __call__(self, rows):
        samples = [self.dataset[index] for index in rows["id"].tolist()]
        return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def ray_data(dataset, batches_per_block):
    size = dataset.batch_size
    rows = ray.data.range(
        len(dataset), override_num_blocks=len(dataset) // size // batches_per_block
    )
    pool = ray.data.ActorPoolStrategy(size=WORKERS)
    rows = rows.map_batches(Load, fn_constructor_args=[dataset], batch_size=size, compute=pool)
    return rows.iter_batches(batch_size=size, prefetch_batches=4)


def measure(batches, dataset):
    """Samples a second, and this process's CPU time a batch, with the start of workers left out.

    The epochs are long, since batches that are made ahead before the clock starts count as well.
    """
    wait_until(lambda: psutil.cpu_percent(0.5) < 25, 20)  # Ray is busy for a while after an epoch
    labels, marks = [], []
    for batch in batches:
        labels += np.asarray(batch["label"]).tolist()
        marks.append((time.perf_counter(), time.process_time(), len(labels)))
    assert sorted(labels) == list(range(len(dataset)))
    seconds, cpu, samples = np.subtract(marks[-1], marks[len(marks) // 5])
    return samples / seconds, cpu / samples * dataset.batch_size


@pytest.mark.parametrize(
    "name, dataset, block_sizes",
    [
        ("uint8 images", Images(np.uint8, 25_600), [4, 10]),
        ("float32 images", Images(np.float32, 5120), [1, 4]),
        ("token dicts", Tokens(), [20, 100]),
    ],
    ids=["uint8", "float32", "tokens"],
)
def test_beside_ray_data(pair, name, dataset, block_sizes, capsys):
    """Ray Data's figure is that of its better size of block."""
    ray.data.DataContext.get_current().enable_progress_bars = False
    loader = DataLoader(
        dataset, batch_size=dataset.batch_size, num_workers=WORKERS, start_method="ray"
    )
    ours, theirs = [], {size: [] for size in block_sizes}
    for _ in range(TURNS):
        ours.append(measure(loader, dataset))
        for size, rates in theirs.items():
            rates.append(measure(ray_data(dataset, size), dataset)[0])
    peers = {size: round(statistics.median(rates)) for size, rates in theirs.items()}
    rate, cpu = np.median(ours, axis=0)
    with capsys.disabled():
        print(
            f"\n{name}: {rate:,.0f} samples/s, {rate / max(peers.values()):.2f}x Ray Data"
            f" (by batches a block: {peers}); {cpu * 1000:.2f} ms of the training process's CPU"
            " a batch"
        )
