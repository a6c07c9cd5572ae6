import functools
import itertools
import random
import sys
import threading
import time
import types

import cv2
import numpy as np
import paddle
import pytest

from paddle_ext.io import (
    BatchSampler,
    DataLoader,
    DistributedBatchSampler,
    LoaderError,
    SubsetRandomSampler,
    WorkerTimeout,
)
from support.data import Samples, Stream, augmented, epochs, plain, seed_everything, values
from support.leftovers import wait_until
from support.scripts import run

pytestmark = pytest.mark.usefixtures("no_leftovers")
MODULE_RNG = np.random.default_rng()


class Jitter:
    __slots__ = ("rng",)
    class_rng = random.Random()

    def __init__(self):
        self.rng = np.random.RandomState()

    def __call__(self):
        return self.rng.randn(), self.class_rng.random(), MODULE_RNG.random()


class Noisy:
    """Draws from every kind of generator, none of them seeded."""

    def __init__(self):
        closed_over = np.random.default_rng()
        self.steps = [
            Jitter(),
            lambda: closed_over.random(),
            functools.partial(random.Random().gauss, 0, 1),
        ]

    def __len__(self):
        return 14

    def __getitem__(self, index):
        return index, augmented(index), [step() for step in self.steps]


class OwnSampler:
    def __init__(self):
        self.order, self.rng = list(range(14)), random.Random()

    def __iter__(self):
        self.rng.shuffle(self.order)
        return ([index, np.random.randint(14)] for index in self.order)


SAMPLING = {
    "shuffle": lambda: {"batch_size": 3, "shuffle": True},
    "paddle's generator": lambda: {
        "batch_sampler": BatchSampler(sampler=SubsetRandomSampler(range(9)), batch_size=2)
    },
    "own sampler": lambda: {"batch_sampler": OwnSampler()},
    "unbatched": lambda: {"batch_size": None},
}


@pytest.mark.parametrize("sampling", SAMPLING)
def test_the_same_batches_on_any_workers(sampling):
    def load(seed=5, **options):
        return epochs(DataLoader(Noisy(), **SAMPLING[sampling](), seed=seed, **options), 2)

    expected = load()
    assert expected[0] != expected[1] and load(seed=6) != expected
    assert load(num_workers=1) == expected
    assert load(num_workers=16) == expected
    assert load(num_workers=3, persistent_workers=True) == expected
    if sampling == "shuffle":
        assert load(num_workers=2, start_method="forkserver") == expected


def test_no_two_draws_are_alike():
    batches = DataLoader(Noisy(), batch_size=None, seed=0)
    draws = [
        value
        for _, (_, array, number, _), (jitter, *rest) in batches
        for value in [*array.tolist(), number, *jitter, *rest]
    ]
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_training_loop_and_the_loader_leave_each_other_alone(workers):
    def draws():
        return np.random.randn(), random.gauss(0, 1), paddle.rand([1]).item(), MODULE_RNG.random()

    def reset():
        seed_everything(1)
        MODULE_RNG.bit_generator.state = np.random.PCG64(1).state

    def loader():
        return DataLoader(Noisy(), shuffle=True, seed=2, num_workers=workers)

    undisturbed = epochs(loader())[0]
    reset()
    alone = [draws() for _ in undisturbed]
    reset()
    assert [(plain(batch), draws()) for batch in loader()] == list(
        zip(undisturbed, alone, strict=True)
    )


def test_ranks_share_out_the_samples_and_augment_differently():
    dataset = Samples(lambda index: (index, np.random.rand()))
    ranks = [
        list(
            DataLoader(
                dataset,
                batch_sampler=DistributedBatchSampler(dataset, 4, 2, rank, shuffle=True),
                seed=0,
            )
        )
        for rank in range(2)
    ]
    assert sorted(values(ranks[0] + ranks[1])) == list(range(8))
    assert plain(ranks[0][0][1]) != plain(ranks[1][0][1])


