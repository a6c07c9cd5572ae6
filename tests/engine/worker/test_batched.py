"""__getitems__, and the rows that a sample may be written into."""

import functools

import numpy as np
import pytest

from feedline import empty_sample
from paddle_ext.io import DataLoader, Subset, WorkerCrashed
from support import faults
from support.data import MODES, Samples, Stream, epochs, report, values


class Many:
    """A sample tells which method has given it."""

    def __init__(self, make=int):
        self.make = make

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.make(index), "one"

    def __getitems__(self, indices):
        return [(self.make(index), "many") for index in indices]


class ChangesOne(Many):
    def __getitem__(self, index):
        return super().__getitem__(index)


class Inherits(Many):
    pass


class Decorated(Many):
    @functools.wraps(Many.__getitem__)
    def __getitem__(self, index):
        return index, "one"

    def __getitems__(self, indices):
        return super().__getitems__(indices)


class Patched(Many):
    def __getitems__(self, indices):
        return super().__getitems__(indices)


Patched.__getitem__ = lambda self, index: (index, "one")


class Forwards:
    inner = Many()

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.inner[index]

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Collates(Many):
    def __getitems__(self, indices):
        return np.array(indices), np.zeros(len(indices))


class Broken(Many):
    def __getitems__(self, indices):
        raise NotImplementedError


@pytest.mark.parametrize(
    "kind", [Many, Inherits, ChangesOne, Decorated, Patched, Forwards, Collates, Broken]
)
@pytest.mark.parametrize("workers", [0, 2])
def test_it_is_called_only_where_it_stands_for_getitem(kind, workers, caplog):
    dataset = Subset(Subset(kind(), range(11, -1, -1)), [0, 2, 4, 5, 7, 9])
    batches = list(DataLoader(dataset, batch_size=2, num_workers=workers))
    assert values(batches) == [11, 9, 7, 6, 4, 2]
    assert {way for _, ways in batches for way in ways} == {
        "many" if kind in (Many, Inherits) else "one"
    }
    assert ("does not stand for" in caplog.text) == (kind in (Collates, Broken))


def test_pytorchs_subset_is_looked_through():
    subset = pytest.importorskip("torch").utils.data.Subset
    for kind, way in [(Many, "many"), (ChangesOne, "one")]:
        assert next(iter(DataLoader(subset(kind(), [3, 1]), batch_size=2)))[1] == [way, way]


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_failure_names_its_sample_and_can_be_skipped(mode):
    dataset = Many(lambda index: faults.exception() if index == 2 else index)
    with pytest.raises(ValueError) as caught:
        list(DataLoader(dataset, batch_size=4, **mode))
    assert "while loading sample 2:" in report(caught.value) and not caught.value.__context__
    batches = list(DataLoader(dataset, batch_size=4, max_skipped=1, **mode))
    assert values(batches) == [0, 1, *range(3, 12)] and batches[-1][1] == ["many"] * 4


def test_a_crash_names_the_batch():
    dataset = Many(lambda index: faults.segfault() if index == 6 else index)
    with pytest.raises(WorkerCrashed, match=r"samples \[4, 5, 6, 7\] through __getitems__"):
        list(DataLoader(dataset, batch_size=4, num_workers=1))


def test_a_held_generator_differs_between_workers_and_repeats_under_a_seed():
    def load(**options):
        held = np.random.default_rng(0)
        return values(DataLoader(Many(lambda _: held.random()), batch_size=3, **options))

    assert len(set(load(num_workers=2))) == 12
    assert load(num_workers=2, seed=1) == load(seed=1)


def filled(empty, value):
    array = empty((40, 40), np.float32)
    array[:] = np.arange(40) + value
    return array


def remembers(empty):
    kept = {}

    def sample(index):
        if index % 3 not in kept:
            kept[index % 3] = filled(empty, index % 3)
        return kept[index % 3]

    return sample


def scribbles_later(empty):
    kept = []

    def sample(index):
        for each in kept:
            each[:] = -1
        kept.append(filled(empty, index))
        return kept[-1]

    return sample


USES = {
    "returned": lambda empty: lambda i: filled(empty, i),
    "twice": lambda empty: lambda i: [filled(empty, i)] * 2,
    "swapped": lambda empty: lambda i: [filled(empty, i), filled(empty, -i)][::-1],
    "flipped": lambda empty: lambda i: filled(empty, i)[:, ::-1],
    "transposed": lambda empty: lambda i: filled(empty, i).T,
    "mixed": lambda empty: lambda i: filled(empty, i) + filled(empty, 2 * i),
    "other field": lambda empty: lambda i: [np.ones((40, 40), np.float32), filled(empty, i)],
    "remembered": remembers,
    "scribbled on": scribbles_later,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(("kind", "workers"), [(Samples, 0), (Samples, 1), (Stream, 1)])
def test_a_lent_row_is_as_good_as_any_array(use, kind, workers):
    def load(empty):
        return epochs(DataLoader(kind(use(empty), 14), batch_size=4, num_workers=workers))

    assert load(empty_sample) == load(np.empty)


def test_a_row_is_lent_to_all_but_the_first_sample():
    def sample(index):
        array = filled(empty_sample, index)
        return array, array.base is not None

    assert values(b[1] for b in DataLoader(Samples(sample), batch_size=4)) == [0, 1, 1, 1] * 2


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "seed": 0}], ids=str
)
def test_a_call_that_is_given_up_leaves_no_trace_in_the_draws(options):
    def draw(index):
        value = np.random.rand()
        return faults.exception() if index == 2 else value

    def load(dataset):
        np.random.seed(0)
        return values(DataLoader(dataset, batch_size=4, max_skipped=1, **options))

    assert load(Many(draw)) == load(ChangesOne(draw))


def test_a_failure_in_choosing_how_to_read_is_not_blamed_on_worker_init_fn():
    subset = Subset(Many(), [0])
    with pytest.raises(AttributeError) as caught:
        list(DataLoader(subset, num_workers=1, worker_init_fn=lambda _: delattr(subset, "dataset")))
    assert "caught AttributeError while starting" in report(caught.value)
