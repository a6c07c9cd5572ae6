import re

import pytest

from support.scripts import ROOT, python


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
