"""Each kind of fault in each place where it can occur. After each, nothing is left and all works."""

import os
import signal
import threading
import time
from multiprocessing.util import Finalize

import numpy as np
import pytest
from paddle.io import get_worker_info

from paddle_ext.io import DataLoader, LoaderError, WorkerCrashed, WorkerTimeout
from support import faults
from support.data import Samples, Stream, block, report, values
from support.leftovers import wait_until, workers

LENGTH = 40
FAULTS = {
    "exception": (faults.exception, ValueError, "caught ValueError"),
    "exit": (faults.exit_softly, WorkerCrashed, "exit code 3"),
    "hard exit": (faults.exit_hard, WorkerCrashed, "exit code 4"),
    "segfault": (faults.segfault, WorkerCrashed, "SIGSEGV"),
    "bus error": (faults.bus_error, WorkerCrashed, "SIGBUS"),
    "SIGKILL": (faults.sigkill, WorkerCrashed, "SIGKILL"),
    "hang": (faults.hang, WorkerTimeout, "is stuck"),
    "unpicklable": (threading.Lock, LoaderError, "batch[1] cannot be pickled"),
}
PLACES = {
    "start": "worker_init_fn",
    "fetch": "while loading sample",
    "collate": "while collating",
    "write": "while handing over",
    "idle": "while idle",
    "shutdown": None,
}
CASES = [
    (fault, place)
    for fault in FAULTS
    for place in PLACES
    if (fault != "unpicklable" or place in ("fetch", "collate"))
    and (place != "idle" or fault not in ("exception", "exit"))  # only signal handlers run then
]


class StrikesWhenWritten:
    def __init__(self, strike):
        self.strike = strike

    def __reduce__(self):
        self.strike()
        return int, ()


def faulty_loader(fault, place, kind, persistent, marker, method):
    def strike(here):
        return fault() if here == place and faults.once(marker) else None

    def init(number):
        if number == 1:
            strike("start")
        if number == 1 and method != "thread":
            signal.signal(signal.SIGUSR1, lambda *_: strike("idle"))
            Finalize(None, strike, ["shutdown"], exitpriority=0)
            (marker.parent / "pid").write_text(str(os.getpid()))

    def sample(index):
        return block(index), strike("fetch") if index == 5 else None

    def collate(samples):
        ((array, extra),) = samples
        if array[0] == 5:
            extra = extra or strike("collate") or StrikesWhenWritten(lambda: strike("write"))
        return array[None], extra

    return DataLoader(
        kind(sample, LENGTH),
        collate_fn=collate,
        num_workers=2,
        worker_init_fn=init,
        persistent_workers=persistent,
        start_method=method,
        timeout=1 if fault is faults.hang else 30,
    )


@pytest.mark.parametrize("persistent", [False, True], ids=["fresh", "persistent"])
@pytest.mark.parametrize("kind", [Samples, Stream], ids=["map", "iterable"])
@pytest.mark.parametrize(("name", "place"), CASES)
def test_fault(name, place, kind, persistent, tmp_path, no_leftovers):
    check_fault(name, place, kind, persistent, "fork", tmp_path)


# Each new interpreter imports Paddle, so the other start methods get a sample of the matrix.
@pytest.mark.parametrize(
    ("name", "place", "kind", "persistent", "method"),
    [
        ("exception", "start", Stream, False, "forkserver"),
        ("hard exit", "collate", Samples, True, "forkserver"),
        ("hang", "fetch", Stream, False, "forkserver"),
        ("SIGKILL", "write", Samples, False, "forkserver"),
        ("bus error", "fetch", Stream, True, "spawn"),
        ("exception", "collate", Stream, True, "thread"),
        ("exception", "start", Samples, False, "thread"),
        ("exit", "fetch", Samples, True, "thread"),
    ],
)
@pytest.mark.long
def test_fault_under_another_start_method(
    name, place, kind, persistent, method, tmp_path, no_leftovers
):
    check_fault(name, place, kind, persistent, method, tmp_path)


