"""Jobs of several interpreters, and the doctor's rarer paths. `make jobs` runs these."""

import re
import signal
import socket
import sys
import time

import psutil
import pytest

from support.scripts import python, started

GLOO = {"PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo", "POD_IP": "127.0.0.1"}
EXT = ["-m", "paddle_ext"]
TRAIN = """
import os, sys, time, paddle
class Rows:
    def __len__(self):
        return 40
    def __getitem__(self, index):
        time.sleep(0.002)
        return 1 // (index != 3)
def train():
    paddle.distributed.init_parallel_env()
    loader = paddle.io.DataLoader(Rows())
    print(f"rank {paddle.distributed.get_rank()} loaded {len(list(loader))}\\n", end="")
    open("checkpoint", "w").close()
    paddle.distributed.barrier()
"""


def launcher():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        master = f"127.0.0.1:{probe.getsockname()[1]}"
    return f"-m paddle.distributed.launch --host 127.0.0.1 --master {master} --nproc_per_node 2".split()


def logs(folder):
    return [(folder / "log" / f"workerlog.{rank}").read_text() for rank in range(2)]


def running_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


@pytest.mark.parametrize("rank", [["train.py"], [sys.executable, "-m", "train"], ["sh", "go.sh"]])
def test_the_launchers_ranks_are_switched(tmp_path, rank):
    (tmp_path / "train.py").write_text(f"{TRAIN}train()")
    (tmp_path / "go.sh").write_text(f"PYTHONPATH=.:$PYTHONPATH {sys.executable} train.py")
    python(*EXT, "run", "--max-skipped", 1, "--stats", *launcher(), *rank, cwd=tmp_path, **GLOO)
    for number, log in enumerate(logs(tmp_path)):
        assert f"rank {number} loaded 40" in log and log.count("with --max-skipped 1") == 1
        assert re.search(rf"\[rank {number}\] .* for 40 batches", log)


@pytest.mark.parametrize("launcher_first", [False, True])
def test_a_rank_that_dies_keeps_its_log(tmp_path, launcher_first):
    (tmp_path / "train.py").write_text("import os; print('last words'); os.abort()")
    run = [*EXT, "run"]
    words = [*launcher(), sys.executable, *run] if launcher_first else [*run, *launcher()]
    result = python(*words, "train.py", cwd=tmp_path, expect=None, PYTHONUNBUFFERED="", **GLOO)
    assert result.returncode and "last words" in "".join(logs(tmp_path))


@pytest.mark.parametrize("by_flag", [False, True])
def test_spawned_ranks_are_switched(tmp_path, by_flag):
    (tmp_path / "train.py").write_text(f"""{TRAIN}
if __name__ == "__main__":
    if {not by_flag}:
        import paddle_ext
        paddle_ext.install(max_skipped=1)
    paddle.distributed.spawn(train, nprocs=2, backend="gloo")
""")
    runner = [*EXT, "run", "--max-skipped", 1, "--stats"] if by_flag else []
    result = python(*runner, "train.py", cwd=tmp_path, **GLOO)
    assert sorted(re.findall(r"rank (\d) loaded 40", result.stdout)) == ["0", "1"]
    assert result.stderr.count("for 40 batches") == 2 * by_flag


@pytest.mark.parametrize(
    "imports",
    ["paddle_ext.io", "paddle_ext._framework", "paddle_ext.vision.transforms", "paddle.vision"],
)
def test_whichever_import_comes_first(imports):
    script = f"import {imports}, paddle; print(paddle.io.DataLoader.__module__)"
    assert python(*EXT, "run", "-c", script).stdout == "paddle_ext.io\n"


def test_the_doctor_examines_one_rank_and_ends_the_job(tmp_path):
    (tmp_path / "train.py").write_text(f"{TRAIN}train()")
    (tmp_path / "go.sh").write_text(
        f"{sys.executable} {' '.join(launcher())} train.py; touch checkpoint"
    )
    words = [*EXT, "doctor", "--seconds", 0.3, "--max-skipped", 1, "go.sh"]
    out = python(*words, cwd=tmp_path, **GLOO).stdout
    assert out.count("for each of 2 ranks") == 1 and out.endswith(" go.sh\n")
    assert not (tmp_path / "checkpoint").exists() and not running_in(tmp_path)


LOADERS = """
import paddle
from paddle.io import DataLoader, IterableDataset, get_worker_info
from support.data import Samples
class Stream(IterableDataset):
    def __init__(self, splits):
        self.splits = splits
    def __iter__(self):
        info = self.splits and get_worker_info()
        return (sum(range(50_000)) for _ in range(info.id if info else 0, 9999, info.num_workers if info else 1))
not_a_loader, empty = list, lambda: DataLoader([])
"""


