import json
import time

import numpy as np
import pytest

from paddle_ext.io import DataLoader
from support.data import MODES, Samples, Stream, block


@pytest.mark.parametrize("mode", MODES)
def test_time_is_put_where_it_went(mode):
    def sample(index):
        time.sleep({5: 0.4, 2: 0.2}.get(index, 0))
        return block(index)

    def collate(rows):
        time.sleep(0.05)
        return np.stack(rows)

    loader = DataLoader(
        Samples(sample),
        batch_sampler=np.arange(8)[::-1].reshape(4, 2),
        collate_fn=collate,
        **MODES[mode],
    )
    list(loader)
    stats = json.loads(json.dumps(loader.stats()))
    assert (stats["batches"], stats["samples"]) == (4, 8)
    assert (
        stats["fetch_seconds"] >= 0.59
        and stats["collate_seconds"] >= 0.2
        and stats["wait_seconds"] > 0
    )
    assert [each["index"] for each in stats["slowest_samples"][:2]] == [5, 2]
    assert (stats["shared_memory_bytes"] > 0) == (mode == "fork")


def test_a_slow_loop_leaves_the_workers_idle():
    loader = DataLoader(Samples(block), num_workers=1)
    for _ in loader:
        time.sleep(0.05)
    assert loader.stats()["idle_seconds"] > 0.1


@pytest.mark.parametrize("kind", [Samples, Stream])
def test_an_outlier_shows_among_samples_too_quick_to_time(kind):
    loader = DataLoader(
        kind(lambda index: time.sleep(0.3) or 0 if index == 7777 else index, 10_000), batch_size=100
    )
    list(loader)
    slowest = loader.stats()["slowest_samples"]
    assert slowest[0]["index"] == 7777 and len(slowest) == 10


def test_a_batch_that_loses_all_its_samples_is_not_counted():
    loader = DataLoader(Samples(lambda index: 1 / (index // 2)), batch_size=2, max_skipped=2)
    assert len(list(loader)) == loader.stats()["batches"] == 3
