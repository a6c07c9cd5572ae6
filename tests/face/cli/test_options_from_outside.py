import inspect

import pytest

import paddle_ext
from paddle_ext._outside import DECLARED
from paddle_ext.io import DataLoader
from support.scripts import python, run


def test_every_keyword_only_argument_can_come_from_outside():
    parameters = inspect.signature(DataLoader).parameters.values()
    keywords = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    assert set(DECLARED) == keywords | {"timeout", "num_workers"}


@pytest.mark.parametrize(
    "options", [{"sed": 0}, {"batch_size": 2}, {"seed": -1}, {"ray_options": {"a": object()}}]
)
def test_a_bad_option_switches_nothing(options):
    import paddle

    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        paddle_ext.install(**options)
    assert paddle.io.DataLoader is not DataLoader


def test_a_loaders_own_argument_wins_but_for_workers_and_a_timeout_of_0():
    run("""
    import copy, pickle, pathlib, paddle_ext, pytest
    from support.data import Samples, values
    def draws(loader):
        return [batch.item() for batch in loader]
    noise = Samples(lambda index: np.random.rand(), 4)
    seeded = {seed: draws(DataLoader(noise, seed=seed)) for seed in (1, 2)}
    earlier = DataLoader(noise)
    paddle_ext.install(seed=np.int64(1), timeout=0.2)
    paddle_ext.install()
    class Subclass(paddle.io.DataLoader):
        seed = 5
    assert draws(Subclass(noise)) == draws(copy.copy(DataLoader(noise))) == seeded[1]
    assert draws(DataLoader(noise, seed=2)) == seeded[2]
    assert draws(DataLoader(noise, seed=None)) != seeded[1] != draws(earlier)
    portable = DataLoader(range(9), shuffle=True)
    portable.places = "cpu"  # Paddle cannot pickle its places
    pickled = pickle.dumps(portable)
    order = values(DataLoader(range(9), shuffle=True))
    paddle_ext.install(seed=None)
    assert values(pickle.loads(pickled)) == order

    slow = Samples(lambda index: time.sleep(0.5) or index, 1)
    with pytest.raises(WorkerTimeout):
        list(DataLoader(slow, timeout=0, num_workers=1))
    assert values(DataLoader(slow, timeout=60, num_workers=1)) == [0]

    def workers(index):
        info = get_worker_info()
        return info.num_workers if info else 0
    for count in (0, 2):
        paddle_ext.install(num_workers=count, timeout=0)
        loader = DataLoader(Samples(workers, 1), num_workers=1, persistent_workers=True)
        assert loader.num_workers == count
        loader.num_workers = 3
        assert values(loader) == values(loader) == [count]
    assert values(DataLoader(Samples(lambda index: DataLoader([0]).num_workers, 1))) == [0]
    assert values(DataLoader([7], max_restarts=1)) == [7]
    """)


def test_what_does_not_fit_a_loader_is_passed_over_with_one_line():
    result = run("""
    import paddle_ext, pytest
    from support.data import Samples, values
    class Stream(IterableDataset):
        def __iter__(self):
            return iter([1, 2])
    paddle_ext.install(max_restarts=1, max_skipped=1, seed=0, shared_memory_dir="/tmp", ray_options={})
    for _ in range(2):
        assert values(DataLoader(Stream())) == [1, 2]
        assert values(DataLoader(Samples(lambda index: 2 // index, 3), num_workers=1, start_method="thread")) == [2, 1]
    with pytest.raises(ValueError, match="max_skipped needs"):
        DataLoader(Stream(), max_skipped=1)
    """)
    lines = [line for line in result.stderr.splitlines() if "is passed over" in line]
    names = {line.partition("install(")[2].partition("=")[0] for line in lines}
    assert names == {"max_restarts", "max_skipped", "seed", "shared_memory_dir", "ray_options"}
    assert sum("max_skipped" in line for line in lines) == 1


def test_the_image_cache_outlives_loaders_that_are_rebuilt(tmp_path):
    run(f"""
    import cv2, gc, paddle_ext
    from support.data import Samples
    path = {str(tmp_path / "0.png")!r}
    cv2.imwrite(path, np.zeros((8, 8), "uint8"))
    paddle_ext.install(image_cache="1MB")
    for epoch in range(2):
        loader = DataLoader(Samples(lambda _: cv2.imread(path), 1), num_workers=1)
        list(loader)
        assert loader.stats()["image_cache_hits"] == epoch
        del loader
        gc.collect()
    """)


def test_install_switches_vision_wherever_paddle_has_bound_it():
    run("""
    import paddle_ext
    from paddle.vision import datasets, transforms
    paddle_ext.install()
    ours = paddle_ext.vision
    assert paddle.vision.Compose is transforms.Compose is transforms.transforms.Compose is ours.Compose
    assert paddle.vision.DatasetFolder is datasets.folder.DatasetFolder is ours.DatasetFolder
    assert datasets.ImageFolder is ours.ImageFolder and ours.Compose.__module__.startswith("paddle_ext")
    """)


def test_advice_names_install():
    result = run(
        """
    import paddle_ext
    paddle_ext.install()
    list(DataLoader([np.ones(1, "uint16")], num_workers=1))
    """,
        expect=1,
    )
    assert 'Call paddle_ext.install(uint16="int32") if' in result.stderr


def test_flags_reach_a_fork_servers_worker_and_word_its_advice():
    script = """
import os, sys
os.environ["FLAGS_check_nan_inf"] = "1"
import numpy, paddle, paddle_ext
assert paddle.get_flags("FLAGS_check_nan_inf")["FLAGS_check_nan_inf"]
paddle_ext.install(start_method="thread")
class Rows:
    def __len__(self):
        return 3
    def __getitem__(self, index):
        import paddle
        assert paddle.io.DataLoader.__module__ == "paddle_ext.io"
        return os.getppid() if index < 2 else numpy.ones(1, "uint16")
for parent in paddle.io.DataLoader(Rows()):
    print(parent.item() not in (os.getpid(), os.getppid()))
"""
    flags = ["--num-workers", "1", "--start-method", "forkserver", "--stats"]
    result = python("-m", "paddle_ext", "run", *flags, "-c", script, expect=1)
    assert result.stdout == "True\nTrue\n"
    assert "Pass --uint16 int32 to paddle-ext run if" in result.stderr
    assert result.stderr.count("switch is on") == result.stderr.count("for 2 batches") == 1


def test_options_from_outside_repeat_no_data_in_silence():
    result = run("""
    import paddle_ext
    from support import data
    class Unsplit(IterableDataset):
        def __iter__(self):
            return iter([1, 2])
    paddle_ext.install(num_workers=2, seed=0)
    assert data.values(DataLoader(Unsplit())) == [1, 2]
    assert DataLoader(data.Stream(int)).num_workers == 2
    for _ in range(4):
        list(DataLoader(range(4), batch_sampler=DistributedBatchSampler(range(4), 2, shuffle=True)))
    """)
    assert "each worker would repeat it" in result.stderr
    assert result.stderr.count("has been built several times") == 1


def test_an_import_before_install_is_named():
    result = run("from paddle.io import DataLoader; import paddle_ext; paddle_ext.install()")
    assert "install() comes too late for __main__" in result.stderr
