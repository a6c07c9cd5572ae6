"""The doctor's main paths. long_jobs.py has the rest."""

import json
import os
import re
import shlex
import sys

import pytest

from support.scripts import python

ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

SUITE = """\
import atexit, sys, time, paddle
from paddle.vision.transforms import BaseTransform, Compose
class Download(BaseTransform):
    def _apply_image(self, image):
        time.sleep(0.02)
        return image
class Quick(BaseTransform):
    def _apply_image(self, image):
        return image
class Photos:
    def __len__(self):
        return 9999
    def __getitem__(self, index):
        return Compose([Quick(), Download()])(index)
class Wrapper(paddle.io.DataLoader):
    def __iter__(self):
        yield from super().__iter__()
def save():
    open("checkpoint", "w").close()
atexit.register(save)
try:
    next(iter(Wrapper(Photos(), batch_size=2, timeout=0)))
except BaseException:
    pass
save()
"""


def test_a_script_is_examined_and_saves_nothing(tmp_path):
    (tmp_path / "train.py").write_text(SUITE)
    words = ["train.py", "-o", "name=it's $HOME"]
    flags = ["--seconds", "0.3", "--max-skipped", "1"]
    out = python("-m", "paddle_ext", "doctor", *flags, *words, cwd=tmp_path, prefix=ONE_CPU).stdout
    assert not (tmp_path / "checkpoint").exists()
    assert re.search(r"% +Download._apply_image +train.py:4\n", out) and "Quick" not in out
    assert re.search(r"% +sleep +train.py:5 +time.sleep\(0.02\)\n", out)
    assert "Bottleneck: fetch" in out and "bound by waiting" in out and "Measured gain" in out
    command = shlex.split(out.splitlines()[-1])
    assert command[:6] == [sys.executable, "-m", "paddle_ext", "run", "--max-skipped", "1"]
    assert command[-3:] == words and {"--fetch-concurrency", "--num-workers"} & set(command)


@pytest.mark.parametrize(
    ("script", "code", "expected"),
    [
        ("pass", 1, "without making a paddle.io.DataLoader"),
        ("raise SystemExit(3)", 3, "exited with code 3 before"),
        ("import os; os.kill(os.getpid(), 9)", 137, "was ended by signal 9"),
    ],
)
def test_a_command_that_ends_by_itself_is_explained(script, code, expected):
    assert expected in python("-m", "paddle_ext", "doctor", "-c", script, expect=code).stderr


def test_a_function_is_examined_and_a_trace_is_written(tmp_path):
    (tmp_path / "loaders.py").write_text("""\
from paddle.io import DataLoader
def pad(samples):
    return sum(range(200_000))
def make():
    return DataLoader(range(9999), collate_fn=pad)
if __name__ == "__main__":
    raise SystemExit("training began")
""")
    words = ["doctor", "loaders.py:make", "--seconds", "0.3", "--trace", "trace.json"]
    out = python("-m", "paddle_ext", *words, cwd=tmp_path, prefix=ONE_CPU).stdout
    assert "1 usable CPU." in out and "Bottleneck: collate" in out and "Use: num_workers=" in out
    assert re.search(r"% +pad +loaders.py:2\n", out) and "bound by the CPU" in out
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "X"} == {"fetch", "collate", "wait"}
    trials = {event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert trials == {"num_workers=0", "num_workers=1"}
