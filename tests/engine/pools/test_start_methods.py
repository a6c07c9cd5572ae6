import functools
import importlib
import os
import threading

import numpy as np
import paddle
import pytest
from paddle.io import IterableDataset, get_worker_info

from paddle_ext.io import DataLoader, LoaderError
from support.data import Samples, Stream, augmented, epochs, identity, seed_everything, values
from support.scripts import python

pytestmark = pytest.mark.usefixtures("no_leftovers")
SHIPPING = ["forkserver", "spawn"]


@pytest.mark.parametrize(
    ("method", "kind"), [("forkserver", Samples), ("forkserver", Stream), ("spawn", Samples)]
)
def test_the_same_batches_as_fork(method, kind, request):
    request.addfinalizer(functools.partial(paddle.set_default_dtype, "float32"))
    paddle.set_default_dtype("float64")
    results = []
    for start_method in ("fork", method):
        seed_everything(0)
        loader = DataLoader(
            kind(lambda index: (augmented(index), paddle.ones([600]))),
            batch_size=3,
            shuffle=kind is Samples,
            num_workers=2,
            start_method=start_method,
        )
        results.append(epochs(loader, 2))
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", [None, 0])
def test_the_generator_of_a_module_that_a_sample_imports(tmp_path, monkeypatch, seed):
    (tmp_path / "late_jitter.py").write_text("import random\nrng = random.Random(0)")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("late_jitter")

    def sample(_):
        from late_jitter import rng

        return rng.random()

    results = []
    for method in ("fork", "forkserver"):
        seed_everything(0)
        loader = DataLoader(Samples(sample), num_workers=2, start_method=method, seed=seed)
        results.append(values(loader))
    assert results[0] == results[1] and len(set(results[0])) > 4


@pytest.mark.parametrize("method", SHIPPING)
@pytest.mark.long
def test_a_script_with_no_main_guard_and_its_own_classes(tmp_path, method):
    script = tmp_path / "script.py"
    script.write_text(f"""
import collections, dataclasses, os
from paddle_ext.io import DataLoader
print("top level")
Key = collections.namedtuple("Key", "number")
@dataclasses.dataclass
class Meta:
    text: str
pickled = []
class Data:
    def __getstate__(self):
        pickled.append(1)
        return {{}}
    def __getitem__(self, key):
        return Meta(f"{{key.number}} {{os.environ['EPOCH']}} {{os.getcwd()}}")
loader = DataLoader(Data(), batch_sampler=[[Key(0)], [Key(1)]], collate_fn=lambda rows: rows[0], num_workers=2, start_method={method!r})
for epoch, directory in enumerate(["/", "/proc"]):
    os.environ["EPOCH"] = str(epoch)
    os.chdir(directory)
    assert list(loader) == [Meta(f"{{n}} {{epoch}} {{directory}}") for n in range(2)]
assert len(pickled) == 2
""")
    assert python(script).stdout == "top level\n"


def holding_a_lock(where):
    lock = threading.Lock()
    if where == "closure":
        return {"dataset": [0], "collate_fn": lambda _: lock}
    dataset = Samples(identity)
    dataset.steps = [identity, Samples(identity)]
    dataset.steps[1].owner, dataset.steps[1].cache = dataset, {"lock": lock}
    return {"dataset": dataset}


@pytest.mark.parametrize(
    ("where", "path"),
    [("attribute", "dataset.steps[1].cache['lock']"), ("closure", "collate_fn.<lock>")],
)
def test_what_cannot_be_pickled_is_named_by_its_path(where, path):
    with pytest.raises(LoaderError) as caught:
        iter(DataLoader(**holding_a_lock(where), num_workers=1, start_method="spawn"))
    assert str(caught.value).startswith(f"{path} cannot be pickled")


def test_a_dataset_that_cannot_be_unpickled():
    class Fragile(Samples):
        def __setstate__(self, state):
            raise KeyError("state")

    with pytest.raises(KeyError, match="state"):
        list(DataLoader(Fragile(identity), num_workers=1, start_method="forkserver"))


def test_one_fork_server_serves_every_epoch_and_is_replaced_if_it_dies():
    loader = DataLoader(
        Samples(lambda _: os.getppid(), 2), num_workers=2, start_method="forkserver"
    )
    (server,) = set(values(loader) + values(loader))
    os.kill(server, 9)
    os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
    assert server not in values(loader)


def test_importing_does_not_count_against_the_timeout():
    assert values(DataLoader([1], num_workers=1, start_method="spawn", timeout=0.4)) == [1]


def test_threads_run_side_by_side_and_know_who_they_are():
    together = threading.Barrier(3, timeout=20)

    def sample(_):
        together.wait()
        return get_worker_info().id, os.getpid()

    iterator = iter(
        DataLoader(Samples(sample, 6), batch_size=None, num_workers=3, start_method="thread")
    )
    assert get_worker_info() is None
    assert list(iterator) == [[number % 3, os.getpid()] for number in range(6)]


def test_threads_shard_through_worker_init_fn_without_closing_the_dataset():
    closed = []

    class Ranged(IterableDataset):
        start = 0

        def __iter__(self):
            return iter(range(self.start, self.start + 2))

        def __del__(self):
            closed.append(True)

    def shard(number):
        get_worker_info().dataset.start = 10 * number

    loader = DataLoader(Ranged(), num_workers=2, worker_init_fn=shard, start_method="thread")
    assert values(loader) == [0, 10, 1, 11]
    assert loader.dataset.start == 0 and not closed


def test_threads_leave_the_global_generators_unseeded():
    np.random.seed(0)
    np.random.randint(0, 2**63 - 1)
    expected = np.random.rand()
    np.random.seed(0)
    list(DataLoader([1, 2], num_workers=2, start_method="thread"))
    assert np.random.rand() == expected


def test_the_engine_does_not_import_paddle():
    python("-c", "import sys, feedline.engine; assert 'paddle' not in sys.modules")


@pytest.mark.long
def test_spawned_workers_agree_on_the_order_of_a_set(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    dataset = Samples(lambda _: hash("text"), 2)
    first, second = DataLoader(dataset, num_workers=2, start_method="spawn")
    assert first.item() == second.item() and "PYTHONHASHSEED" not in os.environ
