import copy
import functools
import itertools
import json
import random
import time

import numpy as np
import paddle
import pytest
from paddle.io import IterableDataset, get_worker_info

from paddle_ext.io import (
    BatchSampler,
    DataLoader,
    DistributedBatchSampler,
    LazyBatchSampler,
    SubsetRandomSampler,
)
from support.data import (
    MODES,
    Samples,
    Stream,
    augmented,
    epochs,
    identity,
    plain,
    seed_everything,
    values,
)
from support.scripts import TESTS

pytestmark = pytest.mark.usefixtures("no_leftovers")


def through_json(state):
    return json.loads(json.dumps(state))


def states_and_batches(loader, count):
    """Each state, with what the loop went on to get: the rest of that epoch, and later ones."""
    states, whole = [], []
    for epoch in range(count):
        states.append((through_json(loader.state_dict()), epoch, 0))
        whole.append([])
        for batch in loader:
            whole[-1].append(plain(batch))
            states.append((through_json(loader.state_dict()), epoch, len(whole[-1])))
    return [(state, [whole[epoch][done:], *whole[epoch + 1 :]]) for state, epoch, done in states]


class ShufflesInPlace:
    def __init__(self):
        self.order = list(range(7))

    def __iter__(self):
        random.shuffle(self.order)
        return iter([self.order[:3], self.order[3:5], self.order[5:]])


SAMPLING = {
    "shuffle": lambda: {"batch_size": 3, "shuffle": True},
    "rank 0": lambda: {"batch_sampler": DistributedBatchSampler(range(7), 2, 2, 0, shuffle=True)},
    "rank 1": lambda: {"batch_sampler": DistributedBatchSampler(range(7), 2, 2, 1, shuffle=True)},
    "in place": lambda: {"batch_sampler": ShufflesInPlace()},
}


@pytest.mark.parametrize("sampling", SAMPLING)
def test_resuming_anywhere_on_other_workers(sampling):
    def loader(workers):
        return DataLoader(
            Samples(augmented, 7), **SAMPLING[sampling](), seed=4, num_workers=workers
        )

    for (state, rest), workers in zip(states_and_batches(loader(2), 3), itertools.cycle([0, 3, 1])):
        resumed = loader(workers)
        resumed.set_state_dict(state)
        assert resumed.state_dict() == state
        assert epochs(resumed, len(rest)) == rest


def test_delivered_batches_are_not_fetched_again_even_after_two_resumes():
    fetched = []

    def loader(state=None):
        made = DataLoader(
            Samples(lambda index: fetched.append(index) or index, 20), shuffle=True, seed=0
        )
        if state:
            made.set_state_dict(state)
        return made

    state, seen = None, []
    for count in (5, 7, 8):
        current = loader(state)
        seen += values(itertools.islice(current, count))
        state = current.state_dict()
    assert fetched == seen and sorted(seen) == list(range(20))


def test_a_state_from_out_of_order_delivery(tmp_path):
    def sample(index):
        while index == 2 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    first, second = (
        DataLoader(Samples(sample, 30), num_workers=2, in_order=False, seed=0) for _ in range(2)
    )
    iterator = iter(first)
    seen = values(itertools.islice(iterator, 10))
    second.set_state_dict(through_json(first.state_dict()))
    (tmp_path / "go").touch()
    assert 2 not in seen and sorted(seen + values(second)) == list(range(30))


class Cursor(IterableDataset):
    """Knows its place, and rewinds when it has run out."""

    def __init__(self):
        self.done, self.forbidden = 0, []

    def __iter__(self):
        info = get_worker_info()
        number = info.id if info else 0
        while self.done < 3 + 4 * number:
            self.done += 1
            assert 100 * number + self.done not in self.forbidden
            yield 100 * number + self.done
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def set_state_dict(self, state):
        self.done = state["done"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    "make", [Cursor, lambda: Stream(augmented, 9)], ids=["own state", "replay"]
)
def test_resuming_a_stream_anywhere(make, workers, persistent):
    def loader():
        return DataLoader(
            make(), batch_size=2, num_workers=workers, persistent_workers=persistent, seed=1
        )

    for state, rest in states_and_batches(loader(), 2):
        resumed = loader()
        resumed.set_state_dict(state)
        assert epochs(resumed, len(rest)) == rest