def test_a_stream_repeats_on_the_same_worker_count():
    def load(**options):
        return epochs(
            DataLoader(Stream(augmented), batch_size=2, num_workers=2, seed=1, **options), 2
        )

    expected = load()
    assert expected[0] != expected[1] and load(persistent_workers=True) == expected


def test_free_workers_run_ahead_of_a_slow_batch_but_not_without_bound(tmp_path):
    def sample(index):
        if index == 1:
            assert wait_until(lambda: len(list(tmp_path.iterdir())) > 40)
            time.sleep(0.3)
            assert len(list(tmp_path.iterdir())) <= 3 * 32 + 2
        (tmp_path / str(index)).touch()
        return index

    assert values(DataLoader(Samples(sample, 200), num_workers=3, seed=0)) == list(range(200))


@pytest.mark.parametrize("first", [None, 1], ids=["alike", "a small one first"])
def test_running_ahead_keeps_to_the_memory_budget(first):
    row = np.zeros(32 << 20, np.uint8)
    dataset = Samples(lambda index: time.sleep(index == 1) or (row if index else row[:first]), 40)
    loader = DataLoader(dataset, num_workers=2, seed=0)
    assert max(loader.stats()["shared_memory_bytes"] for _ in loader) < 450 << 20


@pytest.mark.parametrize("kind", [Samples, Stream])
@pytest.mark.parametrize("method", ["fork", "thread"])
def test_out_of_order_delivers_what_is_ready(tmp_path, kind, method):
    def sample(index):
        assert index != 0 or wait_until((tmp_path / "go").exists)
        return index

    seen = []
    for batch in DataLoader(kind(sample, 60), num_workers=2, in_order=False, start_method=method):
        seen += values([batch])
        if len(seen) == 20:
            (tmp_path / "go").touch()
    assert seen.index(0) >= 20 and sorted(seen) == list(range(60))


@pytest.mark.parametrize("method", ["fork", "thread"])
def test_out_of_order_times_out_while_other_workers_deliver(method):
    release = threading.Event()
    endless = Stream(lambda index: release.wait() if index == 0 else index, 10**12)
    with pytest.raises(WorkerTimeout, match=r"worker\(0\)"):
        for _ in DataLoader(
            endless, num_workers=2, in_order=False, timeout=0.5, start_method=method
        ):
            pass
    release.set()


def test_set_epoch_after_iter_comes_too_late_on_any_workers():
    def load(workers):
        sampler = DistributedBatchSampler(range(9), 2, shuffle=True)
        iterator = iter(DataLoader(range(9), batch_sampler=sampler, num_workers=workers, seed=0))
        sampler.set_epoch(5)
        return values(iterator)

    assert load(0) == load(2)


def test_a_rebuilt_loader_follows_its_samplers_epoch_and_one_that_is_never_set_moves_on():
    def make(shuffle=True):
        sampler = DistributedBatchSampler(range(8), 4, shuffle=shuffle)
        return DataLoader(Samples(augmented), batch_sampler=sampler, seed=0)

    kept = make()
    whole = epochs(kept, 3)
    for loader in (make(), kept, kept):
        loader.batch_sampler.set_epoch(2)
        assert epochs(loader) == whole[2:]
    kept.set_epoch(1)
    assert epochs(kept, 2) == whole[1:]
    first, second = epochs(make(shuffle=False), 2)
    assert first != second


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("source", ["seeded", "unseeded", "worker_init_fn"])
def test_an_order_that_the_dataset_builds_lazily_is_one_order(source, workers):
    rng = {"seeded": np.random.default_rng(0), "unseeded": random.Random()}.get(source, np.random)
    order = []

    def sample(index):
        if not order:
            order.extend(range(30))
            rng.shuffle(order)
        return order[index], rng.random()

    options = {"num_workers": workers, "worker_init_fn": lambda _: np.random.seed(7)}
    batches = list(DataLoader(Samples(sample, 30), batch_size=2, seed=0, **options))
    assert sorted(values(batches)) == list(range(30))
    assert len({draw for _, draws in batches for draw in draws.tolist()}) == 30


