"""Figures other than throughput. `scenarios.py NAME LOADER` prints one, as its last line."""

import functools
import importlib
import itertools
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil

from workloads import FloatImages, Rows

SCENARIOS = {}
MODULES = {"paddle_ext": "paddle_ext.io", "Paddle": "paddle.io", "PyTorch": "torch.utils.data"}
BOTH = ("paddle_ext", "Paddle")


def scenario(title, unit, loaders=("paddle_ext",), **fixed):
    def register(function):
        SCENARIOS[title] = functools.partial(function, **fixed), unit, loaders
        return function

    return register


def loader_class(name):
    return importlib.import_module(MODULES[name]).DataLoader


class Samples:
    def __init__(self, make, length):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def drain(batches):
    for _ in batches:
        pass


@scenario("First batch of a later epoch, fork server", "ms", start_method="forkserver")
@scenario("First batch of a later epoch, persistent", "ms", BOTH, persistent_workers=True)
@scenario("First batch of a later epoch, fresh workers", "ms", BOTH)
def epoch_start(name, **options):
    loader, times = loader_class(name)(Rows(256), batch_size=8, num_workers=2, **options), []
    for _ in range(10):
        started = time.perf_counter()
        iterator = iter(loader)
        next(iterator)
        times.append(time.perf_counter() - started)
        drain(iterator)
    return 1e3 * statistics.median(times[1:])


@scenario("CPU use while blocked on a sample", "% of a core", BOTH, blocked=True)
@scenario("CPU use while idle", "% of a core", BOTH, blocked=False)
def idle_cpu(name, blocked):
    dataset = Samples(lambda index: time.sleep(4 * (blocked and index == 1)) or np.zeros(1), 8)
    iterator = iter(loader_class(name)(dataset, num_workers=2))
    next(iterator)
    time.sleep(0.3)
    tasks = [
        task
        for process in (psutil.Process(), *psutil.Process().children())
        for task in Path(f"/proc/{process.pid}/task").iterdir()
    ]

    def nanoseconds():
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    before = nanoseconds()
    seconds = seconds_of(lambda: next(iterator) if blocked else time.sleep(3))
    used = nanoseconds() - before
    drain(iterator)
    return used / 1e7 / seconds


