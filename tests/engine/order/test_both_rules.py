"""Random samplers and streams, held against an undisturbed run.

1. `seed=` never changes which samples an epoch covers, over all workers and ranks.
2. A resume is exact, or it is refused with the cause.

Set EXAMPLES for a longer run.
"""

import itertools
import json
import os
import random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from paddle.io import IterableDataset, get_worker_info

from paddle_ext.io import DataLoader, DistributedBatchSampler, LazyBatchSampler
from support.data import Samples

LENGTH, EPOCHS, STEPS_OF_AN_ENDLESS_EPOCH = 24, 3, 7


class Ranked:
    def __init__(self, rank, ranks):
        self.me, self.ranks, self.at, self.epoch = rank, ranks, 0, 0
        self.rng, self.order = np.random.default_rng(0), list(range(LENGTH))

    def mine(self, order):
        pairs = (order[start : start + 2] for start in range(0, LENGTH, 2))
        return itertools.islice(pairs, self.me, None, self.ranks)


class Lazy(Ranked):
    def __iter__(self):
        left = list(range(LENGTH))
        for number in range(LENGTH // 2):
            batch = [left.pop(self.rng.integers(len(left))) for _ in range(2)]
            if number % self.ranks == self.me:
                yield batch


class SelfSeeding(Ranked):
    def __iter__(self):
        self.epoch += 1
        random.seed(self.epoch)
        random.shuffle(self.order)
        return self.mine(self.order)


class Endless(Ranked):
    def __iter__(self):
        while True:
            self.at += 1
            yield [(self.at * self.ranks + self.me) % LENGTH]


class Stateful(Ranked):
    def state_dict(self):
        return {"epoch": self.epoch, "at": self.at}

    def load_state_dict(self, state):
        self.epoch, self.at = state["epoch"], state["at"]

    def __iter__(self):
        batches = list(self.mine(np.random.default_rng(self.epoch).permutation(LENGTH).tolist()))
        while self.at < len(batches):
            self.at += 1
            yield batches[self.at - 1]
        self.epoch, self.at = self.epoch + 1, 0


class KnowsOnlyItsEpoch(Stateful):
    def __iter__(self):
        yield from self.mine(np.random.default_rng(self.epoch).permutation(LENGTH).tolist())
        self.epoch += 1


class KeepsItsOrder(Stateful):
    """Its state leaves out the generator that its later epochs need."""

    def state_dict(self):
        return {"order": self.order, "at": self.at}

    def load_state_dict(self, state):
        self.order, self.at = state["order"], state["at"]

    def __iter__(self):
        if not self.at:
            self.order = self.rng.permutation(LENGTH).tolist()
        for batch in list(self.mine(self.order))[self.at :]:
            self.at += 1
            yield batch
        self.at = 0


class Unrepeatable(Ranked):
    def __iter__(self):
        batches = list(self.mine(self.order))
        random.SystemRandom().shuffle(batches)
        return iter(batches)


def noisy(index):
    return index, np.random.randint(1 << 30)


def sampled(kind):
    return lambda rank, ranks: {
        "dataset": Samples(noisy, LENGTH),
        "batch_sampler": kind(rank, ranks),
    }


def dealt(kind):
    return sampled(lambda rank, ranks: kind(range(LENGTH), 2, ranks, rank, shuffle=True))


class Split(IterableDataset):
    def __init__(self, rank, ranks):
        self.me, self.ranks, self.at, self.passes = rank, ranks, 0, 0

    def share(self):
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return self.me * workers + worker, self.ranks * workers

    def __iter__(self):
        first, step = self.share()
        return map(noisy, itertools.islice(self.numbers(), first, None, step))

    def numbers(self):
        return range(LENGTH)


class SeedsItself(Split):
    def numbers(self):
        random.seed(5)
        left = list(range(LENGTH))
        while left:
            yield left.pop(random.randrange(len(left)))


class CountsPasses(Split):
    def numbers(self):
        yield from np.random.default_rng(self.passes).permutation(LENGTH).tolist()
        self.passes += 1


class EndlessStream(Split):
    def __iter__(self):
        first, step = self.share()
        while True:
            self.at += 1
            yield noisy(first + step * (self.at - 1))


class StatefulEndlessStream(EndlessStream):
    def state_dict(self):
        return {"at": self.at}

    def set_state_dict(self, state):
        self.at = state["at"]


class StatefulStream(StatefulEndlessStream):
    def __iter__(self):
        first, step = self.share()
        while (number := first + step * self.at) < LENGTH:
            self.at += 1
            yield noisy(number)
        self.at = 0


class StateLeavesOutItsShuffle(StatefulEndlessStream):
    def __iter__(self):
        mine = np.random.permutation(range(self.share()[0], LENGTH, self.share()[1])).tolist()
        while self.at < len(mine):
            self.at += 1
            yield noisy(mine[self.at - 1])
        self.at = 0


class StaleState(Split):
    def state_dict(self):
        return {"format": 1}

    def set_state_dict(self, state):
        assert state == {"format": 1}


class UnrepeatableStream(Split):
    def __iter__(self):
        mine = list(range(LENGTH))[slice(self.share()[0], None, self.share()[1])]
        random.SystemRandom().shuffle(mine)
        return map(noisy, mine)


def streamed(kind):
    return lambda rank, ranks: {"dataset": kind(rank, ranks), "batch_size": 2}


KINDS = {
    **{kind.__name__: dealt(kind) for kind in (DistributedBatchSampler, LazyBatchSampler)},
    **{
        kind.__name__: sampled(kind)
        for kind in (
            Lazy,
            SelfSeeding,
            Endless,
            Stateful,
            KnowsOnlyItsEpoch,
            KeepsItsOrder,
            Unrepeatable,
        )
    },
    **{
        kind.__name__: streamed(kind)
        for kind in (
            Split,
            SeedsItself,
            CountsPasses,
            EndlessStream,
            StatefulEndlessStream,
            StatefulStream,
            StateLeavesOutItsShuffle,
            StaleState,
            UnrepeatableStream,
        )
    },
}


def run(make, lengths, stops=(), sets_epoch=False):
    """Each epoch's batches. At each (epoch, step) of `stops`, a new loader takes over."""

    def take_over(old):
        new = make()
        new.set_state_dict(json.loads(json.dumps(old.state_dict())))
        return new

    loader, epochs = make(), []
    for epoch, length in enumerate(lengths):
        if (epoch, -1) in stops and (not epoch or lengths[epoch - 1] is None):
            loader = take_over(loader)
        if sets_epoch:
            loader.set_epoch(epoch)
        iterator, batches = iter(loader), []
        while len(batches) != length:
            if (epoch, len(batches)) in stops:
                loader = take_over(loader)
                iterator = iter(loader)
            if (batch := next(iterator, None)) is None:
                break
            batches.append([field.tolist() for field in batch])
        epochs.append(batches)
    return epochs


def samples(batches):
    return [sample for batch in batches for sample in batch[0]]


@pytest.mark.parametrize("kind", KINDS)
@settings(
    max_examples=int(os.environ.get("EXAMPLES", 5)), phases=[Phase.generate]
)  # shrinking would fork for minutes
@given(
    ranks=st.integers(1, 3),
    workers=st.integers(0, 3),
    persistent=st.booleans(),
    sets_epoch=st.booleans(),
    lengths=st.lists(st.none() | st.integers(1, 3), min_size=EPOCHS, max_size=EPOCHS),
    stops=st.sets(
        st.tuples(st.integers(0, EPOCHS - 1), st.integers(-1, 4)), min_size=1, max_size=4
    ),
)
def test_both_rules(kind, ranks, workers, persistent, sets_epoch, lengths, stops):
    def maker(rank, seed):
        options = {"num_workers": workers, "persistent_workers": persistent, "seed": seed}
        return lambda: DataLoader(**KINDS[kind](rank, ranks), **options)

    if "Endless" in kind:
        lengths = [length or STEPS_OF_AN_ENDLESS_EPOCH for length in lengths]
        # With no seed and no workers, how far a thread gets before a break is a matter of timing.
        count = EPOCHS if workers else 1
        covered = [run(maker(0, seed), lengths[:count]) for seed in (None, 0)]
        assert list(map(samples, covered[0])) == list(map(samples, covered[1]))
    else:
        whole = [run(maker(rank, 0), [None, None]) for rank in range(ranks)]
        for epoch in zip(*whole, strict=True):
            assert sorted(samples(itertools.chain(*epoch))) == list(range(LENGTH))

    make = maker(ranks - 1, 0)
    if "Unrepeatable" not in kind:
        assert run(make, lengths, stops, sets_epoch) == run(make, lengths, (), sets_epoch)
        return
    expected = sorted(samples(run(make, [None])[0]))
    try:
        epochs = run(make, [None] * EPOCHS, stops)
    except ValueError as error:
        assert "state_dict and set_state_dict" in str(error)
    else:
        assert [sorted(samples(epoch)) for epoch in epochs] == [expected] * EPOCHS