@pytest.mark.parametrize("init", [None, abs], ids=["plain", "with worker_init_fn"])
def test_the_seed_decides_an_order_that_is_built_from_an_unseeded_generator(init):
    def load():
        rng = random.Random()
        order = functools.cache(lambda: rng.sample(range(30), 30))
        dataset = Samples(lambda index: order()[index], 30)
        return values(DataLoader(dataset, num_workers=1, seed=0, worker_init_fn=init))

    assert load() == load()


class MakesGenerators:
    """On first use, and beside one that it has from the start."""

    def __init__(self):
        self.early = random.Random(0)

    def __len__(self):
        return 12

    @functools.cached_property
    def late(self):
        twins = np.random.default_rng(0), np.random.default_rng(0)
        return *twins, random.Random(0).sample(range(12), 12)

    def __getitem__(self, index):
        one, twin, order = self.late
        return order[index], one.random(), twin.random(), self.early.random()


def test_generators_that_the_dataset_makes_on_first_use():
    def load(dataset, workers):
        loader = DataLoader(dataset, batch_size=None, num_workers=workers, seed=0)
        return [[float(field) for field in row] for _ in range(2) for row in loader]

    used = MakesGenerators()
    assert used.late  # so this one has them from the start
    rows = load(used, 1)
    assert all(load(MakesGenerators(), workers) == rows for workers in (0, 3))
    labels, draws, twins, _ = zip(*rows, strict=True)
    assert sorted(labels[:12]) == list(range(12)) and draws == twins and len(set(draws)) == 24


def test_a_generator_inside_an_iterator_that_is_opened_on_first_use_loses_no_record():
    def records():
        rng = random.Random(0)
        yield from rng.sample(range(8), 8)

    dataset = Samples(lambda _: next(vars(dataset).setdefault("reader", records())))
    assert sorted(values(DataLoader(dataset, batch_size=2, seed=0))) == list(range(8))


def test_equal_generators_stay_equal_and_different_ones_different():
    image, mask, other = random.Random(1), random.Random(1), random.Random(2)
    dataset = Samples(lambda _: [image.random(), mask.random(), other.random()])
    for one, two, three in DataLoader(dataset, batch_size=None, num_workers=2, seed=0):
        assert one == two != three


def test_opencv_and_an_imported_modules_generator(monkeypatch):
    module = types.ModuleType("jitter")
    monkeypatch.setitem(sys.modules, "jitter", module)
    exec("import random\nrng = random.Random(0)\ndef draw(): return rng.random()", vars(module))
    for draw in (module.draw, lambda: cv2.randu(np.zeros((1, 1)), 0, 1)):
        dataset = Samples(lambda _, draw=draw: draw())
        none, three = (values(DataLoader(dataset, num_workers=n, seed=0)) for n in (0, 3))
        assert none == three and len(set(none)) == 8


def test_a_seed_that_worker_init_fn_gives_a_stream_stays():
    def load(**options):
        stream = Stream(lambda _: np.random.rand())
        return values(DataLoader(stream, num_workers=2, worker_init_fn=np.random.seed, **options))

    assert load(seed=0) == load()


def test_another_loaders_thread_does_not_draw_from_our_generators():
    dataset = Samples(lambda _: time.sleep(0.001) or np.random.rand(), 32)
    alone = values(DataLoader(dataset, batch_size=4, seed=0))
    pairs = zip(
        DataLoader(dataset, batch_size=4, seed=0), DataLoader(dataset, batch_size=4), strict=True
    )
    assert values(seeded for seeded, _ in pairs) == alone


def test_a_seeded_loader_over_another_loaders_iterator():
    inner = iter(DataLoader(range(40)))
    outer = DataLoader(Samples(lambda _: next(inner).item(), 40), seed=0, timeout=4)
    assert values(outer) == list(range(40))


