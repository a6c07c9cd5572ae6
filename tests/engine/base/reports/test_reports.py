"""Compares whole reports with golden/, and docs/errors.md with those. `--update-golden` rewrites both."""

import ast
import re
from pathlib import Path

import pytest

from support.scripts import ROOT, python, run_warm, small_shm

HERE = Path(__file__).parent
DOC = ROOT / "docs" / "errors.md"
HELPERS = {"load", "read_missing_file"}
CASES = [
    node.name
    for node in ast.parse((HERE / "cases.py").read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name not in HELPERS
]
RULE = "=" * 80
VOLATILE = [
    (
        r"(?m)^(  File .*\n)(    .*\n| *[~^]+\n| +\n)+",
        r"\1",
    ),  # source lines, whose layout depends on Python's version
    (r'(?m)^  File "[^"]*(/lib/python|<frozen)[^\n]*\n', ""),  # libraries' frames
    (r'File "[^"]*/([^/"]+)", line \d+', r'File "\1", line N'),
    (r"(?m)^\S*/(\w+\.py):\d+: (.*\n)  .*\n", r"\1:N: \2"),
    (r"(?m)^  File .*in <listcomp>\n", ""),
    (r"(?m)^\[\d{4}-.*? - ", "WARNING: "),  # Paddle's format for log lines
    (r"pid \d+", "pid N"),
    (r"thread id \d+", "thread id N"),
    (r"\S*/truncated-\w+", "/tmp/truncated"),
    (r"In use: .*", "In use: N"),
    (r"0x[0-9a-f]+", "0xN"),
    # Python 3.10 prints no notes, so there the summary stands as a frame above the last line.
    (rf'(?s)  File "<DataLoader>", line 1, in \n({RULE}.*{RULE}\n)(.*)', r"\2\1"),
]


def normalise(report):
    for pattern, replacement in VOLATILE:
        report = re.sub(pattern, replacement, report)
    return report


def golden(case):
    return HERE / "golden" / f"{case}.txt"


@pytest.mark.parametrize("case", CASES)
def test_report(case, request):
    file = HERE / "cases.py"
    if case.startswith("small_mount"):
        result = python(file, case, expect=None, prefix=small_shm("10m"))
    else:
        result = run_warm(file.read_text(), str(file), [str(file), case], expect=None)
    report = normalise(result.stderr)
    if request.config.getoption("--update-golden"):
        golden(case).write_text(report)
    assert report == golden(case).read_text()
    assert report and not re.search(r"(?i)queue|feedline|channel|arena|\blane", report)


def ending(report):
    """From the last exception's own line on."""
    return re.sub(r"(?s).*Traceback \(most recent call last\):\n(  [^\n]*\n)*", "", report)


def test_the_manual_shows_every_report_as_it_is(request):
    block = re.compile(r"(?s)<!-- (\w+) -->\n```text\n.*?```")
    text = DOC.read_text()
    current = block.sub(
        lambda found: f"<!-- {found[1]} -->\n```text\n{ending(golden(found[1]).read_text())}```",
        text,
    )
    if request.config.getoption("--update-golden"):
        DOC.write_text(current)
    assert DOC.read_text() == current
    assert (
        sorted(block.findall(text))
        == sorted(CASES)
        == sorted(file.stem for file in (HERE / "golden").iterdir())
    )
