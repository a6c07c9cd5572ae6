import itertools
import json
import random
import time

import numpy as np
import paddle
import pytest
from paddle.io import IterableDataset, get_worker_info

from paddle_ext.io import DataLoader, DistributedBatchSampler
from support.data import Samples, Stream, augmented, epochs, identity, plain, values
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


def test_a_replay_that_gives_other_samples_is_never_silent(caplog):
    def resume(sample):
        first, second = (DataLoader(Stream(sample)) for _ in range(2))
        next(iter(first))
        second.set_state_dict(first.state_dict())
        return values(second)

    with pytest.raises(ValueError, match="other samples when it was replayed"):
        resume(lambda _: np.random.rand())
    assert resume(augmented) == list(range(1, 8))
    assert "Some fields had other values" in caplog.text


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
    with pytest.raises(ValueError, match="seed="):
        DataLoader(range(9), shuffle=True).state_dict()
    first, second = (DataLoader(range(9), batch_sampler=[[start], [8]]) for start in (0, 1))
    next(iter(first))
    second.set_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="cannot be repeated"):
        list(second)


def stored_loaders():
    def sample(index):
        return [index, np.random.randint(1000), random.randrange(1000)]

    return {
        "map-style": DataLoader(Samples(sample, 7), batch_size=2, shuffle=True, seed=11),
        "in place": DataLoader(Samples(sample, 7), batch_sampler=ShufflesInPlace(), seed=11),
        "replay": DataLoader(Stream(sample, 9), batch_size=2, num_workers=2, seed=11),
        "own state": DataLoader(Cursor(), batch_size=2, num_workers=2),
    }


def as_lists(loader):
    return [np.array(batch).tolist() for batch in loader]


@pytest.mark.parametrize(
    "file", sorted((TESTS / "fixtures").glob("state-*.json")), ids=lambda file: file.name
)
def test_stored_states_continue_as_they_did_when_stored(file):
    """These files are never rewritten: each format version adds one."""
    stored = json.loads(file.read_text())
    for name, loader in stored_loaders().items():
        loader.set_state_dict(stored[name]["state"])
        assert [as_lists(loader), as_lists(loader)] == stored[name]["then"]
