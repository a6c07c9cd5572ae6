"""One contender on one workload, in a process of its own. It answers a request on each line."""

import contextlib
import itertools
import json
import os
import random
import resource
import sys
import time

import numpy as np
import psutil
import xxhash

from catalogue import CACHED, OURS, REFERENCE, STOCK, WORKLOADS

CHECKED_BATCHES, PAUSE_SECONDS = 8, 0.02


def seed(number):
    """Paddle's loaders seed their workers from these, so they all do the same work in an epoch."""
    random.seed(number)
    np.random.seed(number)


def as_array(value):
    return value if isinstance(value, np.ndarray) else value.numpy()


def timed_epoch(loader, workload):
    cpu_before, own_cpu_before = cpu_seconds(), time.process_time()
    started, first, labels = time.perf_counter(), None, []
    for batch in loader:
        first = first or time.perf_counter() - started
        label = as_array(batch["label"] if isinstance(batch, dict) else batch[1])
        labels.append(label.copy() if workload.indexed else len(label))
    seconds, own_cpu = time.perf_counter() - started, time.process_time() - own_cpu_before
    cpu = cpu_seconds() - cpu_before
    if workload.indexed:
        seen = np.sort(np.concatenate(labels), axis=None)
        assert np.array_equal(seen, np.arange(workload.length)), "samples were lost or repeated"
    else:
        assert sum(labels) == workload.length, "samples were lost or repeated"
    return {
        "rate": workload.length / seconds,
        "seconds": seconds,
        "first_batch_seconds": first,
        "cpu_seconds": cpu / workload.length,
        "consumer_seconds": own_cpu / len(labels),
    }


def cpu_seconds():
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = time.process_time() + ended.ru_utime + ended.ru_stime
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


def digest(value):
    """Differs wherever two batches differ in structure, type, shape or any bit."""
    if isinstance(value, dict):
        return digest(list(value.items()))
    if isinstance(value, list | tuple):
        return xxhash.xxh3_64_hexdigest(repr([digest(part) for part in value]).encode())
    if isinstance(value, str | int | float):
        return repr(value)
    array = np.ascontiguousarray(as_array(value))
    return f"{array.dtype}{array.shape}{xxhash.xxh3_64_hexdigest(array)}"


def checked_batches(loader, check):
    """Pauses let every prefetch buffer fill, as a training step does."""
    results = []
    for batch in itertools.islice(loader, CHECKED_BATCHES):
        results.append(check(batch))
        time.sleep(PAUSE_SECONDS)
    return results


def main(contender, workload_name, workers):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    workload = WORKLOADS[workload_name]
    dataset = workload.make(workload.length)
    make = workload.reference if contender == REFERENCE else workload.contenders[contender]
    loader = make(dataset, workload, int(workers))
    # Paddle's loaders must agree with each other. Peers' values are compared with the dataset's.
    exact = contender.split(",")[0] in (OURS, CACHED, STOCK, REFERENCE)
    check = digest if exact else getattr(dataset, "check", lambda _: None)

    def answer(value):
        print(json.dumps(value), file=answers, flush=True)

    answer("ready")
    for line in sys.stdin:
        request, number = line.split()
        seed(int(number))
        if request == "epoch":
            answer(timed_epoch(loader, workload))
        else:
            answer(checked_batches(loader, check))


if __name__ == "__main__":
    main(*sys.argv[1:])
