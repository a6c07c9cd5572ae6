"""Static graph, paddle.Model, the profiler, autotune and the distributed wrappers."""

import socket
import sys

import paddle
import pytest

from support.scripts import PRELUDE, python, run

REGRESSION = """
    import paddle_ext
    from support.data import seed_everything
    Stock = paddle.io.DataLoader
    class Lines(Dataset):
        def __len__(self):
            return 24
        def __getitem__(self, index):
            x = np.random.rand(2000).astype("float32")
            return x, x[:1] * index
"""


@pytest.mark.parametrize("pir", ["1", "0"])
def test_static_graph_through_an_executor(pir):
    run(
        REGRESSION
        + """
    paddle.enable_static()
    x, y = paddle.static.data("x", [None, 2000], "float32"), paddle.static.data("y", [None, 1], "float32")
    loss = paddle.mean(paddle.static.nn.fc(x, 1) * y)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    def losses(kind, return_list, places, **options):
        seed_everything(0)
        seen = []
        for step in kind(Lines(), [x, y], places and [paddle.CPUPlace()] * places, return_list, batch_size=4, shuffle=True, **options):
            feeds = step
            if return_list:
                feeds = [dict(zip("xy", each)) for each in (step if places == 2 else [step])]
            seen.append([(type(feed["x"]), executor.run(feed=feed, fetch_list=[loss])[0].item()) for feed in feeds])
        return seen
    for case in [(False, None), (False, 1), (False, 2), (True, 1), (True, 2)]:
        for workers in (0, 2):
            expected = losses(Stock, *case, num_workers=workers)
            assert expected and losses(DataLoader, *case, num_workers=workers) == expected, case
    """,
        FLAGS_enable_pir_api=pir,
    )


def test_static_mode_says_what_does_not_fit():
    result = run(
        """
    paddle.enable_static()
    assert len(list(DataLoader([1, 2, 3], places=["cpu", "cpu"]))) == 1
    list(DataLoader([(1, 2)], [paddle.static.data("x", [None])], return_list=False))
    """,
        expect=1,
    )
    assert "last 1 batch(es) of the epoch are left out" in result.stderr
    assert "feed_list names 1 variables ['x'], but a batch has 2 arrays" in result.stderr


@pytest.mark.parametrize("static", [False, True])
def test_model_fit_evaluate_and_predict(static):
    run(
        REGRESSION
        + f"""
    if {static}:
        paddle.enable_static()
    def train():
        seed_everything(0)
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            net = paddle.nn.Linear(2000, 1, paddle.nn.initializer.Constant(0.01))
            specs = [[paddle.static.InputSpec([None, size], "float32", name)] for name, size in [("x", 2000), ("y", 1)]]
            model = paddle.Model(net, *specs)
            model.prepare(paddle.optimizer.SGD(1e-4, parameters=net.parameters()), paddle.nn.MSELoss())
            options = dict(batch_size=4, num_workers=2, verbose=0)
            model.fit(Lines(), epochs=2, **options)
            return float(np.ravel(model.evaluate(Lines(), **options)["loss"])[0]), np.array(model.predict(Lines(), **options)).tolist()
    expected = train()
    paddle_ext.install()
    Stock.__iter__ = None
    assert train() == expected
    """,
        FLAGS_enable_pir_api="0" if static else "1",
    )  # Model.predict fails on the newer static graph


def test_the_profiler_sees_reader_cost_and_dataloader_events(tmp_path):
    result = run(
        """
    from support.data import Samples
    loader = DataLoader(Samples(lambda index: time.sleep(0.02) or index, 6), num_workers=1)
    with paddle.profiler.Profiler(targets=[paddle.profiler.ProfilerTarget.CPU]) as profiler:
        for _ in loader:
            profiler.step()
        print(profiler.step_info())
    profiler.summary()
    """,
        cwd=tmp_path,
    )
    assert float(result.stdout.split("reader_cost: ")[1].split()[0]) > 0
    assert "Dataloader" in result.stdout


def test_autotune_picks_a_worker_count_and_leaves_the_loader_fresh():
    run("""
    import multiprocessing
    from support.data import Samples, values
    multiprocessing.cpu_count = lambda: 6
    paddle.incubate.autotune.set_config({"dataloader": {"enable": True, "tuning_steps": 12}})
    loader = DataLoader(Samples(lambda index: time.sleep(0.03) or index, 12), persistent_workers=True)
    assert loader.num_workers == 2
    assert loader.stats()["batches"] == loader.state_dict()["epoch"] == 0
    assert values(loader) == list(range(12))
    """)


def test_install():
    run("""
    import abc, paddle_ext
    Stock = paddle.io.DataLoader
    class Earlier(Stock):
        def __init__(self):
            paddle.io.DataLoader.__init__(self, [np.ones(1)])
    earlier = Stock([1])
    assert not isinstance(earlier, DataLoader)
    for _ in range(2):
        paddle_ext.install()
        assert paddle.io.DataLoader is paddle.hapi.model.DataLoader is DataLoader
    class Later(paddle.io.DataLoader, abc.ABC):
        def __iter__(self):
            return (batch.item() * 2 for batch in super().__iter__())
    assert list(Later([1, 2], num_workers=1)) == [2, 4]
    assert len(list(Earlier())) == 1
    assert all(isinstance(each, paddle.io.DataLoader) and isinstance(each, Stock) for each in (earlier, Earlier(), Later([1])))
    assert issubclass(Earlier, paddle.io.DataLoader)
    assert not isinstance(earlier, Later) and not isinstance([], paddle.io.DataLoader)
    """)


