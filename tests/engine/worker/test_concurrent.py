"""fetch_concurrency and `async def __getitem__`."""

import asyncio
import contextlib
import random
import threading
import time

import numpy as np
import paddle
import pytest

from paddle_ext.io import (
    ConcatDataset,
    DataLoader,
    LoaderError,
    Subset,
    WorkerCrashed,
    WorkerTimeout,
    get_worker_info,
)
from support import faults
from support.data import MODES, Samples, Stream, epochs, identity, report, seed_everything, values
from support.leftovers import wait_until


class Async(Samples):
    async def __getitem__(self, index):
        await asyncio.sleep(0.003 * (index % 3))
        return self.make(index)


class Slow(Samples):
    def __getitem__(self, index):
        time.sleep(0.003 * (index % 3))
        return self.make(index)


both_kinds = pytest.mark.parametrize("kind", [Slow, Async])
all_modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def mixed(index):
    info = get_worker_info()
    return index, paddle.full([2], index) * 2, f"text {index}", info.id if info else -1


def at(bad, fault):
    return lambda index: fault() if index == bad else index


@both_kinds
@all_modes
def test_the_same_batches_as_one_by_one(kind, mode):
    def load(dataset, **options):
        seed_everything(0)
        return epochs(DataLoader(dataset, batch_size=3, shuffle=True, **mode, **options), 2)

    assert load(kind(mixed, 40), fetch_concurrency=7) == load(Samples(mixed, 40))


@pytest.mark.parametrize(
    "wrap", [identity, lambda d: Subset(d, range(8)), lambda d: ConcatDataset([d])]
)
def test_async_needs_no_option(wrap):
    assert values(DataLoader(wrap(Async(identity)), batch_size=3)) == list(range(8))


def test_a_wrapper_may_hide_that_it_is_async():
    dataset = Samples(Async(identity).__getitem__)
    assert values(DataLoader(dataset, batch_size=3, fetch_concurrency=4)) == list(range(8))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "seed": 0}], ids=str
)
@pytest.mark.parametrize("batch_size", [None, 1, 5])
def test_just_so_many_are_under_way_across_batches(options, batch_size):
    together, threads = threading.Barrier(12, timeout=20), set()

    def sample(_):
        threads.add(threading.get_ident())
        together.wait()
        return np.array([len(threads)])

    loader = DataLoader(Samples(sample, 60), batch_size=batch_size, fetch_concurrency=12, **options)
    assert values(loader) == [12] * 60


def test_just_so_many_coroutines_are_under_way():
    class Counts(Samples):
        now = 0

        async def __getitem__(self, _):
            self.now += 1
            seen = self.now
            await asyncio.sleep(0.05)
            self.now -= 1
            return seen

    assert max(values(DataLoader(Counts(None, 60), batch_size=2, fetch_concurrency=12))) == 12


def test_a_client_that_is_tied_to_its_loop_serves_every_epoch_and_loader():
    class Tied(Samples):
        async def __getitem__(self, index):
            loop = vars(self).setdefault("loop", asyncio.get_running_loop())
            return int(loop is asyncio.get_running_loop())

    dataset = Tied(None)
    for mode in ({}, {}, MODES["threads"]):
        assert values(DataLoader(dataset, fetch_concurrency=3, **mode)) == [1] * 8


@both_kinds
@all_modes
def test_an_error_comes_in_its_turn_and_names_its_sample(kind, mode):
    dataset, seen = kind(at(13, faults.exception), 40), []
    with pytest.raises(ValueError) as caught:
        for batch in DataLoader(dataset, batch_size=4, fetch_concurrency=16, **mode):
            seen += values([batch])
    assert seen == list(range(12)) and "while loading sample 13:" in report(caught.value)
    loader = DataLoader(dataset, batch_size=4, fetch_concurrency=16, max_skipped=1, **mode)
    assert values(loader) == [index for index in range(40) if index != 13]
    assert [each.index for each in loader.skipped] == [13]


@both_kinds
@pytest.mark.parametrize("fault", [faults.segfault, faults.exit_hard, faults.exit_softly])
def test_a_crash_in_a_later_batch_names_its_own_sample(kind, fault):
    dataset = kind(at(14, fault), 40)
    with pytest.raises(WorkerCrashed, match=f"(?s)in {fault.__name__}.*while loading sample 14\\."):
        list(DataLoader(dataset, batch_size=4, num_workers=1, fetch_concurrency=16))