class CountsEpochs(IterableDataset):
    """Starts from the top, unless it has just been given a state."""

    epoch, done, start = 0, 0, 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        while self.done < 5:
            self.done += 1
            yield 10 * self.epoch + self.done
        self.epoch += 1

    def state_dict(self):
        return [self.epoch, self.done]

    def set_state_dict(self, state):
        self.epoch, self.start = state


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_streams_state_carries_over_the_end_of_an_epoch(workers, batch_size):
    def loader():
        return DataLoader(
            CountsEpochs(), batch_size=batch_size, num_workers=workers, persistent_workers=True
        )

    for state, rest in states_and_batches(loader(), 3):
        resumed = loader()
        resumed.set_state_dict(state)
        assert epochs(resumed, len(rest)) == rest


@pytest.mark.parametrize(
    "sample",
    [
        lambda index: (np.ones(3), np.random.rand() if index == 2 else 0.0),
        lambda index: np.r_[np.zeros(100_000), np.random.rand()],
        lambda index: (index, str(np.random.rand())),
        lambda index: np.array([{"noise": np.random.rand()}]),
    ],
    ids=["a later batch", "the end of an array", "text", "an object"],
)
def test_a_replay_that_differs_anywhere_is_refused(sample):
    first, second = (DataLoader(Stream(sample)) for _ in range(2))
    list(itertools.islice(first, 4))
    second.set_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="other samples when it was replayed"):
        next(iter(second))


@pytest.mark.parametrize("kind", ["stream", "sampler"])
def test_a_long_replay_shows_its_progress(kind, monkeypatch, caplog):
    monkeypatch.setattr("feedline.base.progress.FIRST_LINE_SECONDS", 0)
    data = {"dataset": Stream(identity)} if kind == "stream" else {"dataset": range(8)}
    first, second = (DataLoader(**data, num_workers=1) for _ in range(2))
    list(itertools.islice(first, 4))
    second.set_state_dict(first.state_dict())
    assert values(second) == [4, 5, 6, 7] and "1 of 4 batches" in caplog.messages[0]


def test_a_stream_with_its_own_state_is_not_replayed():
    first, second = (DataLoader(Cursor(), num_workers=2) for _ in range(2))
    iterator = iter(first)
    second.dataset.forbidden = values(itertools.islice(iterator, 3))
    second.set_state_dict(first.state_dict())
    assert values(second) == values(iterator)


def test_an_unseeded_stream_is_replayed_with_its_workers_seeds():
    first, second = (DataLoader(Stream(augmented), num_workers=2) for _ in range(2))
    iterator = iter(first)
    next(iterator)
    second.set_state_dict(through_json(first.state_dict()))
    assert epochs(second) == epochs(iterator)


def test_the_state_is_small_and_survives_paddle_save(tmp_path):
    loader = DataLoader(range(10**6), batch_size=8, shuffle=True, seed=np.int64(2))
    next(iter(loader))
    state = loader.state_dict()
    assert len(json.dumps(state)) < 500
    for saved in (state, {"loader": state, "weights": paddle.nn.Linear(1, 1).state_dict()}):
        paddle.save(saved, str(tmp_path / "checkpoint"))
        loaded = paddle.load(str(tmp_path / "checkpoint"))
        assert (loaded if saved is state else loaded["loader"]) == state


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 2}, "seed is 1 in the state, but 2"),
        ({"batch_size": 4}, "batch_size is 2 in the state, but 4"),
        ({"dataset": range(9)}, r"len\(dataset\) is 8 in the state, but 9"),
        ({"shuffle": True}, "shuffle is False in the state, but True"),
        ({"dataset": Stream(identity)}, "'map-style' in the state, but 'iterable'"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, words):
    arguments = {"dataset": range(8), "batch_size": 2, "seed": 1}
    with pytest.raises(ValueError, match=words):
        DataLoader(**arguments | change).set_state_dict(DataLoader(**arguments).state_dict())


def test_other_refusals():
    loader = DataLoader(Stream(identity), num_workers=2)
    for state, words in [
        (
            DataLoader(Stream(identity), num_workers=3).state_dict(),
            "num_workers is 3 in the state, but 2",
        ),
        (loader.state_dict() | {"version": 99}, "version 99"),
        ({"version": 1}, "Expected what"),
        (None, "Expected what"),
    ]:
        with pytest.raises(ValueError, match=words):
            loader.set_state_dict(state)


def test_an_order_that_cannot_be_repeated_is_refused():
    first, second = (DataLoader(range(9), batch_sampler=[[0], [n], [8]]) for n in (1, 2))
    list(itertools.islice(first, 2))
    second.set_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="cannot be repeated"):
        list(second)


