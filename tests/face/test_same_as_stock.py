"""Stock Paddle is the oracle."""

import collections
import functools
import inspect
import random

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paddle import io as stock

import paddle_ext.io as ours
from support.data import (
    Samples,
    Stream,
    augmented,
    epochs,
    identity,
    plain,
    seed_everything,
    values,
)
from support.oracle import from_stock

Pair = collections.namedtuple("Pair", "left right")
DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
]
LAYOUTS = {
    "C": lambda array: array,
    "F": lambda array: array.copy(order="F"),
    "reversed": lambda array: np.flip(array) if array.ndim else array,
    "strided": lambda array: np.stack([array, array], -1)[..., 0],
    "broadcast": lambda array: np.broadcast_to(array.flat[0], array.shape),
}


def array_maker(dtypes, shape, layout):
    def make(rng):
        array = np.asarray(rng.integers(0, 100, shape)).astype(dtypes[rng.integers(len(dtypes))])
        return LAYOUTS[layout](array)

    return make


def dict_maker(kind, makers):
    return lambda rng: kind({key: make(rng) for key, make in makers.items()})


arrays = st.builds(
    array_maker,
    st.lists(st.sampled_from(DTYPES), min_size=1, max_size=2),
    st.sampled_from([(), (1,), (3,), (2, 3), (5, 1, 4), (70, 33)]),
    st.sampled_from(sorted(LAYOUTS)),
)
scalars = st.sampled_from(
    [
        lambda rng: int(rng.integers(-(2**62), 2**62)),
        lambda rng: float(rng.random()),
        lambda rng: bool(rng.integers(2)),
        lambda rng: complex(rng.random(), 1),
        lambda rng: np.float32(rng.random()),
        lambda rng: np.int8(rng.integers(100)),
        lambda rng: [1, 2.5, True, np.int32(4), np.float32(0.1)][rng.integers(5)],
        lambda rng: f"文本 {rng.integers(100)}",
        lambda rng: rng.bytes(3),
    ]
)
structures = st.recursive(
    arrays | scalars,
    lambda inner: st.one_of(
        st.builds(
            lambda kind, makers: lambda rng: kind(make(rng) for make in makers),
            st.sampled_from([list, tuple, collections.deque]),
            st.lists(inner, max_size=3),
        ),
        st.builds(lambda left, right: lambda rng: Pair(left(rng), right(rng)), inner, inner),
        st.builds(
            dict_maker,
            st.sampled_from([dict, collections.OrderedDict, collections.UserDict]),
            st.dictionaries(st.sampled_from(["a", "b", 0, (1, 2)]), inner, max_size=3),
        ),
    ),
    max_leaves=6,
)


def assert_same(make_arguments, count=1):
    def load(module):
        seed_everything(7)
        return (
            epochs(module.DataLoader(**make_arguments()), count),
            np.random.rand(),
            random.random(),
        )

    expected = from_stock(lambda: load(stock))
    assert expected[0][0], "the oracle gave nothing"
    assert load(ours) == expected


@settings(max_examples=120)
@given(
    structure=structures,
    batch_size=st.sampled_from([None, 1, 2, 5]),
    workers=st.integers(0, 3),
    collate_fn=st.sampled_from([None, None, lambda samples: {"all": samples}]),
)
def test_nested_structures(structure, batch_size, workers, collate_fn):
    def sample(index):
        # Stock ends the epoch at a batch with no array.
        return np.array([index]), structure(np.random.default_rng(index))

    arguments = {"batch_size": batch_size, "num_workers": workers, "collate_fn": collate_fn}
    assert_same(lambda: {"dataset": Samples(sample, 7), **arguments})


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shuffling_and_augmentation(workers, persistent, drop_last):
    arguments = {"num_workers": workers, "persistent_workers": persistent, "drop_last": drop_last}
    assert_same(
        lambda: dict(dataset=Samples(augmented, 17), batch_size=4, shuffle=True, **arguments), 2
    )


class LazySampler:
    """Draws from the global generator for each batch, as the dataset does."""

    def __iter__(self):
        for size in (1, 3, 2, 4, 1, 2, 3, 1, 2):
            yield list(np.random.randint(0, 8, size))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "sampler",
    [
        LazySampler,
        lambda: [[3, 1], (0,), np.array([2, 2, 5])],
        lambda: stock.BatchSampler(
            sampler=stock.WeightedRandomSampler(np.arange(1, 9), 11), batch_size=3
        ),
        lambda: stock.BatchSampler(sampler=stock.SubsetRandomSampler([1, 4, 6]), batch_size=2),
        lambda: stock.DistributedBatchSampler(range(8), 2, num_replicas=2, rank=1, shuffle=True),
    ],
)
def test_samplers(sampler, workers):
    assert_same(
        lambda: {"dataset": Samples(augmented), "batch_sampler": sampler(), "num_workers": workers},
        2,
    )