def test_a_stack_overflow_on_a_thread_names_its_sample():
    with pytest.raises(WorkerCrashed, match=r"SIGSEGV.*while loading sample 5\."):
        list(DataLoader(Slow(at(5, faults.overflow_stack)), num_workers=1, fetch_concurrency=4))


class Waits(Samples):
    async def __getitem__(self, index):
        await asyncio.sleep(100 if index == 14 else 0.01)
        return index


def sleep_long():
    time.sleep(1.5)


@pytest.mark.parametrize(
    ("dataset", "workers", "line"),
    [
        (Slow(at(14, sleep_long), 40), 1, "in sleep_long"),
        (Slow(at(14, sleep_long), 40), 0, "in sleep_long"),
        (Slow(at(14, faults.hang), 40), 1, "in hang"),
        (Async(at(14, faults.hang), 40), 1, "in hang"),
        (Async(at(14, sleep_long), 40), 1, "in sleep_long"),
        (Waits(None, 40), 0, "await asyncio.sleep"),
    ],
)
def test_a_timeout_names_the_stuck_sample_and_its_stack(dataset, workers, line):
    loader = DataLoader(
        dataset, batch_size=4, num_workers=workers, fetch_concurrency=16, timeout=0.8
    )
    with pytest.raises(WorkerTimeout, match=f"(?s){line}.*while loading sample 14:"):
        list(loader)


def test_a_blocked_event_loop_does_not_stop_the_next_loader():
    release = threading.Event()
    with pytest.raises(WorkerTimeout):
        list(DataLoader(Async(at(2, release.wait)), timeout=0.8))
    assert values(DataLoader(Async(identity), timeout=20)) == list(range(8))
    release.set()


@pytest.mark.parametrize("hidden", [False, True])
def test_an_async_loader_is_refused_on_the_event_loop_and_works_beside_it(hidden):
    def total(dataset):
        return sum(values(DataLoader(dataset, fetch_concurrency=2, timeout=5)))

    class OffTheLoop(Samples):
        async def __getitem__(self, _):
            return await asyncio.to_thread(total, inner)

    inner = Samples(Async(identity).__getitem__) if hidden else Async(identity)
    with pytest.raises(LoaderError, match=r"inside an async def __getitem__.*asyncio\.to_thread"):
        list(DataLoader(Async(lambda _: total(inner), 1)))
    assert values(DataLoader(OffTheLoop(None, 2))) == [28, 28]
    assert values(DataLoader(Async(lambda _: total(Slow(lambda _: time.sleep(0.15) or 1, 1)), 1)))


@pytest.mark.parametrize("is_async", [False, True])
def test_an_exit_on_threads_does_not_wait_for_a_stuck_sample(is_async):
    stuck, release = threading.Event(), threading.Event()

    def sample(index):
        if index:
            stuck.set()
            release.wait(20)
        stuck.wait()
        faults.exit_softly()

    class Stubborn(Samples):
        async def __getitem__(self, index):
            while index and not release.is_set():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.01)
            await asyncio.sleep(0.02)
            faults.exit_softly()

    dataset = Stubborn(None, 2) if is_async else Samples(sample, 2)
    try:
        with pytest.raises(WorkerCrashed, match="exited with exit code"):
            list(DataLoader(dataset, batch_size=2, fetch_concurrency=2, timeout=3))
    finally:
        release.set()


@both_kinds
def test_a_restart_loses_nothing(kind, tmp_path):
    dataset = kind(lambda i: faults.sigkill() if i == 9 and faults.once(tmp_path / "x") else i, 40)
    loader = DataLoader(dataset, batch_size=3, num_workers=2, fetch_concurrency=8, max_restarts=1)
    assert values(loader) == list(range(40))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_seed_holds_and_resumes_where_only_collate_draws(workers):
    def make(**options):
        def collate(samples):
            return np.array(samples) + (random.random() if 7 in samples else 0)

        options |= {"collate_fn": collate, "num_workers": workers, "seed": 3}
        return DataLoader(Slow(identity, 40), batch_size=3, shuffle=True, **options)

    expected, first, second = values(make()), make(fetch_concurrency=8), make(fetch_concurrency=8)
    batches = iter(first)
    start = values([next(batches), next(batches)])
    second.set_state_dict(first.state_dict())
    assert start + values(batches) == expected == start + values(second)


