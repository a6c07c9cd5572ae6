import gc
import multiprocessing
import os
import random
import signal
import subprocess
import tempfile
import threading
import time
import warnings

import numpy as np
import pytest
import threadpoolctl
from paddle.io import get_worker_info

from paddle_ext.io import DataLoader
from support.data import Samples, Stream, block, identity, values
from support.scripts import run

pytestmark = pytest.mark.usefixtures("no_leftovers")


@pytest.mark.parametrize("mode", ["rb", "r+b", "a+b", "r+", "temporary", "descriptor"])
def test_each_worker_has_its_own_file_offset(tmp_path, mode):
    path = tmp_path / "records"
    np.arange(4000).tofile(path)
    with (
        tempfile.TemporaryFile(buffering=0)
        if mode == "temporary"
        else open(path, mode.replace("descriptor", "rb")) as file
    ):
        if mode == "temporary":
            file.write(path.read_bytes())
        file.seek(16)
        source = file.fileno() if mode == "descriptor" else file

        def read(index):
            fd = source if mode == "descriptor" else source.fileno()
            os.lseek(fd, 8 * index, os.SEEK_SET)
            os.sched_yield()
            return np.frombuffer(os.read(fd, 8), np.int64)

        assert values(DataLoader(Samples(read, 4000), batch_size=100, num_workers=4)) == list(
            range(4000)
        )
        assert file.tell() == 16


@pytest.mark.parametrize("mode", ["w", "w+", "a"])
def test_workers_that_log_to_one_file_lose_no_lines(tmp_path, mode):
    with open(tmp_path / "log", mode) as log:
        print(-1, file=log, flush=True)
        list(
            DataLoader(Samples(lambda index: print(index, file=log, flush=True), 50), num_workers=2)
        )
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(-1, 50))


def test_openmp_that_the_parent_has_used(tmp_path):
    source = "int team() { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\nn++; return n; }"
    library = tmp_path / "team.so"
    subprocess.run(
        ["gcc", "-xc", "-", "-fopenmp", "-shared", "-fPIC", "-o", library],
        input=source,
        text=True,
        check=True,
    )
    run(f"""
        import ctypes
        from support.data import Samples, values
        team = ctypes.CDLL({str(library)!r}).team
        assert team() == 3
        assert values(DataLoader(Samples(lambda _: team(), 4), num_workers=2, timeout=20)) == [1] * 4
        assert team() == 3
    """)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_thread_pools_do_not_oversubscribe(method):
    import cv2

    def pools(_=None):
        cv2.GaussianBlur(np.zeros((900, 900), np.uint8), (9, 9), 0)
        assert (np.ones((300, 300)) @ np.ones((300, 300)))[0, 0] == 300
        return [
            cv2.getNumThreads(),
            *(each["num_threads"] for each in threadpoolctl.threadpool_info()),
        ]

    before = pools()
    for counts in DataLoader(
        Samples(pools, 4), batch_size=None, num_workers=2, timeout=30, start_method=method
    ):
        assert set(counts) == {1}
    assert sorted(pools()) == sorted(before)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_the_parents_signal_handlers_do_not_run_in_workers(tmp_path, number):
    previous = signal.signal(number, lambda *_: (tmp_path / "ran").touch())
    try:
        loader = DataLoader(Samples(lambda _: os.kill(os.getpid(), number), 1), num_workers=1)
        if number == signal.SIGTERM:
            with pytest.raises(RuntimeError, match="SIGTERM"):
                list(loader)
        else:
            assert list(loader) == [[None]]
    finally:
        signal.signal(number, previous)
    assert not (tmp_path / "ran").exists()


