"""Runs one contender on one workload in a process of its own, an epoch at each request."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil

from contenders import CONTENDERS
from workloads import WORKLOADS


class Runner:
    def __init__(self, contender, workload, workers):
        self.process = subprocess.Popen(
            [sys.executable, __file__, contender, workload, str(workers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.root = psutil.Process(self.process.pid)
        self.epochs = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()

    def ask(self, request):
        print(request, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError("the contender failed")
        return json.loads(answer)

    def epoch(self):
        self.epochs.append(self.ask("epoch"))

    def cpu_seconds(self):
        return self.ask("cpu")

    def peak_memory_of_epoch(self):
        """PSS counts a shared page once, but only while it is mapped: hence the second measure."""
        peak, done = 0, threading.Event()

        def watch():
            nonlocal peak
            while not done.wait(0.002):
                peak = max(peak, self._memory())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            self.ask("slow epoch")
        finally:
            done.set()
            watcher.join()
        return peak

    def _memory(self):
        total = _field("/proc/meminfo", "Shmem") - SHARED_AT_REST
        for process in [self.root, *self.root.children(recursive=True)]:
            with contextlib.suppress(OSError, StopIteration):
                total += _field(f"/proc/{process.pid}/smaps_rollup", "Pss", minus="Pss_Shmem")
        return total


def _field(file, name, minus=None):
    with open(file) as lines:
        values = {line.split(":")[0]: line.split()[1] for line in lines}
    return 1024 * (int(values.get(name, 0)) - int(values.get(minus, 0)))


SHARED_AT_REST = _field("/proc/meminfo", "Shmem")


def _check(batch, dataset, workload):
    """One sample's values, in full."""
    payload, labels = _parts(batch)
    if workload.target and workload.batch_size and hasattr(dataset, "pool") and payload is not None:
        expected, _ = _parts(dataset[int(labels[-1])])
        got = [int(column[-1]) for column in payload] if isinstance(payload, list) else payload[-1]
        expected = np.asarray(expected)
        assert np.array_equal(np.asarray(got)[tuple(map(slice, expected.shape))], expected)


def _parts(batch):
    if not isinstance(batch, dict):
        return batch
    return next(iter(batch.values())) if len(batch) > 1 else None, batch["label"]


def _epoch(loader, dataset, workload, step_seconds=0):
    started, cpu_before, first, labels = time.perf_counter(), time.process_time(), None, []
    for number, batch in enumerate(loader):
        first = first or time.perf_counter() - started
        label = batch["label"] if isinstance(batch, dict) else batch[1]
        labels.append(label.copy() if isinstance(label, np.ndarray) else label.numpy().copy())
        if step_seconds:
            _check(batch, dataset, workload)
            time.sleep(step_seconds if number % 256 < 16 else 0)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    seen = np.bincount(np.concatenate(labels), minlength=workload.length)
    assert len(seen) == workload.length and (seen == 1).all(), "samples were lost or repeated"
    return {
        "first_batch_seconds": first,
        "seconds": seconds,
        "consumer_seconds": cpu_seconds / len(labels),
    }


def _cpu_seconds():
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = time.process_time() + ended.ru_utime + ended.ru_stime
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


def main(contender, workload_name, workers):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    workload = WORKLOADS[workload_name]
    dataset = workload.make(workload.length)
    loader = CONTENDERS[contender](dataset, workload, int(workers))
    requests = {
        "epoch": lambda: _epoch(loader, dataset, workload),
        # Pauses let every prefetch buffer fill, as a training step does.
        "slow epoch": lambda: _epoch(loader, dataset, workload, step_seconds=0.01),
        "cpu": _cpu_seconds,
    }
    for request in sys.stdin:
        print(json.dumps(requests[request.strip()]()), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