@both_kinds
@pytest.mark.parametrize("workers", [0, 2])
def test_a_seed_is_refused_before_any_batch_that_has_drawn(kind, workers):
    dataset, seen = kind(at(13, np.random.rand), 40), []
    with pytest.raises(ValueError, match=r"seed cannot be used with fetch_concurrency.*\(numpy\)"):
        for batch in DataLoader(
            dataset, batch_size=4, num_workers=workers, fetch_concurrency=8, seed=0
        ):
            seen += values([batch])
    assert seen == list(range(12))


def test_workers_and_threads_draw_differently():
    cv2, held = pytest.importorskip("cv2"), np.random.default_rng(0)
    dataset = Slow(lambda _: [held.random(), cv2.randu(np.zeros(1), 0, 1)[0]], 40)
    batches = list(DataLoader(dataset, batch_size=4, num_workers=2, fetch_concurrency=8))
    assert len(set(values(batches))) == len(set(values(b[1] for b in batches))) == 40


@all_modes
def test_a_break_lets_samples_finish_and_leaves_nothing(mode, tmp_path, no_leftovers):
    def sample(index):
        (tmp_path / str(index)).touch()
        time.sleep(0.1)
        (tmp_path / str(index)).unlink()
        return index

    next(iter(DataLoader(Samples(sample, 200), fetch_concurrency=4, **mode)))
    time.sleep(0.05)
    assert wait_until(lambda: not list(tmp_path.iterdir()))


def test_persistent_workers_after_a_break():
    options = {"num_workers": 2, "persistent_workers": True, "fetch_concurrency": 8}
    loader = DataLoader(Slow(identity, 40), batch_size=3, **options)
    next(iter(loader))
    assert values(loader) == list(range(40))


def test_another_loader_forks_between_samples():
    lock = threading.Lock()

    def locked(index):
        with lock:
            time.sleep(0.002)
        return index

    beside = iter(DataLoader(Samples(locked, 400), batch_size=50, fetch_concurrency=8))
    assert values(DataLoader(Samples(locked), num_workers=2, timeout=20)) == list(range(8))
    assert values(beside) == list(range(400))


def test_the_slowest_sample_is_named():
    loader = DataLoader(Samples(lambda i: time.sleep(0.3 * (i == 5)) or i), fetch_concurrency=4)
    list(loader)
    assert loader.stats()["slowest_samples"][0]["index"] == 5


def test_what_is_refused():
    with pytest.raises(ValueError, match="needs a map-style dataset"):
        DataLoader(Stream(identity), fetch_concurrency=2)
    with pytest.raises(ValueError, match="at most 4096"):
        DataLoader(Samples(identity), fetch_concurrency=5000)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_seed_is_refused_for_a_held_generator(workers):
    held = np.random.default_rng(0)
    dataset = Slow(lambda _: held.random(), 4)
    with pytest.raises(ValueError, match="seed cannot be used with fetch_concurrency"):
        next(
            iter(
                DataLoader(dataset, batch_size=4, num_workers=workers, fetch_concurrency=4, seed=0)
            )
        )


class StartsTasks(Async):
    async def __getitem__(self, index):
        return await asyncio.wait_for(super().__getitem__(index), 30)


class UsesThreads(Slow):
    async def __getitem__(self, index):
        return await asyncio.to_thread(super().__getitem__, index)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [(StartsTasks, sleep_long), (StartsTasks, faults.segfault), (UsesThreads, faults.segfault)],
)
def test_a_task_or_thread_that_a_sample_starts_counts_as_that_sample(kind, fault):
    loader = DataLoader(kind(at(6, fault)), num_workers=1, fetch_concurrency=8, timeout=0.8)
    with pytest.raises((WorkerCrashed, WorkerTimeout), match=f"(?s){fault.__name__}.*sample 6[.:]"):
        list(loader)