def test_workers_do_not_finalize_the_parents_garbage(tmp_path):
    class Garbage:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    gc.disable()
    try:
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        list(DataLoader(Samples(lambda _: gc.collect(), 1), num_workers=1))
    finally:
        gc.enable()
    gc.collect()
    assert os.listdir(tmp_path) == [str(os.getpid())]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_objects_in_the_dataset(method):
    run(f"""
        import multiprocessing
        from support.data import Samples
        context = multiprocessing.get_context({method!r})
        with multiprocessing.get_context("fork").Manager() as manager:
            count, seen, queue = context.Value("i"), manager.list(), context.Queue()
            def sample(index):
                with count.get_lock():
                    count.value += 1
                seen.append(index)
                queue.put(index)
            list(DataLoader(Samples(sample), num_workers=2, start_method={method!r}))
            assert count.value == 8
            assert sorted(seen) == sorted(queue.get(timeout=5) for _ in range(8)) == list(range(8))
    """)


def test_a_break_leaves_no_shared_lock_held():
    lock = multiprocessing.get_context("fork").Lock()

    def locked(index):
        with lock:
            time.sleep(0.02)
        return index

    for _ in range(3):
        next(iter(DataLoader(Samples(locked, 99), num_workers=2, timeout=20)))
    assert lock.acquire(timeout=0)


def test_a_dataset_that_starts_processes_and_loaders():
    def sample(index):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            number = pool.apply(abs, [-index])
        return number + sum(values(DataLoader(Samples(block, 3), num_workers=1)))

    assert values(DataLoader(Samples(sample, 3), num_workers=2)) == [3, 4, 5]


def test_a_loader_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(
        target=lambda: started.append(iter(DataLoader(Samples(block, 50), num_workers=2)))
    )
    thread.start()
    thread.join()
    time.sleep(0.5)
    assert values(started[0]) == list(range(50))


def test_the_user_forks_while_holding_batches():
    run("""
        from support.data import Samples, block, values
        loader = DataLoader(Samples(block, 200), num_workers=2)
        iterator = iter(loader)
        held = [next(iterator) for _ in range(4)]
        near, far = os.pipe()
        if os.fork() == 0:
            os.read(near, 1)
            assert values(held) == [0, 1, 2, 3], "the parent reused a child's batches"
            try:
                next(iterator)
            except LoaderError:
                assert values(loader) == list(range(200))
                sys.exit(7)
        del held
        rest = [values([next(iterator)])[0] for _ in range(100)]
        os.write(far, b".")
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        assert rest + values(iterator) == list(range(4, 200))
    """)


def test_a_program_that_ignores_sigchld():
    run("""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(3):
            assert len(list(DataLoader([1, 2, 3], num_workers=2))) == 3
    """)


class Holder(Samples):
    def __init__(self, rng, draws=True):
        super().__init__(identity)
        self.transforms, self.draws = [{"rng": rng}], draws

    def __getitem__(self, index):
        return self.transforms[0]["rng"].random() if self.draws else index


@pytest.mark.parametrize(
    "rng", [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]
)
def test_one_warning_about_a_generator_that_workers_share(rng):
    loader = DataLoader(Holder(rng), num_workers=2)
    with pytest.warns(UserWarning, match=r"dataset.transforms\[0\]\['rng'\].*seed=") as caught:
        first, second = values(loader), values(loader)
    assert len([each for each in caught if each.category is UserWarning]) == 1
    assert first == second and first[0] == first[1]


def test_no_warning_where_a_generator_does_no_harm():
    def reseed(number):
        get_worker_info().dataset.transforms[0]["rng"].seed(number)

    rng = random.Random(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for dataset, options in [
            (Holder(rng, draws=False), {}),
            (Holder(rng), {"worker_init_fn": reseed}),
            (Holder(rng), {"seed": 0}),
            (Stream(lambda _: rng.random()), {}),
        ]:
            assert len(list(DataLoader(dataset, num_workers=2, **options))) == 8


def test_an_exception_leaves_no_shared_lock_held():
    lock, locked = (
        getattr(multiprocessing.get_context("fork"), kind)() for kind in ("Lock", "Event")
    )

    def sample(index):
        if index == 0:
            locked.wait()
            raise KeyError(index)
        with lock:
            locked.set()
            time.sleep(0.3)

    with pytest.raises(KeyError):
        list(DataLoader(Samples(sample, 2), num_workers=2))
    assert lock.acquire(timeout=0)
