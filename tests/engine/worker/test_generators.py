"""Generators of which each worker gets a copy, with no seed= given."""

import importlib.util
import random
import sys
import types

import cv2
import numpy as np
import paddle
import pytest
from paddle.io import get_worker_info

from feedline.model import holdings
from paddle_ext.io import ConcatDataset, DataLoader
from support.data import Samples, Stream, seed_everything, values
from support.oracle import from_stock
from support.scripts import run

pytestmark = pytest.mark.usefixtures("no_leftovers")
KINDS = {
    "Generator": lambda: np.random.default_rng(0),
    "RandomState": lambda: np.random.RandomState(0),
    "RandomState over PCG": lambda: np.random.RandomState(np.random.PCG64(0)),
    "Random": lambda: random.Random(0),
}


def two_epochs(draw, **options):
    loader = DataLoader(Samples(lambda _: draw(), 64), batch_size=4, **{"num_workers": 2} | options)
    return values(loader) + values(loader)


def repeats(draws):
    """Only each worker's first sample of an epoch may be alike, which makes three repeats."""
    return len(draws) - len(set(draws))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("init", [None, abs], ids=["plain", "with worker_init_fn"])
def test_each_worker_and_epoch_has_its_own_draws_and_they_repeat_from_a_seed(kind, init):
    rng, runs = KINDS[kind](), []
    for _ in range(2):
        seed_everything(0)
        runs.append(two_epochs(rng.random, worker_init_fn=init))
    assert runs[0] == runs[1] and repeats(runs[0]) == 3


def test_under_the_fork_server():
    assert repeats(two_epochs(np.random.default_rng(0).random, start_method="forkserver")) == 3


def test_wherever_it_is_held(monkeypatch):
    module = types.ModuleType("jitter")
    monkeypatch.setitem(sys.modules, "jitter", module)
    exec("import random\nrng = random.Random(0)\ndef draw(): return rng.random()", vars(module))
    records = [{"boxes": [number]} for number in range(200_000)]
    records[-1]["rng"] = random.Random(0)
    chain = inner = []
    for _ in range(5000):
        inner.append(inner := [])
    inner.append(random.Random(0))
    table = np.array([None, random.Random(0)], object)

    holder = [module]

    def from_the_chain():
        link = chain
        while isinstance(link, list):
            (link,) = link
        return link.random()

    def by_import():
        import jitter

        return jitter.draw()

    for draw in (
        module.draw,
        by_import,
        lambda: getattr(holder[0], "".join("draw"))(),
        from_the_chain,
        lambda: records[-1]["rng"].random(),
        lambda: table[1].random(),
    ):
        assert repeats(two_epochs(draw)) == 3


@pytest.mark.parametrize("init", [None, abs])
def test_opencv(init):
    assert repeats(two_epochs(lambda: cv2.randu(np.zeros((1, 1)), 0, 1), worker_init_fn=init)) <= 3


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_torch():
    run("""
        import torch
        from support.data import Samples, values
        own = torch.Generator()
        for generator in (None, own):
            draw = lambda _: torch.rand(1, generator=generator, dtype=torch.float64).item()
            loader = DataLoader(Samples(draw, 32), num_workers=2)
            assert len(set(values(loader) + values(loader))) == 61
            none, two = (values(DataLoader(Samples(draw), num_workers=n, seed=0)) for n in (0, 2))
            assert none == two and len(set(none)) == 8
        torch.manual_seed(42)
        loader = DataLoader(Samples(lambda _: torch.rand(1).item()), num_workers=1, worker_init_fn=lambda _: torch.manual_seed(42))
        assert values(loader) == [torch.rand(1).item() for _ in range(8)]
    """)


@pytest.mark.parametrize("kind", [*KINDS, "OpenCV"])
def test_one_that_worker_init_fn_seeds_is_as_in_stock(kind):
    """Worker 0 gets the very seed that the generator had."""
    rng = KINDS.get(kind, KINDS["Random"])()

    def init(number):
        cv2.setRNGSeed(number)
        if kind == "Generator":
            rng.bit_generator.state = np.random.PCG64(number).state
        elif kind == "RandomState over PCG":
            rng.set_state(np.random.PCG64(number).state)
        else:
            rng.seed(number)

    def load(loader):
        draw = (lambda: cv2.randu(np.zeros((1, 1)), 0, 1)) if kind == "OpenCV" else rng.random
        return values(loader(Samples(lambda _: draw()), num_workers=2, worker_init_fn=init))

    assert load(DataLoader) == from_stock(lambda: load(paddle.io.DataLoader))


class LazilyShuffled(paddle.io.Dataset):
    def __init__(self, start):
        self.start, self.rng, self.order = start, np.random.default_rng(start), None

    def __len__(self):
        return 32

    def __getitem__(self, index):
        if self.order is None:
            self.order = self.rng.permutation(32)
        return self.start + self.order[index]


def test_orders_that_are_built_lazily_agree_between_workers():
    dataset = ConcatDataset([LazilyShuffled(32 * part) for part in range(30)])
    assert sorted(values(DataLoader(dataset, batch_size=4, num_workers=3))) == list(range(960))


def test_an_order_that_is_built_shard_by_shard_beside_many_generators():
    class Sharded(paddle.io.Dataset):
        def __init__(self):
            self.rng, self.orders = np.random.RandomState(0), {}
            self.others = [random.Random(number) for number in range(70)]

        def __len__(self):
            return 48

        def __getitem__(self, index):
            if index // 16 not in self.orders:
                self.orders[index // 16] = self.rng.permutation(16)
            return index // 16 * 16 + self.orders[index // 16][index % 16]

    assert sorted(values(DataLoader(Sharded(), batch_size=2, num_workers=2))) == list(range(48))


def test_two_that_are_in_step_stay_in_step():
    image, mask = random.Random(1), random.Random(1)
    assert set(two_epochs(lambda: image.random() - mask.random())) == {0}


def test_left_alone_in_a_stream_and_in_a_lone_persistent_worker():
    rng, reference = random.Random(0), random.Random(0)
    expected = [reference.random() for _ in range(128)]
    assert two_epochs(rng.random, num_workers=1, persistent_workers=True) == expected
    stream = Stream(lambda _: (rng.random(), get_worker_info().id))
    assert values(DataLoader(stream, num_workers=2)) == list(np.repeat(expected[:4], 2))


def test_one_that_is_held_through_vars_is_found_once_and_in_order():
    class Settings:
        def __init__(self):
            self.first, self.more = random.Random(0), [random.Random(1)]

    def found(roots):
        return [each.random() for each in holdings.held_by(roots, (random.Random,))]

    for hold in (
        lambda owner: [vars(owner)],
        lambda owner: [[vars(owner)]],
        lambda owner: [vars(owner), owner],
        lambda owner: [owner, vars(owner)],
    ):
        owner = Settings()
        assert found(hold(owner)) == [random.Random(seed).random() for seed in (0, 1)]
