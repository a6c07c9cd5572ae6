import os

import pytest

from paddle_ext._cli.cpus import usable_cpus


@pytest.mark.parametrize(
    ("membership", "files", "limited"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, True),
        ("0::/job", {"job/cpu.max": "max 100000"}, False),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
            True,
        ),
        (
            "3:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            False,
        ),
    ],
)
def test_control_groups_limit_the_cpus(tmp_path, membership, files, limited):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path, tmp_path / "membership") == (
        1 if limited else len(os.sched_getaffinity(0))
    )
