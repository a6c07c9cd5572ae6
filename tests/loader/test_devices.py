"""On tests/simdev, a simulated accelerator that logs which process touches which card."""

import subprocess
import sys

import pytest

from support.scripts import TESTS, environment, run

PRELUDE = """
    from support.data import Samples, block, values
    def touches():
        with open(os.environ["SIMDEV_LOG"]) as log:
            return [(int(pid), call, int(card)) for pid, call, card, _ in map(str.split, log)]
"""


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simdev")
    subprocess.run(
        ["bash", TESTS / "simdev" / "build", directory],
        env=environment(PYTHON=sys.executable),
        check=True,
    )
    return directory


@pytest.fixture
def on_simdev(plugin, tmp_path):
    def on_simdev(source, copy_ms=0):
        log = tmp_path / "log"
        log.write_text("")
        variables = {"CUSTOM_DEVICE_ROOT": plugin, "SIMDEV_LOG": log, "SIMDEV_COPY_MS": copy_ms}
        return run(PRELUDE + source, **{name: str(value) for name, value in variables.items()})

    return on_simdev


@pytest.mark.parametrize(
    ("device", "places"),
    [("simdev:1", None), ("cpu", "simdev:1"), ("simdev:1", ["simdev:1", "simdev:0"])],
)
def test_batches_land_on_their_card_and_touch_no_other(on_simdev, device, places):
    on_simdev(f"""
    paddle.set_device({device!r})
    dataset = Samples(lambda index: (block(index), str(index), np.int8(index), np.zeros(0)))
    for options in [{{}}, {{"seed": 1}}, {{"num_workers": 2}}, {{"num_workers": 2, "use_buffer_reader": False}}]:
        batches = list(DataLoader(dataset, places={places!r}, **options))
        assert values(batches) == [batch[2].item() for batch in batches] == list(range(8))
        assert {{str(batch[0].place) for batch in batches}} == {{"Place(simdev:1)"}}
        assert all(batch[0].stop_gradient for batch in batches)
    assert {{card for _, _, card in touches()}} == {{1}}
    assert {device!r} in str(paddle.to_tensor(1).place) and {device!r} == paddle.get_device()
    """)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_touch_no_card_when_collate_makes_tensors(on_simdev, method):
    on_simdev(f"""
    paddle.set_device("simdev:1")
    class Holding(Samples):
        def __getitem__(self, index):
            return paddle.to_tensor(block(index)) + self.zero
    dataset = Holding(None)
    dataset.zero = paddle.to_tensor(0, "int32", place="cpu")
    loader = DataLoader(dataset, collate_fn=paddle.stack, num_workers=2, start_method={method!r})
    assert values(loader) == list(range(8))
    assert {{(pid, card) for pid, _, card in touches()}} == {{(os.getpid(), 1)}}
    """)


def test_without_the_place_guard_workers_would_touch_the_card(on_simdev):
    on_simdev("""
    import paddle_ext._paddle
    paddle_ext._paddle.guard_cpu_place = lambda: None
    paddle.set_device("simdev:1")
    list(DataLoader(Samples(block), collate_fn=paddle.to_tensor, num_workers=2))
    assert {pid for pid, _, _ in touches()} > {os.getpid()}
    """)


def test_tensors_that_are_on_a_card_already(on_simdev):
    on_simdev("""
    paddle.set_device("simdev:1")
    rows = paddle.to_tensor(np.arange(8))
    assert values(DataLoader(TensorDataset([rows]), batch_size=3, num_workers=2)) == list(range(8))
    assert values(DataLoader(Samples(block), collate_fn=paddle.to_tensor)) == list(range(8))
    assert values(DataLoader(Samples(paddle.to_tensor), batch_size=3)) == list(range(8))
    assert {(pid, card) for pid, _, card in touches()} == {(os.getpid(), 1)}
    """)


@pytest.mark.parametrize(
    "options",
    [{}, {"seed": 0}, {"num_workers": 2}, {"num_workers": 1, "prefetch_factor": 4}],
    ids=str,
)
def test_the_next_batches_are_copied_during_the_step(on_simdev, options):
    on_simdev(
        f"""
    from support.leftovers import wait_until
    copies = lambda: sum(call == "h2d" for _, call, _ in touches())
    for settings, ahead in [({{"use_buffer_reader": False}}, 0), ({{}}, 2), ({{"reader_buffer_size": 3}}, 3)]:
        before = copies()
        iterator = iter(DataLoader(Samples(block, 6), places="simdev:0", **settings, **{options}))
        time.sleep(0.5)
        first = next(iterator)
        assert wait_until(lambda: copies() - before == 1 + ahead), copies() - before
        time.sleep(0.1)
        assert copies() - before == 1 + ahead
        assert values([first, *iterator]) == list(range(6))
    """,
        copy_ms=20,
    )


def test_memory_is_not_reused_during_a_slow_copy_and_no_thread_stays(on_simdev):
    on_simdev(
        """
    from support.leftovers import Resources
    before = Resources.now()
    loader = DataLoader(Samples(block, 60), places="simdev:0", num_workers=2)
    assert all((batch.numpy() == index).all() for index, batch in enumerate(loader))
    next(iter(loader))
    del loader
    before.assert_restored()
    """,
        copy_ms=5,
    )


def test_static_mode_gives_each_card_its_batch(on_simdev):
    on_simdev("""
    paddle.enable_static()
    steps = list(DataLoader(Samples(block), places=["simdev:0", "simdev:1"], num_workers=2))
    assert [[str(dense._place()) for dense in step] for step in steps] == [["Place(simdev:0)", "Place(simdev:1)"]] * 4
    assert [np.array(dense)[0, 0] for step in steps for dense in step] == list(range(8))
    assert {str(dense._place()) for dense in DataLoader(Samples(block))} == {"Place(simdev:0)"}
    """)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_accelerators_are_hidden_until_worker_init_fn_gives_one_back(method):
    run(
        f"""
    from support.data import Samples
    def init(number):
        if number:
            os.environ["CUDA_VISIBLE_DEVICES"] = "3"
    dataset = Samples(lambda _: os.environ["CUDA_VISIBLE_DEVICES"], 2)
    loader = DataLoader(dataset, num_workers=2, worker_init_fn=init, start_method={method!r})
    assert list(loader) == [[""], ["3"]]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "2,3"
    """,
        CUDA_VISIBLE_DEVICES="2,3",
    )
