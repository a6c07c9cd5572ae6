"""Prints how near 32 workers on 4 nodes come to their limit. It asserts nothing about time."""

import contextlib
import time

import numpy as np
import psutil

from cluster import nodes
from cluster.test_speed import measure
from paddle_ext.io import DataLoader


class Sleepy:
    """As slow as a detection reader, without using the cores that this machine lacks."""

    seconds, batch_size = 0.02, 8

    def __len__(self):
        return 32 * self.batch_size * 40

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return {"values": np.full(256, index, np.float32), "label": index}


def test_scaling(head, capsys):
    dataset, workers = Sleepy(), 32
    with nodes.running(4, workers // 4) as started:
        loader = DataLoader(
            dataset, batch_size=dataset.batch_size, num_workers=workers, start_method="ray"
        )
        measure(loader, dataset)  # 32 actors import Paddle on this machine's few cores
        assert [len(node.workers()) >= workers // 4 for node in started] == [True] * 4
        for delay in (0, 0.005):
            with contextlib.ExitStack() as links:
                for node in started if delay else ():
                    links.enter_context(node.delayed(delay))
                began = time.perf_counter()
                rate, _ = measure(loader, dataset)
                whole = len(dataset) / (time.perf_counter() - began)
            limit = workers / dataset.seconds
            with capsys.disabled():
                print(
                    f"\n{workers} workers on 4 nodes, {delay * 1000:g} ms each way: {rate:,.0f}"
                    f" samples/s, {rate / limit:.0%} of the limit; {whole / limit:.0%} over the whole"
                    f" epoch ({psutil.cpu_count()} cores)"
                )
