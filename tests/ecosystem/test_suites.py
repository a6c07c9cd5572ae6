"""Run by `make ecosystem`, in an environment that has the suites."""

from pathlib import Path

import pytest

from support.scripts import python

PIPELINES = Path(__file__).with_name("pipelines.py")


def digests(suite, workers, directory, ours):
    runner = ["-m", "paddle_ext", "run"] if ours else []
    out = python(
        *runner,
        PIPELINES,
        suite,
        workers,
        directory,
        cwd=directory,
        NO_ALBUMENTATIONS_UPDATE="1",
        HF_HUB_OFFLINE="1",
    ).stdout
    assert ("loader paddle_ext.io" in out) == ours
    found = [line.split()[1:] for line in out.splitlines() if line.startswith("digest")]
    assert {epoch for epoch, _ in found} == {"0", "1"}
    return found


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("suite", ["seg", "detection", "ocr", "formers"])
def test_the_same_batches_on_both_loaders(suite, workers, tmp_path):
    assert digests(suite, workers, tmp_path, ours=True) == digests(
        suite, workers, tmp_path, ours=False
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_the_trainers_default_collator(workers, tmp_path):
    """It makes Tensors, which stock's workers do not survive."""
    expected = digests("formers-default", 0, tmp_path, ours=False)
    assert digests("formers-default", workers, tmp_path, ours=True) == expected