@scenario("Training step bound by loading", "ms", BOTH, side=224, width=1, keyed=False)
@scenario("Training step bound by compute, dict batches", "ms", BOTH, side=32, width=64, keyed=True)
@scenario(
    "Training step bound by compute, list batches", "ms", BOTH, side=32, width=64, keyed=False
)
def training(name, side, width, keyed):
    import paddle

    images = [image[:, :side, :side].copy() for image in FloatImages(0).pool[:64]]

    def sample(index):
        image, label = images[index % 64], index % 10
        return {"image": image, "label": label} if keyed else (image, label)

    net = paddle.nn.Sequential(
        paddle.nn.Conv2D(3, width, 3, stride=side // 16),
        paddle.nn.ReLU(),
        paddle.nn.Conv2D(width, width, 3),
        paddle.nn.AdaptiveAvgPool2D(1),
        paddle.nn.Flatten(),
        paddle.nn.Linear(width, 10),
    )
    optimizer = paddle.optimizer.SGD(1e-6, parameters=net.parameters())
    steps = 60 if width == 1 else 15  # a wide net's steps are slow
    loader = loader_class(name)(Samples(sample, 64 * steps), batch_size=64, num_workers=2)

    def epoch():
        for batch in loader:
            image, label = batch.values() if keyed else batch
            paddle.nn.functional.cross_entropy(net(image), label).backward()
            optimizer.step()
            optimizer.clear_grad()

    return 1e3 * statistics.median(seconds_of(epoch) for _ in range(3)) / len(loader)


@scenario("Step of 20 ms with a 20 ms copy to a simulated device", "ms", BOTH)
def device_overlap(name):
    with tempfile.TemporaryDirectory() as plugin:
        build = Path(__file__).parents[1] / "tests" / "simdev" / "build"
        subprocess.run(
            ["bash", build, plugin], env=os.environ | {"PYTHON": sys.executable}, check=True
        )
        os.environ.update(CUSTOM_DEVICE_ROOT=plugin, SIMDEV_COPY_MS="20")
        dataset = Samples(lambda _: np.zeros(4096, np.float32), 100)
        loader = loader_class(name)(dataset, places="simdev:0", num_workers=2)
    return 1e3 * seconds_of(lambda: drain(time.sleep(0.02) for _ in loader)) / len(dataset)


@scenario("Rare slow samples, 8 workers, in order", "% of the limit", (*BOTH, "PyTorch"))
def stragglers(name):
    """The limit is the time that the samples take, shared evenly between the workers."""
    import multiprocessing

    slow, spent = np.random.default_rng(0).random(16 * 1600) < 1 / 200, multiprocessing.Value("d")

    def sample(index):
        seconds = seconds_of(lambda: time.sleep(0.25 if slow[index] else 0.001))
        with spent.get_lock():
            spent.value += seconds
        return np.array([index])

    options = {"seed": 0} if name == "paddle_ext" else {}
    loader = loader_class(name)(Samples(sample, len(slow)), batch_size=16, num_workers=8, **options)
    seconds = seconds_of(lambda: drain(loader))
    return 100 * spent.value / 8 / seconds


@scenario("A worker reads 2 million strings from a SharedList", "MB more", shared=True)
@scenario("A worker reads 2 million strings from a list", "MB more", shared=False)
def copy_on_write(name, shared):
    from paddle_ext.io import SharedList

    paths = (SharedList if shared else list)(f"/data/train/{n:040}.jpg" for n in range(2_000_000))

    def read_all(_):
        before = psutil.Process().memory_full_info().uss
        drain(paths)
        return psutil.Process().memory_full_info().uss - before

    return next(iter(loader_class(name)(Samples(read_all, 1), num_workers=1))).item() / 1e6


@scenario("LazyBatchSampler of 10^10 samples: memory", "MB", figure="memory")
@scenario("LazyBatchSampler of 10^10 samples: resuming on other ranks", "ms", figure="resume")
@scenario("LazyBatchSampler of 10^10 samples: first batch, 2 workers", "ms", figure="start")
def lazy_sampler(name, figure):
    from paddle_ext.io import LazyBatchSampler

    def make(ranks, batch_size):
        sampler = LazyBatchSampler(range(10**10), batch_size, ranks, 0, shuffle=True)
        return loader_class(name)(range(10**10), batch_sampler=sampler, num_workers=2, seed=0)

    def start(state=None):
        loader = make(8, 256)
        started = time.perf_counter()
        if state:
            loader.set_state_dict(state)
        next(iterator := iter(loader))
        return time.perf_counter() - started, iterator

    if figure == "memory":
        tracemalloc.start()
        start()
        return tracemalloc.get_traced_memory()[1] / 1e6
    earlier = make(10**7, 256)  # so many ranks that a step is a quarter of the epoch
    drain(itertools.islice(earlier, 3))
    state = earlier.state_dict() if figure == "resume" else None
    return 1e3 * statistics.median(start(state)[0] for _ in range(9))


@scenario("First batch of a later epoch, a million records held", "ms", BOTH)
def start_with_records(name):
    records = [{"path": f"{n}.jpg", "box": [0, 0, n, n]} for n in range(10**6)]
    return epoch_start(name, collate_fn=lambda rows: np.array([len(rows), len(records)]))


@scenario("From Ctrl-C to KeyboardInterrupt, workers stuck", "ms", number=signal.SIGINT)
@scenario("From a worker's SIGKILL to its report, another stuck", "ms", number=signal.SIGKILL)
@scenario("From a segfault to its report, another worker stuck", "ms", number=signal.SIGSEGV)
def report_delay(name, number):
    iterator = iter(loader_class(name)(Samples(lambda _: time.sleep(99), 4), num_workers=2))
    victim = (
        os.getpid() if number == signal.SIGINT else max(p.pid for p in psutil.Process().children())
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    struck = []
    threading.Timer(
        0.5, lambda: (struck.append(time.perf_counter()), os.kill(victim, number))
    ).start()
    try:
        next(iterator)
    except (KeyboardInterrupt, RuntimeError):
        return 1e3 * (time.perf_counter() - struck[0])
    raise AssertionError("nothing was raised")


@scenario("From the parent's SIGKILL until its stuck workers are gone", "ms")
def orphans(name):
    kind = loader_class(name)
    if (pid := os.fork()) == 0:
        list(kind(Samples(lambda _: time.sleep(99), 4), num_workers=2))
    time.sleep(0.5)
    workers = psutil.Process(pid).children()
    os.kill(pid, signal.SIGKILL)
    started = time.perf_counter()
    while any(worker.is_running() and worker.status() != "zombie" for worker in workers):
        time.sleep(0.001)
    return 1e3 * (time.perf_counter() - started)


@scenario("100,000 kept batches against 10,000", "x the time", part="batches", size=10_000)
@scenario("10,000 fields in a batch against 1,000", "x the time", part="fields", size=1000)
@scenario("A batch of 1 GB against 100 MB", "x the time", part="bytes", size=100)
def growth(name, part, size):
    def seconds(count):
        row = np.zeros(10**6 if part == "bytes" else 4096, np.uint8)
        sample = dict.fromkeys(range(count), row) if part == "fields" else row
        length, batch_size = {"bytes": (count, count), "fields": (8, 1), "batches": (count, 1)}[
            part
        ]
        dataset = Samples(lambda _: sample, length)

        def load():
            return list(loader_class(name)(dataset, batch_size=batch_size, num_workers=2))

        return min(seconds_of(load) for _ in range(3))

    return seconds(10 * size) / seconds(size)


if __name__ == "__main__":
    print(SCENARIOS[sys.argv[1]][0](sys.argv[2]))
