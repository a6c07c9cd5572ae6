"""Datasets, and batches in a form that compares exactly."""

import random
import traceback

import numpy as np
import paddle
from paddle.io import IterableDataset, get_worker_info

MODES = {
    "no workers": {},
    "fork": {"num_workers": 2},
    "threads": {"num_workers": 2, "start_method": "thread"},
}


class Samples:
    """`make(index)` for each index."""

    def __init__(self, make, length=8):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Stream(IterableDataset):
    """The same, shared out between the workers."""

    def __init__(self, make, length=8):
        self.make, self.length = make, length

    def __iter__(self):
        info = get_worker_info()
        first, step = (info.id, info.num_workers) if info else (0, 1)
        for index in range(first, self.length, step):
            yield self.make(index)


def identity(index):
    return index


def block(index):
    """Large enough to travel through the arena."""
    return np.full(4096, index, np.int32)


def augmented(index):
    return index, np.random.rand(2), random.random(), paddle.rand([2]).numpy()


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    paddle.seed(seed)


def plain(value):
    if isinstance(value, paddle.Tensor):
        assert value.stop_gradient
        return "Tensor", str(value.dtype), tuple(value.shape), value.numpy().tobytes()
    if isinstance(value, np.ndarray):
        return "array", str(value.dtype), value.tolist()
    if type(value) is dict:
        return "dict", [(key, plain(item)) for key, item in value.items()]
    if type(value) is list:
        return [plain(item) for item in value]
    return type(value).__name__, repr(value)


def epochs(loader, count=1):
    return [[plain(batch) for batch in loader] for _ in range(count)]


def values(batches):
    """The first number of each sample, from batches that are a Tensor or begin with one."""
    tensors = (batch[0] if isinstance(batch, list) else batch for batch in batches)
    return [
        value for each in tensors for value in each.numpy().reshape(len(each), -1)[:, 0].tolist()
    ]


def report(error):
    return "".join(traceback.format_exception(error))
