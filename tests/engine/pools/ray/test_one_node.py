"""A short check of workers on Ray. `make cluster` has the rest."""

import importlib.util
import subprocess
import sys

import pytest

from feedline.pools.process.processes import hash_seed
from feedline.pools.ray import surroundings
from paddle_ext.io import DataLoader
from support.data import values
from support.scripts import TESTS, program, python

ISOLATED = TESTS / "support/isolated"

ON_A_RAY_OF_ITS_OWN = """
    import random
    from support import data, faults

    def two_epochs(method):
        data.seed_everything(0)
        dataset = data.Samples(lambda index: (data.augmented(index), np.full(50_000, index)))
        loader = DataLoader(dataset, batch_size=2, shuffle=True, num_workers=2, start_method=method)
        loaders.append(loader)
        return data.epochs(loader, 2), random.random()

    def failure(make):
        try:
            list(DataLoader(data.Samples(make), num_workers=1, start_method="ray"))
        except LoaderError as error:
            return str(error)

    os.environ["RAY_ADDRESS"] = "127.0.0.1:9"
    assert "could not join a Ray cluster at RAY_ADDRESS=127.0.0.1:9" in failure(int)
    del os.environ["RAY_ADDRESS"]

    loaders, hook = [], sys.excepthook
    signal.signal(signal.SIGTERM, lambda *_: print("handled"))
    assert two_epochs("ray") == two_epochs("fork")
    assert sys.excepthook is hook
    signal.raise_signal(signal.SIGTERM)
    hashes = DataLoader(data.Samples(lambda _: hash("word"), 2), num_workers=2, start_method="ray")
    assert len(set(data.values(hashes))) == 1
    crash = failure(lambda _: faults.segfault())
    assert " on node " in crash and "SIGSEGV" in crash and "in segfault" in crash
    del loaders[:], hashes
    assert "actor has died" in failure(lambda _: (os.kill(os.getppid(), 9), time.sleep(60)))
    assert failure(int) is None  # the only node is not avoided
"""


@pytest.mark.long
def test_a_ray_that_the_loader_starts():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the extra 'ray'")
    if subprocess.run([ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip, to keep Ray off the network")
    done = python(*program(ON_A_RAY_OF_ITS_OWN), prefix=[ISOLATED])
    assert done.stdout.startswith("handled\n") and "SIGTERM" not in done.stderr


def test_only_workers_need_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert values(DataLoader([1, 2], start_method="ray")) == [1, 2]
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[ray\]"'):
        iter(DataLoader([1, 2], num_workers=1, start_method="ray"))


def test_only_variables_that_are_named_like_secrets_stay_behind(monkeypatch):
    sent = {"NUM_KEYPOINTS", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "AUTHOR", "BYPASS_MIXUP"}
    kept = {"AWS_ACCESS_KEY_ID", "HF_TOKEN", "PGPASSWORD", "apikey", "DB_PASS2", "MY_CREDENTIALS"}
    for name in sent | kept:
        monkeypatch.setenv(name, "17")
    here = surroundings.Surroundings.here(False, set())
    assert (here.settings | here.defaults).keys() & (sent | kept) == sent


def test_actors_get_the_programs_hash_seed(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    assert hash_seed() == "7"
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    assert 0 <= int(hash_seed()) < 2**32


def test_options_that_the_loader_must_decide_are_refused():
    with pytest.raises(ValueError, match="ray_options cannot set lifetime, num_gpus"):
        DataLoader([1], start_method="ray", ray_options={"num_gpus": 1, "lifetime": "detached"})
