"""Whole training runs through `run`. `make ecosystem` runs these, with the suites installed."""

import math
import re
from pathlib import Path

import psutil
import pytest

from support.scripts import python, started

TRAININGS = Path(__file__).with_name("trainings.py")
RUN = ["-m", "paddle_ext", "run"]
OFFLINE = {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1"}

pytestmark = pytest.mark.timeout(300)


def outcome(out, steps):
    losses = [float(each) for each in re.findall(r"(?m)^loss (\S+)$", out)]
    assert len(set(losses)) == len(losses) == steps and all(map(math.isfinite, losses))
    return losses, re.search(r"(?m)^weights (\w+)$", out)[1]


@pytest.mark.parametrize(("suite", "steps"), [("seg", 8), ("detection", 8), ("formers", 12)])
def test_stocks_losses_and_weights(suite, steps, tmp_path):
    stock = python(TRAININGS, suite, tmp_path, cwd=tmp_path, **OFFLINE)
    flags = ["--stats", "--image-cache", "64MB"]
    ours = python(*RUN, *flags, TRAININGS, suite, tmp_path, cwd=tmp_path, **OFFLINE)
    assert outcome(ours.stdout, steps) == outcome(stock.stdout, steps)
    assert "the loop waited" in ours.stderr  # so it was our loader that fed it


def test_flags_alone_get_past_a_corrupt_image_and_a_killed_worker(tmp_path):
    job = [TRAININGS, "seg", tmp_path, "corrupt"]
    failed = python(*RUN, *job, cwd=tmp_path, expect=1, **OFFLINE)
    assert "use --max-skipped" in failed.stderr
    healing = [*RUN, "--seed", 0, "--max-skipped", 10, "--max-restarts", 1]
    undisturbed = python(*healing, *job, cwd=tmp_path, **OFFLINE)
    # One worker does not run ahead, so it still has most of the epoch to load when it is killed.
    with started(*healing, "--num-workers", 1, *job, cwd=tmp_path, **OFFLINE) as process:
        first = next(line for line in process.stdout if line.startswith("loss"))
        (worker,) = psutil.Process(process.pid).children()
        worker.kill()
        out, err = first + process.stdout.read(), process.stderr.read()
        assert process.wait() == 0, err
    assert "SIGKILL" in err and "Restarting it" in err and "The sample is skipped" in err
    assert outcome(out, 26) == outcome(undisturbed.stdout, 26)


def test_the_doctor_names_a_suites_transform_and_nothing_is_saved(tmp_path):
    words = ["-m", "paddle_ext", "doctor", "--seconds", 0.5, TRAININGS, "detection", tmp_path]
    out = python(*words, cwd=tmp_path, **OFFLINE).stdout
    assert re.search(r"% +RandomDistort\.\w+ +ppdet/data/transform/operators.py:\d+", out)
    assert "loss" not in out and not list(tmp_path.glob("output/**/*.pdparams"))
