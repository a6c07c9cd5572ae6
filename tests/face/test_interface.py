import copy
import inspect
import pickle
import threading

import numpy as np
import paddle
import pytest
from paddle.io.dataloader.dataloader_iter import _DataLoaderIterBase

from paddle_ext.io import DataLoader, LoaderError
from support.data import MODES, Samples, Stream, block, identity, values
from support.leftovers import workers
from support.scripts import python

pytestmark = pytest.mark.usefixtures("no_leftovers")


@pytest.mark.parametrize("mode", MODES)
def test_the_iterator_is_like_stocks(mode):
    loader = DataLoader([1, 2, 3], batch_size=2, **MODES[mode])
    iterator = loader()
    assert isinstance(loader, paddle.io.DataLoader)
    assert isinstance(iterator, _DataLoaderIterBase)
    assert len(iterator) == len(loader) == 2
    assert vars(iterator)["_dataset"] is loader.dataset
    assert iterator._batch_sampler is loader.batch_sampler
    iterator.dataset = None
    assert values(iterator) == [1, 2, 3]
    for _ in range(2):
        with pytest.raises(StopIteration):
            next(iterator)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [Samples, Stream])
def test_an_empty_dataset(mode, kind):
    assert list(iter(DataLoader(kind(identity, 0), **MODES[mode]))) == []


def test_a_stream_has_no_length():
    with pytest.raises(ValueError, match="IterableDataset"):
        len(DataLoader(Stream(identity)))


def test_list_of_a_loader_over_a_stream():
    assert values(list(DataLoader(Stream(identity, 3)))) == [0, 1, 2]


@pytest.mark.parametrize("persistent", [False, True])
def test_attributes_are_read_at_iter(persistent):
    before = workers()
    loader = DataLoader(Samples(identity, 99), num_workers=1, persistent_workers=persistent)
    next(iter(loader))
    loader.num_workers, loader.batch_sampler = 3, [[5], [4]]
    iterator = iter(loader)
    assert len(workers() - before) == 3
    assert values(iterator) == [5, 4]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, lambda loader: pickle.loads(pickle.dumps(loader))]
)
def test_a_copy_has_its_own_workers(duplicate):
    loader = DataLoader([1, 2], num_workers=1, persistent_workers=True)
    loader.places = ["cpu"]  # Paddle's own places do not pickle
    iterator = iter(loader)
    assert values(duplicate(loader)) == values(iterator) == [1, 2]


@pytest.mark.parametrize("mode", MODES)
def test_iterators_side_by_side_and_nested(mode):
    loader = DataLoader(Samples(block, 4), **MODES[mode])
    assert [values(pair) for pair in zip(loader, loader, strict=True)] == [[i, i] for i in range(4)]
    assert [values([outer, *loader]) for outer in loader] == [[i, 0, 1, 2, 3] for i in range(4)]


@pytest.mark.parametrize("mode", MODES)
def test_threads_that_share_an_iterator_get_each_batch_once(mode):
    iterator, seen = iter(DataLoader(Samples(block, 300), **MODES[mode])), []
    threads = [threading.Thread(target=lambda: seen.extend(values(iterator))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(300))


@pytest.mark.parametrize("mode", MODES)
def test_an_epoch_does_not_end_quietly_after_an_error(mode):
    iterator = iter(DataLoader(Samples(lambda index: 1 / index), **MODES[mode]))
    with pytest.raises(ZeroDivisionError):
        next(iterator)
    with pytest.raises(LoaderError, match="cut short by an earlier ZeroDivisionError"):
        next(iterator)


@pytest.mark.parametrize(
    "arguments",
    [
        {"dataset": 3},
        {"num_workers": -1},
        {"num_workers": 1.5},
        {"batch_size": 0},
        {"batch_size": "2"},
        {"prefetch_factor": 0},
        {"reader_buffer_size": 0},
        {"timeout": -1},
        {"timeout": float("nan")},
        {"timeout": "1"},
        {"shuffle": "yes"},
        {"places": []},
        {"places": "nowhere"},
        {"places": 3},
        {"collate_fn": 3},
        {"worker_init_fn": 3},
        {"batch_sampler": 3},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"shuffle": True, "dataset": Stream(identity)},
        {"batch_sampler": [[0]], "dataset": Stream(identity)},
        {"shared_memory_dir": "/no/such/directory"},
        {"uint16": "int16"},
        {"start_method": "vfork"},
        {"seed": -1},
        {"seed": 0, "num_workers": 1, "start_method": "thread"},
        {"max_restarts": 1},
        {"max_restarts": 1, "num_workers": 1, "start_method": "thread"},
        {
            "max_restarts": 1,
            "num_workers": 1,
            "persistent_workers": True,
            "dataset": Stream(identity),
        },
        {"max_skipped": 1, "dataset": Stream(identity)},
    ],
    ids=lambda arguments: ",".join(arguments),
)
def test_bad_arguments_are_named_at_construction(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        DataLoader(**{"dataset": [0]} | arguments)


def test_shuffle_without_batches_is_not_ignored_silently(caplog):
    DataLoader([0], batch_size=None, shuffle=True)
    assert "shuffle=True has no effect" in caplog.text


def test_our_arguments_are_keyword_only():
    parameters = inspect.signature(DataLoader).parameters.values()
    assert [each.name for each in parameters if each.kind == each.KEYWORD_ONLY] == [
        "shared_memory_dir",
        "uint16",
        "start_method",
        "seed",
        "in_order",
        "max_restarts",
        "max_skipped",
        "fetch_concurrency",
        "image_cache",
        "ray_options",
    ]


def test_without_paddle_the_import_says_what_to_install():
    hide = "import sys; sys.modules['paddle'] = None; import paddle_ext.io"
    assert "pip install paddlepaddle" in python("-c", hide, expect=1).stderr


def test_a_persistent_loader_follows_what_is_assigned_to_it():
    loader = DataLoader([1, 2, 3], num_workers=1, persistent_workers=True)
    assert values(loader) == [1, 2, 3]
    loader.dataset = [7, 8, 9]
    assert values(loader) == [7, 8, 9]
    loader.collate_fn = np.negative
    assert values(loader) == [-7, -8, -9]


@pytest.mark.parametrize("split", [False, True])
def test_one_log_line_about_a_stream_that_each_worker_repeats(split, caplog):
    class Padded(paddle.io.IterableDataset):
        def __iter__(self):
            for number in range(4):
                yield np.r_[np.zeros(5000), number + split * paddle.io.get_worker_info().id]

    loader = DataLoader(Padded(), batch_size=2, num_workers=2)
    assert len([*loader, *loader]) == 8
    assert ["get_worker_info" in line for line in caplog.messages] == ([] if split else [True])
