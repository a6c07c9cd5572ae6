"""Other libraries' streams. Each library is imported in a program of its own."""

import importlib.util

import pytest

from paddle_ext.io import DataLoader
from support.scripts import run

PRELUDE = """
    import itertools, json
    def numbers(batches):
        return [number for batch in batches for number in batch["n"].tolist()]
    def check_resumes(make, epochs=3):
        loader = make()
        whole = [numbers(loader) for _ in range(epochs)]
        for epoch, steps in [(0, 3), (1, 1), (1, None)]:
            first, second = make(), make()
            for _ in range(epoch):
                numbers(first)
            seen = numbers(itertools.islice(first, steps))
            second.set_state_dict(json.loads(json.dumps(first.state_dict())))
            got = [seen + numbers(second) if steps else seen]
            got += [numbers(second) for _ in range(epochs - epoch - 1)]
            assert got == whole[epoch:], (epoch, steps, got, whole)
        return whole
"""
NO_TORCH = "sys.modules['torch'] = None\n"
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@pytest.mark.parametrize("with_torch", [False, pytest.param(True, marks=needs_torch)])
@pytest.mark.long
def test_hugging_face(with_torch):
    source = """
    import datasets
    from datasets.distributed import split_dataset_by_node
    def stream(shards):
        return datasets.Dataset.from_dict({"n": range(22)}).to_iterable_dataset(shards)
    for made in [stream(1), stream(5), stream(4).shuffle(0, buffer_size=5), stream(4).skip(3).take(9),
                 stream(3).map(lambda row, at: {"n": at}, with_indices=True)]:
        for workers in (0, 3):
            got = numbers(DataLoader(made, batch_size=2, num_workers=workers))
            assert sorted(got) == sorted(row["n"] for row in made), got
    for shards in (1, 6):
        parts = [DataLoader(split_dataset_by_node(stream(shards), rank, 2), num_workers=2) for rank in (0, 1)]
        for _ in range(2):
            assert sorted(numbers(parts[0]) + numbers(parts[1])) == list(range(22))
    """
    resumes = """
    for options in [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}]:
        for made in (lambda: stream(11), lambda: stream(2).shuffle(0, buffer_size=5)):
            whole = check_resumes(lambda: DataLoader(made(), batch_size=2, **options))
            assert all(sorted(epoch) == list(range(22)) for epoch in whole) and whole != whole[:1] * 3
        told = DataLoader(made(), batch_size=2, **options)
        numbers(told)
        told.dataset.set_epoch(2)
        assert numbers(told) == whole[2]
    import pytest, random
    masked = lambda: stream(2).map(lambda rows: {"n": [random.randrange(999) for _ in rows["n"]]}, batched=True, batch_size=7)
    check_resumes(lambda: DataLoader(masked(), batch_size=2, seed=0))
    one, two = (DataLoader(split_dataset_by_node(stream(2), rank, 2)) for rank in (0, 1))
    with pytest.raises(ValueError, match="rank is 0 in the state, but 1"):
        two.set_state_dict(one.state_dict())
    loader = DataLoader(stream(2))
    next(iter(loader))
    assert loader.state_dict()["streams"][0]["anchor"]["state"]["examples_iterable"]
    assert "torch" not in sys.modules
    """
    # Where tvm_ffi is installed, Paddle has imported torch already.
    without = "    os.environ['USE_TORCH'] = '0'; sys.modules.pop('torch', None)\n"
    head = "    import torch\n" if with_torch else without
    run(head + PRELUDE + source + ("" if with_torch else resumes), HF_HUB_OFFLINE="1")


def test_webdataset(tmp_path):
    run(
        f"    {NO_TORCH}{PRELUDE}"
        + """
    import webdataset as wds
    with wds.ShardWriter("%d.tar", maxcount=8, verbose=0) as writer:
        for number in range(22):
            writer.write({"__key__": str(number), "cls": number})
    urls, named = "{0..2}.tar", lambda sample: {"n": int(sample["cls"])}
    plain = wds.WebDataset(urls, shardshuffle=False).map(named)
    shuffled_first = wds.DataPipeline(wds.SimpleShardList(urls), wds.shuffle(9), wds.split_by_worker, wds.tarfile_to_samples(), wds.map(named))
    never_split = wds.DataPipeline(wds.SimpleShardList(urls), wds.tarfile_to_samples(), wds.map(named))
    for made in (plain, shuffled_first, never_split, wds.WebDataset(urls, shardshuffle=False).map(named).with_epoch(22)):
        for options in [{}, {"num_workers": 2}, {"num_workers": 5}, {"num_workers": 2, "start_method": "thread"}]:
            assert sorted(numbers(DataLoader(made, batch_size=2, **options))) == list(range(22))
    mix = wds.RoundRobin([plain, wds.WebDataset("0.tar", shardshuffle=False).map(named)])
    assert numbers(DataLoader(mix, num_workers=2)) == [row["n"] for row in mix]
    resampled = wds.WebDataset(urls, resampled=True, shardshuffle=False).map(named).with_epoch(10)
    assert len(numbers(DataLoader(resampled, num_workers=3))) == 10
    repeatable = lambda: wds.WebDataset(urls, shardshuffle=False).compose(wds.detshuffle(9)).map(named)
    whole = check_resumes(lambda: DataLoader(repeatable(), batch_size=2, num_workers=2))
    assert whole[0] != whole[1]
    """,
        cwd=tmp_path,
    )


@needs_torch
def test_torch():
    result = run(
        PRELUDE
        + """
    import random, torch
    from torch.utils import data
    def share(info):
        return range(info.id, 22, info.num_workers) if info else range(22)
    def stream(make):
        class Stream(data.IterableDataset):
            def __iter__(self):
                return ({"n": number} for number in make(self))
        return Stream()
    def narrow(_):
        data.get_worker_info().dataset.part = share(data.get_worker_info())
    for made, init in [
        (stream(lambda _: share(torch.utils.data.get_worker_info())), None),
        (stream(lambda _: share(paddle.io.get_worker_info())), None),
        (stream(lambda _: share(data.get_worker_info() or get_worker_info())), None),
        (stream(lambda _: [n for n in share(data.get_worker_info())][slice(*(lambda i: (i.id, None, i.num_workers) if i else (None,))(get_worker_info()))]), None),
        (stream(lambda _: random.sample(range(22), 22)), None),
        (stream(lambda self: getattr(self, "part", range(22))), narrow),
    ]:
        for options in [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]:
            loader = DataLoader(made, batch_size=2, worker_init_fn=init, **options)
            assert sorted(numbers(loader)) == sorted(numbers(loader)) == list(range(22))
    assert data.get_worker_info() is None
    """
    )
    assert result.stderr.count("because it never calls get_worker_info()") == 2


def test_any_other_iterable_is_refused_with_the_lines_that_wrap_it():
    with pytest.raises(TypeError, match="it is a generator") as caught:
        DataLoader(number for number in range(3))
    namespace = {"paddle": importlib.import_module("paddle"), "make_samples": lambda: range(3)}
    exec("\n".join(str(caught.value).splitlines()[-3:]), namespace)
    assert [batch.item() for batch in DataLoader(namespace["Stream"]())] == [0, 1, 2]