def doctor(folder, script, *words, expect=0):
    (folder / "train.py").write_text(LOADERS + script)
    result = python(*EXT, "doctor", "--seconds", 0.2, *words, cwd=folder, expect=expect)
    assert not (folder / "checkpoint").exists() and not running_in(folder)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    "script",
    [
        "first = iter(DataLoader([1])); second = DataLoader(range(9))\nfor _ in first: paddle.save({}, 'checkpoint')",
        "for step in DataLoader([1, 2]): assert step == 1\nlist(DataLoader(range(9)))",
    ],
    ids=["made before training", "made later"],
)
def test_a_chosen_loader(tmp_path, script):
    assert "Examined loader 2 (range" in doctor(tmp_path, script, "--loader", 2, "train.py")


@pytest.mark.parametrize(
    ("script", "words", "expected"),
    [
        ("", "train.py", "ended without making a"),
        ("DataLoader([1])", "train.py", "made 1 loader, but ended without iterating any"),
        ("raise KeyError(5)", "train.py", "KeyError: 5"),
        ("list(DataLoader([1]))", "--loader 5 train.py", "no loader 5: the command made 1 loader"),
        ("DataLoader([1]); DataLoader([1])", "--loader 2 train.py", "without iterating loader 2"),
        ("list(DataLoader([1])); paddle.save({}, 'checkpoint')", "--loader 2 train.py", "about to change checkpoint"),
        ("list(DataLoader([1])); paddle.jit.save(paddle.nn.ReLU(), 'checkpoint')", "--loader 2 train.py", "through paddle.jit"),
        ("loader = DataLoader([1])\nwhile True: list(loader)", "--loader 2 train.py", "went on training"),
        ("try: list(DataLoader(Samples(lambda i: 1 / i, 3)))\nfinally: open('checkpoint', 'w')", "train.py", "Call dataset[0]"),
        ("import os; list(DataLoader(Samples(lambda i: os._exit(0), 3)))", "train.py", "died while"),
        ("", "train.py:absent", "no function named 'absent'"),
        ("", "train.py:not_a_loader", "must return a DataLoader"),
        ("", "train.py:empty", "gives no batches"),
    ],
)  # fmt: skip
def test_why_there_are_no_findings(tmp_path, script, words, expected):
    assert expected in doctor(tmp_path, script, *words.split(), expect=1)


@pytest.mark.parametrize("splits", [False, True])
def test_workers_are_not_tried_on_a_stream_that_each_would_repeat(tmp_path, splits):
    out = doctor(tmp_path, f"list(DataLoader(Stream({splits})))", "train.py")
    assert ("More workers were not tried" in out) != splits and "train.py:10" in out
    assert splits or "num_workers=2" not in out


def test_the_cache_is_sized_for_the_whole_dataset_and_timed_warm(tmp_path):
    script = """
import cv2, numpy
paths = [f"{number}.png" for number in range(100)]
for number, path in enumerate(paths):
    cv2.imwrite(path, numpy.full((1024, 1024), number, "uint8"))
list(DataLoader(Samples(lambda index: cv2.imread(paths[index], 0)[0], 100), num_workers=1))
"""
    megabytes = re.search(r'image_cache="(\d+)MB" +\d', doctor(tmp_path, script, "train.py"))[1]
    assert 100 <= int(megabytes) <= 150


def test_a_static_graph_with_two_places(tmp_path):
    script = """
paddle.enable_static()
feed, rows = [paddle.static.data("x", [None])], Samples(lambda _: sum(range(50_000)), 400)
list(DataLoader(rows, feed, paddle.static.cpu_places(2), return_list=False))
"""
    assert re.search(r"% +sum +train.py:\d+", doctor(tmp_path, script, "train.py"))


def test_a_trial_that_is_refused_does_not_end_the_examination(tmp_path):
    script = "import signal, time; list(DataLoader(Samples(lambda _: time.sleep(0.02) or int(bool(signal.signal(14, print))), 999), num_workers=1))"
    out = doctor(tmp_path, script, "train.py")
    assert re.search(r"fetch_concurrency=8 +failed: ValueError: signal only works", out)
    assert "run --num-workers" in out and "--fetch-concurrency" not in out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_doctor_leaves_nothing(tmp_path, number):
    script = "print(flush=True)\ntry: list(DataLoader(Stream(True), num_workers=2))\nfinally: open('checkpoint', 'w')"
    (tmp_path / "train.py").write_text(LOADERS + script)
    with started(*EXT, "doctor", "train.py", cwd=tmp_path) as process:
        process.stdout.readline()
        time.sleep(0.5)
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    assert not (tmp_path / "checkpoint").exists() and not running_in(tmp_path)