def test_a_timeout_leaves_the_loops_generator():
    release = threading.Event()
    with pytest.raises(WorkerTimeout):
        list(DataLoader(Samples(lambda _: release.wait()), seed=0, timeout=0.2))
    np.random.seed(123)
    release.set()
    time.sleep(0.1)
    assert np.random.rand() == np.random.RandomState(123).rand()


def test_ranks_keep_their_global_generators_equal_or_different():
    source = """
        import random
        rank = paddle.distributed.get_rank()
        class Draws:
            def __init__(self, draw): self.draw = draw
            def __iter__(self): return ([self.draw(10**6)] for _ in range(4))
        class Stream(IterableDataset):
            def __iter__(self): return iter([np.random.randint(10**6)])
        class Shuffles(IterableDataset):
            def __iter__(self): return iter([get_worker_info().seed])
        for seed in (0, rank + 1):
            np.random.seed(seed), random.seed(seed)
            for draw in (np.random.randint, random.randrange):
                print(sum(DataLoader(range(10**6), batch_sampler=Draws(draw), seed=0)).item())
            print(sum(DataLoader(Stream(), seed=0)).item())
            print(sum(DataLoader(Shuffles(), num_workers=1, seed=0)).item())
    """
    first, second = (
        run(source, PADDLE_TRAINERS_NUM="2", PADDLE_TRAINER_ID=rank).stdout.split() for rank in "01"
    )
    assert [a == b for a, b in zip(first, second, strict=True)] == [True] * 4 + [False] * 4


def reading_on(kind, file):
    """A function that gives the next record at each call."""
    reader = {
        "iterator": lambda: iter(range(99)),
        "short iterator": lambda: iter(range(5)),
        "generator": lambda: (int(line) for line in file),
        "map": lambda: map(int, file),
        "next(file)": lambda: file,
        "queue": lambda: list(range(99)),
    }.get(kind, lambda: None)()
    if kind == "readline":
        return lambda: int(file.readline())
    return reader.pop if kind == "queue" else lambda: int(next(reader))


@pytest.mark.parametrize("drawer", ["sample", "collate_fn"])
@pytest.mark.parametrize(
    "kind", ["iterator", "short iterator", "generator", "map", "next(file)", "readline", "queue"]
)
def test_a_dataset_that_reads_on_is_refused_where_it_would_lose_records(tmp_path, kind, drawer):
    (tmp_path / "lines").write_text("".join(f"{number}\n" for number in range(99)))
    with open(tmp_path / "lines") as file:
        read, rng = reading_on(kind, file), random.Random(0)
        if drawer == "sample":
            dataset, options = Samples(lambda _: (read(), rng.random())), {"batch_size": 4}
        else:
            dataset = Samples(lambda _: read())
            options = {"batch_size": 2, "collate_fn": lambda records: (records, rng.random())}
        with pytest.raises(LoaderError, match=r"(?s)would lose records.*rng.*IterableDataset"):
            list(DataLoader(dataset, seed=0, num_workers=int(kind == "iterator"), **options))


@pytest.mark.parametrize("reads_at_random", [False, True])
def test_a_dataset_that_only_keeps_things_between_samples_is_not_refused(tmp_path, reads_at_random):
    (tmp_path / "bytes").write_bytes(bytes(range(99)))
    rng, calls, log, memo = random.Random(0), itertools.count(), [], {}
    unread = iter(range(8))

    def sample(index):
        if not memo:
            memo.update(file=open(tmp_path / "bytes", "rb"), order=list(unread))  # noqa: SIM115
        log.append(index)
        offset = rng.randrange(99)
        memo["file"].seek(offset if reads_at_random else memo["order"][index])
        return next(calls), memo["file"].read(1)[0]

    batches = list(DataLoader(Samples(sample), batch_size=4, seed=0))
    memo["file"].close()
    assert values(batches[:1]) == [1, 2, 3, 4]
    assert log == [0, *[0, 1, 2, 3] * (2 if reads_at_random else 1), 4, 5, 6, 7]