def launch(tmp_path, source, expect=0, ranks=2):
    """Ranks of an unedited script. Returns their logs."""
    script = tmp_path / "train.py"
    script.write_text(PRELUDE.replace("paddle_ext.io", "paddle.io") + source)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    python(
        *f"-m paddle.distributed.launch --host 127.0.0.1 --master 127.0.0.1:{port} --nproc_per_node {ranks}".split(),
        *[sys.executable, "-m", "paddle_ext", "run", script],
        cwd=tmp_path,
        expect=expect,
        PADDLE_DISTRI_BACKEND="gloo",
        GLOO_SOCKET_IFNAME="lo",
        POD_IP="127.0.0.1",
    )
    return [(tmp_path / "log" / f"workerlog.{rank}").read_text() for rank in range(ranks)]


RANKS = """
import paddle.distributed as dist
from support.data import Samples, augmented, epochs, identity, seed_everything, values
dist.init_parallel_env()
rank = dist.get_rank()
if np.lib.NumpyVersion(np.__version__) >= "2.4.0":  # Paddle's own method fails there
    dist.ProcessMesh.get_rank_by_dim_and_process_id = lambda mesh, _, process: mesh.process_ids.index(process)
def loader(kind, make=augmented, **options):
    dataset = Samples(make, 21)
    return kind(dataset, batch_sampler=DistributedBatchSampler(dataset, 2, shuffle=True), num_workers=2, **options)
"""


@pytest.mark.long
def test_two_ranks_see_what_stock_shows_them_and_resume(tmp_path):
    logs = launch(
        tmp_path,
        RANKS
        + """
results = []
for kind in (DataLoader.__base__, DataLoader):
    seed_everything(rank)
    results.append(epochs(loader(kind), 2))
assert results[0] == results[1]

first = loader(DataLoader, seed=3)
epochs(first)
iterator = iter(first)
next(iterator)
second = loader(DataLoader, seed=3)
second.set_state_dict(first.state_dict())
assert epochs(second, 2) == epochs(iterator) + epochs(first)

total = paddle.zeros([1])
for batch in loader(DataLoader, lambda index: 1 // (index > 10), max_skipped=11):
    step = paddle.ones([1])
    dist.all_reduce(step)
    total += step
print("steps", total.item())

import json
seen = values(batch for _, batch in zip(range(2), first))
with open(f"rank{rank}.json", "w") as file:
    json.dump([first.state_dict(), seen], file)
""",
    )
    assert all("steps 12.0" in log for log in logs)

    # Three ranks go on from the state of the second of those two.
    source = """
import json
(_, one), (state, two) = (json.load(open(f"rank{rank}.json")) for rank in range(2))
resumed = loader(DataLoader, seed=3)
resumed.set_state_dict(state)
counts = paddle.zeros([21])
for batch in resumed:
    step = paddle.to_tensor(np.bincount(values([batch]), minlength=21), "float32")
    dist.all_reduce(step)
    counts += step
rest = set(np.flatnonzero(counts.numpy()).tolist())
assert rest == set(range(21)) - {*one, *two} and counts.sum() < len(rest) + 3
"""
    launch(tmp_path, RANKS + source, ranks=3)


@pytest.mark.long
def test_a_failure_names_its_rank_and_ends_the_job(tmp_path):
    logs = launch(
        tmp_path,
        RANKS
        + """
from support import faults
for batch in loader(DataLoader, lambda index: faults.segfault() if rank else index):
    time.sleep(600)
""",
        expect=None,
    )
    assert "[rank 1] DataLoader worker(" in logs[1] and "SIGSEGV" in logs[1]


def test_shard_dataloader(tmp_path):
    logs = launch(
        tmp_path,
        RANKS
        + """
mesh = dist.ProcessMesh([0, 1], dim_names=["dp"])
whole = DataLoader(Samples(lambda index: [index], 8), batch_size=4, num_workers=1)
sharded = dist.shard_dataloader(whole, mesh, shard_dims="dp")
assert type(sharded._dataloader) is DataLoader
print("sharded", [batch._local_value().tolist() for (batch,) in sharded()])
""",
    )
    assert "sharded [[0, 1], [4, 5]]" in logs[0] and "sharded [[2, 3], [6, 7]]" in logs[1]


@pytest.mark.skipif(not hasattr(paddle.distributed, "enable_auto_dp"), reason="new in Paddle 3.2")
def test_auto_data_parallel(tmp_path):
    logs = launch(
        tmp_path,
        RANKS
        + """
dist.enable_auto_dp()
print("own", values(DataLoader(Samples(identity), batch_size=4, num_workers=1)))
""",
    )
    assert "own [0, 1, 4, 5]" in logs[0] and "own [2, 3, 6, 7]" in logs[1]
