"""The epoch by itself, with no Paddle."""

import pytest

from feedline import Engine, Job, LoaderError, Options, Sampling
from support.bare import NoFramework, begin, firsts, singles

pytestmark = pytest.mark.usefixtures("no_leftovers")
POOLS = {
    "one thread": {},
    "lockstep": {"seed": 0},
    "threads": {"num_workers": 3, "start_method": "thread"},
    "processes": {"num_workers": 3},
    "any process": {"num_workers": 3, "seed": 0},
}


@pytest.mark.parametrize("pool", POOLS)
def test_each_batch_comes_once_in_order(pool):
    assert list(firsts(begin(int, singles(40), **POOLS[pool]))) == list(range(40))


def test_the_sampler_is_drawn_from_at_fixed_points():
    drawn = []
    epoch = begin(int, (drawn.append(n) or [n] for n in range(9)), num_workers=2)
    counts = [len(drawn)] + [len(drawn) for _ in firsts(epoch)]
    assert counts == [4, 5, 6, 7, 8, 9, 9, 9, 9, 9]


@pytest.mark.parametrize("pool", POOLS)
def test_a_failure_comes_after_the_good_batches_and_ends_the_epoch(pool):
    epoch, seen = begin(lambda index: 6 // (3 - index), singles(9), **POOLS[pool]), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(firsts(epoch))
    assert seen == [2, 3, 6]
    with pytest.raises(LoaderError, match="cut short"):
        epoch.next()
    assert list(firsts(epoch)) == []


def test_a_batch_that_cannot_be_prepared_is_not_counted():
    engine = Engine()
    epoch = begin(int, singles(4), engine)
    epoch.next()
    with pytest.raises(ZeroDivisionError):
        epoch.next(lambda _: 1 / 0)
    assert engine.stats.batches == 1


def test_a_new_epoch_takes_a_persistent_crew_over():
    engine, options = Engine(), {"num_workers": 2, "persistent_workers": True}
    dataset = list(range(9))

    def start():
        return engine.begin(Job(dataset, NoFramework(), Options(**options)), Sampling(singles(9)))

    older = start()
    older.next()
    dataset.reverse()  # which persistent workers do not see
    assert list(firsts(start())) == list(range(9))
    with pytest.raises(LoaderError, match="no longer valid"):
        older.next()
