import os
import signal
import time

import numpy as np
import pytest

from feedline.shared.store import headroom
from paddle_ext.io import DataLoader, shared_cache
from support.data import Samples, values
from support.scripts import run

pytestmark = pytest.mark.usefixtures("no_leftovers")
GB = 1 << 30
GROUPS = {
    "v1": (
        "4:memory:/job/step",
        {
            "memory/job/memory.limit_in_bytes": 10 * GB,
            "memory/job/memory.usage_in_bytes": 9 * GB,
            "memory/job/memory.stat": f"inactive_file 7\ntotal_inactive_file {GB}\ntotal_active_file {GB}",
            "memory/job/step/memory.limit_in_bytes": 1 << 62,
        },
        GB,
    ),
    "v2, mounted at its own group": (
        "0::/host/path",
        {
            "memory.max": "max",
            "memory.high": 5 * GB,
            "memory.current": 3 * GB,
            "memory.stat": f"shmem {GB}\nactive_file 0\ninactive_file {GB}",
        },
        2 * GB,
    ),
    "no limit": ("0::/", {"memory.max": "max"}, 30 * GB),
}


@pytest.mark.parametrize("name", GROUPS)
def test_a_fifth_of_the_tightest_limit_stays_free(name, tmp_path):
    membership, files, spare = GROUPS[name]
    meminfo = f"MemTotal:  {100 << 20} kB\nMemFree: 1 kB\nMemAvailable:  {50 << 20} kB\n"
    for file, text in {**files, "membership": membership, "meminfo": meminfo}.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{text}\n")
    assert headroom.spare_bytes(tmp_path, tmp_path / "membership", tmp_path / "meminfo") == spare


def test_a_size_beyond_the_machine_takes_only_what_is_spare(monkeypatch, caplog):
    block = shared_cache("1000TB")(lambda number: np.full(1 << 20, number, np.uint8))
    monkeypatch.setattr(headroom, "spare_bytes", lambda: 5_500_000 - block.stats()["bytes"])
    assert [block(number)[-1] for number in range(20)] == list(range(20))
    assert block.stats()["entries"] == 5 and len(caplog.messages) == 1
    assert "stopped growing at 5.2 MB" in caplog.text


def test_limits_on_files_and_address_space():
    done = run("""
        import resource
        block = shared_cache("1GB")(lambda number: np.full(1 << 20, number, np.uint8))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))
        assert [block(number)[-1] for number in range(9)] == list(range(9))
        assert 0 < block.stats()["entries"] < 5
        resource.setrlimit(resource.RLIMIT_AS, (1 << 20, resource.RLIM_INFINITY))
        try:
            shared_cache("1GB")(abs)(1)
        except SharedMemoryExhausted as error:
            os.write(1, str(error).encode())
        os._exit(0)
    """)
    assert "File too large" in done.stderr and "ulimit -v" in done.stdout


def test_a_child_that_reuses_the_descriptor_keeps_its_own_file_intact(tmp_path):
    run(f"""
        block = shared_cache("1GB")(lambda number: np.full(3 << 20, number, np.uint8))
        block(0)
        if not os.fork():
            os.closerange(3, 100)
            files = [open({str(tmp_path / "own")!r}, "wb") for _ in range(40)]
            os._exit([block(number)[-1] for number in range(4)] != [0, 1, 2, 3])
        assert os.wait()[1] == 0
    """)
    assert (tmp_path / "own").stat().st_size == 0


def test_a_worker_that_is_killed_while_it_writes(tmp_path):
    size = 48 << 20

    @shared_cache("200MB")
    def block(number):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            if not os.fork():
                while not block.stats()["bytes"]:  # which counts from when the room is taken
                    time.sleep(0.0002)
                os.kill(os.getppid(), signal.SIGKILL)
                os._exit(0)
        return np.full(size, number, np.uint8)

    loader = DataLoader(Samples(lambda _: block(7).min(), 2), num_workers=1, max_restarts=1)
    assert values(loader) == [7, 7] and loader.stats()["restarts"] == 1
    stats = block.stats()
    assert (stats["entries"], stats["hits"]) == (1, 1) and stats["bytes"] > size