class Permutes:
    def __init__(self, permutation):
        self.permutation = permutation

    def __iter__(self):
        return iter(np.reshape(self.permutation(), (-1, 4)).tolist())


UNSEEDED = {
    "shuffle": lambda: {"batch_size": 4, "shuffle": True},
    "paddle's": lambda: {
        "batch_sampler": BatchSampler(sampler=SubsetRandomSampler(range(40)), batch_size=4)
    },
    "python's": lambda: {"batch_sampler": Permutes(lambda: random.sample(range(40), 40))},
    "held": lambda: {
        "batch_sampler": Permutes(functools.partial(np.random.default_rng().permutation, 40))
    },
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sampling", UNSEEDED)
def test_a_random_order_resumes_without_a_seed(sampling, mode):
    first, second, third = (
        DataLoader(range(40), **UNSEEDED[sampling](), **MODES[mode]) for _ in range(3)
    )
    list(first)
    iterator = iter(first)
    next(iterator)
    second.set_state_dict(through_json(first.state_dict()))
    rest = values(iterator)
    seed_everything(1)
    seen = values(itertools.islice(second, 2))
    third.set_state_dict(through_json(second.state_dict()))
    assert seen + values(third) == rest and random.random() == random.Random(1).random()


class Seeks:
    """After its last batch, its state means that nothing is left."""

    def __init__(self):
        self.at, self.start, self.drawn = 0, 0, []

    def state_dict(self):
        return {"at": self.at}

    def set_state_dict(self, state):
        self.at = self.start = state["at"]

    def __iter__(self):
        self.at, self.start = self.start, 0
        while self.at < 6:
            self.at += 1
            self.drawn.append(self.at - 1)
            yield [self.at - 1]


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"num_workers": 2}], ids=str)
def test_a_samplers_own_state_takes_the_place_of_a_replay(options, monkeypatch):
    # On a busy machine one read of the state can look slow, and the next ones would be left out.
    monkeypatch.setattr("feedline.order.sampler_state._QUICK_SECONDS", 60)

    def make():
        return DataLoader(range(6), batch_sampler=Seeks(), **options)

    for state, rest in states_and_batches(make(), 2):
        resumed = make()
        resumed.set_state_dict(state)
        assert epochs(resumed, len(rest)) == rest
        assert len(resumed.batch_sampler.drawn) == sum(map(len, rest))


def test_going_back_on_one_loader_is_exact_or_refused():
    def go_back(sampler):
        loader = DataLoader(range(40), batch_sampler=sampler, seed=0)
        list(loader)
        state, second = loader.state_dict(), values(loader)
        list(loader)
        loader.set_state_dict(state)
        assert values(loader) == second

    go_back(Permutes(lambda: np.random.permutation(40)))
    go_back(Permutes(functools.partial(np.random.default_rng(0).permutation, 40)))
    with pytest.raises(ValueError, match="cannot be taken back"):
        go_back(ShufflesInPlace())


def test_set_epoch_keeps_a_restored_position_only_in_its_own_epoch():
    def make():
        return DataLoader(range(12), shuffle=True, seed=0)

    loader = make()
    whole = [values(loader) for _ in range(3)]
    loader.set_epoch(1)
    next(iter(loader))
    for epoch, expected in [(1, whole[1][1:]), (2, whole[2]), (0, whole[0])]:
        resumed = make()
        resumed.set_state_dict(loader.state_dict())
        resumed.set_epoch(epoch)
        assert values(resumed) == expected


class TokenBudget(BatchSampler):
    def __init__(self):
        self._epoch = 0

    epoch = property(lambda self: self._epoch)

    def set_epoch(self, epoch):
        self._epoch = epoch

    def __len__(self):
        return 3 + self._epoch

    def __iter__(self):
        return iter(np.array_split(np.arange(12), len(self)))


def test_a_sampler_whose_length_depends_on_a_read_only_epoch():
    first, second = (DataLoader(range(12), batch_sampler=TokenBudget()) for _ in range(2))
    first.batch_sampler.set_epoch(1)
    next(iter(first))
    second.set_state_dict(first.state_dict())
    assert values(second) == list(range(3, 12))


def edits(value):
    """The value with each of its parts in turn changed or left out."""
    if not isinstance(value, dict | list):
        yield "1" if isinstance(value, str) else 1 + (value or 0)
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        shorter = copy.copy(value)
        del shorter[key]
        yield shorter
        for edit in edits(value[key]):
            edited = copy.copy(value)
            edited[key] = edit
            yield edited


