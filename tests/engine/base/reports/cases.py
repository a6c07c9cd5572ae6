"""Each failure, for real: `python cases.py NAME` ends with its report on stderr."""

import mmap
import os
import resource
import signal
import socket
import sqlite3
import sys
import threading
import time

import numpy as np

import feedline.watchdog
from paddle_ext.io import DataLoader, IterableDataset
from support import faults


class Photos:
    """Sample 5 is what `odd_one` makes of it."""

    def __init__(self, odd_one=None):
        self.odd_one = odd_one

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 5 and self.odd_one:
            return self.odd_one()
        return {"image": np.zeros((3, 512, 512), np.float32), "label": index}


def load(dataset, **options):
    return list(DataLoader(dataset, **{"batch_size": 2, "num_workers": 2} | options))


def read_missing_file():
    return np.load("/data/5.npy")


def dataset_raises():
    load(Photos(read_missing_file))


def dataset_raises_with_no_workers():
    load(Photos(read_missing_file), num_workers=0)


def stream_raises():
    class Lines(IterableDataset):
        def __iter__(self):
            yield from map(int, ["1", "2", "three"])

    load(Lines())


def collate_raises():
    load(Photos(), collate_fn=lambda samples: samples[0]["mask"])


def worker_init_raises():
    load(Photos(), worker_init_fn=lambda _: os.environ["DATABASE_ADDRESS"])


def sampler_raises():
    load(Photos(), batch_size=1, batch_sampler=([[0, 1][n]] for n in range(3)))


def stop_iteration():
    load(Photos(lambda: next(iter([]))))


def too_many_skipped():
    load(range(4), batch_size=1, batch_sampler=[[0, 7], [1, 8]], max_skipped=1)


def ragged_shapes():
    load(Photos(lambda: {"image": np.zeros((1, 512, 512), np.float32), "label": 5}))


def missing_key():
    load(Photos(lambda: {"image": np.zeros((3, 512, 512), np.float32)}))


def unknown_type():
    load([{"tags": {"cat"}}] * 2)


def uint16():
    load([{"depth": np.zeros(3, np.uint16)}] * 2)


def cycle():
    sample = {}
    sample["parent"] = sample
    load([sample])


def unpicklable_batch():
    load(Photos(), collate_fn=lambda _: {"meta": [threading.Lock()]})


def unpicklable_dataset():
    dataset = Photos()
    dataset.cache = {"lock": threading.Lock()}
    load(dataset, start_method="spawn")


def segfault():
    load(Photos(faults.segfault))


def exit_call():
    load(Photos(faults.exit_softly))


def killed():
    load(Photos(faults.sigkill))


def truncated_file():
    load(Photos(faults.bus_error))


def restarts_used_up():
    load(Photos(faults.abort), max_restarts=1)


def timeout():
    load(Photos(faults.hang), timeout=2)


def stopped_worker():
    load(Photos(lambda: os.kill(os.getpid(), signal.SIGSTOP)), timeout=2)


def stall():
    feedline.watchdog.STALL_SECONDS = 2
    load(Photos(lambda: time.sleep(3) or Photos()[0]))


def refused_reservation():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
    load(Photos())


def small_mount_full_of_kept_batches():
    load(Photos(), batch_size=1, num_workers=1, shared_memory_dir="/dev/shm")


def small_mount_filled_by_the_dataset():
    def fill_cache():
        with open("/dev/shm/cache", "w+b") as file:
            file.truncate(1 << 26)
            mmap.mmap(file.fileno(), 1 << 26).write(bytes(1 << 26))

    load(Photos(fill_cache))


def stream_is_not_split():
    class Lines(IterableDataset):
        def __iter__(self):
            return iter(range(8))

    load(Lines())


def debugger():
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115

    def look_around():
        breakpoint()
        return Photos()[0]

    load(Photos(look_around))


def connection_from_the_parent():
    server = socket.create_server(("127.0.0.1", 0))
    link = socket.create_connection(server.getsockname())
    load(Photos(lambda: link.sendall(b"5")))


def sqlite_on_the_loading_thread():
    database = sqlite3.connect(":memory:")
    load(Photos(lambda: database.execute("select 5")), num_workers=0)


def older_iterator():
    loader = DataLoader(Photos(), num_workers=1, persistent_workers=True)
    older, _newer = iter(loader), iter(loader)
    next(older)


def state_does_not_fit():
    DataLoader(Photos(), batch_size=4).set_state_dict(DataLoader(Photos()).state_dict())


def state_was_edited():
    loader = DataLoader(Photos())
    loader.set_state_dict(loader.state_dict() | {"epoch": 3})


def order_cannot_be_repeated():
    first, second = (DataLoader(Photos(), batch_sampler=[[start], [7]]) for start in (0, 1))
    next(iter(first))
    second.set_state_dict(first.state_dict())
    next(iter(second))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
