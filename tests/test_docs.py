import re

import psutil
import pytest

from paddle_ext._outside import DECLARED
from support.scripts import ROOT, python, run_warm, started

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"(?s)```python\n(.*?)```")
# These pages' examples need a cluster or a signal, and have tests of their own.
RUN_ELSEWHERE = {"checkpointing", "cluster"}


@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if EXAMPLE.search(each.read_text()) and each.stem not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path):
    """Those of a page run in order, as one program."""
    source = "\n".join(
        [f"import os; os.chdir({str(tmp_path)!r})", *EXAMPLE.findall(page.read_text())]
    )
    (file := tmp_path / "examples.py").write_text(source)
    run_warm(source, str(file), [str(file)], expect=0)


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if target.exists() else None
            anchors = [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings or ()
            ]
            if headings is None or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_table_of_options_has_each_with_its_flag():
    rows = dict(
        re.findall(
            r"(?m)^\| `(\w+)` \| `--(?:no-)?([\w-]+)", (ROOT / "docs/options.md").read_text()
        )
    )
    assert rows == {name: name.replace("_", "-") for name in DECLARED}


def test_the_doctors_example_runs(tmp_path):
    (command,) = re.findall(
        r"python (-m paddle_ext doctor .*) trace.json", (ROOT / "docs/doctor.md").read_text()
    )
    assert (
        "Bottleneck"
        in python(*command.split(), tmp_path / "trace.json", "--seconds", 0.3, cwd=ROOT).stdout
    )


@pytest.mark.long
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
