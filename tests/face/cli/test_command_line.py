import json
import os

import pytest

from support.scripts import python

SCRIPT = """
import os, sys
assert "paddle" not in sys.modules
import sibling
{imports}
import paddle, pickle
class Row:
    pass
assert type(pickle.loads(pickle.dumps(Row()))) is Row
print(__name__, os.path.isabs(__file__), sys.argv[1:], sys.path[0], paddle.io.DataLoader.__module__)
sys.exit(6)
"""


@pytest.mark.parametrize(
    "imports", ["", "import paddle_ext.io", "from paddle.vision import models"]
)
@pytest.mark.parametrize("as_module", [False, True])
def test_run_keeps_what_python_gives_a_script(tmp_path, as_module, imports):
    folder = tmp_path / "训练 1"
    folder.mkdir()
    (folder / "sibling.py").touch()
    (folder / "train.py").write_text(SCRIPT.format(imports=imports))
    target, cwd = (["-m", "train"], folder) if as_module else (["训练 1/train.py"], tmp_path)
    result = python("-m", "paddle_ext", "run", *target, "--help", "-m", "a b", cwd=cwd, expect=6)
    assert result.stdout == f"__main__ True ['--help', '-m', 'a b'] {folder} paddle_ext.io\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "name a script"),
        (["run", "absent.py"], "absent.py"),
        (["doctor", "absent.py:make"], "FILE.py:FUNCTION"),
        (["doctor", "loaders.py:absent"], "no function named 'absent'"),
        (["doctor", "loaders.py:not_a_loader"], "must return a DataLoader"),
        (["doctor", "loaders.py:empty"], "gives no batches"),
    ],
)
def test_mistakes_get_a_line_of_help(loaders, arguments, words):
    result = python("-m", "paddle_ext", *arguments, cwd=loaders, expect=None)
    assert result.returncode != 0 and words in result.stderr and "Traceback" not in result.stderr


@pytest.fixture
def loaders(tmp_path):
    (tmp_path / "loaders.py").write_text("""
import time
from paddle.io import DataLoader
from support.data import Samples, identity
def slow(value):
    time.sleep(0.02)
    return value
not_a_loader = list
empty = lambda: DataLoader([])
fetch = lambda: DataLoader(Samples(slow, 9999), batch_size=2)
collate = lambda: DataLoader(Samples(identity, 9999), collate_fn=slow)
if __name__ == "__main__":
    raise SystemExit("training began")
""")
    return tmp_path


@pytest.mark.parametrize("culprit", ["fetch", "collate"])
def test_doctor_names_the_bottleneck_and_writes_a_trace(loaders, culprit):
    arguments = f"doctor loaders.py:{culprit} --seconds 0.6 --trace trace.json".split()
    out = python(
        "-m",
        "paddle_ext",
        *arguments,
        cwd=loaders,
        prefix=["taskset", "-c", str(min(os.sched_getaffinity(0)))],
    ).stdout
    assert "1 usable CPUs" in out and f"Bottleneck: {culprit}" in out and "Use: num_workers=" in out
    events = json.loads((loaders / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "X"} == {"fetch", "collate", "wait"}
    assert {event["args"]["name"] for event in events if event["name"] == "process_name"} == {
        "num_workers=0",
        "num_workers=1",
    }
