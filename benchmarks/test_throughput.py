"""Whole epochs of each workload on each contender. report.py turns the results into tables."""

import pytest

from catalogue import PARTS
from compare import compare
from paddle_ext._cli.cpus import usable_cpus

CASES = [
    pytest.param(part, workload, workers, contenders, id=f"{part}-{workload}-{workers}")
    for part, cases in PARTS.items()
    for workload, workers, contenders in cases
    if part != "scaling" or workers <= usable_cpus()
]


@pytest.mark.parametrize(("part", "workload", "workers", "contenders"), CASES)
def test_epochs(benchmark, part, workload, workers, contenders):
    benchmark.extra_info["results"] = benchmark.pedantic(compare, (workload, workers, contenders))
