import contextlib
import gc
import http.server
import logging.handlers
import multiprocessing
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time

import numpy as np
import pytest
import requests
import threadpoolctl

from paddle_ext.io import DataLoader
from support.data import Samples, block, report, values
from support.scripts import python, run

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


@pytest.mark.parametrize("mode", ["w", "w+", "w+b", "a", "r+"])
def test_workers_that_log_to_one_file_lose_no_lines(tmp_path, mode):
    def note(index):
        log.write(b"%d\n" % index if "b" in mode else f"{index}\n")
        log.flush()

    (tmp_path / "log").write_text("-" * 9 * (mode == "r+"))
    with open(tmp_path / "log", mode) as log:
        note(-1)
        list(DataLoader(Samples(note, 50), num_workers=2))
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
        if number == signal.SIGTERM:  # which a worker that sends it to itself does not outlive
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
    assert lock.acquire(timeout=5)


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


@pytest.mark.parametrize("kind", ["binary", "text", "descriptor"])
@pytest.mark.parametrize("rewound", [False, True], ids=["at its end", "rewound"])
def test_seek_with_read_and_write_in_a_file_that_a_large_dataset_holds(tmp_path, kind, rewound):
    def edit(index):
        if kind == "descriptor":
            os.lseek(file.fileno(), 8 * index, os.SEEK_SET)
            time.sleep(2e-4)
            return int(os.read(file.fileno(), 7))
        file.seek(8 * index)
        time.sleep(2e-4)
        number = int(file.read(7))
        file.seek(8 * index + 7)
        file.write("!" if kind == "text" else b"!")
        file.flush()
        return number

    path, text = tmp_path / "paddle_ext-records", "".join(f"{n:7} " for n in range(200))
    with open(path, "w+") if kind == "text" else open(path, "w+b", buffering=0) as file:
        file.write(text if kind == "text" else text.encode())
        file.seek(0 if rewound else len(text))
        dataset = Samples(edit, 200)
        dataset.labels = [{"boxes": [number]} for number in range(100_000)]
        assert values(DataLoader(dataset, batch_size=10, num_workers=2)) == list(range(200))
    assert path.read_text().count("!") == (0 if kind == "descriptor" else 200)


def test_an_alarm_guards_a_slow_read():
    run("""
        from support.data import Samples, values
        def give_up(*_):
            raise TimeoutError
        def read(index):
            signal.setitimer(signal.ITIMER_REAL, 0.05 * index)
            try:
                time.sleep(99 * index)
                return index
            except TimeoutError:
                return -1
        signal.signal(signal.SIGALRM, give_up)
        assert values(DataLoader(Samples(read, 2), num_workers=1)) == [0, -1]
    """)


@pytest.fixture
def echo_port():
    class Echo(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *_):
            pass

        def do_GET(self):
            time.sleep(0.001)
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n%06d" % int(self.path[1:])
            )

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_pooled_client_reconnects_in_each_worker(echo_port, workers):
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://127.0.0.1:{echo_port}"
        dataset = Samples(lambda index: int(session.get(f"{url}/{index}", timeout=9).text), 60)
        assert dataset[0] == 0
        for index, batch in enumerate(DataLoader(dataset, num_workers=workers)):
            assert (batch.item(), dataset[99]) == (index, 99)


def test_a_bare_connection_serves_one_worker_and_is_explained_to_several(echo_port):
    def ask(index):
        link.sendall(b"GET /%d HTTP/1.1\r\n\r\n" % index)
        return int(link.recv(99)[-6:])

    with contextlib.closing(socket.create_connection(("127.0.0.1", echo_port))) as link:
        assert values(DataLoader(Samples(ask), num_workers=1)) == list(range(8))
        with pytest.raises(BrokenPipeError) as caught:
            list(DataLoader(Samples(ask), num_workers=2))
        assert "Open the connection in worker_init_fn" in report(caught.value)
        with pytest.raises(OSError, match="not connected"):  # an end of file would pass in silence
            list(DataLoader(Samples(lambda _: link.recv(1)), num_workers=2))
        assert ask(7) == 7 and os.get_blocking(link.fileno())


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "start_method": "thread"}], ids=str)
def test_our_threads_hold_no_lock_while_we_fork(options):
    lock = threading.Lock()

    def locked(index):
        with lock:
            time.sleep(0.01)
        return index

    training = iter(DataLoader(Samples(locked, 10**6), batch_size=10**5, **options))
    for _ in range(5):
        assert values(DataLoader(Samples(locked, 2), num_workers=2, timeout=20)) == [0, 1]
    del training


