"""The watchdog by itself, with no Paddle."""

import time

import pytest

from feedline import WorkerCrashed, WorkerTimeout
from support import faults
from support.bare import begin, firsts, singles

pytestmark = pytest.mark.usefixtures("no_leftovers")


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(
    ("fault", "error"), [(faults.hang, WorkerTimeout), (faults.sigkill, WorkerCrashed)]
)
def test_it_names_the_worker_and_the_sample(fault, error, in_order):
    options = {"num_workers": 2, "timeout": 1, "in_order": in_order}
    epoch = begin(lambda index: fault() if index == 3 else index, singles(8), **options)
    with pytest.raises(error, match=r"worker\(\d\).*sample 3"):
        list(firsts(epoch))


@pytest.mark.parametrize("fault", [faults.hang, faults.sigkill])
def test_it_replaces_a_worker(fault, tmp_path):
    def sample(index):
        return fault() if index == 3 and faults.once(tmp_path / "struck") else index

    epoch = begin(sample, singles(8), num_workers=2, timeout=1, max_restarts=1)
    assert list(firsts(epoch)) == list(range(8))


def test_a_long_step_is_no_timeout_though_a_worker_waits_for_its_indices():
    """So many indices do not fit in the channel at once, and only next() sends the rest."""
    sampler = [[start] * 200_000 for start in range(3)]
    epoch = begin(int, sampler, num_workers=2, timeout=1, in_order=False)
    time.sleep(1.2)
    assert sorted(firsts(epoch)) == [0, 1, 2]
