"""Resuming on other ranks, and LazyBatchSampler."""

import collections
import itertools
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddle_ext.io import DataLoader, DistributedBatchSampler, LazyBatchSampler
from support.data import values

KINDS = [DistributedBatchSampler, LazyBatchSampler]


def job(kind, length, ranks, batch_size, state=None, shuffle=True, drop_last=False, **options):
    loaders = []
    for rank in range(ranks):
        sampler = kind(range(length), batch_size, ranks, rank, shuffle, drop_last)
        loaders.append(DataLoader(range(length), batch_sampler=sampler, **options))
        if state:
            loaders[-1].set_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps(loaders, count=None):
    parts = [list(itertools.islice(loader, count)) for loader in loaders]
    assert len({tuple(map(len, part)) for part in parts}) == 1, "ranks' batches differ in size"
    return [sample for part in parts for sample in values(part)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("before", "after"), [((4, 5), (2, 5)), ((2, 5), (3, 8)), ((3, 4), (3, 7))]
)
def test_any_ranks_state_resumes_the_job_on_other_ranks(kind, before, after):
    old = job(kind, 103, *before, seed=0)
    steps(old)
    seen = steps(old, 3)
    new = job(kind, 103, *after, state=old[-1].state_dict(), seed=0)
    rest = steps(new)
    assert not set(seen) & set(rest) and set(seen + rest) == set(range(103))
    assert len(rest) - len(set(rest)) < after[0]
    undisturbed = job(kind, 103, *after, seed=0)
    for loader in undisturbed:
        loader.set_epoch(2)
    assert steps(new) == steps(undisturbed)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(
    length=st.integers(1, 60),
    layouts=st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(0, 3)), min_size=2, max_size=4
    ),
    shuffle=st.booleans(),
)
def test_repeated_changes(kind, length, layouts, shuffle):
    state, seen, padding = None, [], 0
    for number, (ranks, batch_size, count) in enumerate(layouts, 1):
        loaders = job(kind, length, ranks, batch_size, state, shuffle)
        seen += steps(loaders, None if number == len(layouts) else count)
        padding += ranks - 1
        state = loaders[number % ranks].state_dict()
        if state["epoch"]:
            break
    assert set(seen) == set(range(length)) and len(seen) <= length + padding


@pytest.mark.parametrize("kind", KINDS)
def test_another_ranks_state_gives_the_same_batches_on_the_same_ranks(kind):
    old = job(kind, 50, 3, 4)
    iterators = list(map(iter, old))
    steps(iterators, 2)
    assert steps(job(kind, 50, 3, 4, old[0].state_dict())) == steps(iterators)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("when", ["before saving", "after restoring"])
@pytest.mark.parametrize("size", [2, 7])
def test_a_batch_size_that_the_program_changes_in_mid_epoch(kind, when, size):
    (old,) = job(kind, 40, 1, 4)
    seen = steps([old], 3)
    if when == "before saving":
        old.batch_sampler.batch_size = size
    (new,) = job(kind, 40, 1, old.batch_sampler.batch_size, old.state_dict())
    new.batch_sampler.batch_size = size
    assert sorted(seen + steps([new])) == list(range(40))


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_has_the_order_that_its_epoch_began_with(kind):
    (old,) = job(kind, 40, 1, 4)
    next(batches := iter(old))
    old.batch_sampler.shuffle = False
    state = old.state_dict()
    with pytest.raises(ValueError, match="shuffle is True in the state"):
        job(kind, 40, 1, 4, state, shuffle=False)
    (new,) = job(kind, 40, 1, 4, state)
    new.batch_sampler.shuffle = False
    with pytest.raises(ValueError, match="shuffle is True in the state"):
        iter(new)
    new.batch_sampler.shuffle = True
    assert values(new) == values(batches)


def test_what_cannot_change_ranks_is_refused():
    class Subclass(DistributedBatchSampler):
        pass

    for kind, options, words in [
        (Subclass, {}, "ranks is 4 in the state, but 2"),
        (DistributedBatchSampler, {"in_order": False}, "in_order=False"),
    ]:
        old = job(kind, 64, 4, 2, **options)
        steps(old, 2)
        with pytest.raises(ValueError, match=words):
            job(kind, 64, 2, 2, old[0].state_dict(), **options)
    with pytest.raises(ValueError, match="order is 'DistributedBatchSampler'"):
        job(LazyBatchSampler, 64, 4, 2, old[0].state_dict())


@given(st.integers(0, 70), st.integers(1, 9), st.integers(1, 5), st.booleans())
def test_unshuffled_it_deals_as_paddles_does(length, batch_size, ranks, drop_last):
    for rank in range(ranks):
        lazy, stock = (
            kind(range(length), batch_size, ranks, rank, False, drop_last) for kind in KINDS[::-1]
        )
        assert list(lazy) == list(stock) and len(lazy) == len(stock)


def order(length, seed=0, epoch=0):
    sampler = LazyBatchSampler(range(length), length, shuffle=True, seed=seed)
    sampler.set_epoch(epoch)
    return np.array(next(iter(sampler)))


@pytest.mark.parametrize("length", [1, 2, 4096, 4097, 2**14 + 1, 100_003])
def test_it_is_a_permutation(length):
    assert np.array_equal(np.sort(order(length)), np.arange(length))


def test_it_is_mixed_like_a_real_shuffle():
    """Each bound is five standard deviations of that statistic for a uniform permutation."""
    length = 100_000
    first, others = order(length), (order(length, seed=1), order(length, epoch=1))
    for other in (np.arange(length), np.roll(first, 1), *others):
        assert abs(np.corrcoef(first, other)[0, 1]) < 5 / length**0.5
    for cells in (
        np.arange(length) // 3125 * 32 + first // 3125,
        first[1:] % 32 * 32 + first[:-1] % 32,
    ):
        counts = np.bincount(cells, minlength=1024)
        assert (
            abs(((counts - counts.mean()) ** 2 / counts.mean()).sum() - 961) < 5 * (2 * 961) ** 0.5
        )
    short = collections.Counter(tuple(order(4, epoch=epoch)) for epoch in range(2400))
    assert len(short) == 24 and 50 < min(short.values()) <= max(short.values()) < 150


def test_ten_billion_samples_take_no_memory_and_resume_anywhere():
    def loader(ranks, batch_size):
        return job(LazyBatchSampler, 10**10, ranks, batch_size)[0]

    tracemalloc.start()
    first = loader(1, 8)
    seen = values(itertools.islice(first, 3))
    resumed = loader(4, 1)
    resumed.set_state_dict(first.state_dict())
    rest = values(itertools.islice(resumed, 50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and len(set(seen + rest)) == 74 and max(rest) > 2**32


@pytest.mark.parametrize("bad", [{"batch_size": 0}, {"rank": 2}, {"seed": -1}, {"num_replicas": 0}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LazyBatchSampler(range(9), **{"batch_size": 2, "num_replicas": 2, "rank": 0} | bad)
