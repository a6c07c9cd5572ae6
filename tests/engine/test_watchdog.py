"""The watchdog by itself, with no Paddle."""

import ctypes
import itertools
import mmap
import os
import signal
import time

import pytest

from feedline import Engine, Job, Options, Sampling, WorkerCrashed, WorkerTimeout
from support import faults
from support.bare import Function, NoFramework, begin, firsts, singles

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
    """So long an index does not fit in the channel at once, and only next() sends the rest."""
    sampler = [[str(number).ljust(500_000)] for number in range(3)]
    epoch = begin(int, sampler, num_workers=2, timeout=1, in_order=False)
    time.sleep(1.2)
    assert sorted(firsts(epoch)) == [0, 1, 2]


def test_a_death_after_a_workers_last_batch_is_reported_in_the_next_epoch():
    engine, options = Engine(), Options(num_workers=2, persistent_workers=True)
    job = Job(Function(lambda _: os.getpid()), NoFramework(), options)
    epoch = engine.begin(job, Sampling(singles(3)))
    pids = firsts(epoch)
    victim = next(pids)
    time.sleep(0.3)
    os.kill(victim, signal.SIGKILL)
    time.sleep(0.3)
    assert len(list(pids)) == 2
    with pytest.raises(WorkerCrashed, match="SIGKILL"):
        list(firsts(engine.begin(job, Sampling(singles(3)))))


def test_a_stream_that_dies_while_its_batch_is_prepared_repeats_nothing():
    class Numbers:
        def __iter__(self):
            pid.value = os.getpid()
            return iter(range(6))

    def kill_and_look_ahead(_):
        os.kill(pid.value, signal.SIGKILL)
        time.sleep(0.2)
        epoch.upcoming(2)

    pid = ctypes.c_int.from_buffer(mmap.mmap(-1, 4))
    options = Options(num_workers=1, max_restarts=1)
    job = Job(Numbers(), NoFramework(), options, iterable=True)
    epoch = Engine().begin(job, Sampling(itertools.repeat([None])))
    assert [epoch.next(kill_and_look_ahead).arrays[0].item(), *firsts(epoch)] == list(range(6))
