import subprocess
import sys

import pytest

import scenarios

CASES = [(title, name) for title, (_, _, names) in scenarios.SCENARIOS.items() for name in names]


@pytest.mark.parametrize("part", ["scenarios"])
@pytest.mark.parametrize(("title", "contender"), CASES)
def test_scenario(benchmark, part, title, contender):
    def run():
        command = [sys.executable, scenarios.__file__, title, contender]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    figure = float(benchmark.pedantic(run).split()[-1])
    benchmark.extra_info.update(figure=figure, unit=scenarios.SCENARIOS[title][1])
