"""On tests/simdev, a simulated accelerator that logs which process touches which card."""

import subprocess
import sys

import pytest

from support.scripts import TESTS, environment, program, run, run_warm

PRELUDE = """
    from support.data import Samples, block, values
    def touches():
        with open(os.environ["SIMDEV_LOG"]) as log:
            return [(int(pid), call, int(card)) for pid, call, card, _ in map(str.split, log)]
    def forget_touches():
        open(os.environ["SIMDEV_LOG"], "w").close()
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
        variables = {"SIMDEV_LOG": str(log), "SIMDEV_COPY_MS": str(copy_ms)}
        code = program(f"    os.environ.update({variables})\n{PRELUDE}{source}")[1]
        return run_warm(code, "<string>", ["-c"], expect=0, plugins=str(plugin))

    return on_simdev


@pytest.mark.parametrize(
    ("device", "places"),
    [
        ("simdev:1", None),
        ("cpu", "simdev:1"),
        ("simdev:0", "simdev:1"),
        ("simdev:1", ["simdev:1", "simdev:0"]),
    ],
)
def test_batches_land_on_their_card_and_touch_no_other(on_simdev, device, places):
    on_simdev(f"""
    paddle.set_device({device!r})
    forget_touches()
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
    mixed = Samples(lambda index: paddle.to_tensor(index) if index % 3 != 1 else np.array(index))
    assert values(DataLoader(mixed, batch_size=2)) == list(range(8))
    assert {(pid, card) for pid, _, card in touches()} == {(os.getpid(), 1)}
    for place in "cpu", "simdev:0":
        (batch,) = DataLoader([rows], batch_size=None, places=place)
        assert place in str(batch.place) and batch.tolist() == list(range(8))

    buffer = paddle.to_tensor([0])
    refilled = Samples(lambda index: buffer.set_value(np.array([index])) or buffer)
    assert values(DataLoader(refilled, batch_size=4)) == list(range(8))
    """)


def test_tensors_stay_on_their_card_with_threads(on_simdev):
    on_simdev("""
    paddle.set_device("simdev:0")
    expected = np.arange(16, dtype="f4").reshape(8, 2)
    on_card = lambda array: paddle.to_tensor(array, place="simdev:1", stop_gradient=False)
    whole, rows = on_card(expected), [on_card(row) for row in expected]
    ways = [
        (rows, {"batch_size": None}),
        (rows, {"batch_size": 3}),
        (rows, {"collate_fn": lambda samples: samples[0]}),
        (TensorDataset([whole]), {"batch_size": 3}),
    ]
    def check(to_numpy):
        for options in [{}, {"num_workers": 2, "start_method": "thread"}]:
            for dataset, batching in ways:
                forget_touches()
                loader = DataLoader(dataset, places="simdev:1", **batching, **options)
                batches = [each[0] if isinstance(each, list) else each for each in loader]
                assert {card for _, _, card in touches()} == {1}
                assert not {call for _, call, _ in touches()} & {"h2d", "d2h"}
                got = np.concatenate([to_numpy(batch).reshape(-1, 2) for batch in batches])
                assert np.array_equal(got, expected)
    def to_numpy(batch):
        assert batch.stop_gradient and str(batch.place) == "Place(simdev:1)"
        assert not any(batch._is_shared_buffer_with(own) for own in [whole, *rows])
        return batch.numpy()
    check(to_numpy)
    paddle.enable_static()
    check(np.array)
    """)


def test_threads_share_an_iterator_also_after_the_main_one_has_ended(on_simdev):
    result = on_simdev("""
    import threading
    paddle.set_device("simdev:0")
    def train():
        threading.main_thread().join()
        iterator, batches = iter(DataLoader(Samples(block, 200))), []
        threads = [threading.Thread(target=batches.extend, args=[iterator]) for _ in range(3)]
        [each.start() for each in threads], [each.join() for each in threads]
        print(sorted(values(batches)) == list(range(200)))
    threading.Thread(target=train).start()
    """)
    assert result.stdout.split() == ["True"], result.stderr


def test_a_copy_that_fails_or_hangs_delivers_nothing(on_simdev, tmp_path):
    on_simdev(f"""
    import threading, pytest
    gate = os.environ["SIMDEV_GATE"] = {str(tmp_path / "gate")!r}
    def make(**options):
        return DataLoader(Samples(block), places="simdev:0", use_buffer_reader=False, **options)
    def check(loader, spoil, error, match=None):
        iterator = iter(loader)
        next(iterator)
        spoil()
        with pytest.raises(error, match=match):
            next(iterator)
        os.environ.pop("SIMDEV_FAIL", None)
        assert loader.stats()["batches"] == 1
        resumed = DataLoader(Samples(block), places="cpu")
        resumed.set_state_dict(loader.state_dict())
        assert values(resumed) == list(range(1, 8))
    def hang():
        open(gate, "w").close()
    def hang_and_interrupt():
        def interrupt():
            while not any(call == "h2d" for _, call, _ in touches()):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        hang(), forget_touches(), threading.Thread(target=interrupt).start()
    check(make(), lambda: os.environ.update(SIMDEV_FAIL="1"), Exception)
    check(make(), hang_and_interrupt, KeyboardInterrupt)
    os.remove(gate)
    # This copy never ends, and the script still does.
    check(make(timeout=1), hang, WorkerTimeout, "copy of a batch to the device .*simdev:0")
    """)


def test_a_static_copy_lets_python_run_and_a_suspension_is_no_timeout(on_simdev, tmp_path):
    on_simdev(f"""
    import subprocess, threading
    paddle.enable_static()
    gate = os.environ["SIMDEV_GATE"] = {str(tmp_path / "gate")!r}
    open(gate, "w").close()
    def suspend_during_the_copy():
        while not any(call == "h2d" for _, call, _ in touches()):
            time.sleep(0.01)
        subprocess.run("kill -STOP $PPID; sleep 2.2; kill -CONT $PPID; sleep 0.1", shell=True)
        os.remove(gate)
    threading.Thread(target=suspend_during_the_copy).start()
    data = [(np.zeros((0, 4), "i8"), np.ones(2, "f4"))] * 2
    ((boxes, _),) = DataLoader(data, batch_size=2, places="simdev:0", timeout=2)
    assert boxes.shape() == [2, 0, 4] and "INT64" in str(boxes._dtype()).upper()
    """)


def test_a_script_ends_cleanly_during_a_copy(on_simdev):
    source = """
    next(iter(DataLoader(Samples(block), places="simdev:0")))
    """
    on_simdev(source, copy_ms=100)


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
@pytest.mark.long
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


def test_a_timeout_leaves_the_place_and_the_position(on_simdev):
    on_simdev("""
    import contextlib, threading
    paddle.set_device("simdev:0")
    release, got = threading.Event(), []
    loader = DataLoader(Samples(lambda i: release.wait() if i == 5 else i, 10), seed=0, timeout=1)
    with contextlib.suppress(WorkerTimeout):
        for batch in loader:
            got.append(batch.item())
    assert paddle.get_device() == "simdev:0"
    resumed = DataLoader(range(10), seed=0)
    resumed.set_state_dict(loader.state_dict())
    release.set()
    assert got + values(resumed) == list(range(10))
    """)