@pytest.mark.parametrize("prefetch_factor", [1, 3])
def test_sampler_draws_interleave_with_the_training_loop(prefetch_factor):
    def train(module):
        seed_everything(1)
        loader = module.DataLoader(
            Samples(identity),
            batch_sampler=LazySampler(),
            num_workers=2,
            prefetch_factor=prefetch_factor,
        )
        return [(plain(batch), np.random.rand()) for batch in loader]

    assert train(ours) == from_stock(lambda: train(stock))


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(("batch_size", "drop_last"), [(None, False), (2, False), (3, True)])
def test_uneven_streams(workers, batch_size, drop_last):
    class Uneven(stock.IterableDataset):
        def __iter__(self):
            info = stock.get_worker_info()
            return map(augmented, range([7, 0, 16][info.id] if info else 5))

    arguments = {"batch_size": batch_size, "drop_last": drop_last, "num_workers": workers}
    assert_same(lambda: {"dataset": Uneven(), **arguments}, 2)


def test_worker_info_and_init():
    def init(number):
        stock.get_worker_info().dataset.mark = number
        np.random.seed(random.randint(0, 1000))

    class Introspective(Samples):
        def __getitem__(self, index):
            info = stock.get_worker_info()
            return info.id, info.num_workers, info.seed, self.mark, np.random.rand()

    assert_same(
        lambda: {"dataset": Introspective(None), "num_workers": 2, "worker_init_fn": init}, 2
    )


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "bfloat16"])
@pytest.mark.parametrize("columns", [3, 20000])
@pytest.mark.parametrize("workers", [0, 2])
def test_tensor_samples(dtype, columns, workers):
    rows = (paddle.rand([6, columns]) * 2).floor().cast(dtype)
    expected = [
        [plain(rows[start : start + 4].clone()), plain(paddle.arange(6)[start : start + 4])]
        for start in (0, 4)
    ]
    whole = stock.TensorDataset([rows, paddle.arange(6)])
    for dataset in (whole, stock.Subset(whole, range(6)), Samples(whole.__getitem__, 6)):
        assert epochs(ours.DataLoader(dataset, batch_size=4, num_workers=workers)) == [expected]


@pytest.mark.parametrize(("persistent", "second"), [(False, 1), (True, 0)])
def test_a_changed_dataset_is_seen_by_fresh_workers_only(persistent, second):
    dataset = [0]
    loader = ours.DataLoader(dataset, num_workers=1, persistent_workers=persistent)
    assert values(loader) == [0]
    dataset[0] = 1
    assert values(loader) == [second]


def test_the_signature_and_names_are_stocks():
    theirs = inspect.signature(stock.DataLoader.__init__).parameters
    mine = inspect.signature(ours.DataLoader.__init__).parameters
    positional = [
        (name, each.default) for name, each in mine.items() if each.kind != each.KEYWORD_ONLY
    ]
    if "reader_buffer_size" not in theirs:
        positional.remove(("reader_buffer_size", 2))
    assert positional == [(name, each.default) for name, each in theirs.items()]
    assert set(stock.__all__) <= set(ours.__all__)


def test_attributes_are_stocks():
    dataset = Stream(identity)
    theirs, mine = (vars(module.DataLoader(dataset, batch_size=None)) for module in (stock, ours))
    assert {name: repr(mine[name]) for name in theirs} == {
        name: repr(theirs[name]) for name in theirs
    }


@pytest.mark.parametrize("length", [1, 5, 6, 13])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("steps", [1, 2])
def test_a_batch_sampler_gives_its_own_batches(length, drop_last, steps):
    """The loader slices the indices for itself."""
    sampler = stock.BatchSampler(range(length), shuffle=True, batch_size=3, drop_last=drop_last)
    sampler._acc_steps = steps
    seed_everything(1)
    expected = list(sampler)
    seed_everything(1)
    assert [each.tolist() for each in ours.DataLoader(range(13), batch_sampler=sampler)] == expected


class OnlyNext:
    """Its iterator has no __iter__ of its own, which a `for` loop does not need."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return type("Iterator", (), {"__next__": staticmethod(iter(self.items).__next__)})()


@pytest.mark.parametrize("workers", [0, 1])
def test_iterators_with_only_next(workers):
    sampler = type("Sampler", (OnlyNext, stock.Sampler), {})(range(3))
    stream = type("Stream", (OnlyNext, stock.IterableDataset), {})(range(3))
    for dataset, options in [
        (range(3), {"batch_sampler": stock.BatchSampler(sampler=sampler, batch_size=2)}),
        (range(3), {"batch_sampler": OnlyNext([[0, 1], [2]])}),
        (stream, {"batch_size": 2}),
    ]:
        loader = ours.DataLoader(dataset, num_workers=workers, **options)
        assert [each.tolist() for each in loader] == [[0, 1], [2]]


def test_a_patched_batch_sampler_is_followed(monkeypatch):
    original = stock.BatchSampler.__iter__
    backwards = functools.wraps(original)(lambda self: reversed(list(original(self))))
    monkeypatch.setattr(stock.BatchSampler, "__iter__", backwards)
    assert [each.tolist() for each in ours.DataLoader(range(4), batch_size=2)] == [[2, 3], [0, 1]]
