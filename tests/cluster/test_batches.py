"""Workers on other nodes give what forked ones give."""

import collections
import copy
import json
import os
import random
import socket
import time

import numpy as np
import pytest
import ray
from PIL import Image

from paddle_ext.io import DataLoader, SharedList, shared_cache
from support.data import Samples, Stream, augmented, epochs, plain, seed_everything, values

pytestmark = pytest.mark.usefixtures("no_actor_stays")


def on_ray(dataset, **options):
    return DataLoader(dataset, **{"num_workers": 2, "start_method": "ray"} | options)


class Forgetful:
    """A worker leaves marks in its array, its generator and its class."""

    calls = 0

    def __init__(self):
        self.rng, self.table, self.offset = np.random.default_rng(1), np.zeros((200, 100)).T, 0

    def __len__(self):
        return 12

    def __getitem__(self, index):
        Forgetful.calls += 1
        self.table += 1
        return self.table + self.offset, self.rng.random(), Forgetful.calls


def third_fails(index):
    return 1 // (index % 3)


def odd_arrays(index):
    """Small batches share their calls, and every seventh is cut into slices."""
    size = 400_000 if index % 7 == 0 else 2
    dates = np.arange(size).astype("datetime64[D]")
    return dates, np.full(size, str(index)), np.ones((0, 3)), np.array(index), ["text"] * size


def test_the_same_bits_as_fork(tmp_path):
    """One test, so that its loaders share their actors."""
    Point = collections.namedtuple("Point", "x y")
    shuffled = {"batch_size": 3, "shuffle": True}
    np.memmap(tmp_path / "tokens", np.int32, "w+", shape=300_000_000)[:99] = range(99)
    tokens = np.memmap(tmp_path / "tokens", np.int32, "r", offset=8)[3:]  # too large to be sent
    cases = [
        (Samples(lambda index: np.array(tokens[index : index + 4])), shuffled),
        (Samples(augmented, 20), shuffled),
        (Samples(augmented, 20), shuffled | {"seed": 3}),
        (Samples(augmented, 20), shuffled | {"persistent_workers": True}),
        (Samples(augmented, 20), {"worker_init_fn": lambda number: random.seed(number)}),
        (Stream(augmented, 21), {"batch_size": 2}),
        (Stream(augmented, 21), {"batch_size": 2, "seed": 3}),
        (Samples(third_fails, 20), shuffled | {"max_skipped": 7}),
        (Samples(lambda index: {"text": str(index), "at": Point(index, 0.5)}), shuffled),
        (Samples(lambda index: np.full(300_000, index)), shuffled | {"fetch_concurrency": 4}),
        (Samples(lambda index: np.arange(9_000_000) + index, 2), {}),  # it travels in pieces
        (Samples(odd_arrays, 60), {"batch_size": None}),
        (SharedList({"number": number} for number in range(20)), shuffled),
        (Forgetful(), {"batch_size": 2}),
    ]
    loaders = []
    for dataset, options in cases:
        results = []
        for method in ("fork", "ray"):
            seed_everything(5)
            loaders.append(on_ray(dataset, start_method=method, **options))
            results.append([epochs(loaders[-1], 2), random.random(), np.random.rand()])
        assert results[0] == results[1], options
        assert loaders[-1].stats()["samples"] == loaders[-2].stats()["samples"] > 0


def test_actors_are_kept_and_shared_and_read_the_dataset_anew(pair, monkeypatch):
    dataset = Samples(lambda _: (os.getppid(), socket.gethostname(), os.environ["STAGE"]), 6)
    loader, seen = on_ray(dataset, num_workers=6, batch_size=None), []
    for stage in "ab":
        monkeypatch.setenv("STAGE", stage)
        seen.append(list(loader))
    actors = {(pid, node) for pid, node, _ in seen[0]}
    assert len(actors) == 6 and {node for _, node in actors} == {node.name for node in pair}
    assert sorted(seen[1]) == sorted([*actor, "b"] for actor in actors)
    # No CPU is free now: for a second iterator, a validation loader, or a break.
    dataset.make = lambda index: index
    first, second = iter(loader), iter(loader)
    assert next(first) == 0 and values(on_ray(Samples(int, 5))) == [0, 1, 2, 3, 4]
    assert list(second) == list(range(6)) and next(first) == 1
    del first
    assert list(loader) == list(range(6))


def test_resuming_order_concurrency_and_kept_tensors():
    for kind in (Samples, Stream):
        loader = on_ray(kind(augmented, 24), batch_size=2, seed=1)
        batches = iter(loader)
        for _ in range(5):
            next(batches)
        resumed = copy.copy(loader)
        resumed.set_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert epochs(resumed) == [[plain(batch) for batch in batches]]

    slow_start = Samples(lambda index: time.sleep(index == 0) or index)
    order = values(on_ray(slow_start, in_order=False))
    assert sorted(order) == list(range(8)) != order

    def overlapping(_):
        began = time.monotonic()
        time.sleep(0.5)
        return began, time.monotonic()

    spans = list(on_ray(Samples(overlapping), batch_size=None, num_workers=1, fetch_concurrency=8))
    assert max(began for began, _ in spans) < min(ended for _, ended in spans)

    kept = list(on_ray(Samples(lambda index: np.full(300_000, index, np.float32), 40)))
    for batch in kept:
        batch.scale_(2)
    assert [set(batch.numpy().flat[::999]) for batch in kept] == [{2 * n} for n in range(40)]


def test_a_dataset_travels_once_to_a_node_and_batches_bypass_the_store(pair):
    table, records = np.ones(40_000_000, np.uint8), SharedList([bytes(1_000_000)] * 40)
    dataset = Samples(lambda index: int(table[index]) + len(records[index]), 12)
    loader, before = on_ray(dataset, num_workers=6), [node.received_bytes() for node in pair]
    for dataset.epoch in range(3):
        assert values(loader) == [1_000_001] * 12
    for node, earlier in zip(pair, before, strict=True):
        assert 80e6 < node.received_bytes() - earlier < 100e6
        assert len(node.memory_files("paddle_ext-cargo")) == 2

    def store_in_use():
        name = "object_store_memory"
        return ray.cluster_resources()[name] - ray.available_resources()[name]

    large, before = on_ray(Samples(lambda _: np.ones(30_000_000, np.uint8), 8)), store_in_use()
    assert max(time.sleep(0.1) or store_in_use() for _ in large) < before + 1e6


def test_each_node_has_one_cache(pair, tmp_path):
    for number in range(4):
        Image.new("RGB", (64, 64), (number, 0, 0)).save(tmp_path / f"{number}.png")

    @shared_cache("1MB")
    def first_caller(_):
        return os.getpid()

    def sample(index):
        image = np.asarray(Image.open(tmp_path / f"{index % 4}.png").convert("RGB"))
        return image, socket.gethostname(), first_caller(0)

    loader = on_ray(Samples(sample, 4), num_workers=4, batch_size=None, image_cache="10MB")
    list(loader)
    later = [*loader, *loader]
    assert [int(image[0, 0, 0]) for image, _, _ in later] == [0, 1, 2, 3] * 2
    assert len({(node, pid) for _, node, pid in later}) == len({node for _, node, _ in later})
    assert all(len(node.memory_files("paddle_ext-cache")) in (0, 2) for node in pair)
    stats = loader.stats()
    assert stats["image_cache_hits"] + stats["image_cache_misses"] == 12
    assert stats["image_cache_hits"] >= 4 and stats["image_cache_bytes"] > 4 * 64 * 64 * 3
