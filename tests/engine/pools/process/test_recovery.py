"""The recovery of shared memory on a real, small mount, with no Paddle."""

import pytest

from support.scripts import python, small_shm

PRELUDE = """
import sys, time
import numpy as np
from feedline import SharedMemoryExhausted
from support.bare import begin, firsts, singles
def load(**options):
    def sample(index):
        time.sleep(0.05 * (index % 7 == 0))
        return np.full(3 << 20, index, np.uint8)
    return begin(sample, singles(30), num_workers=3, shared_memory_dir="/dev/shm", timeout=20, **options)
"""


def on_a_small_mount(source):
    python("-c", f"{PRELUDE}{source}\nassert 'paddle' not in sys.modules", prefix=small_shm("8m"))


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"in_order": False}], ids=str)
def test_it_prefetches_less(options):
    on_a_small_mount(f"assert sorted(firsts(load(**{options}))) == list(range(30))")


def test_it_gives_up_when_the_caller_holds_all_the_memory():
    on_a_small_mount("""
epoch, kept = load(), []
try:
    while True:
        kept.append(epoch.next().arrays[0])
except SharedMemoryExhausted as error:
    assert "Held by the caller: 6.3 MB" in str(error)
assert [array.flat[-1] for array in kept] == list(range(len(kept))) and kept
""")
