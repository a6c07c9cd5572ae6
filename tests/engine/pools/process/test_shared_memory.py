import itertools

import numpy as np
import paddle
import pytest

from paddle_ext.io import DataLoader
from support.data import Samples, block, values
from support.leftovers import descriptors, mappings, wait_until
from support.scripts import run, small_shm

MB = 1 << 20
pytestmark = pytest.mark.usefixtures("no_leftovers")


def image(index):
    return np.full(MB // 4, index, np.int32)


def in_use(loader):
    return loader.stats()["shared_memory_bytes"]


def in_arena(tensor):
    spans = (line.split()[0].split("-") for line in mappings())
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


@pytest.mark.parametrize("options", [{}, {"use_shared_memory": False}, {"collate_fn": np.stack}])
def test_tensors_are_aligned_views_that_outlive_the_loader(options):
    before = descriptors()
    batches = list(DataLoader(Samples(block, 90), batch_size=3, num_workers=2, **options))
    assert all(in_arena(batch) and batch.data_ptr() % 64 == 0 for batch in batches)
    assert descriptors() <= before
    assert values(batches) == list(range(90))


def test_slices_and_the_autograd_graph_keep_their_memory():
    weight = paddle.ones([4096])
    weight.stop_gradient = False
    loader = DataLoader(Samples(lambda index: block(index).astype("float32"), 60), num_workers=2)
    slices = [batch[:, :5] for batch in loader]
    loss = sum((batch * weight).sum() for batch in loader)
    list(loader)
    loss.backward()
    assert values(slices) == list(range(60))
    assert set(weight.grad.tolist()) == {sum(range(60))}


@pytest.mark.parametrize("label_size", [1, 2000])
def test_keeping_labels_keeps_no_images(label_size):
    dataset = Samples(lambda index: (image(index), np.full(label_size, index)), 800)
    loader = DataLoader(dataset, batch_size=8, num_workers=2)
    labels = [label for _, label in loader]
    assert in_use(loader) < 150 * MB
    assert values(labels) == list(range(800))


@pytest.mark.parametrize("persistent", [False, True])
def test_the_arena_shrinks_when_kept_batches_go(persistent):
    loader = DataLoader(Samples(image, 200), num_workers=2, persistent_workers=persistent)
    kept = list(loader)
    assert in_use(loader) >= 200 * MB
    del kept
    assert wait_until(lambda: in_use(loader) < 30 * MB)
    assert values(loader) == list(range(200))


def test_the_arena_stays_warm_and_bounded_between_epochs():
    loader = DataLoader(Samples(image, 64), batch_size=4, num_workers=2)
    for _ in range(20):
        for _batch in loader:
            pass
        assert 8 * MB <= in_use(loader) <= 64 * MB


@pytest.mark.parametrize("order", [sorted, lambda sizes: sorted(sizes, reverse=True), list])
@pytest.mark.long
def test_batches_that_each_have_another_size(order):
    sizes = order(np.random.default_rng(0).permutation(np.arange(1000, 4 * MB, 4099)).tolist())
    dataset = Samples(lambda index: np.full(sizes[index], index % 251, np.uint8), len(sizes))
    loader = DataLoader(dataset, num_workers=2)
    for index, batch in enumerate(loader):
        assert (
            batch.shape[1] == sizes[index] and int(batch[0, -1]) == int(batch[0, 0]) == index % 251
        )
        assert in_use(loader) < 64 * MB


def test_a_batch_of_one_gigabyte():
    row = np.arange(16 * MB, dtype=np.int32)
    (batch,) = DataLoader(Samples(lambda _: row, 16), batch_size=16, num_workers=1)
    assert all(np.array_equal(np.from_dlpack(batch[number]), row) for number in range(16))


@pytest.mark.parametrize("size", [1, 600])
def test_ten_thousand_fields(size):
    dataset = Samples(lambda index: {key: np.full(size, key + index) for key in range(10_000)}, 2)
    (batch,) = DataLoader(dataset, batch_size=2, num_workers=1)
    assert all(values([tensor]) == [key, key + 1] for key, tensor in batch.items())
    assert list(batch) == list(range(10_000))


@pytest.mark.long
def test_a_hundred_thousand_kept_batches_under_128_descriptors():
    run("""
        import resource
        from support.data import Samples, values
        from support.leftovers import mappings
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        dataset = Samples(lambda index: np.full(1024, index, np.int32), 100_000)
        kept = list(DataLoader(dataset, num_workers=2))
        assert len(mappings()) < 10
        kept += [next(iter(DataLoader(dataset, num_workers=1))) for _ in range(140)]
        assert values(kept) == [*range(100_000), *[0] * 140]
    """)


def test_prefetching_is_bounded():
    drawn = itertools.count()
    sampler = ([next(drawn)] for _ in itertools.count())
    iterator = iter(
        DataLoader(Samples(block), batch_sampler=sampler, num_workers=2, prefetch_factor=3)
    )
    next(iterator)
    assert next(drawn) == 7


IMAGES = """
    from support.data import Samples, values
    dataset = Samples(lambda index: np.full(1 << 18, index, np.int32), 96)
"""


def test_a_tiny_dev_shm_does_not_matter():
    source = (
        "    assert values(list(DataLoader(dataset, batch_size=16, num_workers=2))) == [*range(96)]"
    )
    run(IMAGES + source, prefix=small_shm("4m"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"persistent_workers": True},
        {"collate_fn": "np.stack"},
        {"seed": 0},
        {"in_order": False},
    ],
    ids=str,
)
@pytest.mark.long
def test_a_mount_with_room_for_two_batches_is_enough(options):
    arguments = ", ".join(f"{name}={value}" for name, value in options.items())
    source = f"""
    loader = DataLoader(dataset, batch_size=4, num_workers=4, shared_memory_dir="/dev/shm", {arguments})
    for _ in range(3):
        seen = []
        for batch in loader:
            seen += values([batch])
            assert os.listdir("/dev/shm") == []
        assert sorted(seen) == [*range(96)]
        for batch in loader:
            break
    """
    run(IMAGES + source, prefix=small_shm("9m"))


