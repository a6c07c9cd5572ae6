"""Whole epochs of each workload on each contender. report.py turns the results into ratios."""

import statistics

import pytest

from contenders import CONTENDERS
from paddle_ext._cli.cpus import usable_cpus
from runner import Runner
from workloads import AGAINST_PEERS, AGAINST_STOCK, WORKLOADS

TIMED_SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 2, 3, 9

# Stock's workers do not survive batches of Tensors.
FAIL = {("tensor-samples", "Paddle", 2), ("tensor-dataset", "Paddle", 2)}

CASES = [
    *((workload, contender, 2) for workload in AGAINST_PEERS for contender in CONTENDERS),
    *(
        (workload, contender, 0)
        for workload in AGAINST_PEERS
        for contender in ("paddle_ext", "Paddle", "PyTorch")
    ),
    *(
        (workload, contender, workers)
        for workload in AGAINST_STOCK
        for workers in (2, 0)
        for contender in ("paddle_ext", "Paddle")
        if (workload, contender, workers) not in FAIL
    ),
    *(
        (workload, contender, workers)
        for workload in ("tokens", "jpeg")
        for workers in (1, 4, 8, 16)
        for contender in ("paddle_ext", "PyTorch")
        if workers <= usable_cpus()
    ),
]


@pytest.mark.parametrize(("workload", "contender", "workers"), CASES)
def test_epoch(benchmark, workload, contender, workers):
    length = WORKLOADS[workload].length
    with Runner(contender, workload, workers) as runner:
        runner.epoch()
        cold = runner.epochs.pop()["seconds"]
        rounds = min(max(int(TIMED_SECONDS / cold), FEWEST_ROUNDS), MOST_ROUNDS)
        cpu_before = runner.cpu_seconds()
        benchmark.pedantic(runner.epoch, rounds=rounds)
        cpu = runner.cpu_seconds() - cpu_before
        memory = runner.peak_memory_of_epoch()

    def median(name):
        return statistics.median(epoch[name] for epoch in runner.epochs)

    benchmark.extra_info.update(
        rate=length / median("seconds"),
        cold_rate=length / cold,
        cpu_seconds=cpu / rounds / length,
        consumer_seconds=median("consumer_seconds"),
        first_batch_seconds=median("first_batch_seconds"),
        memory_bytes=memory,
    )
