import pytest

from feedline.pools.process.postmortem import out_of_memory_kills


def v1(kills):
    return f"oom_kill_disable 0\nunder_oom 0\noom_kill {kills}"


def v2(kills):
    return f"oom 9\noom_kill {kills}\noom_group_kill 0"


HOST_V1 = {"memory/memory.oom_control": v1(1), "memory/job/memory.oom_control": v1(7)}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("5:cpu:/other\n4:memory:/job", HOST_V1),
        ("4:memory:/job\n0::/session", HOST_V1),
        ("4:memory:/docker/1", {"memory/memory.oom_control": v1(7)}),
        ("0::/job/step", {"job/memory.events": v2(8), "job/step/memory.events": v2(7)}),
        ("0::/job/step", {"job/memory.events": v2(7), "job/step/cpu.max": "max 100000"}),
        ("0::/", {"memory.events": v2(7)}),
    ],
    ids=["v1", "hybrid", "v1 container", "v2", "v2 parent", "v2 container"],
)
def test_kills_are_counted_in_our_own_control_group(tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert out_of_memory_kills(tmp_path, tmp_path / "membership") == 7


def test_without_control_groups_the_machines_count_is_used(tmp_path):
    assert out_of_memory_kills(tmp_path, tmp_path / "missing") is not None