def check_fault(name, place, kind, persistent, method, tmp_path):
    fault, error_type, words = FAULTS[name]
    marker, before = tmp_path / "struck", workers()
    loader = faulty_loader(fault, place, kind, persistent, marker, method)
    if place == "shutdown":
        # Every batch has been delivered, so there is nothing to report.
        assert values(loader) == list(range(LENGTH))
        if persistent:
            loader = faulty_loader(fault, place, kind, persistent, marker, method)
        assert marker.exists()
    else:
        if (name, place) == ("exception", "write"):
            error_type, words = LoaderError, "cannot be pickled"
        seen = []
        with pytest.raises(error_type) as caught:
            for batch in loader:
                seen += values([batch])
                if place == "idle" and len(seen) == 2:
                    time.sleep(0.1)
                    os.kill(int((tmp_path / "pid").read_text()), signal.SIGUSR1)
                    assert wait_until(marker.exists)
        text = report(caught.value)
        assert seen == list(range(len(seen)))
        assert type(caught.value) is error_type
        assert words in text and "DataLoader worker(1)" in text
        assert PLACES["write" if name == "unpicklable" else place] in text
        if error_type in (WorkerCrashed, WorkerTimeout) and name != "SIGKILL":
            assert f"in {fault.__name__}" in text
        if error_type in (ValueError, LoaderError) and place != "start":
            assert len(seen) == 5
    assert len(workers() - before) == (method == "forkserver")
    assert values(loader) == list(range(LENGTH))


@pytest.mark.parametrize(
    ("fault", "name"), [(faults.abort, "SIGABRT"), (faults.overflow_stack, "SIGSEGV")]
)
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.long
def test_a_crash_under_each_start_method(fault, name, method, no_leftovers):
    dataset = Samples(lambda index: fault() if index == 3 else index)
    with pytest.raises(WorkerCrashed, match=rf"(?s){name}.*sample 3.*in {fault.__name__}"):
        list(DataLoader(dataset, num_workers=1 if method == "spawn" else 2, start_method=method))


def test_a_bus_error_in_the_copy_names_the_file(no_leftovers):
    dataset = Samples(lambda _: np.frombuffer(faults.truncated_mapping(), np.uint8))
    with pytest.raises(WorkerCrashed, match=r"memory-mapped file .*truncated-"):
        list(DataLoader(dataset, num_workers=1, batch_size=None))


def test_a_crash_is_not_held_up_by_a_stuck_worker(no_leftovers):
    dataset = Samples(lambda _: faults.segfault() if get_worker_info().id else faults.hang())
    with pytest.raises(WorkerCrashed, match=r"worker\(1\)"):
        list(DataLoader(dataset, num_workers=2))


def test_a_crash_is_noticed_though_a_grandchild_holds_the_descriptors(no_leftovers):
    def sample(_):
        if os.fork() == 0:
            faults.hang()
        faults.sigkill()

    with pytest.raises(WorkerCrashed, match="SIGKILL"):
        list(DataLoader(Samples(sample), num_workers=1))


def test_a_persistent_worker_that_died_between_epochs(no_leftovers):
    before = workers()
    loader = DataLoader(Samples(block), num_workers=2, persistent_workers=True)
    list(loader)
    os.kill(min(workers() - before), signal.SIGKILL)
    with pytest.raises(WorkerCrashed, match="SIGKILL"):
        list(loader)
    assert values(loader) == list(range(8))


def test_a_stopped_worker_times_out(no_leftovers):
    dataset = Samples(lambda _: os.kill(os.getpid(), signal.SIGSTOP))
    with pytest.raises(WorkerTimeout, match="stopped by a signal while loading sample 0"):
        list(DataLoader(dataset, num_workers=1, timeout=0.5))


def test_a_stall_is_logged_once_and_waited_out(monkeypatch, caplog, no_leftovers):
    monkeypatch.setattr("feedline.watchdog.STALL_SECONDS", 0.3)

    def dawdle(index):
        time.sleep(1.2 * index)
        return index

    assert values(DataLoader(Samples(dawdle, 2), num_workers=1)) == [0, 1]
    (line,) = caplog.messages
    assert "worker(0)" in line and "sample 1" in line and "in dawdle" in line and "\n" not in line
