import re

import psutil
import pytest

from support.scripts import ROOT, python, started


@pytest.mark.parametrize("page", ["README.md", "docs/features.md", "docs/migrating.md"])
def test_the_examples_run(page, tmp_path):
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())
    assert examples
    (tmp_path / "examples.py").write_text("\n".join(examples))
    python(tmp_path / "examples.py")


def test_the_doctors_example_runs(tmp_path):
    (command,) = re.findall(
        r"python (-m paddle_ext doctor .*) trace.json", (ROOT / "docs/features.md").read_text()
    )
    assert (
        "Bottleneck"
        in python(*command.split(), tmp_path / "trace.json", "--seconds", 0.3, cwd=ROOT).stdout
    )


def test_the_training_loop_survives_pre_emption_with_the_same_losses(tmp_path):
    (loop,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/checkpointing.md").read_text())
    (tmp_path / "train.py").write_text(loop)
    undisturbed = python("train.py", cwd=tmp_path).stdout
    with started("train.py", cwd=tmp_path) as process:
        before = "".join(process.stdout.readline() for _ in range(260))
        job = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for each in job:
            each.terminate()
        before += process.stdout.read()
        assert process.wait() == 0 and len(job) == 3
    assert before + python("train.py", cwd=tmp_path).stdout == undisturbed != before