@pytest.mark.parametrize("name", ["in place", "own state"])
def test_an_edited_or_truncated_state_is_refused(name):
    loader = stored_loaders()[name]
    list(loader)
    list(itertools.islice(loader, 2))
    for state in edits(loader.state_dict()):
        with pytest.raises(ValueError, match=r"edited or cut short|Expected what|version 3"):
            loader.set_state_dict(state)


class NoisyCursor(Cursor):
    def __iter__(self):
        return ([number, random.randrange(1000)] for number in super().__iter__())


def stored_loaders():
    def sample(index):
        return [index, np.random.randint(1000), random.randrange(1000)]

    return {
        "map-style": DataLoader(Samples(sample, 7), batch_size=2, shuffle=True, seed=11),
        "in place": DataLoader(Samples(sample, 7), batch_sampler=ShufflesInPlace(), seed=11),
        "replay": DataLoader(Stream(sample, 9), batch_size=2, num_workers=2, seed=11),
        "own state": DataLoader(Cursor(), batch_size=2, num_workers=2),
        "no seed": DataLoader(
            range(7), batch_sampler=Permutes(lambda: np.random.permutation(16) % 7)
        ),
        "stateful sampler": DataLoader(range(6), batch_sampler=Seeks()),
        "lazy": DataLoader(
            range(5000), batch_sampler=LazyBatchSampler(range(5000), 2, 800, 1, True)
        ),
        "seeded own state": DataLoader(NoisyCursor(), batch_size=2, num_workers=2, seed=11),
    }


def as_lists(loader):
    return [np.array(batch).tolist() for batch in loader]


@pytest.mark.parametrize(
    "file", sorted((TESTS / "fixtures").glob("state-*.json")), ids=lambda file: file.name
)
def test_stored_states_continue_as_they_did_when_stored(file):
    """These files are never rewritten: each format version adds one."""
    loaders = stored_loaders()
    for name, stored in json.loads(file.read_text()).items():
        loaders[name].set_state_dict(stored["state"])
        # Format 1 reseeded a stream for each batch, which only the rest of its epoch keeps.
        then = stored["then"][: 1 if (file.stem, name) == ("state-1", "replay") else None]
        assert [as_lists(loaders[name]) for _ in then] == then


def test_a_state_of_format_1_can_be_saved_again():
    for name, stored in json.loads((TESTS / "fixtures" / "state-1.json").read_text()).items():
        first, second = stored_loaders()[name], stored_loaders()[name]
        first.set_state_dict(stored["state"])
        seen = as_lists(itertools.islice(first, 1))
        second.set_state_dict(through_json(first.state_dict()))
        assert seen + as_lists(second) == stored["then"][0]
        assert name == "replay" or as_lists(second) == stored["then"][1]


def test_a_stream_whose_state_cannot_be_read_loads_and_is_replayed():
    class Unsupported(Stream):
        def state_dict(self):
            raise NotImplementedError

        load_state_dict = state_dict

    first, second = (DataLoader(Unsupported(identity)) for _ in range(2))
    next(iter(first))
    second.set_state_dict(first.state_dict())
    assert values(second) == list(range(1, 8))


@pytest.mark.parametrize("setter", ["loader", "sampler"])
def test_a_resume_that_is_spent_on_a_look_is_logged(caplog, setter):
    def make():
        sampler = DistributedBatchSampler(range(8), 2, shuffle=True)
        return DataLoader(range(8), batch_sampler=sampler)

    saved = make()
    next(iter(saved))

    def lines(*steps):
        """Each step is an epoch's number, "look", "run" or "restore"."""
        loader = make()
        actions = {
            "look": lambda: next(iter(loader)),
            "run": lambda: list(loader),
            "restore": lambda: loader.set_state_dict(saved.state_dict()),
        }
        caplog.clear()
        for step in steps:
            if step in actions:
                actions[step]()
            else:
                (loader if setter == "loader" else loader.batch_sampler).set_epoch(step)
        return caplog.text.count("from before the save come again")

    assert lines("restore", "look", 0, "run", 0, "run") == 1
    assert lines("look", "restore", 0, "run", 1, "run") == 0
    assert lines("restore", 0, "look", 1, "look", "look") == 0
    assert lines("restore", "look", "restore", 0, "run", 0, "run") == 0