def test_a_fork_does_not_wait_for_ever_for_a_sample(monkeypatch, caplog):
    monkeypatch.setattr("feedline.base.gate.PATIENCE_SECONDS", 0.1)
    entered, release = threading.Event(), threading.Event()
    waiting = iter(DataLoader(Samples(lambda _: entered.set() or release.wait(), 1)))
    entered.wait()
    for _ in range(2):
        assert values(DataLoader([5], num_workers=1)) == [5]
    release.set()
    assert values(waiting) == [True]
    assert len(caplog.messages) == 1 and "forked beside it" in caplog.text


def test_loading_threads_that_fork_do_not_wait_for_each_other(caplog):
    dataset = Samples(lambda index: values(DataLoader([index], num_workers=1))[0], 6)
    assert values(DataLoader(dataset, num_workers=2, start_method="thread")) == list(range(6))
    assert not caplog.messages


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_workers_do_not_inherit_the_core_that_openmp_pinned():
    cpus = len(os.sched_getaffinity(0))
    run(
        f"""
        import ctypes
        from support.data import Samples, values
        def count(_):
            ctypes.CDLL("libgomp.so.1")
            paddle.ones([300, 300]) @ paddle.ones([300, 300])
            return len(os.sched_getaffinity(0))
        ctypes.CDLL("libgomp.so.1")
        pinned = os.sched_getaffinity(0)
        assert len(pinned) < {cpus}
        for method in ("fork", "forkserver"):
            assert values(DataLoader(Samples(count, 2), num_workers=2, start_method=method)) == [{cpus}] * 2
        assert values(DataLoader(Samples(lambda _: len(os.sched_getaffinity(0)), 1))) == [{cpus}]
        assert os.sched_getaffinity(0) == pinned
        """,
        OMP_PROC_BIND="true",
    )


def load_eight():
    return values(DataLoader(range(8), num_workers=2)), multiprocessing.current_process().daemon


def test_a_loader_in_a_daemonic_process():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(load_eight) == (list(range(8)), True)


def test_closed_standard_descriptors():
    run("""
        import ctypes
        from support.data import Samples, block, values
        def noisy(index):
            for fd in (1, 2):
                ctypes.CDLL(None).write(fd, b"warning\\n" * 16, 128)
            return block(index)
        os.closerange(0, 3)
        loader = DataLoader(Samples(noisy, 64), num_workers=2, timeout=20)
        assert values(loader) + values(loader) == [*range(64)] * 2
    """)


def test_workers_that_cannot_start_leave_nothing():
    run("""
        import psutil, resource
        from support.leftovers import Resources
        data = np.ones((16, 1 << 18), "f4")
        list(DataLoader(data, num_workers=1))
        before = Resources.now()
        for room in (10, 100, 200):
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (room << 20), -1))
            try:
                sum(1 for _ in DataLoader(data, num_workers=4))
            except (LoaderError, MemoryError):
                pass
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        before.assert_restored()
    """)


def test_a_child_that_collects_at_once_leaves_the_parents_workers_alone():
    result = python(
        "-c",
        """
import gc, os
os.register_at_fork(after_in_child=gc.collect)
from support.bare import begin, firsts, singles
import weakref
gc.disable()
cycle = [begin(int, singles(50), num_workers=1)]
cycle.append(cycle)
epoch = weakref.ref(cycle[0])
del cycle
if os.fork() == 0:
    os._exit(0)
os.wait()
assert list(firsts(epoch())) == list(range(50))
""",
    )
    assert result.stderr == ""


def test_a_log_handlers_connection_loses_no_record():
    log = logging.getLogger("over a socket")
    with socket.create_server(("127.0.0.1", 0)) as server:
        log.addHandler(handler := logging.handlers.SocketHandler(*server.getsockname()))
        log.warning("RECORD")
        list(DataLoader(Samples(lambda _: log.warning("RECORD")), num_workers=2))
        log.removeHandler(handler)
        handler.close()
        with server.accept()[0] as link, link.makefile("rb") as received:
            assert received.read().count(b"RECORD") >= 9
