"""The engine with no Paddle, whose batches are numpy arrays."""

import contextlib
from typing import ClassVar

from feedline import Engine, Generator, Job, Options, Reader, Sampling


class NoFramework:
    reducers: ClassVar = {}
    reader = Reader
    on_cpu = staticmethod(contextlib.nullcontext)

    def generator(self):
        return Generator(int, int, int)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_: None


class Function:
    def __init__(self, function):
        self.function = function

    def __getitem__(self, index):
        return self.function(index)


def begin(sample, sampler, engine=None, **options):
    job = Job(Function(sample), NoFramework(), Options(**options))
    return (engine or Engine()).begin(job, Sampling(sampler))


def singles(count):
    return [[index] for index in range(count)]


def firsts(epoch):
    """The first number of each batch, without keeping any."""
    return (batch.arrays[0].flat[0].item() for batch in iter(epoch.next, None))
