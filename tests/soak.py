"""Epochs of random kills, stops, breaks, Ctrl-C, resumes and kept batches, with checked contents.

The seed fixes what is done and when, by batch; the exact instant of a signal is up to the scheduler.
"""

import argparse
import collections
import contextlib
import faulthandler
import gc
import json
import logging
import os
import random
import signal
import threading
import time
import zlib

import numpy as np
import psutil
from paddle.io import IterableDataset, get_worker_info
from tqdm import trange

from paddle_ext.io import DataLoader, SharedList, WorkerCrashed, WorkerTimeout
from support.leftovers import Resources, descriptors, workers

LENGTH, BATCH_SIZE, BROKEN = 192, 4, (17, 101)
EPOCHS_PER_LOADER = 20
HANG_SECONDS = 60
TIMEOUT_SECONDS = 0.5
MEMORY_SLACK_BYTES = 30 << 20


def content(index, width):
    return np.arange(width, dtype=np.int32) * (index + 1)


class Records:
    def __init__(self, width, broken):
        self.width, self.broken = width, broken
        self.names = SharedList(f"record {index}" for index in range(LENGTH))

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        if index in self.broken:
            raise KeyError(index)
        array = content(index, self.width)
        return {"index": index, "array": array, "crc": zlib.crc32(array), "name": self.names[index]}


class RecordStream(IterableDataset):
    def __init__(self, records):
        self.records = records

    def __iter__(self):
        info = get_worker_info()
        return (self.records[index] for index in range(info.id, LENGTH, info.num_workers))


def ragged(samples):
    """Builds its arrays in the arena, at a size that differs from batch to batch."""
    batch = {key: [sample[key] for sample in samples] for key in samples[0]}
    filler = np.zeros(1000 * batch["index"][0], np.uint8)
    return (
        batch
        | {key: np.array(batch[key]) for key in ("index", "array", "crc")}
        | {"filler": filler}
    )


def check(batch):
    indices = batch["index"].tolist()
    assert batch["name"] == [f"record {index}" for index in indices]
    assert [zlib.crc32(row) for row in batch["array"].numpy()] == batch["crc"].tolist()
    assert batch["array"].numpy()[:, 1].tolist() == [index + 1 for index in indices]
    return indices


class Scenario:
    def __init__(self, rng, worker_count):
        self.rng = rng
        method = rng.choices(["fork", "thread", "forkserver"], [16, 3, 1])[0]
        self.processes, stream = method != "thread", rng.random() < 0.25
        self.seeded = self.processes and rng.random() < 0.6
        self.healing = self.seeded and rng.random() < 0.6
        self.broken = BROKEN if not stream and rng.random() < 0.3 else ()
        records = Records(rng.choice([8, 3000, 60_000]), self.broken)
        self.loader = DataLoader(
            RecordStream(records) if stream else records,
            batch_size=BATCH_SIZE,
            shuffle=not stream,
            collate_fn=rng.choice([None, ragged]),
            num_workers=worker_count,
            prefetch_factor=rng.choice([1, 2]),
            persistent_workers=rng.random() < 0.5,
            start_method=method,
            seed=rng.randrange(99) if self.seeded else None,
            in_order=rng.random() < 0.7,
            max_restarts=3 if self.healing else 0,
            max_skipped=len(self.broken),
        )
        self.disturbed = False  # a persistent worker may have been hit after its last batch

    def epoch(self, kept):
        rng, loader = self.rng, self.loader
        events = {"nothing": 3, "break": 2, "ctrl-c": 2, "resume": self.seeded}
        events |= {"kill": 3 * self.processes, "segfault": self.processes, "pause": self.processes}
        events |= {"stop": 0.3 * self.processes}
        (event,) = rng.choices(list(events), list(events.values()))
        moment, delay, pick = rng.randrange(LENGTH // BATCH_SIZE), rng.random() * 0.03, rng.random()
        keeps = [rng.random() < 0.1 for _ in range(LENGTH)]
        loader.timeout = TIMEOUT_SECONDS if event == "stop" else HANG_SECONDS / 2
        seen, whole = [], False
        try:
            with ctrl_c_after(delay) if event == "ctrl-c" else contextlib.nullcontext():
                for number, batch in enumerate(loader):
                    seen += check(batch)
                    if keeps[number]:
                        kept.append(batch)
                    if number == moment and event in ("break", "resume"):
                        break
                    if number == moment and event in ("kill", "segfault", "pause", "stop"):
                        self.strike(event, pick)
                else:
                    whole = True
                if event == "resume" and not whole:
                    loader.set_state_dict(json.loads(json.dumps(loader.state_dict())))
                    seen += [index for batch in loader for index in check(batch)]
                    whole = True
        except KeyboardInterrupt:
            assert event == "ctrl-c"
        except WorkerTimeout:
            assert event == "stop"  # on a busy machine its short timeout may also hit others
        except WorkerCrashed:
            assert self.disturbed and (event == "stop" or not self.healing)
            self.disturbed = False
        assert len(seen) == len(set(seen)), "a sample was repeated"
        assert not whole or set(seen) == set(range(LENGTH)) - set(self.broken), "a sample was lost"
        assert loader.stats()["shared_memory_bytes"] < 400 << 20
        return event

    def strike(self, event, pick):
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError, IndexError):
            leaves = [
                pid
                for pid in sorted(workers())
                if os.getpgid(pid) == pid and not psutil.Process(pid).children()
            ]
            victim = psutil.Process(leaves[int(pick * len(leaves))])
            self.disturbed = self.disturbed or event != "pause"
            victim.send_signal(
                {"kill": signal.SIGKILL, "segfault": signal.SIGSEGV}.get(event, signal.SIGSTOP)
            )
            if event == "pause":
                time.sleep(0.01)
                victim.resume()


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """The interrupt must come out of this block, whenever it strikes."""
    armed = threading.Event()

    def press():
        armed.wait()
        time.sleep(seconds)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    armed.set()
    with contextlib.suppress(WorkerCrashed):  # of an earlier strike; the interrupt is still to come
        yield
    for _ in range(5000):
        time.sleep(0.001)
    raise AssertionError("Ctrl-C was lost")


def footprint():
    gc.collect()
    return psutil.Process().memory_info().rss, len(descriptors())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logging.getLogger("paddle_ext").disabled = True
    list(DataLoader([0], num_workers=1, start_method="forkserver"))  # starts the resource tracker

    rng, events = random.Random(options.seed), collections.Counter()
    kept, footprints = collections.deque(), []
    loaders = trange(
        options.epochs // EPOCHS_PER_LOADER,
        unit_scale=EPOCHS_PER_LOADER,
        unit="epoch",
        disable=None,
    )
    before = Resources.now()
    for _ in loaders:
        scenario = Scenario(rng, options.workers)
        for _ in range(EPOCHS_PER_LOADER):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            events[scenario.epoch(kept)] += 1
            while len(kept) > 40:
                check(kept.popleft())
        del scenario
        while kept:
            check(kept.pop())
        before.assert_restored()
        footprints.append(footprint())

    (memory, fds), (last_memory, last_fds) = footprints[len(footprints) // 4], footprints[-1]
    print(f"{events.total()} epochs with {options.workers} workers: {dict(events)}")
    print(f"memory {memory >> 20} -> {last_memory >> 20} MiB, descriptors {fds} -> {last_fds}")
    assert last_memory < memory + MEMORY_SLACK_BYTES and last_fds == fds
    print("0 hangs; 0 wrong, lost or repeated samples")


if __name__ == "__main__":
    main()