def test_exhaustion_names_what_the_caller_holds_and_is_not_final():
    source = """
    loader = DataLoader(dataset, batch_size=4, num_workers=2, shared_memory_dir="/dev/shm")
    try:
        list(loader)
    except SharedMemoryExhausted as error:
        print(error)
    assert values(loader) == [*range(96)]
    """
    out = run(IMAGES + source, prefix=small_shm("22m")).stdout
    assert "Needed: 4.2 MB" in out and "Held by the caller: 21.0 MB" in out and "Keep fewer" in out


@pytest.mark.parametrize("limit", [1000, 2 * MB])
def test_a_refused_reservation(limit):
    source = f"""
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
    list(DataLoader(dataset, batch_size=4, num_workers=2))
    """
    errors = run(IMAGES + source, expect=1).stderr
    assert "SharedMemoryExhausted" in errors and "ulimit -f" in errors


def test_broken_off_epochs_of_starving_persistent_workers():
    source = """
    options = dict(num_workers=3, persistent_workers=True, seed=0, timeout=30)
    loader = DataLoader(dataset, batch_size=4, shared_memory_dir="/dev/shm", **options)
    for count in range(8):
        assert [values([batch])[0] for _, batch in zip(range(count), loader)] == [*range(0, 4 * count, 4)]
    """
    run(IMAGES + source, prefix=small_shm("9m"))


def test_an_idle_loader_gives_its_warm_memory_to_another():
    source = """
    options = dict(num_workers=2, persistent_workers=True, shared_memory_dir="/dev/shm")
    train, validate = (DataLoader(dataset, batch_size=size, **options) for size in (4, 8))
    for loader in (train, validate, train, validate):
        assert values(loader) == [*range(96)]
    """
    run(IMAGES + source, prefix=small_shm("20m"))
